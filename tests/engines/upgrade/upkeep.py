"""What vacuum, rollback, protection and `sandur recover` remember."""

import pyarrow as pa
import pyarrow.parquet as pq

from harness.sandur import WAREHOUSE, table_path
from upgrade.checks import Checks, local
from upgrade.recorder import CENTURY, COLUMNS, ROWS, SCHEMA, V1, Recorder, admin_path, identifier
from upgrade.site import LAKE, Site

# Every file that nothing protects goes at once, and one that was current stays.
VACUUM = {"retention-seconds": CENTURY // 2, "orphan-retention-seconds": 0, "force": True}


def store_files_that_vacuum_must_keep(recorder: Recorder) -> None:
    """One is inherited, one was in a snapshot that an engine expired, and another table names the third."""
    name, folder, catalog = "sales.lender", LAKE / "lender", recorder.site.catalog(recorder.server)
    inherited, lent, orphan = folder / "inherited", folder / "data/lent.parquet", folder / "data/orphan.parquet"
    folder.mkdir()
    inherited.write_text("not the table's")
    create = {"name": "lender", "schema": SCHEMA, "location": folder.as_uri()}
    recorder.change("POST", f"{V1}/namespaces/sales/tables", create)
    recorder.post_unnoted(name, [{"id": 1}])
    before = catalog.load_table(name)
    [retired] = [local(task.file.file_path) for task in before.scan().plan_files()]
    recorder.post_rows(name, [{"id": 2}], "mode=replace")
    expire = {"action": "remove-snapshots", "snapshot-ids": [before.metadata.current_snapshot_id]}
    recorder.change("POST", f"{V1}/{table_path(name)}", {"requirements": [], "updates": [expire]})

    rows = pa.Table.from_pylist(ROWS)
    for file in (lent, orphan):
        pq.write_table(rows, file)
    catalog.create_table("sales.borrower", rows.schema).add_files([lent.as_uri()])
    recorder.facts["rows"]["sales.borrower"] = ROWS
    assert recorder.job(f"{admin_path(name)}/vacuum", {**VACUUM, "dry-run": True})["result"]["files-deleted"] == 1
    recorder.facts["exists-after-jobs"] = {str(file): file != orphan for file in (inherited, retired, lent, orphan)}


def queue_vacuum(recorder: Recorder) -> None:
    recorder.queue(f"{admin_path('sales.lender')}/vacuum", VACUUM, {"files-deleted": 1})


def check_vacuum_has_kept_them(checks: Checks) -> None:
    expected = checks.facts["exists-after-jobs"]
    assert {file: local(file).exists() for file in expected} == expected


def _write_badly(recorder: Recorder, name: str, table_format: str) -> dict[str, str]:
    """Returns the rollback that brings `ROWS` back."""
    recorder.post_unnoted(name, ROWS, f"{COLUMNS}&format={table_format}")
    recorder.post_unnoted(name, [{"id": 0, "name": "bad"}], "mode=replace")
    bad, good, *_ = recorder.server.call("GET", f"{admin_path(name)}/history")["commits"]
    assert good["actor"] == "admin"
    return {"version": good["version"], "expected-version": bad["version"]}


def store_rollbacks(recorder: Recorder) -> None:
    for table_format in ("iceberg", "delta"):
        name = f"sales.restored-{table_format}"
        recorder.change("POST", f"{admin_path(name)}/rollback", _write_badly(recorder, name, table_format))
        recorder.facts["rows"][name] = ROWS
        # It has the commit that was undone, and each commit's actor if its signature holds.
        recorder.watch(f"{admin_path(name)}/history", without=("time",))
    recorder.delta_on_disk.add("sales.restored-delta")


def queue_rollback(recorder: Recorder) -> None:
    name = "queued.restored"
    rollback = _write_badly(recorder, name, "iceberg")
    with recorder.unanswered("POST", f"{admin_path(name)}/rollback", rollback):
        recorder.note_queued("rollback", {"committed": True, "restored-version": rollback["version"]})
    recorder.facts["rows-after-jobs"][name] = ROWS


def store_races_and_protection(recorder: Recorder) -> None:
    names = ("sales.merged", "sales.raced")
    for name in names:
        recorder.post_rows(name, ROWS[:1], COLUMNS)
    changes = [
        {"identifier": identifier(name), "requirements": [], "updates": [{"action": "set-properties", "updates": it}]}
        for name, it in zip(names, ({"sandur.merge-appends": "true"}, {"sandur.protected": "true"}), strict=True)
    ]
    recorder.change("POST", f"{V1}/transactions/commit", {"table-changes": changes})
    recorder.watch_refusal("DELETE", f"{V1}/{table_path('sales.raced')}")

    stale = recorder.site.catalog(recorder.server).load_table("sales.merged")
    recorder.post_rows("sales.merged", ROWS[1:2])
    stale.append(pa.Table.from_pylist(ROWS[2:]))
    recorder.facts["rows"]["sales.merged"] = ROWS

    [newest] = recorder.server.load("sales.raced")["metadata"]["snapshots"][-1:]
    lost = {
        "requirements": [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": 1}],
        "updates": [{"action": "add-snapshot", "snapshot": {**newest, "snapshot-id": 2, "sequence-number": 9}}],
    }
    recorder.change("POST", f"{V1}/{table_path('sales.raced')}", lost, status=409)


def store_traces_for_recovery(recorder: Recorder) -> None:
    server = recorder.server
    locations: dict[str, str] = {}
    for name in ("unregistered", "undropped", "put-back"):
        recorder.post_unnoted(f"sales.{name}", ROWS, COLUMNS)
        locations[name] = server.load(f"sales.{name}")["metadata-location"]
    server.call("POST", f"{V1}/{table_path('sales.unregistered')}/unregister")
    server.call("DELETE", f"{V1}/{table_path('sales.undropped')}?purgeRequested=true")
    listed = server.call("GET", f"{WAREHOUSE}/dropped-tables")["dropped-tables"]
    [dropped] = [table["id"] for table in listed if table["name"] == "undropped"]
    server.call("POST", f"{WAREHOUSE}/dropped-tables/{dropped}/restore")
    recorder.post_unnoted("sales.put-back", [{"id": 0}])
    recorder.facts["rows"].update({"sales.undropped": ROWS, "sales.put-back": ROWS})
    recorder.facts["recovery"] = {"chosen": locations["put-back"]}


def store_answer_to_recovery(site: Site) -> None:
    recovery = site.facts["recovery"]
    recovery["first-line"] = site.run("recover", "--take", recovery["chosen"]).splitlines()[0]
    assert recovery["first-line"].startswith("The backup is from"), recovery


def check_recovery(site: Site) -> None:
    """Needs the files' own times, and no server."""
    report = site.run("recover", "--dry-run", status=1)
    assert report.startswith(site.facts["recovery"]["first-line"]), report
    assert "and dropped since" in report and "An earlier run was told to take this version" in report, report
    assert "0 to change, 0 failed, 1 to decide" in report, report
