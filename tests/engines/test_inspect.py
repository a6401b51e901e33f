"""Change feeds, watermarks, fingerprints and comparisons of tables that real engines wrote."""

import json
import random
import re
from collections import Counter
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
import requests
from deltalake import DeltaTable, write_deltalake

from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.corpus import read_index
from harness.imports import Import
from harness.moved import moved_rows
from harness.paths import CHECKOUT
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, table_path
from test_delta_corpus import OPTIONS

OWN_COLUMNS = ["_change_type", "_commit_version", "_commit_timestamp"]
EVERY_TYPE = pa.table(
    {
        "id": [1, 2, 3],
        "word": ["apple", "pêche", None],
        "small": pa.array([-1, None, 2**31 - 1], pa.int32()),
        "flag": [True, False, None],
        "ratio": [float("nan"), -0.0, 0.1],
        "single": pa.array([0.1, float("inf"), None], pa.float32()),
        "price": pa.array([Decimal("-1.2300"), Decimal("100"), Decimal("0")], pa.decimal128(38, 4)),
        "day": [date(1969, 12, 31), None, date(2024, 2, 29)],
        "at": [datetime(1969, 1, 1, 0, 0, 0, 1, UTC), None, datetime(2024, 2, 29, tzinfo=UTC)],
        "local": [datetime(2024, 2, 29, 23, 59), None, None],
        "bytes": [b"\x00\xff", b"", None],
        "tags": [["a", None], [], None],
        "nested": [{"z": 1, "a": "x"}, {"z": None, "a": None}, None],
        "scores": pa.array([[("b", 1), ("a", None)], [], None], pa.map_(pa.string(), pa.int64())),
    }
)

# Between them: vectors, RESTORE, both mapping modes, renamed and re-added columns, partition
# values, and columns that the translation leaves out.
DELTA_TABLES = [
    "spark-dv-inline",
    "spark-dv-partitioned-restore-optimize",
    "golden-dv-partitioned-with-checkpoint",
    "golden-log-replay-dv-key-cases",
    "spark-name-mapping-rename-readd",
    "spark-id-mapping-arrays-maps",
    "spark-nested-upgrade-to-name-mapping",
    "spark-column-names-spaces-dots-accents",
    "golden-data-reader-partition-values",
]
ICEBERG_TABLES = [
    "impala-v2_delete_equality",
    "impala-v2_delete_equality_nulls",
    "impala-v2_delete_equality_partition_evolution",
    "impala-v2_equality_delete_schema_evolution",
]


@pytest.fixture(scope="module")
def server(start_lasting_sandur, tmp_path_factory):
    """It has room for 28 rows in a pass."""
    sandur = start_lasting_sandur("--job-memory-bytes=16384", "--allow-outbound=127.0.0.1")
    sandur.lake = tmp_path_factory.mktemp("lake")
    sandur.connect(sandur.lake)
    return sandur


@pytest.fixture(scope="module")
def documented_fingerprint():
    names = {}
    exec(re.search(r"```python\n(.*?)```", (CHECKOUT / "docs/comparisons.md").read_text(), re.DOTALL)[1], names)
    return names["fingerprint"]


def route(name, rest):
    return f"{WAREHOUSE}/{table_path(name)}/{rest}"


def changes(server, name, **query):
    answer = server.request("GET", route(name, "changes"), params={"format": "arrow", **query})
    assert answer.ok, answer.text
    return pa.ipc.open_stream(answer.content).read_all()


def result(server, path, body=None):
    job = server.call("POST", f"{path}?wait=true", body)
    assert job["status"] == "succeeded", job
    return job["result"]


def replayed(feed):
    """The rows that the feed leaves. It must never delete an absent row, nor delete and insert one in a commit."""
    rows, live, signs = feed.drop_columns(OWN_COLUMNS), {}, {}
    for index, (row, own) in enumerate(zip(rows.to_pylist(), feed.select(OWN_COLUMNS).to_pylist(), strict=True)):
        is_new = own["_change_type"] in ("insert", "update_postimage")
        assert signs.setdefault((own["_commit_version"], repr(row)), is_new) == is_new, row
        if is_new:
            live.setdefault(repr(row), []).append(index)
        else:
            live[repr(row)].pop()
    return rows.take(pa.array([index for indices in live.values() for index in indices], pa.int64()))


def random_rows(chance, count):
    """Few distinct values, so that there are duplicates."""
    ids = [chance.randrange(40) for _ in range(count)]
    return pa.table({"id": ids, "part": [f"p{id % 2}" for id in ids], "n": [chance.randrange(2) for _ in ids]})


def shuffled(chance, operations):
    return chance.sample(operations * 2, 2 * len(operations))


@pytest.mark.parametrize("seed", [1, 2])
def test_the_feed_of_a_random_delta_history_rebuilds_each_version(server, seed):
    chance, folder, name = random.Random(seed), server.lake / f"random{seed}", f"lake.random{seed}"
    write_deltalake(folder, random_rows(chance, 60), partition_by=["part"])
    server.link(name, folder, {"history": 1})
    for operation in shuffled(chance, ["append", "delete", "update", "overwrite", "optimize", "restore"]):
        table, some = DeltaTable(folder), f"id % 5 = {chance.randrange(5)}"
        if operation in ("append", "overwrite"):
            write_deltalake(folder, random_rows(chance, 50), mode=operation)
        elif operation == "delete":
            table.delete(some)
        elif operation == "update":
            table.update({"n": "1 - n"}, predicate=some)
        elif operation == "optimize":
            table.optimize.compact()
        elif table.version() > 0:
            table.restore(chance.randrange(table.version()))
    DeltaTable(folder).create_checkpoint()
    middle = DeltaTable(folder).version() // 2
    assert_same_rows(replayed(changes(server, name, to=middle)), read_delta(folder, middle))

    wider = random_rows(chance, 5).append_column("note", pa.array(["new"] * 5))
    write_deltalake(folder, wider, mode="append", schema_mode="merge")
    DeltaTable(folder).delete("id < 20")
    assert_same_rows(replayed(changes(server, name, key="id")), read_delta(folder))
    write_deltalake(folder, wider.drop_columns("n"), mode="overwrite", schema_mode="overwrite", partition_by=["part"])
    assert_same_rows(replayed(changes(server, name)), read_delta(folder))


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
@pytest.mark.parametrize("format_version", [2, 3])
def test_the_feed_of_a_random_iceberg_history_rebuilds_the_table(server, format_version):
    chance, name = random.Random(format_version), f"{server.new_namespace()}.t"
    catalog, first = pyiceberg_catalog(server), random_rows(chance, 60)
    catalog.create_table(name, first.schema, properties={"format-version": str(format_version)})
    operations = ["insert", "delete", "update", "rollback"]
    # PyIceberg doesn't write format version 3.
    operations += ["rewrite", "overwrite"] if format_version == 2 else []
    with closing(DuckDb.signed_in(server)) as duck:
        for operation in ["insert", "delete", *shuffled(chance, operations), "update"]:
            table, some, rows = catalog.load_table(name), f"id % 5 = {chance.randrange(5)}", random_rows(chance, 50)
            if operation == "insert":
                values = ", ".join(str(tuple(row.values())) for row in rows.to_pylist())
                duck.execute(f"INSERT INTO sandur.{name} VALUES {values}")
            elif operation == "delete":
                duck.execute(f"DELETE FROM sandur.{name} WHERE {some}")
            elif operation == "update":
                duck.execute(f"UPDATE sandur.{name} SET n = 1 - n WHERE {some}")
            elif operation == "rewrite":
                table.delete(f"id < {chance.randrange(10)}")
            elif operation == "overwrite":
                table.overwrite(rows)
            elif parent := table.current_snapshot().parent_snapshot_id:
                table.manage_snapshots().rollback_to_snapshot(parent).commit()
            assert_same_rows(replayed(changes(server, name)), duck.arrow(f"FROM sandur.{name}"), operation)
        duck.execute(f"ALTER TABLE sandur.{name} ADD COLUMN note VARCHAR")
        duck.execute(f"ALTER TABLE sandur.{name} RENAME COLUMN part TO label")
        duck.execute(f"UPDATE sandur.{name} SET note = 'new' WHERE id < 20")
        assert_same_rows(replayed(changes(server, name, key="id")), duck.arrow(f"FROM sandur.{name}"))


def test_the_feed_agrees_with_deltalakes_own(server):
    folder = server.lake / "with_feed"
    rows = pa.table({"id": range(100), "n": [0] * 100})
    write_deltalake(folder, rows, configuration={"delta.enableChangeDataFeed": "true"})
    DeltaTable(folder).update({"n": "n + 1"}, predicate="id % 3 = 0")
    DeltaTable(folder).delete("id % 7 = 0")
    merge = DeltaTable(folder).merge(pa.table({"id": range(90, 110), "n": [5] * 20}), "s.id = t.id", "s", "t")
    merge.when_matched_update_all().when_not_matched_insert_all().execute()
    write_deltalake(folder, pa.table({"id": [200], "n": [0]}), mode="append")
    DeltaTable(folder).optimize.compact()
    server.link("lake.with_feed", folder)

    def counted(feed):
        return Counter((row["id"], row["n"], row["_change_type"], str(row["_commit_version"])) for row in feed)

    theirs = counted(pa.table(DeltaTable(folder).load_cdf(starting_version=1).read_all()).to_pylist())
    assert {change for _, _, change, _ in theirs} == {"insert", "delete", "update_preimage", "update_postimage"}
    lines = server.request("GET", route("lake.with_feed", "changes?from=0&key=id")).text.splitlines()
    assert counted(map(json.loads, lines)) == theirs


def test_optimize_and_vacuum_leave_the_data_watermark_unmoved_and_a_vacuumed_feed_fails(server):
    folder, name = server.lake / "tidied", "lake.tidied"
    for start in (0, 10):
        write_deltalake(folder, pa.table({"id": range(start, start + 10)}), mode="append")
    server.link(name, folder)
    before = server.call("GET", route(name, "watermark?column=id"))
    DeltaTable(folder).optimize.compact()
    DeltaTable(folder).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    after = server.call("GET", route(name, "watermark?column=id"))
    assert (before["data-version"], before["maximum"]) == ("1", 19)
    assert after == {**before, "pin": "4", "pin-time": after["pin-time"]}
    history = [(it["operation"], it["changed-data"]) for it in server.call("GET", route(name, "history"))["commits"]]
    assert history == [("VACUUM END", False), ("VACUUM START", False), ("OPTIMIZE", False), *[("WRITE", True)] * 2]
    assert len(changes(server, name, **{"from": 1})) == 0

    kept = set(folder.glob("*.parquet"))
    for start in (100, 200):
        write_deltalake(folder, pa.table({"id": range(start, start + 10)}), mode="append")
    max(set(folder.glob("*.parquet")) - kept, key=lambda file: file.stat().st_mtime_ns).unlink()
    for format in ("jsonl", "arrow"):
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            server.request("GET", route(name, f"changes?from=4&format={format}"))


def test_a_delta_table_and_its_iceberg_copy_agree_until_one_row_or_letter_differs(server, documented_fingerprint):
    folder, namespace = server.lake / "original", server.new_namespace()
    write_deltalake(folder, EVERY_TYPE, partition_by=["day"])
    server.link(f"{namespace}.original", folder)
    reordered = EVERY_TYPE.select(EVERY_TYPE.column_names[::-1])
    copy = pyiceberg_catalog(server).create_table(f"{namespace}.copy", reordered.schema)
    copy.append(reordered)
    for table in ("original", "copy"):
        found = result(server, route(f"{namespace}.{table}", "fingerprint"))
        assert (found["rows"], found["hash"]) == (3, documented_fingerprint(EVERY_TYPE))

    def compare():
        sides = {"source": "original", "target": "copy"}
        body = {side: {"namespace": [namespace], "name": name} for side, name in sides.items()}
        started = result(server, f"{WAREHOUSE}/comparisons", {**body, "key": ["id"]})
        return server.call("GET", f"{WAREHOUSE}/comparisons/{started['id']}")

    assert compare()["verdict"] == "pass"
    copy.append(reordered[:1])
    extra = compare()
    assert (extra["verdict"], extra["differences"]) == ("fail-count", {"missing": 0, "extra": 1, "differing": 0})
    assert extra["samples"]["extra"][0]["target"] == {
        **{"id": 1, "word": "apple", "small": -1, "flag": True, "ratio": "NaN", "single": 0.10000000149011612},
        **{"price": "-1.2300", "day": "1969-12-31", "at": "1969-01-01T00:00:00.000001+00:00", "bytes": "00FF"},
        **{"local": "2024-02-29T23:59:00.000000", "tags": ["a", None], "nested": {"z": 1, "a": "x"}},
        "scores": {"keys": ["b", "a"], "values": [1, None]},
    }

    copy.overwrite(reordered.set_column(reordered.num_columns - 2, "word", pa.array(["apple", "pèche", None])))
    altered = compare()
    (sample,) = altered["samples"]["differing"]
    assert (altered["verdict"], sample["columns"], sample["target"]["word"]) == ("fail-field", ["word"], "pèche")


def test_a_table_of_a_remote_catalog_is_inspected_in_place(server, start_sandur, documented_fingerprint):
    theirs, rows = start_sandur(), pa.table({"id": [1, 2, 3]})
    namespace = theirs.new_namespace()
    table = pyiceberg_catalog(theirs).create_table(f"{namespace}.t", rows.schema)
    table.append(rows)
    sign_in = dict(zip(("client-id", "client-secret"), theirs.credential.split(":"), strict=True))
    catalog = {"url": theirs.url, "sign-in": {"type": "oauth2", **sign_in}}
    source = Import(server, server.connect(theirs.data_dir / "warehouse"), catalog=catalog)
    source.bring({"namespace": [namespace], "name": "t"}, "remote", "link")
    pin = server.call("GET", route("remote.t", "watermark"))["pin"]
    table.delete("id = 3")
    feed = changes(server, "remote.t", **{"from": pin}).select(["id", "_change_type"])
    assert feed.to_pylist() == [{"id": 3, "_change_type": "delete"}]
    assert result(server, route("remote.t", "fingerprint"), {"version": pin})["hash"] == documented_fingerprint(rows)


@pytest.fixture(scope="module")
def corpus_server(server, corpus):
    server.connect(corpus.folder)
    return server


@pytest.mark.parametrize("table", DELTA_TABLES)
def test_the_feed_rebuilds_a_delta_table_of_the_corpus(corpus_server, corpus, table, documented_fingerprint):
    name = f"corpus.{table}"
    corpus_server.link(name, corpus.delta(table), OPTIONS.get(table))
    for version in [*corpus.recorded_versions(table), None]:
        rebuilt = replayed(changes(corpus_server, name, to=version))
        assert_same_rows(rebuilt, corpus.expected_rows(table, version), f"version {version}")
    assert result(corpus_server, route(name, "fingerprint"))["hash"] == documented_fingerprint(rebuilt)


def test_the_feed_reads_older_files_in_the_types_that_they_were_widened_to(corpus_server, corpus):
    """deltalake refuses this table."""
    corpus_server.link("corpus.widened", corpus.delta("kernel-type-widening"))
    with closing(DuckDb()) as duck:
        expected = duck.arrow("FROM delta_scan(?)", [str(corpus.delta("kernel-type-widening"))])
    assert_same_rows(replayed(changes(corpus_server, "corpus.widened")), expected)


@pytest.mark.parametrize("table", ICEBERG_TABLES)
def test_the_feed_rebuilds_an_iceberg_table_with_equality_deletes(corpus_server, corpus, table, tmp_path, monkeypatch):
    facts, folder = read_index(corpus.source, "iceberg")[table], corpus.folder / "iceberg" / table
    corpus_server.link(f"corpus.{table}", folder / facts["state"], {"moved": True})
    feed = changes(corpus_server, f"corpus.{table}")
    assert "delete" in feed["_change_type"].to_pylist()
    monkeypatch.chdir(tmp_path)
    with closing(DuckDb()) as duck:
        assert_same_rows(replayed(feed), moved_rows(folder, facts, lambda source: duck.arrow(f"FROM {source}")))
