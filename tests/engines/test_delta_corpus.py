"""Every Delta table in the corpus reads exactly as Iceberg, unless a table below says why not."""

from contextlib import closing
from dataclasses import dataclass

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from deltalake import DeltaTable
from pyiceberg.types import StructType

from harness.clients import DuckDb, pyiceberg_catalog, quoted, read_delta
from harness.corpus import read_index
from harness.readers import assert_reads, duckdb_reader, pyiceberg_reader
from harness.rows import assert_same_rows
from harness.sandur import error_message, table_path

# What the refusal's details must mention.
REFUSED = {
    "kernel-catalog_managed_0": "catalog",
    "kernel-type-widening": "widen",
    "delta-type-widening": "widen",
}

# Columns, or fields of structs, that the Iceberg table lacks. Each must have a note.
VARIANTS = {"v", "array_of_variants", "struct_of_variants", "map_of_variants"}
VARIANTS |= {"array_of_struct_of_variants", "struct_of_array_of_variants"}
COLLECTIONS = {"array_of_prims", "array_of_arrays", "array_of_structs", "map_of_prims", "map_of_rows", "map_of_arrays"}
MORE_COLLECTIONS = {"array_of_map_of_arrays", "struct_of_arrays_maps_of_structs", "map_of_maps"}
SPARK_COLLECTIONS = {"nums", "attrs", "items", "by_key", "grid"}
LEFT_OUT = {
    # Format version 2 has no such type.
    "kernel-void-column": {"void_col"},
    "kernel-unshredded-variant": VARIANTS,
    "rs-spark-shredded-variant-preview-delta": VARIANTS,
    "delta-variant-stats-nested-no-checkpoint": {"s"},
    "duckdb-variant-basic": {"data"},
    # Iceberg can't tell this name from the field `b` of the struct `a`.
    "spark-column-names-spaces-dots-accents": {"a.b"},
    # The files have field ids, but none inside arrays and maps.
    "kernel-stats-writing-all-types": {"array_col", "map_col"},
    "golden-table-with-columnmapping-mode-name": COLLECTIONS,
    "delta-table-with-columnmapping-mode-name": COLLECTIONS | MORE_COLLECTIONS,
    "spark-id-mapping-arrays-maps": SPARK_COLLECTIONS,
    "spark-nested-upgrade-to-name-mapping": SPARK_COLLECTIONS,
}

# None of its columns has a type that converts, and neither Delta reader opens it.
GEOSPATIAL = "kernel-table-with-geo"

# Versions that time travel may lack, because a later one gave a column's name another id.
HISTORY_CUT = {"spark-nested-upgrade-to-name-mapping": {0, 1}, "spark-overwrite-schema": {0, 1}}

OPTIONS = {"golden-data-reader-partition-values": {"time-zone": "America/Los_Angeles"}}


@dataclass(frozen=True)
class Bug:
    """A reader's own fault. It must still show, and the other reader must read those columns exactly."""

    why: str
    columns: tuple[str, ...] = ()  # Misread.
    filters: tuple[str, ...] = ()  # Read correctly, but can't be filtered on.
    format_version: int = 2


NULL_BECOMES_EMPTY = Bug("makes a NULL list or map of structs empty", columns=("array_of_structs", "map_of_rows"))
READER_BUGS = {
    "pyiceberg": {
        "spark-doubles-nan-infinity": Bug("takes infinity for a value no float can have", filters=("f",)),
        "golden-parquet-all-types-legacy-format": NULL_BECOMES_EMPTY,
        "delta-table-with-icebegCompatV2Enabled": NULL_BECOMES_EMPTY,
        "rs-delta-0.8.0-numeric-partition": Bug("decodes an Avro double as a float", columns=("y",)),
        "spark-timestamps-int96": Bug("reads INT96 as nanoseconds, which wrap", columns=("ts",)),
        "kernel-with-short-dv": Bug("takes INT96 for nanoseconds", columns=("timestamp",), format_version=3),
    },
    "duckdb": {
        "golden-parquet-all-types-legacy-format": Bug(
            "fails on a legacy list inside a list or map", columns=("array_of_arrays", "map_of_arrays")
        ),
    },
}

# Spark and Trino read these: vectors, both mapping modes, arrays and partitions.
CROSS_SECTION = [
    "spark-dv-partitioned-restore-optimize",
    "spark-dv-inline",
    "spark-name-mapping-rename-readd",
    "spark-id-mapping-iceberg-compat-v2",
    "spark-column-names-spaces-dots-accents",
    "spark-partition-special-strings",
    "spark-partition-timestamp-micros",
    "golden-data-reader-array-primitives",
]

# Trino 434 fails on its INT96 timestamps, as the table's note says.
WITH_INT96 = "spark-generated-date-sydney"

READERS = ["pyiceberg", "duckdb"]


def expected_rows(corpus, name, version=None):
    if name == "spark-char-varchar":  # Spark pads char values as it reads; the files hold them unpadded.
        return read_delta(corpus.delta(name), version)
    if "f:variantShredding" in features(corpus.source, name):  # deltalake refuses these.
        with closing(DuckDb()) as duck:
            left_out = ", ".join(LEFT_OUT[name])
            rows = duck.arrow(f"SELECT * EXCLUDE ({left_out}) FROM delta_scan(?)", [str(corpus.delta(name))])
        for column in LEFT_OUT[name]:
            rows = rows.append_column(column, pa.nulls(len(rows)))
        return rows
    return corpus.expected_rows(name, version)


def features(source, name):
    return read_index(source, "delta")[name]["features"]


def without_left_out(expected, schema):
    """The expected rows with only what the Iceberg schema has, and the dotted paths of the rest."""
    left_out = set()

    def keep(array, struct, prefix):
        kept, fields = {}, {field.name: field.field_type for field in struct.fields}
        for field, child in zip(array.type, array.flatten(), strict=True):
            if field.name not in fields:
                left_out.add(prefix + field.name)
            elif isinstance(fields[field.name], StructType):
                kept[field.name] = keep(child, fields[field.name], f"{prefix}{field.name}.")
            else:
                kept[field.name] = child
        assert list(kept) == list(fields), "The Iceberg table has other columns, or another order"
        return pa.StructArray.from_arrays(list(kept.values()), list(kept), mask=array.is_null())

    rows = pa.StructArray.from_arrays([column.combine_chunks() for column in expected.columns], expected.column_names)
    return pa.Table.from_struct_array(keep(rows, schema.as_struct(), "")), left_out


class Lake:
    """A server that links the corpus's tables on first use, with PyIceberg and DuckDB signed in."""

    def __init__(self, server, corpus):
        self.server, self.corpus = server, corpus
        self.catalog, self.duck = pyiceberg_catalog(server), DuckDb.signed_in(server)
        self._linked = set()
        server.connect(corpus.folder / "delta")

    def link(self, name, format_version=2):
        linked = f"v{format_version}.{name.replace('.', '_')}"
        if linked not in self._linked:
            options = {"format-version": format_version, "backfill": True, **OPTIONS.get(name, {})}
            self.server.link(linked, self.corpus.delta(name), options)
            self._linked.add(linked)
        return linked

    def working_duck(self):
        try:
            self.duck.execute("SELECT 1")
        except duckdb.FatalException:  # An internal error in one test would fail all later ones.
            self.duck = DuckDb.signed_in(self.server)
        return self.duck

    def assert_exact(self, reader, name, format_version=2, version=None):
        linked = self.link(name, format_version)
        table = self.catalog.load_table(linked)
        assert table.format_version == format_version
        schema, snapshot_id = table.schema(), None
        if version is not None:
            snapshot = table.snapshot_by_name(f"v{version}")
            assert snapshot.summary["delta-version"] == str(version)
            schema, snapshot_id = table.schemas()[snapshot.schema_id], snapshot.snapshot_id
        expected, left_out = without_left_out(expected_rows(self.corpus, name, version), schema)
        assert left_out <= LEFT_OUT.get(name, set())

        def check(rows, unfiltered):
            if reader == "duckdb":
                assert_reads(duckdb_reader(self.working_duck(), linked, snapshot_id), rows, unfiltered)
            else:  # It looks a filter's names up in the newest schema, whatever the snapshot.
                moved = [field.name for field in schema.fields if field not in table.schema().fields]
                assert_reads(pyiceberg_reader(table, snapshot_id), rows, [*unfiltered, *moved])

        bug = READER_BUGS[reader].get(name)
        if bug is None or bug.format_version != format_version:
            check(expected, ())
            return
        with pytest.raises(Exception):  # noqa: B017, PT011 - readers fail in their own ways.
            check(expected, ())
        check(expected.drop_columns(list(bug.columns)), bug.filters)


@pytest.fixture(scope="session")
def lake(start_lasting_sandur, corpus):
    lake = Lake(start_lasting_sandur(), corpus)
    yield lake
    lake.duck.close()


def pytest_generate_tests(metafunc):
    source = metafunc.config.getoption("corpus")
    index = read_index(source, "delta") if source else {}
    selections = {
        "converted": [name for name in index if name not in [*REFUSED, GEOSPATIAL]],
        "with_vectors": [name for name, row in index.items() if "dv:" in row["features"] or "-dv-" in name],
        "with_history": [name for name, row in index.items() if "every version" in row["deltalake_or_pyiceberg"]],
    }
    for argument, names in selections.items():
        if argument in metafunc.fixturenames:
            metafunc.parametrize(argument, names if source else ["no-corpus"])


@pytest.mark.parametrize("name", REFUSED)
def test_what_iceberg_cannot_express_is_refused_by_cause(lake, name):
    linked = lake.link(name)
    log = lake.server.conversion(linked)
    assert (log["status"], log["error"]["category"]) == ("failed", "USER")
    assert REFUSED[name] in log["error"]["details"].replace(name, "").lower()
    assert log["error"]["code"] in error_message(lake.server.request("GET", f"/v1/default/{table_path(linked)}"))


def test_geospatial_columns_are_left_out_with_notes(lake):
    linked = lake.link(GEOSPATIAL)
    notes = [(note["code"], note["column"]) for note in lake.server.conversion(linked)["notes"]]
    assert sorted(notes) == [("unsupported-type-left-out", "geog"), ("unsupported-type-left-out", "geom")]
    assert lake.catalog.load_table(linked).scan().to_arrow().shape == (0, 0)


def test_no_column_is_excused_for_both_readers():
    for name in READER_BUGS["pyiceberg"].keys() & READER_BUGS["duckdb"].keys():
        first, second = ({*bugs[name].columns, *bugs[name].filters} for bugs in READER_BUGS.values())
        assert not first & second


def test_the_conversion_is_current_verified_and_notes_what_it_left_out(lake, corpus, converted):
    linked = lake.link(converted)
    log, table = lake.server.conversion(linked), lake.catalog.load_table(linked)
    assert log["status"] == "succeeded", log
    version = str(DeltaTable(corpus.delta(converted)).version())
    assert str(log["source-version"]) == table.properties["delta-version"] == version
    assert log["footers"]["verified"] >= min(log["footers"]["total"], 256)

    _, left_out = without_left_out(expected_rows(corpus, converted), table.schema())
    assert left_out == LEFT_OUT.get(converted, set())
    noted = [note.get("column") or "" for note in log["notes"]]
    assert [path for path in left_out if not any(f"{column}.".startswith(f"{path}.") for column in noted)] == []


@pytest.mark.parametrize("reader", READERS)
def test_full_and_filtered_scans_are_exact(lake, converted, reader):
    lake.assert_exact(reader, converted)


@pytest.mark.parametrize("reader", READERS)
def test_deletion_vectors_are_exact_in_format_version_3(lake, with_vectors, reader):
    lake.assert_exact(reader, with_vectors, format_version=3)


@pytest.mark.parametrize("name", [name for name in LEFT_OUT if "variant" in name])
def test_variants_convert_in_format_version_3(lake, corpus, name):
    linked = lake.link(name, format_version=3)
    assert [note for note in lake.server.conversion(linked)["notes"] if "left-out" in note["code"]] == []
    as_text, duck = "SELECT CAST(COLUMNS(*) AS VARCHAR) FROM", lake.working_duck()
    expected = duck.arrow(f"{as_text} delta_scan(?)", [str(corpus.delta(name))])
    assert_same_rows(duck.arrow(f"{as_text} sandur.{quoted(*linked.split('.'))}"), expected)


@pytest.mark.parametrize("reader", READERS)
def test_every_recorded_version_is_exact_by_its_tag(lake, corpus, with_history, reader):
    linked = lake.link(with_history)
    tags, versions = lake.catalog.load_table(linked).refs(), corpus.recorded_versions(with_history)
    gone = {version for version in versions if f"v{version}" not in tags}
    assert versions and gone <= HISTORY_CUT.get(with_history, set())
    if gone:
        assert any("history" in note["code"].lower() for note in lake.server.conversion(linked)["notes"])
    for version in sorted(set(versions) - gone):
        lake.assert_exact(reader, with_history, version=version)


@pytest.fixture(scope="session")
def on_minio(shared_sandur, minio, corpus):
    """Copies a table to MinIO, links it in the shared server and returns its name there."""
    bucket = minio.new_bucket()
    shared_sandur.connect(bucket)

    def link(name, format_version=2):
        if not minio.files(f"{bucket}/{name}"):
            minio.upload(corpus.delta(name), f"{bucket}/{name}")
        linked = f"{shared_sandur.new_namespace()}.t"
        shared_sandur.link(linked, f"{bucket}/{name}", {"format-version": format_version})
        return linked

    return link


@pytest.mark.parametrize(
    ("name", "format_version"), [*((name, 2) for name in [*CROSS_SECTION, WITH_INT96]), (CROSS_SECTION[0], 3)]
)
def test_spark_reads_a_cross_section(spark, shared_sandur, corpus, on_minio, name, format_version):
    table = f"{spark.add_catalog(shared_sandur, name='shared')}.{on_minio(name, format_version)}"
    expected = corpus.expected_rows(name).drop_columns(list(LEFT_OUT.get(name, ())))
    assert_same_rows(spark.arrow(f"SELECT * FROM {table}"), expected)
    assert spark.execute(f"SELECT count(*) FROM {table}") == [(len(expected),)]


@pytest.mark.parametrize("name", ["spark-timestamps-int64", "kernel-timestamp-truncation-stats"])
def test_spark_does_not_answer_max_from_a_padded_bound(spark, shared_sandur, corpus, on_minio, name):
    table = f"{spark.add_catalog(shared_sandur, name='shared')}.{on_minio(name)}"
    rows = corpus.expected_rows(name)
    column = next(field.name for field in rows.schema if pa.types.is_timestamp(field.type))
    expected = pa.table({key: [value] for key, value in pc.min_max(rows[column]).items()})
    assert_same_rows(spark.arrow(f"SELECT min({column}) AS min, max({column}) AS max FROM {table}"), expected)


@pytest.mark.parametrize("name", CROSS_SECTION)
def test_trino_reads_a_cross_section(trino, corpus, on_minio, name):
    expected = corpus.expected_rows(name).drop_columns(list(LEFT_OUT.get(name, ())))
    assert_same_rows(trino.arrow(f"SELECT * FROM iceberg.{on_minio(name)}", expected.schema), expected)


def test_trino_fails_on_int96_as_the_note_warns(trino, shared_sandur, on_minio):
    linked = on_minio(WITH_INT96)
    assert "int96-timestamps" in [note["code"] for note in shared_sandur.conversion(linked)["notes"]]
    with pytest.raises(Exception, match="int96"):
        trino.execute(f"SELECT * FROM iceberg.{linked}")
