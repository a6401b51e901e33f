"""Files whose pages an import or an optimize passed through, as real readers see them."""

import hashlib
import random
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake import DeltaTable

from harness.clients import DuckDb, pyiceberg_catalog, query_delta, read_delta
from harness.imports import Import
from harness.readers import assert_reads, duckdb_reader, pyiceberg_reader
from harness.rows import assert_same_rows
from test_optimize import delta_of_files, finish, optimize, start

ROWS_IN_FILE = 2000
ROWS_IN_PAGE = 500


def rows_of_file(number):
    """Over 2 MiB, which is a large row group to a server with 32 MiB for jobs."""
    noise, ids = random.Random(number), range(number * ROWS_IN_FILE, (number + 1) * ROWS_IN_FILE)
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "share": [noise.choice([None, float("nan"), noise.uniform(-1, 1)]) for _ in ids],
            "day": [date(2024, 1, 1) + timedelta(days=id) for id in ids],
            "at": [datetime(2024, 1, 1, tzinfo=UTC) + timedelta(microseconds=id) for id in ids],
            "kind": [noise.choice([None, "a", "é" * 50]) for _ in ids],
            "items": [[id, None] for id in ids],
            "payload": [noise.randbytes(1200) for _ in ids],
        }
    )


def rows_of_every_page_form():
    """Over 8 MiB, which is a large row group to any server."""
    noise, ids = random.Random(0), range(4 * ROWS_IN_PAGE)
    rows = pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            # Its second page has only nulls.
            "gap": pa.array([None if id // ROWS_IN_PAGE == 1 else id % 7 for id in ids], pa.int32()),
            "share": [noise.choice([None, float("nan"), noise.uniform(-1, 1)]) for _ in ids],
            "price": pa.array([Decimal(id - 1000) / 100 for id in ids], pa.decimal128(12, 2)),
            "kind": [noise.choice([None, "a", "é" * 50]) for _ in ids],
            # Its dictionary fills up, and plain pages follow.
            "word": [f"{id:040}" for id in ids],
            # In version 2 its pages stay uncompressed.
            "payload": [noise.randbytes(4400) for _ in ids],
        }
    )
    return rows.cast(rows.schema.set(0, pa.field("id", pa.int64(), nullable=False)))


def import_every_page_form(sandur, folder):
    """Imports a table for each version of pages, from MinIO. Returns their names, and the rows of each with its
    payloads as their MD5 digests."""
    rows, url, namespace = rows_of_every_page_form(), f"{sandur.minio.new_bucket()}/lake", sandur.new_namespace()
    versions = {"v1": "1.0", "v2": "2.0"}
    options = {
        "compression": "zstd",
        "use_dictionary": ["kind", "word"],
        "dictionary_pagesize_limit": 30_000,
        "data_page_size": 4 << 20,
        "write_batch_size": ROWS_IN_PAGE,
        "max_rows_per_page": ROWS_IN_PAGE,
        "store_decimal_as_integer": True,
    }
    for table, version in versions.items():
        delta_of_files(folder / table, [rows], data_page_version=version, **options)
    sandur.minio.upload(folder, url)
    source, catalog = Import(sandur, sandur.connect(url)), pyiceberg_catalog(sandur)
    for table in versions:
        source.bring({"folder": table}, namespace)
        copy = catalog.load_table(f"{namespace}.{table}")
        (task,) = copy.scan().plan_files()
        with copy.io.new_input(task.file.file_path).open() as file:
            group = pq.read_metadata(file).row_group(0)
        # Sandur's encoder would have given the others a dictionary too.
        chunks = map(group.column, range(group.num_columns))
        assert [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page] == options["use_dictionary"]
    digests = [hashlib.md5(payload).digest() for payload in rows["payload"].to_pylist()]
    return [f"{namespace}.{table}" for table in versions], rows.drop_columns("payload").append_column("md5", [digests])


def assert_passed(file):
    """Sandur's encoder starts every chunk with a dictionary, and the source has one only for `kind`."""
    footer = pq.read_metadata(file)
    assert footer.num_row_groups == 2
    for group in map(footer.row_group, range(2)):
        chunks = [group.column(leaf) for leaf in range(group.num_columns)]
        assert [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page] == ["kind", "items.list.element"]
        assert all(chunk.has_offset_index and chunk.has_column_index for chunk in chunks)


def test_readers_find_every_value_in_passed_pages_and_a_wrong_checksum_fails_the_job(start_sandur, tmp_path):
    sandur = start_sandur(f"--job-memory-bytes={32 << 20}")
    folder, parts = tmp_path / "t", [rows_of_file(0), rows_of_file(1)]
    options = {"use_dictionary": ["kind"], "write_page_checksum": True, "data_page_version": "2.0"}
    delta_of_files(folder, parts, compression="zstd", **options)
    namespace = sandur.new_namespace()
    Import(sandur, sandur.connect(tmp_path, read_only=False)).bring({"folder": "t"}, namespace)
    copy, linked = f"{namespace}.t", f"{namespace}.linked"
    sandur.link(linked, folder)

    # The changed byte is one of a payload's, so the page still decodes.
    source = folder / "1.parquet"
    intact = source.read_bytes()
    payload = next(value for value in parts[1]["payload"].to_pylist() if value in intact)
    source.write_bytes(intact.replace(payload, payload[:600] + bytes([payload[600] ^ 1]) + payload[601:]))
    assert "wrong checksum" in finish(sandur, start(sandur, linked))["error"]["message"]
    source.write_bytes(intact)
    assert optimize(sandur, linked)["after"]["data-files"] == 1

    rows, catalog = pa.concat_tables(parts), pyiceberg_catalog(sandur)
    with closing(DuckDb.signed_in(sandur)) as duck:
        for name in (copy, linked):
            table = catalog.load_table(name)
            (task,) = table.scan().plan_files()
            assert_passed(task.file.file_path.removeprefix("file://"))
            assert_reads(pyiceberg_reader(table), rows, unfiltered=["payload"])
            assert_reads(duckdb_reader(duck, name), rows, unfiltered=["payload"])
    assert_same_rows(read_delta(folder), rows)
    # deltalake skips pages by their index.
    found = query_delta(DeltaTable(folder), "SELECT * FROM t WHERE id = 3500")
    assert_same_rows(found, rows.filter(pc.equal(rows["id"], 3500)))
