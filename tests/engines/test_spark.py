"""Spark with the settings in docs/engines.md, on Postgres and MinIO."""

from contextlib import closing
from decimal import Decimal

import pyarrow as pa
import pytest
from pyiceberg.expressions import EqualTo
from pyspark.errors import AnalysisException

from harness.clients import DuckDb, pyiceberg_catalog
from harness.documented import documented_properties
from harness.process import unique_name
from harness.rival import Rival
from harness.rows import assert_same_rows
from harness.sandur import table_path
from test_optimize import optimize
from test_passed_pages import import_every_page_form


@pytest.fixture
def namespace(spark, shared_sandur):
    settings = documented_properties("Spark", shared_sandur)
    assert spark.session.conf.get("spark.sql.extensions") == settings.pop("spark.sql.extensions")
    for key, value in settings.items():
        spark.session.conf.set(key, value)
    name = unique_name("ns")
    spark.execute(f"CREATE NAMESPACE sandur.{name}")
    return name


@pytest.fixture
def sql(spark, namespace):
    """Runs a statement in a new namespace, and returns its rows, sorted."""
    spark.execute(f"USE sandur.{namespace}")
    yield lambda statement: sorted(spark.execute(statement))
    spark.execute("USE spark_catalog")


def test_a_table_is_created_from_a_query_replaced_renamed_and_purged(sql):
    sql("CREATE TABLE t USING iceberg PARTITIONED BY (kind) AS SELECT 1 AS id, 'a' AS kind")
    assert sql("SELECT * FROM t") == [(1, "a")]
    sql("REPLACE TABLE t USING iceberg AS SELECT 'new' AS word")
    assert sql("SELECT * FROM t") == [("new",)]
    with pytest.raises(Exception, match="stop here"):
        sql("CREATE OR REPLACE TABLE t USING iceberg AS SELECT string(raise_error('stop here')) AS word")
    sql("ALTER TABLE t RENAME TO u")
    assert sql("SELECT * FROM u") == [("new",)]
    sql("DROP TABLE u PURGE")
    assert sql("SHOW TABLES") == []


@pytest.mark.parametrize(
    ("version", "mode", "delete_formats"),
    [
        (2, "copy-on-write", []),
        (2, "merge-on-read", ["PARQUET"]),
        (3, "copy-on-write", []),
        (3, "merge-on-read", ["PUFFIN"]),
    ],
)
def test_merge_and_delete(sql, namespace, version, mode, delete_formats):
    properties = f"'format-version'='{version}', 'write.merge.mode'='{mode}', 'write.delete.mode'='{mode}'"
    sql(f"CREATE TABLE t USING iceberg TBLPROPERTIES ({properties}) AS SELECT id, 'old' AS word FROM range(4)")
    sql("""MERGE INTO t USING (SELECT id, 'new' AS word FROM range(3, 5)) s ON t.id = s.id
           WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *""")
    sql("DELETE FROM t WHERE id = 1")
    assert sql("SELECT * FROM t") == [(0, "old"), (2, "old"), (3, "new"), (4, "new")]
    assert [row[0] for row in sql(f"SELECT DISTINCT file_format FROM {namespace}.t.delete_files")] == delete_formats
    if version == 3:
        row_ids = dict(sql("SELECT id, _row_id FROM t"))
        assert row_ids.pop(4) >= 4
        assert row_ids == {0: 0, 2: 2, 3: 3}


def test_old_rows_survive_changes_of_schema_partitioning_and_format_version(sql, namespace):
    sql("CREATE TABLE t USING iceberg PARTITIONED BY (kind) AS SELECT 1 AS id, 'a' AS kind, 'x' AS gone")
    for change in (
        "ALTER COLUMN id TYPE bigint",
        "RENAME COLUMN kind TO sort",
        "DROP COLUMN gone",
        "ADD COLUMN gone string",
        "REPLACE PARTITION FIELD sort WITH bucket(4, id)",
        "WRITE ORDERED BY sort",
        "SET TBLPROPERTIES ('format-version'='3')",
    ):
        sql(f"ALTER TABLE t {change}")
    sql("INSERT INTO t VALUES (5000000000, 'b', 'y')")
    assert sql("SELECT id, sort, gone, _spec_id FROM t") == [(1, "a", None, 0), (5_000_000_000, "b", "y", 1)]
    assert sql("SELECT id FROM t WHERE sort = 'a'") == [(1,)]


def test_a_branch_is_written_apart_and_published_while_a_tag_stays(sql, namespace):
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    sql("ALTER TABLE t CREATE TAG first RETAIN 7 DAYS")
    sql("ALTER TABLE t CREATE BRANCH audit")
    sql(f"INSERT INTO {namespace}.t.branch_audit VALUES (2)")
    assert sql("SELECT * FROM t") == [(1,)]
    sql(f"CALL sandur.system.fast_forward('{namespace}.t', 'main', 'audit')")
    sql("ALTER TABLE t DROP BRANCH audit")
    assert sql("SELECT * FROM t") == [(1,), (2,)]
    assert sql("SELECT * FROM t VERSION AS OF 'first'") == [(1,)]
    assert sql(f"SELECT name FROM {namespace}.t.refs") == [("first",), ("main",)]


def test_a_view_is_created_replaced_renamed_and_dropped(sql, namespace, example_lake):
    sql(f"CREATE VIEW v AS SELECT order_id FROM {example_lake}.orders WHERE region = 'emea'")
    assert sql("SELECT * FROM v") == [(1,), (3,)]
    sql("CREATE OR REPLACE VIEW v AS SELECT 'new' AS word")
    sql(f"ALTER VIEW v RENAME TO {namespace}.w")
    assert sql("SELECT * FROM w") == [("new",)]
    assert [row[1] for row in sql("SHOW VIEWS")] == ["w"]
    sql("DROP VIEW w")
    with pytest.raises(AnalysisException, match="TABLE_OR_VIEW_NOT_FOUND"):
        sql("SELECT * FROM w")


def test_compaction_and_expiry_leave_one_file_and_the_same_rows(sql, namespace, shared_sandur, minio):
    sql("CREATE TABLE t USING iceberg AS SELECT 1 AS id")
    sql("INSERT INTO t VALUES (2)")
    [rewrite] = sql(
        f"CALL sandur.system.rewrite_data_files(table => '{namespace}.t', options => map('rewrite-all', 'true'))"
    )
    assert rewrite[:2] == (2, 1)
    sql(f"CALL sandur.system.expire_snapshots('{namespace}.t', TIMESTAMP '2999-01-01', 1)")
    assert sql("SELECT * FROM t") == [(1,), (2,)]
    metadata = shared_sandur.load(f"{namespace}.t")["metadata"]
    assert len(metadata["snapshots"]) == 1
    assert len(minio.files(f"{metadata['location']}/data")) == 1


def test_a_delta_table_joins_an_iceberg_table(sql, example_lake):
    sql("CREATE TABLE owners USING iceberg AS SELECT * FROM VALUES ('emea', 'x'), ('apac', 'y') AS v(region, owner)")
    totals = sql(f"SELECT owner, sum(total) FROM {example_lake}.orders JOIN owners USING (region) GROUP BY owner")
    assert totals == [("x", Decimal("27.15")), ("y", Decimal("349.99"))]


@pytest.mark.parametrize("name", ["a b", "a+b", "a/b", "a.b", "é%20?"])
def test_javas_spelling_of_odd_names_reaches_nested_namespaces_and_tables(spark, namespace, shared_sandur, name):
    odd = f"sandur.{namespace}.`{name}`"
    spark.execute(f"CREATE NAMESPACE {odd}.deeper")
    spark.execute(f"CREATE TABLE {odd}.`{name}` (id int) USING iceberg")
    assert shared_sandur.call("GET", "/v1/default/namespaces", params={"parent": namespace})["namespaces"] == [
        [namespace, name]
    ]
    assert spark.execute(f"SHOW NAMESPACES IN {odd}") == [(f"{namespace}.`{name}`.deeper",)]
    assert spark.session.table(f"{odd}.`{name}`").columns == ["id"]


def test_a_table_of_a_hadoop_catalog_is_followed_by_its_folder(spark, start_sandur, tmp_path):
    writer = unique_name("hadoop")
    for key, value in {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "hadoop",
        ".warehouse": f"file://{tmp_path}",
    }.items():
        spark.session.conf.set(f"spark.sql.catalog.{writer}{key}", value)
    spark.execute(f"CREATE TABLE {writer}.db.t USING iceberg AS SELECT 1 AS id")
    linked = f"{spark.add_catalog(start_sandur('--mount', f'lake={tmp_path}'))}.lake.db.t"
    assert spark.execute(f"SELECT * FROM {linked}") == [(1,)]
    spark.execute(f"ALTER TABLE {writer}.db.t SET TBLPROPERTIES ('write.metadata.compression-codec'='gzip')")
    spark.execute(f"INSERT INTO {writer}.db.t VALUES (2)")
    spark.execute(f"ALTER TABLE {writer}.db.t RENAME COLUMN id TO key")
    assert sorted(spark.execute(f"SELECT key FROM {linked}")) == [(1,), (2,)]


def test_fixed_partition_values_pass_both_ways_with_iceberg_java(sql, namespace, shared_sandur):
    """It writes and expects a length before each: https://github.com/apache/iceberg/issues/17501"""
    name = f"{namespace}.t"
    schema = pa.schema({"id": pa.int64(), "part": pa.binary(3)})
    table = pyiceberg_catalog(shared_sandur).create_table(name, schema)
    table.update_spec().add_identity("part").commit()
    sql("INSERT INTO t VALUES (1, X'ABCDEF'), (2, X'ABCDEF'), (3, X'010203')")
    tasks = shared_sandur.call("POST", f"/v1/default/{table_path(name)}/plan", {})["file-scan-tasks"]
    files = sorted((task["data-file"]["partition"], task["data-file"]["record-count"]) for task in tasks)
    assert files == [(["010203"], 1), (["ABCDEF"], 2)]

    optimize(shared_sandur, name, rewrite_all=True)
    assert sql(f"SELECT hex(partition.part), record_count FROM sandur.{name}.files") == [("010203", 1), ("ABCDEF", 2)]
    assert sql("SELECT id FROM t WHERE part = X'ABCDEF'") == [(1,), (2,)]
    assert table.refresh().scan(EqualTo("part", b"\x01\x02\x03")).to_arrow()["id"].to_pylist() == [3]
    with closing(DuckDb.signed_in(shared_sandur)) as duck:
        assert duck.execute(f"SELECT id FROM sandur.{name} WHERE part = unhex('010203')") == [(3,)]


def test_an_append_that_loses_a_race_is_merged_and_gets_row_ids_of_its_own(spark, sql, namespace, shared_sandur):
    # Spark then merges the older manifests into its new one.
    properties = "'format-version'='3', 'sandur.merge-appends'='true', 'commit.manifest.min-count-to-merge'='2'"
    sql(f"CREATE TABLE t USING iceberg TBLPROPERTIES ({properties}) AS SELECT 1L AS id")
    with closing(Rival(shared_sandur)) as rival:
        rival.posts(f"{namespace}.t", {"id": 2})
        sql(f"INSERT INTO {spark.add_catalog(shared_sandur, {'uri': rival.endpoint})}.{namespace}.t VALUES (3)")
    assert len(rival.commits) == 1
    found = sql("SELECT id, _row_id FROM t")
    assert [row[0] for row in found] == [1, 2, 3] and len({row[1] for row in found}) == 3


def test_passed_pages_are_read_in_batches_and_row_by_row(spark, shared_sandur, tmp_path):
    """Iceberg Java has a page decoder for each, and unpacks zstd as a stream."""
    names, rows = import_every_page_form(shared_sandur, tmp_path)
    catalog, setting = spark.add_catalog(shared_sandur), "spark.sql.iceberg.vectorization.enabled"
    try:
        for in_batches in ("true", "false"):
            spark.session.conf.set(setting, in_batches)
            for name in names:
                query = f"SELECT id, gap, share, price, kind, word, unhex(md5(payload)) AS md5 FROM {catalog}.{name}"
                assert_same_rows(spark.arrow(query), rows, name)
                # The dictionary lacks this word.
                assert spark.execute(f"SELECT id FROM {catalog}.{name} WHERE word = '{1999:040}'") == [(1999,)]
    finally:
        spark.session.conf.unset(setting)
