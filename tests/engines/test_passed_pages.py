"""Files whose pages an import or an optimize passed through, as real readers see them."""

import random
from contextlib import closing
from datetime import UTC, date, datetime, timedelta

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


def rows_of_file(number):
    """Over 2 MiB, which is a large row group to a server with the least memory for jobs."""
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


def assert_passed(file):
    """Sandur's encoder starts every chunk with a dictionary, and the source has one only for `kind`."""
    footer = pq.read_metadata(file)
    assert footer.num_row_groups == 2
    for group in map(footer.row_group, range(2)):
        chunks = [group.column(leaf) for leaf in range(group.num_columns)]
        assert [chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page] == ["kind", "items.list.element"]
        assert all(chunk.has_offset_index and chunk.has_column_index for chunk in chunks)


def test_readers_find_every_value_in_passed_pages_and_a_wrong_checksum_fails_the_job(start_sandur, tmp_path):
    sandur, folder, parts = start_sandur("--job-memory-bytes=1"), tmp_path / "t", [rows_of_file(0), rows_of_file(1)]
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
