"""Delta tables of kinds that the corpus lacks, each of which a careless translation reads wrong."""

import json
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable, Field, Schema, write_deltalake
from pyiceberg.expressions import GreaterThanOrEqual

from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.readers import assert_reads, duckdb_reader, pyiceberg_reader
from harness.rows import assert_same_rows

NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC)


class Lake:
    """Links tables that deltalake writes to MinIO."""

    def __init__(self, server, minio):
        self.server, self.minio, self.options = server, minio, minio.deltalake_options
        self.root, self.namespace = minio.new_bucket(), server.new_namespace()
        self.catalog = pyiceberg_catalog(server)
        server.connect(self.root)

    def write(self, name, rows, **options):
        write_deltalake(f"{self.root}/{name}", rows, mode="append", storage_options=self.options, **options)

    def link(self, name, options=None):
        self.server.link(f"{self.namespace}.{name}", f"{self.root}/{name}", options)
        return f"{self.namespace}.{name}"

    def rows(self, name):
        return read_delta(f"{self.root}/{name}", options=self.options)

    def assert_exact(self, linked, expected):
        assert_reads(pyiceberg_reader(self.catalog.load_table(linked)), expected)
        with closing(DuckDb.signed_in(self.server)) as duck:
            assert_reads(duckdb_reader(duck, linked), expected)


@pytest.fixture
def lake(shared_sandur, minio):
    return Lake(shared_sandur, minio)


def test_values_that_statistics_round_are_found_by_filters(lake):
    for step in (0, 1):
        rows = {
            "wide": pa.array([Decimal("1.000000000000000001") + step, Decimal("-98765432109876543210.5")]),
            "whole": pa.array([Decimal(10**30 + step), Decimal(-(10**30) - 1)], pa.decimal128(38, 0)),
            "text": ["x" * 70 + "😀" * (step + 1), "\U0010ffff" * 40],
            "at": pa.array([NEW_YEAR + timedelta(microseconds=999 - step), NEW_YEAR - timedelta(microseconds=1)]),
            "local": [datetime(1969, 12, 31, 23, 59, 59, 999_999 - step), datetime(1900, 1, 1, 0, 0, 0, 1)],
            "tenth": pa.array([0.1 + step, 3.4], pa.float32()),
            "big": [2**63 - 1 - step, -(2**63)],
        }
        lake.write("t", pa.table(rows))
    lake.assert_exact(lake.link("t"), lake.rows("t"))


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["null", "a+b c", "100%", "x=y/z", "é#?", None]),
        pa.array([date(1969, 12, 31), date(2024, 2, 29), None]),
        pa.array([Decimal("12345678901234567890.12"), Decimal("0.01"), None]),
        pa.array([NEW_YEAR + timedelta(microseconds=1), None]),
        pa.array([True, False, None]),
        pa.array([-128, 127, None], pa.int8()),
    ],
    ids=lambda values: str(values.type),
)
def test_partition_values_of_deltalake_are_exact(lake, values):
    rows = pa.table({"id": range(len(values)), "p": values})
    lake.write("t", rows, partition_by="p")
    lake.assert_exact(lake.link("t"), rows)


def with_id(name, kind, field_id):
    return pa.field(name, kind, metadata={"PARQUET:field_id": str(field_id)})


def write_foreign_ids(lake):
    tags = pa.list_(with_id("element", pa.string(), 9))
    schema = pa.schema([with_id("a", pa.int64(), 2), with_id("b", pa.int64(), 1), with_id("tags", tags, 7)])
    lake.write("t", pa.table({"a": [1, 2], "b": [10, 20], "tags": [["x"], None]}, schema))
    return lake.link("t")


def test_field_ids_that_came_with_the_data_do_not_swap_columns(lake):
    linked = write_foreign_ids(lake)
    lake.assert_exact(linked, lake.rows("t"))


def write_generated_day(lake):
    generated = Field("day", "date", metadata={"delta.generationExpression": "CAST(ts AS DATE)"})
    schema = Schema([Field("ts", "timestamp"), generated])
    DeltaTable.create(f"{lake.root}/days", schema, partition_by="day", storage_options=lake.options)
    times = [NEW_YEAR + timedelta(days=day, microseconds=micros) for day in (1, 2, 3) for micros in (-1, 0)]
    lake.write("days", pa.table({"ts": [*times, None], "day": [*(time.date() for time in times), None]}))
    return lake.link("days")


def test_a_filter_on_the_source_of_a_generated_partition_prunes(lake):
    linked = write_generated_day(lake)
    table = lake.catalog.load_table(linked)
    assert [str(field.transform) for field in table.spec().fields] == ["identity", "day"]
    assert len(list(table.scan(GreaterThanOrEqual("ts", "2024-01-04T00:00:00+00:00")).plan_files())) == 1
    lake.assert_exact(linked, lake.rows("days"))


def test_a_shallow_clone_needs_its_source_approved(local_sandur, tmp_path):
    rows = pa.table({"id": [1, 2], "p": ["a b", "c%d"]})
    write_deltalake(tmp_path / "source", rows, partition_by="p")
    first_commit = "_delta_log/00000000000000000000.json"
    actions = [json.loads(line) for line in (tmp_path / "source" / first_commit).read_text().splitlines()]
    for add in (action["add"] for action in actions if "add" in action):
        add["path"] = f"file:{tmp_path}/source/{add['path']}"
    (tmp_path / "clone/_delta_log").mkdir(parents=True)
    (tmp_path / "clone" / first_commit).write_text("\n".join(map(json.dumps, actions)))

    local_sandur.connect(tmp_path / "source")
    local_sandur.connect(tmp_path / "clone")
    local_sandur.link("lake.refused", tmp_path / "clone")
    assert local_sandur.conversion("lake.refused")["error"]["code"] == "path-outside-table"
    local_sandur.link("lake.approved", tmp_path / "clone", {"extra-roots": [f"file://{tmp_path}/source"]})
    assert_reads(pyiceberg_reader(pyiceberg_catalog(local_sandur).load_table("lake.approved")), rows)


def test_spark_reads_foreign_ids_and_a_generated_day(spark, lake):
    catalog = spark.add_catalog(lake.server, name="shared")
    assert_same_rows(spark.arrow(f"SELECT * FROM {catalog}.{write_foreign_ids(lake)}"), lake.rows("t"))
    days = f"{catalog}.{write_generated_day(lake)}"
    assert_same_rows(spark.arrow(f"SELECT * FROM {days}"), lake.rows("days"))
    assert spark.execute(f"SELECT count(*) FROM {days} WHERE ts >= TIMESTAMP '2024-01-03 00:00:00Z'") == [(3,)]


def test_trino_reads_foreign_ids_and_a_generated_day(trino, lake):
    linked, expected = write_foreign_ids(lake), lake.rows("t")
    assert_same_rows(trino.arrow(f"SELECT * FROM iceberg.{linked}", expected.schema), expected)
    days = f"iceberg.{write_generated_day(lake)}"
    assert trino.execute(f"SELECT count(*) FROM {days} WHERE ts >= TIMESTAMP '2024-01-03 00:00:00 UTC'") == [(3,)]
