"""Every Iceberg table of the corpus, through the gateway: exact, noted, or refused for a stated reason.

The reference is PyIceberg or else DuckDB's Iceberg reader, where the corpus's index says that it gets the right number
of rows. Where neither does, the two Delta readers must agree, on that number of rows.
"""

import pytest
from deltalake import DeltaTable

from harness.clients import quoted
from harness.corpus import read_index
from harness.delta_readers import Endpoint, deltalake_reader, duckdb_delta_reader
from harness.moved import moved_rows
from harness.readers import assert_reads

REFUSED = {
    "duckdb-case_sensitive_names": "names-differ-in-case",
    "duckdb-hive_partitioned_table": "partition-column-missing",
    "duckdb-partition_binary": "invalid-partition-value",
    "impala-airports_parquet": "missing-field-ids",
    "impala-mixed_file_format_test": "unsupported-file-format",
}
# The code of the notes on a table's columns.
NOTED = {
    "duckdb-add_columns_with_defaults": "default-left-out",
    "duckdb-generated_spec2_0_001": "narrower-files",
    "duckdb-partition_time": "unsupported-type-left-out",
    "impala-trino_variant": "unsupported-type-left-out",
    "impala-v2_equality_delete_schema_evolution": "names-disagree",
}
# PyIceberg cuts a double partition value to a float, and reads a NULL list of structs as an empty one.
MISREAD_BY_PYICEBERG = {"impala-alltypes_part", "duckdb-struct_filter_issue"}


@pytest.fixture(scope="module")
def server(start_lasting_sandur, corpus):
    sandur = start_lasting_sandur("--gateway-listen=127.0.0.1:0")
    sandur.connect(corpus.folder / "iceberg")
    return sandur


def iceberg_rows(duck, folder, facts, left_out):
    """None if no Iceberg reader gets the table right."""
    kept = f"* EXCLUDE ({', '.join(map(quoted, left_out))})" if left_out else "*"
    rows = moved_rows(
        folder,
        facts,
        lambda source: duck.arrow(f"SELECT {kept} FROM {source}"),
        trust_pyiceberg=folder.name not in MISREAD_BY_PYICEBERG,
    )
    return None if rows is None else rows.select([name for name in rows.column_names if name not in left_out])


def test_a_table_is_exact_noted_or_refused(server, corpus, iceberg_table, tmp_path, monkeypatch):
    facts, name = read_index(corpus.source, "iceberg")[iceberg_table], f"corpus.{iceberg_table}"
    folder = corpus.folder / "iceberg" / iceberg_table
    server.link(name, folder / facts["state"], {"moved": True})
    log = server.conversion(name)
    assert (log["error"] or {}).get("code") == REFUSED.get(iceberg_table), log["error"]
    if log["error"]:
        return
    notes, code = [note for note in log["notes"] if note.get("column")], NOTED.get(iceberg_table, "")
    assert {note["code"] for note in notes} == {code} - {""}
    noted = [note["column"] for note in notes]

    gateway = Endpoint.gateway(server)
    table = DeltaTable(log["gateway-path"], storage_options=gateway.options)
    columns = [field.name for field in table.schema().fields]
    monkeypatch.chdir(tmp_path)
    with gateway.duckdb() as duck:
        rows = iceberg_rows(duck, folder, facts, noted if code.endswith("left-out") else [])
        rows = deltalake_reader(table)(columns, None) if rows is None else rows
        assert (len(rows), rows.column_names) == (int(facts["rows"]), columns)
        assert_reads(deltalake_reader(table), rows)
        misread = noted if code == "names-disagree" else []
        assert_reads(duckdb_delta_reader(duck, log["gateway-path"]), rows.drop_columns(misread))
