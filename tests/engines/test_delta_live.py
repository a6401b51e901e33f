"""Delta tables that deltalake keeps writing to while Iceberg clients read them."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.exceptions import BadRequestError, ForbiddenError
from pyiceberg.table import StaticTable

from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.rows import assert_same_rows

NAME = "lake.events"


def events(*ids):
    return pa.table({"id": ids, "kind": [("even", "odd")[number % 2] for number in ids]})


@dataclass
class Source:
    location: str
    options: dict | None

    def write(self, rows, mode="append", **options):
        write_deltalake(self.location, rows, mode=mode, partition_by="kind", storage_options=self.options, **options)

    def table(self):
        return DeltaTable(self.location, storage_options=self.options)

    def rows(self):
        return read_delta(self.location, options=self.options)


def linked_source(sandur, folder):
    """A Delta table with one version, in the server's kind of storage, linked as NAME."""
    minio = sandur.minio
    root = minio.new_bucket() if minio else f"file://{folder}"
    source = Source(f"{root}/events", minio and minio.deltalake_options)
    source.write(events(0, 1))
    sandur.connect(root)
    sandur.link(NAME, source.location)
    return source


@pytest.fixture
def source(sandur, tmp_path):
    return linked_source(sandur, tmp_path)


def test_each_kind_of_commit_shows_on_the_next_load(source, catalog, duck):
    steps = {
        "append": lambda: source.write(events(2, 3, 4)),
        "delete": lambda: source.table().delete("id = 2"),
        "checkpoint": lambda: source.table().create_checkpoint(),
        "new column": lambda: source.write(events(5).append_column("note", [["new"]]), schema_mode="merge"),
        "update": lambda: source.table().update({"note": "'old'"}, predicate="id = 0"),
        "compact": lambda: source.table().optimize.compact(),
        "overwrite": lambda: source.write(events(6).append_column("note", [["only"]]), mode="overwrite"),
        "restore": lambda: source.table().restore(4),
    }
    for step, commit in steps.items():
        commit()
        table, expected = catalog.load_table(NAME), source.rows()
        assert table.properties["delta-version"] == str(source.table().version())
        # `to_arrow` can't join files in which deltalake stored a column as string and as string view.
        assert_same_rows(table.scan().to_arrow_batch_reader().read_all(), expected, f"PyIceberg after {step}")
        assert_same_rows(duck.arrow(f"FROM sandur.{NAME}"), expected, f"DuckDB after {step}")


def test_a_load_during_appends_has_every_commit_that_finished_before_it(source, catalog):
    finished = [1]

    def append():
        for number in range(2, 14):
            source.write(events(number))
            finished.append(number)

    with ThreadPoolExecutor(1) as pool:
        writer, writing = pool.submit(append), True
        while writing:
            writing = not writer.done()
            newest = finished[-1]
            rows = catalog.load_table(NAME).scan().to_arrow()
            assert len(rows) > newest
            assert_same_rows(rows, events(*range(len(rows))))
        writer.result()


def test_a_table_recreated_at_the_same_path_shows_its_new_rows(local_sandur, tmp_path):
    source, catalog = linked_source(local_sandur, tmp_path), pyiceberg_catalog(local_sandur)
    assert_same_rows(catalog.load_table(NAME).scan().to_arrow(), events(0, 1))
    shutil.rmtree(tmp_path / "events")
    source.write(events(7))
    assert_same_rows(catalog.load_table(NAME).scan().to_arrow(), events(7))


def test_a_commit_is_refused_and_a_purge_spares_the_source(cloud_sandur, minio, tmp_path):
    source, catalog = linked_source(cloud_sandur, tmp_path), pyiceberg_catalog(cloud_sandur)
    files = minio.files(source.location)
    table = catalog.load_table(NAME)
    assert table.properties["gc.enabled"] == "false"
    with pytest.raises((BadRequestError, ForbiddenError), match="Delta"):
        table.transaction().set_properties(owner="me").commit_transaction()
    catalog.purge_table(NAME)
    assert not catalog.table_exists(NAME)
    assert minio.files(source.location) == files


def test_on_minio_a_client_needs_nothing_from_the_servers_disk(cloud_sandur, tmp_path):
    linked_source(cloud_sandur, tmp_path)
    table = pyiceberg_catalog(cloud_sandur).load_table(NAME)
    snapshot = table.current_snapshot()
    paths = [table.metadata_location, snapshot.manifest_list]
    paths += [manifest.manifest_path for manifest in snapshot.manifests(table.io)]
    paths += [task.file.file_path for task in table.scan().plan_files()]
    assert [path for path in paths if not path.startswith("s3://")] == []

    cloud_sandur.stop()
    shutil.rmtree(cloud_sandur.data_dir, ignore_errors=True)
    assert_same_rows(table.scan().to_arrow(), events(0, 1))
    cloud_sandur.start()
    with closing(DuckDb.signed_in(cloud_sandur)) as duck:
        assert_same_rows(duck.arrow(f"FROM sandur.{NAME}"), events(0, 1))


def test_replicas_serve_the_same_snapshot_and_field_ids_also_after_a_restart(cloud_sandur, tmp_path):
    source = linked_source(cloud_sandur, tmp_path)
    servers = [cloud_sandur, cloud_sandur.replica()]

    def agreed_metadata():
        with ThreadPoolExecutor(2) as pool:
            one, other = pool.map(lambda server: server.load(NAME)["metadata"], servers)
        assert one == other
        return one

    first = agreed_metadata()
    source.write(events(2).append_column("tags", [[["a"]]]), schema_mode="merge")
    second = agreed_metadata()
    assert second["refs"]["v0"]["snapshot-id"] == first["current-snapshot-id"]
    assert second["refs"]["v1"]["snapshot-id"] == second["current-snapshot-id"]

    for server in servers:
        server.restart()
    assert agreed_metadata() == second
    source.write(events(3).append_column("tags", [[["b"]]]))
    third = agreed_metadata()
    assert third["schemas"] == second["schemas"]
    assert third["refs"]["v1"] == second["refs"]["v1"]
    assert_same_rows(pyiceberg_catalog(servers[1]).load_table(NAME).scan().to_arrow(), source.rows())


def test_the_conversion_logs_metadata_file_reads_with_no_catalog(sandur, source):
    source.write(events(2))
    log = sandur.conversion(NAME)
    assert (log["status"], str(log["source-version"])) == ("succeeded", "1")
    sandur.stop()

    minio, file = sandur.minio, log["latest-metadata"]
    properties = {"s3.endpoint": minio.endpoint, "s3.region": minio.region, **minio.iceberg_keys} if minio else {}
    assert_same_rows(StaticTable.from_metadata(file, properties).scan().to_arrow(), events(0, 1, 2))
    with closing(DuckDb(minio)) as duck:
        assert_same_rows(duck.arrow("FROM iceberg_scan(?)", [file]), events(0, 1, 2))
