"""What a table has for its other format: repairs, engines' commits, version numbers and unfinished conversions."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table import Table
from pyiceberg.types import LongType

from harness.clients import read_delta
from harness.delta_readers import mirror_route
from harness.process import wait_until
from harness.repaired import REPAIRED_ROWS, write_delta_needing_repairs
from harness.sandur import WAREHOUSE, table_path
from upgrade import sources
from upgrade.checks import Checks, assert_rows
from upgrade.recorder import COLUMNS, HOUR, ROWS, V1, Recorder, admin_path
from upgrade.sign_ins import engineers_gateway
from upgrade.site import BUCKET, LAKE


def _ids_and_years(rows: pa.Table) -> list[list[int]]:
    return sorted([row["id"], row["until"].year if row["until"] else 0] for row in rows.to_pylist())


def _data_files(table: Table) -> list[str]:
    return sorted(task.file.file_path for task in table.scan().plan_files())


def store_repaired_copies(recorder: Recorder) -> None:
    name, location = "linked.repaired", f"s3://{BUCKET}/repaired"
    with tempfile.TemporaryDirectory() as folder:
        write_delta_needing_repairs(Path(folder))
        recorder.site.minio.upload(Path(folder), location)
    recorder.link(name, location, repair_bytes=1 << 20, leave_out=["sizes"], protected=True)
    recorder.change("PUT", mirror_route(name), {"poll-seconds": HOUR})
    recorder.watch(f"{V1}/{table_path(name)}")
    recorder.watch_refusal("DELETE", f"{V1}/{table_path(name)}")
    recorder.facts["repaired"] = {
        "copies": _data_files(recorder.site.catalog(recorder.server).load_table(name)),
        "rows": _ids_and_years(REPAIRED_ROWS),
        "rows-of-first-file": _ids_and_years(REPAIRED_ROWS[:3]),
        "hash": recorder.job(f"{admin_path(name)}/fingerprint")["result"]["hash"],
    }


def queue_fingerprint_from_kept_sums(recorder: Recorder) -> None:
    """For a person, whose roles the job must have kept."""
    result = {"hash": recorder.facts["repaired"]["hash"], "files-hashed": 0, "files-reused": 2}
    as_person = {"Authorization": f"Bearer {recorder.site.peers.access_token()}"}
    recorder.queue(f"{admin_path('linked.repaired')}/fingerprint", None, result, headers=as_person)


def check_repaired_copies_are_reused(checks: Checks) -> None:
    name, stored = "linked.repaired", checks.facts["repaired"]
    for table in (checks.catalog.load_table(name), checks.iceberg_mirror(name)):
        assert _ids_and_years(table.scan().to_arrow()) == stored["rows"]
    remove = {"path": "second.parquet", "deletionTimestamp": 1, "dataChange": True}
    sources.commit_to_delta(checks.site.minio, "repaired", 1, [{"remove": remove}])
    table = checks.catalog.load_table(name)
    assert set(_data_files(table)) < set(stored["copies"])
    assert _ids_and_years(table.scan().to_arrow()) == stored["rows-of-first-file"]


def store_vectors_of_version_3(recorder: Recorder) -> None:
    name, location = "linked.vectors", f"s3://{BUCKET}/vectors"
    sources.commit_first_of_many(recorder.site.minio, "vectors", files=1)
    recorder.link(name, location, format_version=3, extra_roots=[sources.MANY_FOLDER.as_uri()])
    recorder.facts["rows"][name] = [{"id": 2, "n": 0}]
    recorder.facts["vectors"] = recorder.server.load(name)["metadata"]


def check_vectors_of_version_3_are_kept(checks: Checks) -> None:
    name = "linked.vectors"
    sources.commit_to_delta(checks.site.minio, "vectors", 1, [{"add": sources.add_of_many(1)}])
    checks.assert_one_more_snapshot(name, checks.facts["vectors"])
    checks.rows_are({name: [*checks.facts["rows"][name], {"id": 1, "n": 1}, {"id": 2, "n": 1}]})


def store_patch_of_a_landed_file(recorder: Recorder) -> None:
    name, file = "sales.landed", LAKE / "landing/rows.parquet"
    rows = pa.Table.from_pylist(ROWS, pa.schema({"id": pa.int32(), "name": pa.string()}))
    file.parent.mkdir()
    pq.write_table(rows, file)
    table = recorder.site.catalog(recorder.server).create_table(name, rows.schema)
    with table.transaction() as change:
        change.set_properties({"sandur.extra-roots": file.parent.as_uri(), "sandur.repair": "all"})
    table.add_files([file.as_uri()])
    with table.update_schema() as update:
        update.update_column("id", LongType())
    log = recorder.server.conversion(name)
    assert "values" in [repair["kind"] for repair in log["repairs"]["by-reason"]], log
    recorder.facts["rows"][name], recorder.facts["patched"] = ROWS, log


def check_patch_is_served(checks: Checks) -> None:
    stored, options = checks.facts["patched"], engineers_gateway(checks.site, checks.server).options
    rows = read_delta(stored["gateway-path"], options=options)
    assert_rows(rows, checks.facts["rows"]["sales.landed"], "the patched file")
    assert checks.server.conversion("sales.landed")["delta-version"] == stored["delta-version"]


def store_commits_of_an_iceberg_engine(recorder: Recorder) -> None:
    catalog, location = recorder.site.catalog(recorder.server), f"s3://{BUCKET}/writable"
    first, second, third = (pa.Table.from_pylist([row]) for row in ROWS)
    write_deltalake(location, first, storage_options=recorder.site.minio.deltalake_options)
    recorder.link("linked.writable", location, writable=True, generate_in="table")
    recorder.post_rows("linked.writable", second.to_pylist(), "producer=sensor&sequence=3")
    linked = catalog.load_table("linked.writable")
    owned = catalog.create_table("sales.delta", first.schema, properties={"sandur.format": "delta"})
    recorder.facts["written"] = {}
    for table, rows in ((linked, ROWS), (owned, ROWS[2:])):
        table.append(third)
        name = ".".join(table.name())
        recorder.facts["rows"][name], recorder.facts["written"][name] = rows, table.metadata.current_snapshot_id
    recorder.delta_on_disk.add("sales.delta")


def check_an_iceberg_engine_writes_on(checks: Checks) -> None:
    new = {"id": 4, "name": "four"}
    for name, snapshot in checks.facts["written"].items():
        table = checks.catalog.load_table(name)
        assert table.metadata.current_snapshot_id == snapshot, name
        table.append(pa.Table.from_pylist([new]))
        rows = read_delta(table.location(), options=checks.site.minio.deltalake_options)
        assert_rows(rows, [*checks.facts["rows"][name], new], name)


def store_followed_folder(recorder: Recorder) -> None:
    """Linked by a client, with options for one table, which was deleted and made again."""
    name, folder = "followed.again", LAKE / "followed/again"
    write_deltalake(folder, pa.table({"id": [0]}))
    link = {"namespace": ["followed"], "location": folder.parent.as_uri()}
    recorder.server.call("POST", f"{WAREHOUSE}/shortcuts", link, headers=recorder.facts["engineer"]["headers"])
    recorder.server.call("GET", f"{admin_path(name)}/watermark")
    shutil.rmtree(folder)
    write_deltalake(folder, pa.Table.from_pylist([{**row, "hidden": 0} for row in ROWS]))
    options = {"leave-out": ["hidden"], "extra-roots": [(LAKE / "followed-too").as_uri()]}
    recorder.server.call("PATCH", f"{admin_path(name)}/shortcut", {"options": options})
    assert "@" in recorder.server.call("GET", f"{admin_path(name)}/watermark")["data-version"]
    recorder.watch(f"{admin_path(name)}/watermark", without=("pin-time", "data-time"))
    recorder.facts["rows"][name] = ROWS
    recorder.delta_on_disk.add(name)


def store_served_versions(recorder: Recorder) -> None:
    """Of a table that `mirrors` drops."""
    options = engineers_gateway(recorder.site, recorder.server).options
    for row in ROWS[:2]:
        recorder.post_unnoted("sales.reborn", [row], COLUMNS)
        recorder.facts["served-version"] = DeltaTable("s3://default/sales/reborn", storage_options=options).version()


def check_served_versions_are_not_reused(checks: Checks) -> None:
    checks.server.call("POST", f"{admin_path('sales.reborn')}/rows", [{"id": 1}])
    options = engineers_gateway(checks.site, checks.server).options
    assert DeltaTable("s3://default/sales/reborn", storage_options=options).version() > checks.facts["served-version"]


def crash_during_conversions(recorder: Recorder) -> None:
    """One is given up, since its table is dropped. The other is under way when the server is killed."""
    site, server, root = recorder.site, recorder.server, f"s3://{BUCKET}/slow"
    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"id": [1]}), file)
    content = file.getvalue().to_pybytes()
    site.minio.client.put_object(Bucket=BUCKET, Key="slow/rows.parquet", Body=content)
    add = {"path": f"{root}/rows.parquet", "size": len(content), "partitionValues": {}, "modificationTime": 1}
    actions: list[Any] = sources.delta_head(
        "id", protocol={"readerFeatures": [], "writerFeatures": []}, partition_by=[]
    )
    actions.append({"add": {**add, "dataChange": True}})
    for name in ("interrupted", "abandoned"):
        (LAKE / name / "_delta_log").mkdir(parents=True)
        (LAKE / name / f"_delta_log/{0:020}.json").write_text("\n".join(map(json.dumps, actions)))
        server.link(f"linked.{name}", LAKE / name, {"extra-roots": [root]})
    interrupted, abandoned = (f"{V1}/{table_path(f'linked.{name}')}" for name in ("interrupted", "abandoned"))
    with site.minio.hanging(), recorder.unanswered("GET", interrupted), recorder.unanswered("GET", abandoned):
        wait_until(lambda: len(site.values("SELECT id FROM conversion_runs")) == 2, "two conversions")
        server.call("DELETE", abandoned)
        wait_until(lambda: len(site.values("SELECT id FROM conversion_runs")) == 1, "one to be given up")
        server.kill()
    with site.database() as database:  # Its lease has run out, so that no test waits for that.
        database.execute("UPDATE conversion_runs SET expires_at = expires_at - 60000")
    recorder.facts["rows-after-jobs"]["linked.interrupted"] = [{"id": 1}]
