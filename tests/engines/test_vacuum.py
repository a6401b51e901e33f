"""Vacuum and undrop, with real writers and readers."""

import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError
from pyiceberg.exceptions import CommitFailedException, ValidationException

from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.delta_readers import Endpoint, mirror_route
from harness.process import wait_until
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, table_path

EXPIRE_AT_ONCE = {"history.expire.max-snapshot-age-ms": "0"}
NO_RETENTION = {"retention-seconds": 0, "force": True}
NOT_EVEN_FOR_ORPHANS = {**NO_RETENTION, "orphan-retention-seconds": 0}


def ids(*values):
    return pa.table({"id": pa.array(values, pa.int64())})


def vacuum(sandur, name, options):
    job = sandur.call("POST", f"{WAREHOUSE}/{table_path(name)}/vacuum?wait=true", options)
    assert job["status"] == "succeeded", job
    return job["result"]


def files_in(sandur, url):
    if url.startswith("s3://"):
        return set(sandur.minio.files(url))
    folder = Path(url.removeprefix("file://"))
    return {file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()}


def delta_options(sandur):
    return Endpoint.storage(sandur).options if sandur.minio else None


@pytest.fixture
def name(sandur):
    return f"{sandur.new_namespace()}.t"


@pytest.fixture
def delta_url(sandur, tmp_path):
    """A folder for a Delta table, under a writable connection."""
    lake = sandur.minio.new_bucket() if sandur.minio else f"file://{tmp_path}"
    sandur.connect(lake, read_only=False)
    return f"{lake}/t"


def test_pyiceberg_reads_every_kept_snapshot_and_nothing_else_is_left(sandur, catalog, name):
    table = catalog.create_table(name, ids().schema, properties=EXPIRE_AT_ONCE)
    with table.update_spec() as spec:
        spec.add_identity("id")
    rows = {}
    for number in range(5):
        (table.overwrite if number else table.append)(ids(number, number + 10))
        rows[table.current_snapshot().snapshot_id] = ids(number, number + 10)
    tagged, branched, *_, newest = rows
    table.manage_snapshots().create_tag(tagged, "tag").commit()
    table.manage_snapshots().create_branch(branched, "branch").commit()
    table.append(ids(99), branch="branch")
    head = table.snapshot_by_name("branch").snapshot_id
    rows[head] = ids(1, 11, 99)
    # Only now, since PyIceberg's append clears a branch's policy.
    table.manage_snapshots().create_branch(head, "branch", min_snapshots_to_keep=2).commit()

    result = vacuum(sandur, name, NOT_EVEN_FOR_ORPHANS)

    table = catalog.load_table(name)
    kept = {snapshot.snapshot_id for snapshot in table.snapshots()}
    assert kept == {tagged, branched, newest, head}
    assert set(table.refs()) == {"main", "tag", "branch"}
    needed = {table.metadata_location, *(entry.metadata_file for entry in table.metadata.metadata_log)}
    for snapshot in table.snapshots():
        scan = table.scan(snapshot_id=snapshot.snapshot_id)
        assert_same_rows(scan.to_arrow(), rows[snapshot.snapshot_id])
        needed |= {snapshot.manifest_list, *(manifest.manifest_path for manifest in snapshot.manifests(table.io))}
        needed |= {task.file.file_path for task in scan.plan_files()}
    assert files_in(sandur, table.location()) == {file.removeprefix(f"{table.location()}/") for file in needed}
    assert sum(file.endswith(".parquet") for file in result["deleted"]) == 4


@pytest.mark.parametrize("format_version", ["2", "3"])
def test_deletes_still_apply_by_catalog_gateway_and_mirror(shared_sandur, format_version):
    sandur, catalog = shared_sandur, pyiceberg_catalog(shared_sandur)
    name = f"{sandur.new_namespace()}.t"
    table = catalog.create_table(name, ids().schema, properties={**EXPIRE_AT_ONCE, "format-version": format_version})
    gateway, path = Endpoint.gateway(sandur), f"s3://default/{name.replace('.', '/')}"

    def assert_all_read(expected):
        sandur.call("PUT", mirror_route(name))
        assert_same_rows(catalog.load_table(name).scan().to_arrow(), expected)
        assert_same_rows(read_delta(path, options=gateway.options), expected)
        assert_same_rows(read_delta(table.location(), options=delta_options(sandur)), expected)

    with closing(DuckDb.signed_in(sandur)) as duck:
        duck.execute(f"INSERT INTO sandur.{name} FROM range(5)")
        duck.execute(f"DELETE FROM sandur.{name} WHERE id = 1")
        duck.execute(f"DELETE FROM sandur.{name} WHERE id = 2")
        assert_all_read(ids(0, 3, 4))
        assert vacuum(sandur, name, NOT_EVEN_FOR_ORPHANS)["snapshots-expired"] == 2
        assert_all_read(ids(0, 3, 4))
        duck.execute(f"DELETE FROM sandur.{name} WHERE id = 3")
        assert vacuum(sandur, name, NOT_EVEN_FOR_ORPHANS)["files-deleted"] > 0
        assert_all_read(ids(0, 4))


def test_a_delta_table_loses_the_files_that_deltalake_would_delete(sandur, catalog, name, delta_url):
    options = delta_options(sandur)

    def write(number, mode):
        rows = pa.table({"id": [number] * 3, "_p": ["a b", "50%/x=é", None]})
        write_deltalake(delta_url, rows, mode=mode, partition_by=["_p"], storage_options=options)

    write(0, "append")
    sandur.link(name, delta_url)
    catalog.load_table(name)
    write(1, "overwrite")
    DeltaTable(delta_url, storage_options=options).create_checkpoint()
    write(2, "append")
    write(3, "overwrite")
    write(4, "append")
    expected, before = read_delta(delta_url, options=options), files_in(sandur, delta_url)
    table = DeltaTable(delta_url, storage_options=options)
    theirs = table.vacuum(retention_hours=0, enforce_retention_duration=False, dry_run=True, full=True)

    assert vacuum(sandur, name, {})["files-deleted"] == 0
    ours = [file.removeprefix(f"{delta_url}/") for file in vacuum(sandur, name, NO_RETENTION)["deleted"]]

    assert len(ours) == 9
    assert sorted(ours) == sorted(theirs)
    assert files_in(sandur, delta_url) == before - set(ours)
    assert_same_rows(read_delta(delta_url, options=options), expected)
    assert_same_rows(catalog.load_table(name).scan().to_arrow().cast(expected.schema), expected)


@pytest.mark.parametrize(
    "source",
    [
        "golden-dv-partitioned-with-checkpoint",
        "golden-log-replay-dv-key-cases",
        "spark-dv-partitioned-restore-optimize",
    ],
)
def test_deletion_vectors_that_spark_wrote_outlast_a_vacuum(local_sandur, corpus, tmp_path, source):
    folder = shutil.copytree(corpus.delta(source), tmp_path / "t")
    local_sandur.connect(tmp_path, read_only=False)
    local_sandur.link("ns.t", folder)
    local_sandur.call("PUT", mirror_route("ns.t"))
    expected = read_delta(folder)

    deleted = vacuum(local_sandur, "ns.t", NOT_EVEN_FOR_ORPHANS)["deleted"]

    assert any("deletion_vector_" in file for file in deleted)
    assert_same_rows(read_delta(folder), expected)
    with closing(DuckDb()) as duck:
        mirrored, by_log = (duck.arrow(f"FROM {scan}_scan('{folder}')") for scan in ("iceberg", "delta"))
    assert_same_rows(mirrored, by_log)
    assert mirrored.num_rows == expected.num_rows


def test_a_rows_post_follows_a_vacuum_that_deleted_the_snapshot_it_last_saw(local_sandur):
    name, catalog = f"{local_sandur.new_namespace()}.t", pyiceberg_catalog(local_sandur)
    catalog.create_table(name, ids().schema, properties=EXPIRE_AT_ONCE)
    post_rows(local_sandur, name, [1])
    catalog.load_table(name).overwrite(ids(2))
    assert vacuum(local_sandur, name, NO_RETENTION)["files-deleted"] > 0
    local_sandur.call("POST", f"{WAREHOUSE}/{table_path(name)}/rows", {"id": 3})
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), ids(2, 3))


def test_a_vacuum_waits_for_a_running_job_and_yields_its_slot_to_a_queued_one(local_sandur):
    sandur, catalog = local_sandur, pyiceberg_catalog(local_sandur)
    name = f"{sandur.new_namespace()}.t"
    table = catalog.create_table(name, ids().schema, properties=EXPIRE_AT_ONCE)
    table.append(ids(1))
    pinned = table.current_snapshot().snapshot_id
    table.overwrite(ids(2))

    with closing(sqlite3.connect(sandur.data_dir / "catalog.db", isolation_level=None)) as database:
        # As if another replica were reading the first snapshot.
        database.execute(
            """INSERT INTO jobs (id, kind, arguments, created_by, status, available_at, created_at)
               SELECT id, 'fingerprint', json_object('table', id), 'other', 'running', 1 << 62, 0 FROM entries"""
        )
        job = "/admin/v1/jobs/" + sandur.call("POST", f"{WAREHOUSE}/{table_path(name)}/vacuum", NO_RETENTION)["id"]
        wait_until(lambda: sandur.call("GET", job)["status"] == "running", "the vacuum's start")
        assert sandur.request("POST", f"{WAREHOUSE}/{table_path(name)}/vacuum").status_code == 409
        database.execute("UPDATE jobs SET status = 'queued' WHERE kind = 'fingerprint'")
        wait_until(lambda: "may need the table's files" in sandur.log, "the vacuum to give way")
        assert_same_rows(catalog.load_table(name).scan(snapshot_id=pinned).to_arrow(), ids(1))
        database.execute("DELETE FROM jobs WHERE kind = 'fingerprint'")

    assert sandur.call("GET", f"{job}?wait=true")["result"]["snapshots-expired"] == 2


def race(sandur, name, append_and_delete):
    """Vacuums for as long as one writer calls `append_and_delete` with 0, 2, 4 and 6, or another posts 100 to 109."""
    has_deleted = threading.Event()

    def write(step, values):
        for number, value in enumerate(values):
            # A vacuum deletes only what was removed before it began, and one vacuum can outlast all the writes.
            if number == len(values) // 2:
                assert has_deleted.wait(120), "No vacuum deleted a file"
            step(value)

    with ThreadPoolExecutor() as pool:
        running = [
            pool.submit(write, append_and_delete, range(0, 8, 2)),
            pool.submit(write, lambda value: post_rows(sandur, name, [value]), range(100, 110)),
        ]
        try:
            while not all(writer.done() for writer in running):
                if vacuum(sandur, name, NO_RETENTION)["files-deleted"]:
                    has_deleted.set()
                wait(running, timeout=0.1)
        finally:
            # If a vacuum has failed, the writers must not wait for the next.
            has_deleted.set()
        for writer in running:
            writer.result()


def post_rows(sandur, name, values):
    for value in values:
        while not (answer := sandur.request("POST", f"{WAREHOUSE}/{table_path(name)}/rows", {"id": value})).ok:
            # With no retention, the snapshot that the post has just loaded may go at once.
            assert ".avro does not exist" in answer.text


def test_racing_with_iceberg_writers_and_deleters_loses_nothing(sandur, catalog, name):
    catalog.create_table(name, ids().schema, properties=EXPIRE_AT_ONCE)

    def commit(change):
        for _ in range(100):
            # With no retention, the snapshot that a writer has just loaded may go at once.
            with suppress(CommitFailedException, ValidationException, FileNotFoundError):
                return change(catalog.load_table(name))
        pytest.fail("The commit never landed")

    def append_and_delete(value):
        commit(lambda table: table.append(ids(value, value + 1)))
        commit(lambda table: table.delete(f"id = {value}"))

    race(sandur, name, append_and_delete)
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), ids(*range(1, 8, 2), *range(100, 110)))


def test_racing_with_delta_writers_and_deleters_loses_nothing(sandur, catalog, name, delta_url):
    options = delta_options(sandur)
    write_deltalake(delta_url, ids(-1), storage_options=options)
    sandur.link(name, delta_url)

    def append_and_delete(value):
        write_deltalake(delta_url, ids(value, value + 1), mode="append", storage_options=options)
        while True:
            with suppress(CommitFailedError):
                DeltaTable(delta_url, storage_options=options).delete(f"id = {value}")
                break

    race(sandur, name, append_and_delete)
    expected = ids(*range(-1, 8, 2), *range(100, 110))
    assert_same_rows(read_delta(delta_url, options=options), expected)
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), expected)


def test_a_purged_table_is_restored_read_and_written(sandur, catalog, name):
    catalog.create_table(name, ids().schema).append(ids(1, 2))
    catalog.purge_table(name)
    catalog.create_table(name, ids().schema).append(ids(9))

    [dropped] = sandur.call("GET", f"{WAREHOUSE}/dropped-tables")["dropped-tables"]
    sandur.call("POST", f"{WAREHOUSE}/dropped-tables/{dropped['id']}/restore", {"name": "t_back"})

    catalog.load_table(f"{name}_back").append(ids(3))
    assert_same_rows(catalog.load_table(f"{name}_back").scan().to_arrow(), ids(1, 2, 3))
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), ids(9))
