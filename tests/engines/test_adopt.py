"""A Delta table becomes a managed Iceberg table where it lies: no write is lost, and its Delta readers go on."""

import json
import os
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError
from pyiceberg.exceptions import CommitFailedException, ForbiddenError
from pyiceberg.types import LongType

from harness.clients import DuckDb, pyiceberg_catalog, query_delta, read_delta
from harness.delta_readers import Endpoint, mirror_route
from harness.process import unique_name, wait_until
from harness.repaired import REPAIRED_ROWS, write_delta_needing_repairs
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, error_message, table_path

PARTS = ["a b", "x/y", "50%", None]
AT_ONCE = {"retention-seconds": 0, "orphan-retention-seconds": 0, "force": True}
# Vectors, both mapping modes, cleaned logs, V2 checkpoints, odd partition values, INT96 and in-commit timestamps.
CROSS_SECTION = [
    "rs-cdc_ict_table",
    "golden-v2-checkpoint-parquet",
    "spark-dv-partitioned-restore-optimize",
    "spark-generated-date-sydney",
    "spark-id-mapping-arrays-maps",
    "spark-log-cleaned-after-checkpoint",
    "spark-name-mapping-rename-readd",
    "spark-partition-special-strings",
]


def rows(*ids):
    parts = [PARTS[number % len(PARTS)] for number in ids]
    return pa.table({"id": pa.array(ids, pa.int64()), "part": pa.array(parts, pa.string())})


def files_in(folder):
    return {str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()}


def run(server, name, action, body=None, **options):
    return server.call("POST", f"{WAREHOUSE}/{table_path(name)}/{action}?wait=true", body or {}, **options)


def succeed(server, name, action, body=None):
    job = run(server, name, action, body)
    assert job["status"] == "succeeded", job["error"]
    return job["result"]


def refusal(server, name, body=None):
    job = run(server, name, "adopt", body)
    assert job["status"] == "failed", job
    return json.dumps(job["error"])


def client(server, *grants):
    """The credential of a new client."""
    name = unique_name("client")
    server.call("POST", "/admin/v1/roles", {"name": name})
    for grant in grants:
        server.call("POST", "/admin/v1/grants", {"role": name, **grant})
    return f"{name}:{server.call('POST', '/admin/v1/clients', {'name': name, 'roles': [name]})['client-secret']}"


class Lake:
    """A server with a writable connection to a local folder."""

    def __init__(self, server, root):
        self.server, self.root, self.catalog = server, root, pyiceberg_catalog(server)
        self.connection = server.connect(root, read_only=False)

    def place(self):
        name = unique_name("ns")
        return f"{name}.t", self.root / name / "t"

    def linked(self, *batches, options=None, **writing):
        """With one Delta version, and one snapshot, for each batch."""
        name, folder = self.place()
        for batch in batches:
            write_deltalake(folder, batch, mode="append", **writing)
        self.server.link(name, folder, {"backfill": True, **(options or {})})
        return name, folder

    def adopt(self, name, body=None):
        result = succeed(self.server, name, "adopt", body)
        assert result["mirror"]["status"] == "succeeded", result["mirror"]
        return result

    def mirror(self, name):
        """Waits for the mirror, which follows a commit by itself."""
        self.server.call("PUT", mirror_route(name), {})


@pytest.fixture(scope="module")
def lake(start_lasting_sandur, tmp_path_factory):
    return Lake(start_lasting_sandur("--gateway-listen=127.0.0.1:0"), tmp_path_factory.mktemp("lake").resolve())


@pytest.fixture(scope="module")
def duck(lake):
    with closing(DuckDb.signed_in(lake.server)) as database:
        yield database


def assert_delta_readers_get(duck, folder, expected):
    columns = expected.column_names
    assert_same_rows(read_delta(folder).select(columns), expected, "deltalake")
    assert_same_rows(duck.arrow("FROM delta_scan(?)", [str(folder)]).select(columns), expected, "DuckDB as Delta")
    assert_same_rows(pl.read_delta(str(folder)).to_arrow().select(columns), expected, "Polars")


def assert_all_get(lake, duck, name, folder, expected):
    lake.mirror(name)
    assert_same_rows(lake.catalog.load_table(name).scan().to_arrow(), expected, "PyIceberg")
    assert_same_rows(duck.arrow(f"FROM sandur.{name}"), expected, "DuckDB as Iceberg")
    assert_delta_readers_get(duck, folder, expected)


def caught_up(table):
    table.update_incremental()
    return query_delta(table, "SELECT * FROM t")


def test_delta_readers_go_on_at_the_old_path_while_pyiceberg_writes(lake, duck):
    name, folder = lake.linked(rows(0, 1), rows(2, 3), partition_by=["part"])
    before, data_files = lake.catalog.load_table(name), set(folder.rglob("*.parquet"))
    gateway = Endpoint.gateway(lake.server).options
    held = [DeltaTable(folder), DeltaTable(f"s3://default/{name.replace('.', '/')}", storage_options=gateway)]

    result = lake.adopt(name)
    assert (result["copies"]["files"], result["mirror-copies"]["files"]) == (0, 0)
    assert {file for file in folder.rglob("*.parquet") if file.parent.name != "_delta_log"} == data_files
    table = lake.catalog.load_table(name)
    assert (table.metadata.table_uuid, table.schema()) == (before.metadata.table_uuid, before.schema())
    assert table.location() == f"file://{folder}"
    assert [it.snapshot_id for it in table.snapshots()][:2] == [it.snapshot_id for it in before.snapshots()]
    assert_all_get(lake, duck, name, folder, rows(0, 1, 2, 3))

    # The mirror's first version follows the fence, and tells a streaming reader that no row has changed.
    actions = [json.loads(line) for line in (folder / f"_delta_log/{3:020}.json").read_text().splitlines()]
    assert {action[key]["dataChange"] for action in actions for key in action if key in ("add", "remove")} == {False}
    for reader in held:
        assert_same_rows(caught_up(reader), rows(0, 1, 2, 3))

    table.append(rows(4, 5, 6, 7))
    table.delete("id = 1")
    assert_all_get(lake, duck, name, folder, rows(0, 2, 3, 4, 5, 6, 7))
    duck.execute(f"DELETE FROM sandur.{name} WHERE id = 2")
    assert_all_get(lake, duck, name, folder, rows(0, 3, 4, 5, 6, 7))
    for reader in held:
        assert_same_rows(caught_up(reader), rows(0, 3, 4, 5, 6, 7))
    assert_same_rows(query_delta(DeltaTable(folder), "SELECT * FROM t WHERE part = 'a b'"), rows(0, 4))
    assert not (folder / "sandurrepairs").exists()

    # Time travel in both formats, to before the adoption.
    table.refresh()
    assert_same_rows(table.scan(snapshot_id=table.snapshot_by_name("v0").snapshot_id).to_arrow(), rows(0, 1))
    assert_same_rows(read_delta(folder, 0), rows(0, 1))


def test_the_commit_after_the_fence_is_right_without_its_checkpoint(lake, duck):
    name, folder = lake.place()
    write_delta_needing_repairs(folder)
    lake.server.link(name, folder)
    lake.adopt(name)
    copy = shutil.copytree(folder, folder.with_name("copy"))
    for file in ("_last_checkpoint", f"{2:020}.checkpoint.parquet"):
        (copy / "_delta_log" / file).unlink()
    assert_same_rows(duck.arrow("FROM delta_scan(?)", [str(copy)]), REPAIRED_ROWS)


@pytest.mark.parametrize("change", ["empty-string", "another-spec", "renamed-column"])
def test_the_mirror_stays_exact_where_the_old_partitions_dont_fit(lake, duck, change):
    name, folder = lake.linked(rows(0, 1, 2, 3), partition_by=["part"])
    lake.adopt(name)
    table, held, more = lake.catalog.load_table(name), DeltaTable(folder), rows(4, 5)
    if change == "empty-string":
        more = pa.table({"id": [4, 5], "part": ["", "b"]})
    elif change == "another-spec":
        table.update_spec().remove_field("part").commit()
    else:
        table.update_schema().rename_column("part", "area").commit()
    names = table.schema().column_names
    table.append(more.rename_columns(names))
    expected = pa.concat_tables([rows(0, 1, 2, 3), more]).rename_columns(names)
    assert_all_get(lake, duck, name, folder, expected)
    assert_same_rows(caught_up(held), expected)
    assert held.metadata().partition_columns == (["area"] if change == "renamed-column" else [])


def test_every_kind_of_delta_write_fails_also_from_a_handle_opened_before(lake):
    name, folder = lake.linked(rows(0), rows(1))
    writes = [
        lambda table: write_deltalake(table, rows(9), mode="append"),
        lambda table: write_deltalake(table, rows(9), mode="overwrite", schema_mode="overwrite"),
        lambda table: table.delete("id = 0"),
        lambda table: table.optimize.compact(),
        lambda table: table.restore(0),
        lambda table: table.alter.set_table_properties({"delta.appendOnly": "true"}),
        lambda table: table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=True),
    ]
    handles = [DeltaTable(folder) for _ in writes]
    lake.adopt(name)
    kept = files_in(folder)
    for write, handle in zip(writes, handles, strict=True):
        for table in (handle, DeltaTable(folder)):
            with pytest.raises(DeltaError):
                write(table)
    assert kept <= files_in(folder)
    assert DeltaTable(folder).version() == 3
    assert_same_rows(lake.catalog.load_table(name).scan().to_arrow(), rows(0, 1))


def test_a_write_that_is_under_way_at_the_fence_fails(lake):
    """deltalake would go on after a commit that only has a new protocol."""
    name, folder = lake.linked(rows(0))
    has_begun, may_end = threading.Event(), threading.Event()

    def batches():
        yield from rows(1).to_batches()
        has_begun.set()
        assert may_end.wait(60)

    with ThreadPoolExecutor(1) as pool:
        reader = pa.RecordBatchReader.from_batches(rows().schema, batches())
        write = pool.submit(write_deltalake, folder, reader, mode="append")
        assert has_begun.wait(60)
        try:
            lake.adopt(name)
        finally:
            may_end.set()
        with pytest.raises(CommitFailedError, match="Protocol changed"):
            write.result()
    assert_same_rows(read_delta(folder), rows(0))


def test_racing_writes_are_included_or_fail(shared_sandur, minio):
    name, bucket = f"{unique_name('ns')}.t", minio.new_bucket()
    folder, options, written, ended = f"{bucket}/t", minio.deltalake_options, [0], threading.Event()
    write_deltalake(folder, rows(0), storage_options=options)
    shared_sandur.connect(bucket, read_only=False)
    shared_sandur.link(name, folder)

    def write(first):
        for number in range(first, first + 1000):
            try:
                write_deltalake(folder, rows(number), mode="append", storage_options=options)
            except DeltaError as error:
                return str(error)
            written.append(number)
            if ended.wait(0.2):
                break
        with pytest.raises(DeltaError) as failure:
            write_deltalake(folder, rows(-1), mode="append", storage_options=options)
        return str(failure.value)

    with ThreadPoolExecutor(2) as pool:
        writers = [pool.submit(write, first) for first in (1000, 2000)]
        wait_until(lambda: len(written) > 2, "the writers to begin")
        try:
            succeed(shared_sandur, name, "adopt")
        finally:
            ended.set()
    for writer in writers:
        assert "sandurReadOnly" in writer.result() or "Protocol changed" in writer.result(), writer.result()
    table = pyiceberg_catalog(shared_sandur).load_table(name)
    table.append(rows(1))
    assert_same_rows(table.scan().to_arrow(), rows(1, *written))
    shared_sandur.call("PUT", mirror_route(name), {})
    assert_same_rows(read_delta(folder, options=options), rows(1, *written))


@pytest.mark.parametrize(("format_version", "generate_in"), [(2, "table"), (3, "translation-location")])
def test_repaired_files_and_deletes_outlive_the_generated_files(lake, duck, format_version, generate_in):
    name, folder = lake.place()
    write_delta_needing_repairs(folder)
    lake.server.link(name, folder, {"format-version": format_version, "generate-in": generate_in})
    generated = Path(lake.server.load(name)["metadata-location"].removeprefix("file://")).parent
    assert lake.adopt(name)["copies"]["files"] == 2
    shutil.rmtree(generated)
    succeed(lake.server, name, "vacuum", {**AT_ONCE, "delete-inherited": True})
    assert not (folder / "first.parquet").exists()
    assert_all_get(lake, duck, name, folder, REPAIRED_ROWS)


def test_a_new_column_doesnt_get_the_values_of_a_dropped_one(lake, duck):
    name, folder = lake.place()
    write_deltalake(folder, pa.table({"id": [1], "secret": [7]}), configuration={"delta.columnMapping.mode": "name"})
    lines = (folder / f"_delta_log/{0:020}.json").read_text().splitlines()
    [action] = [json.loads(line) for line in lines if line.startswith('{"metaData"')]
    schema = json.loads(action["metaData"]["schemaString"])
    action["metaData"]["schemaString"] = json.dumps({**schema, "fields": schema["fields"][:1]})
    (folder / f"_delta_log/{1:020}.json").write_text(json.dumps(action))
    lake.server.link(name, folder)
    lake.adopt(name)
    assert_same_rows(read_delta(folder, 2), pa.table({"id": [1]}), "the fence")
    lake.catalog.load_table(name).update_schema().add_column("other", LongType()).commit()
    assert_all_get(lake, duck, name, folder, pa.table({"id": [1], "other": pa.array([None], pa.int64())}))


def test_a_dry_run_names_losses_and_writers_and_only_what_is_given_up_is_lost(lake, duck):
    name, folder = lake.linked(rows(0), rows(1), configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(folder).alter.add_constraint({"positive": "id >= 0"})
    before = files_in(folder)
    report = succeed(lake.server, name, "adopt", {"dry-run": True})
    assert [loss["code"] for loss in report["losses"]] == ["change-data-feed", "check-constraint"]
    assert "positive" in report["losses"][1]["details"]
    assert [it["code"] for it in report["refusals"]] == ["not-given-up"]
    [writer] = report["writers"]
    assert writer["engine"].startswith("delta-rs") and (writer["commits"], writer["last-version"]) == (3, "2")
    assert (report["snapshots"], report["data-files"], report["fenced"]) == (3, 2, False)

    assert "check-constraint" in refusal(lake.server, name, {"give-up": ["change-data-feed"]})
    assert files_in(folder) == before
    write_deltalake(folder, rows(2), mode="append")
    lake.adopt(name, {"give-up": ["change-data-feed", "check-constraint"]})
    assert_all_get(lake, duck, name, folder, rows(0, 1, 2))
    assert "Iceberg table already" in error_message(
        lake.server.request("POST", f"{WAREHOUSE}/{table_path(name)}/adopt")
    )


@pytest.mark.parametrize(
    "code", ["second-shortcut", "followed", "columns-left-out", "mirrored", "file-missing", "already-fenced"]
)
def test_what_stands_in_the_way_is_refused_before_the_fence(lake, code):
    name, folder = lake.linked(rows(0), options={"leave-out": ["part"]} if code == "columns-left-out" else None)
    lake.server.load(name)
    if code == "second-shortcut":
        lake.server.link(f"{name}2", folder)
    elif code == "followed":
        body = {"namespace": [unique_name("ns")], "location": f"file://{folder.parent}"}
        lake.server.call("POST", f"{WAREHOUSE}/shortcuts", body)
    elif code == "mirrored":
        lake.mirror(name)
    elif code == "file-missing":
        next(folder.glob("*.parquet")).unlink()
    elif code == "already-fenced":
        protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["sandurReadOnly"]}
        info = {"sandurFence": True, "sandurTableId": "another"}
        (folder / f"_delta_log/{1:020}.json").write_text(
            "\n".join(map(json.dumps, [{"commitInfo": info}, {"protocol": protocol}]))
        )
    log = files_in(folder / "_delta_log")
    assert ("folder-shared" if code in ("second-shortcut", "followed") else code) in refusal(lake.server, name)
    assert files_in(folder / "_delta_log") == log


def test_a_table_whose_mirror_would_be_too_large_is_adopted_only_without_one(start_sandur, tmp_path):
    lake = Lake(start_sandur("--repair-bytes=100"), tmp_path.resolve())
    name, folder = lake.linked(rows(0, 1), configuration={"delta.columnMapping.mode": "name"})
    assert "repair-too-large" in refusal(lake.server, name)
    assert DeltaTable(folder).version() == 0
    assert succeed(lake.server, name, "adopt", {"give-up": ["mirror"]})["mirror"] is None
    assert_same_rows(lake.catalog.load_table(name).scan().to_arrow(), rows(0, 1))
    with pytest.raises(DeltaError, match="mirror-stopped"):
        read_delta(folder)


def test_grants_stay_and_adopting_takes_manage_and_a_writable_connection(lake):
    name, _ = lake.linked(rows(0))
    on_table = {"warehouse": "default", "namespace": [name.split(".")[0]], "table": "t"}
    reader, writer, manager = (client(lake.server, {"level": it, **on_table}) for it in ("read", "write", "manage"))
    owner = client(lake.server, {"level": "manage", **on_table}, {"level": "write", "connection": lake.connection})

    def adopt_as(credential):
        client_id, _, secret = credential.partition(":")
        form = {"grant_type": "client_credentials", "client_id": client_id, "client_secret": secret}
        token = lake.server.request("POST", "/v1/oauth/tokens", data=form, headers={"Authorization": None}).json()
        headers = {"Authorization": f"Bearer {token['access_token']}"}
        return lake.server.request("POST", f"{WAREHOUSE}/{table_path(name)}/adopt?wait=true", headers=headers)

    assert [adopt_as(it).status_code for it in (reader, writer, manager)] == [403] * 3
    assert adopt_as(owner).json()["status"] == "succeeded"
    pyiceberg_catalog(lake.server, {"credential": writer}).load_table(name).append(rows(1))
    table = pyiceberg_catalog(lake.server, {"credential": reader}).load_table(name)
    assert_same_rows(table.scan().to_arrow(), rows(0, 1))
    with pytest.raises(ForbiddenError):
        table.append(rows(2))


def test_vacuum_and_purge_take_only_what_the_table_has_named(lake):
    name, folder = lake.linked(rows(0))
    [vacuumed] = folder.glob("*.parquet")
    write_deltalake(folder, rows(1), mode="overwrite")
    lake.server.load(name)
    vacuumed.unlink()
    (folder / "notes.txt").write_text("not the table's")
    result = lake.adopt(name)
    assert (result["snapshots"], result["snapshots-dropped"]) == (1, 1)

    kept = files_in(folder)
    assert succeed(lake.server, name, "vacuum", AT_ONCE)["files-deleted"] == 0
    assert files_in(folder) == kept
    lake.catalog.purge_table(name)
    [dropped] = [
        it
        for it in lake.server.call("GET", f"{WAREHOUSE}/dropped-tables")["dropped-tables"]
        if it["location"].endswith(str(folder))
    ]
    lake.server.call("DELETE", f"{WAREHOUSE}/dropped-tables/{dropped['id']}")
    wait_until(lambda: not list(folder.glob("metadata/*.metadata.json")), "the purge")
    assert not list(folder.glob("*.parquet")) and (folder / "notes.txt").exists()


def test_the_old_log_outlives_the_mirrors_trimming_and_its_end(lake, duck):
    name, folder = lake.linked(rows(0), rows(1))
    lake.adopt(name)
    old_log = {file for file in files_in(folder / "_delta_log") if file.endswith(".json") and int(file[:20]) <= 2}
    assert len(old_log) == 3
    lake.server.call("DELETE", mirror_route(name))
    assert old_log <= files_in(folder / "_delta_log")
    lake.catalog.load_table(name).append(rows(2))
    assert_all_get(lake, duck, name, folder, rows(0, 1, 2))

    # A lost translation starts the log again, which trims all of the mirror's earlier versions.
    log = lake.server.conversion(name)
    shutil.rmtree(Path(log["latest-metadata"].removeprefix("file://")).parents[1])
    lake.catalog.load_table(name).append(rows(3))
    assert_all_get(lake, duck, name, folder, rows(0, 1, 2, 3))
    versions = sorted(int(file[:20]) for file in files_in(folder / "_delta_log") if file.endswith(".json"))
    assert versions[:3] == [0, 1, 2] and versions[3] >= 10


def test_a_table_in_a_followed_folder_keeps_its_place_and_can_be_restored(lake, duck):
    name, folder = lake.place()
    namespace = name.split(".")[0]
    for table in (folder, folder.with_name("other")):
        write_deltalake(table, rows(0))
    lake.server.call(
        "POST", f"{WAREHOUSE}/shortcuts", {"namespace": [namespace], "location": f"file://{folder.parent}"}
    )
    identity = lake.catalog.load_table(name).metadata.table_uuid
    lake.adopt(name)
    assert lake.catalog.list_tables(namespace) == [(namespace, "other"), (namespace, "t")]
    table = lake.catalog.load_table(name)
    assert table.metadata.table_uuid == identity
    table.append(rows(1))

    lake.catalog.drop_table(name)
    assert lake.catalog.list_tables(namespace) == [(namespace, "other")]
    [dropped] = [
        it
        for it in lake.server.call("GET", f"{WAREHOUSE}/dropped-tables")["dropped-tables"]
        if it["namespace"] == [namespace]
    ]
    lake.server.call("POST", f"{WAREHOUSE}/dropped-tables/{dropped['id']}/restore", {})
    assert_all_get(lake, duck, name, folder, rows(0, 1))


def test_rows_that_were_posted_before_are_not_added_again(lake, duck):
    name = f"{lake.server.new_namespace()}.t"

    def post(number, key=None, **parameters):
        headers, route = {"Idempotency-Key": key} if key else {}, f"{WAREHOUSE}/{table_path(name)}/rows"
        lake.server.call("POST", route, rows(number).to_pylist(), headers=headers, params=parameters)

    post(0, "first", format="delta", columns="id:long,part:string")
    post(1, producer="p", sequence=1)
    lake.adopt(name)
    post(0, "first")
    post(1, producer="p", sequence=1)
    post(2, producer="p", sequence=2)
    folder = lake.catalog.load_table(name).location().removeprefix("file://")
    assert_all_get(lake, duck, name, folder, rows(0, 1, 2))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (lambda it: it.rename_column("a", "b"), lambda it: it.add_column("a", LongType()), {"b": 7, "c": 9, "a": None}),
        (lambda it: it.delete_column("a"), lambda it: it.add_column("a", LongType()), {"c": 9, "a": None}),
        (lambda it: it.delete_column("a"), lambda it: it.rename_column("c", "a"), {"a": 9}),
    ],
)
def test_a_reused_name_doesnt_get_the_values_that_delta_files_have_under_it(lake, duck, first, second, expected):
    name, folder = lake.linked(pa.table({"id": [1], "a": [7], "c": [9]}))
    lake.adopt(name)
    for change in (first, second):
        change(lake.catalog.load_table(name).update_schema()).commit()
    columns = {column: pa.array([value], pa.int64()) for column, value in {"id": 1, **expected}.items()}
    assert_all_get(lake, duck, name, folder, pa.table(columns))


def test_a_vacuum_keeps_the_files_of_recent_delta_versions_for_the_tables_own_retention(lake):
    name, _ = lake.place()
    other_logs = set(lake.server.data_dir.glob("warehouse/*/_delta_log"))
    lake.server.call("POST", f"{WAREHOUSE}/{table_path(name)}/rows", [{"id": "x"}], params={"format": "delta"})
    # A load would make a snapshot of this version.
    [folder] = {log.parent for log in lake.server.data_dir.glob("warehouse/*/_delta_log") if log not in other_logs}
    for file in folder.rglob("*.parquet"):
        os.utime(file, (time.time() - 100 * 86400,) * 2)
    first = DeltaTable(folder).version()
    write_deltalake(folder, pa.table({"id": ["y"]}), mode="overwrite")
    DeltaTable(folder).alter.set_table_properties({"delta.deletedFileRetentionDuration": "interval 90 days"})
    lake.adopt(name)
    result = succeed(lake.server, name, "vacuum")
    assert (result["deleted"], result["retention-seconds"]) == ([], 90 * 86400)
    assert_same_rows(read_delta(folder, first), pa.table({"id": ["x"]}))


def test_the_mirror_takes_over_files_that_an_engine_added_before(lake, duck):
    name, folder = lake.linked(rows(1), options={"writable": True}, partition_by=["part"])
    lake.catalog.load_table(name).append(rows(0, 4))
    lake.adopt(name)
    assert_all_get(lake, duck, name, folder, rows(0, 1, 4))
    lake.catalog.load_table(name).delete("id = 0")
    assert_all_get(lake, duck, name, folder, rows(1, 4))


def test_a_vacuum_of_inherited_files_takes_the_change_data(lake):
    name, folder = lake.linked(rows(0, 1), configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(folder).delete("id = 0")
    lake.adopt(name, {"give-up": ["change-data-feed"]})
    succeed(lake.server, name, "vacuum", AT_ONCE)
    assert list(folder.glob("_change_data/*"))
    succeed(lake.server, name, "vacuum", {**AT_ONCE, "delete-inherited": True})
    assert not list(folder.glob("_change_data/*"))


def test_a_commit_of_files_among_the_generated_ones_is_refused(lake):
    """As from an engine that wrote its files before the adoption, and built its snapshot after it."""
    name, _ = lake.linked(rows(0), options={"generate-in": "table"})
    stale_path = lake.catalog.load_table(name).properties["write.data.path"]
    lake.adopt(name)
    table = lake.catalog.load_table(name)
    table.metadata = table.metadata.model_copy(
        update={"properties": {"write.data.path": stale_path, "commit.retry.num-retries": "0"}}
    )
    with pytest.raises(CommitFailedException, match="planned before the table was adopted"):
        table.append(rows(1))


@pytest.mark.parametrize("table", CROSS_SECTION)
def test_tables_of_other_writers_read_the_same_in_both_formats_afterwards(lake, duck, corpus, table):
    name, folder = lake.place()
    shutil.copytree(corpus.delta(table), folder)
    lake.server.link(name, folder, {"backfill": True})
    losses = succeed(lake.server, name, "adopt", {"dry-run": True})["losses"]
    fence = int(lake.adopt(name, {"give-up": [loss["code"] for loss in losses]})["reviewed-version"]) + 1
    expected = corpus.expected_rows(table)
    assert_same_rows(duck.arrow(f"FROM sandur.{name}"), expected, "DuckDB as Iceberg")
    assert_delta_readers_get(duck, folder, expected)
    assert len(read_delta(folder, fence)) == len(expected)
    assert duck.execute(f"SELECT count(*) FROM delta_scan(?, version = {fence})", [str(folder)]) == [(len(expected),)]
