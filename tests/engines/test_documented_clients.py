"""PyIceberg and DuckDB with the settings in docs/engines.md, and no storage keys of their own."""

from contextlib import closing

import pyarrow as pa

from harness.clients import DuckDb
from harness.documented import documented_block
from harness.rows import assert_same_rows


def test_pyiceberg_copies_a_delta_table(shared_sandur, example_lake):
    defined = {}
    exec(documented_block("PyIceberg", shared_sandur), defined)
    catalog, name = defined["catalog"], f"{shared_sandur.new_namespace()}.t"
    rows = catalog.load_table(f"{example_lake}.orders").scan(selected_fields=("order_id",)).to_arrow()
    catalog.create_table(name, pa.schema({"order_id": pa.int64()})).append(rows)
    assert_same_rows(catalog.load_table(name).scan().to_arrow(), pa.table({"order_id": range(1, 7)}))


def test_duckdb_copies_a_delta_table(shared_sandur, example_lake):
    table = f"sandur.{shared_sandur.new_namespace()}.t"
    with closing(DuckDb()) as duck:
        # Without this, a file that no vended credential covers would be sought at AWS.
        duck.execute("SET s3_endpoint = '127.0.0.1:1'; SET s3_url_style = 'path'")
        duck.execute(documented_block("DuckDB", shared_sandur))
        duck.execute(f"CREATE TABLE {table} AS SELECT order_id FROM sandur.{example_lake}.orders")
        assert_same_rows(duck.arrow(f"FROM {table}"), pa.table({"order_id": range(1, 7)}))
