"""Trino with the settings in docs/engines.md, on Postgres and MinIO."""

from contextlib import closing
from decimal import Decimal

import pytest
from trino.exceptions import TrinoQueryError

from harness.documented import documented_properties
from harness.process import unique_name
from harness.rival import Rival
from harness.rows import assert_same_rows
from test_passed_pages import import_every_page_form


@pytest.fixture
def schema(trino, shared_sandur):
    if ("sandur",) not in trino.execute("SHOW CATALOGS"):
        settings = documented_properties("Trino", shared_sandur)
        trino.add_catalog("sandur", settings.pop("connector.name"), settings)
    name = f"sandur.{unique_name('ns')}"
    trino.execute(f"CREATE SCHEMA {name}")
    return name


def test_a_table_is_written_listed_and_read_as_of_each_snapshot(trino, schema):
    table = f"{schema}.t"
    trino.execute(f"CREATE TABLE {table} WITH (partitioning = ARRAY['kind']) AS SELECT 1 AS id, 'a' AS kind")
    trino.execute(f"INSERT INTO {table} VALUES (2, 'b'), (3, 'b')")
    trino.execute(f"DELETE FROM {table} WHERE id = 2")
    assert (schema.removeprefix("sandur."),) in trino.execute("SHOW SCHEMAS FROM sandur")
    assert trino.execute(f"SHOW TABLES FROM {schema}") == [("t",)]
    assert [row[:2] for row in trino.execute(f"SHOW COLUMNS FROM {table}")] == [("id", "integer"), ("kind", "varchar")]
    assert trino.execute(f"SELECT * FROM {table} ORDER BY id") == [(1, "a"), (3, "b")]

    snapshots = trino.execute(f'SELECT snapshot_id FROM {schema}."t$snapshots" ORDER BY committed_at')
    versions = [trino.execute(f"SELECT id FROM {table} FOR VERSION AS OF {id} ORDER BY id") for (id,) in snapshots]
    assert versions == [[(1,)], [(1,), (2,), (3,)], [(1,), (3,)]]

    trino.execute(f"ALTER TABLE {table} RENAME TO {schema}.u")
    trino.execute(f"DROP TABLE {schema}.u")
    trino.execute(f"DROP SCHEMA {schema}")


def test_a_delta_table_joins_an_iceberg_table_and_takes_no_commit(trino, schema, example_lake):
    orders, owners = f"sandur.{example_lake}.orders", f"{schema}.owners"
    assert trino.execute(f"SHOW TABLES FROM sandur.{example_lake}") == [("customers",), ("orders",)]
    trino.execute(f"CREATE TABLE {owners} AS SELECT * FROM (VALUES ('emea', 'x'), ('apac', 'y')) v(region, owner)")
    totals = trino.execute(f"SELECT owner, sum(total) FROM {orders} JOIN {owners} USING (region) GROUP BY 1 ORDER BY 1")
    assert totals == [("x", Decimal("27.15")), ("y", Decimal("349.99"))]
    with pytest.raises(TrinoQueryError, match="read-only"):
        trino.execute(f"ALTER TABLE {orders} ADD COLUMN extra integer")


def test_an_append_that_loses_a_race_is_merged(trino, schema, shared_sandur):
    namespace = schema.removeprefix("sandur.")
    trino.execute(f"CREATE TABLE {schema}.t AS SELECT 1 AS id")
    merges = {"action": "set-properties", "updates": {"sandur.merge-appends": "true"}}
    shared_sandur.call(
        "POST", f"/v1/default/namespaces/{namespace}/tables/t", {"requirements": [], "updates": [merges]}
    )
    with closing(Rival(shared_sandur)) as rival:
        settings = {**documented_properties("Trino", shared_sandur), "iceberg.rest-catalog.uri": rival.endpoint}
        trino.add_catalog("loser", settings.pop("connector.name"), settings)
        rival.posts(f"{namespace}.t", {"id": 2})
        trino.execute(f"INSERT INTO loser.{namespace}.t VALUES (3)")
    assert len(rival.commits) == 1
    assert trino.execute(f"SELECT id FROM {schema}.t ORDER BY id") == [(1,), (2,), (3,)]


def test_passed_pages_are_read(trino, shared_sandur, tmp_path):
    """Trino has its own decoders of pages and of zstd."""
    names, rows = import_every_page_form(shared_sandur, tmp_path)
    for name in names:
        query = f"SELECT id, gap, share, price, kind, word, md5(payload) FROM iceberg.{name}"
        assert_same_rows(trino.arrow(query, rows.schema), rows, name)
        # The dictionary lacks this word.
        assert trino.execute(f"SELECT id FROM iceberg.{name} WHERE word = '{1999:040}'") == [(1999,)]
