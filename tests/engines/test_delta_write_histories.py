"""Writers of both formats take turns and race on one Delta table, and its readers are held to a model."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from os.path import basename

import duckdb
import pyarrow as pa
import pytest
from deltalake import write_deltalake
from deltalake.exceptions import CommitFailedError
from pyiceberg.exceptions import CommitFailedException, ValidationException
from pyiceberg.expressions import In

from harness.clients import DuckDb, quoted, sql_string
from harness.delta_writes import MAPPING, VECTORS, SharedTable

PARTS = ["a b", "x/y", "50%", "a+b", "é=?", None]
# The other columns are numbers, since PyIceberg fails on the string views in files that deltalake has rewritten.
PLAIN = pa.schema({"id": pa.int64(), "part": pa.string(), "note": pa.int64(), "small": pa.int32()})
# Engines store the name as `a_x2Db`, and the number in 32 bits.
ODD = pa.schema({"id": pa.int64(), "part": pa.string(), "a-b": pa.int64(), "small": pa.int16()})
RACE_TRIES = 30


class History:
    """Each step picks its rows, changes the model, and gives the write that does the same to the table."""

    def __init__(self, table, schema, rows, seed, configuration):
        self.table, self.schema, self.configuration = table, schema, configuration
        self.note = schema.names[2]
        self.model = {row["id"]: row for row in rows.to_pylist()}
        self.random = random.Random(seed)
        self.next_id = 1000
        self.busy = set()

    def expected(self):
        return pa.Table.from_pylist(list(self.model.values()), self.schema)

    def new_rows(self):
        parts = self.random.sample(PARTS, 2) * 2
        rows = [self.row(self.next_id + at, part) for at, part in enumerate(parts)]
        self.next_id += len(rows)
        return self.put(rows)

    def row(self, id, part):
        note = self.random.choice([None, 0, self.random.randrange(2**40)])
        return {"id": id, "part": part, self.note: note, "small": self.random.randrange(-300, 300)}

    def put(self, rows):
        self.model |= {row["id"]: row for row in rows}
        self.busy |= {row["id"] for row in rows}
        return rows

    def pick(self):
        """Rows that no other writer of this turn has, so that the order of a race doesn't matter."""
        ids = self.random.sample(sorted(self.model.keys() - self.busy), 2)
        self.busy |= set(ids)
        return ids

    def deleted(self):
        ids = self.pick()
        for id in ids:
            del self.model[id]
        return ids

    def updated(self):
        ids, note = self.pick(), self.random.randrange(100)
        self.put([self.model[id] | {self.note: note} for id in ids])
        return ids, note

    def merged(self):
        """Some rows move to another partition."""
        return self.put([self.row(id, self.random.choice(PARTS)) for id in self.pick()]) + self.new_rows()

    def arrow(self, rows):
        return pa.Table.from_pylist(rows, self.schema)

    def sql(self, statement):
        self.table.duck.execute(statement.format(t=self.table.sql_name, note=quoted(self.note)))

    def pyiceberg_append(self):
        rows = self.arrow(self.new_rows())
        return lambda: self.table.iceberg().append(rows)

    def pyiceberg_delete(self):
        ids = self.deleted()
        return lambda: self.table.iceberg().delete(In("id", ids))

    def pyiceberg_overwrite(self):
        rows = self.arrow(self.merged())
        return lambda: self.table.iceberg().overwrite(rows, In("id", rows["id"].to_pylist()))

    def duckdb_insert(self):
        return partial(self.sql, f"INSERT INTO {{t}} {values(self.new_rows())}")

    def duckdb_delete(self):
        return partial(self.sql, f"DELETE FROM {{t}} WHERE id IN {tuple(self.deleted())}")

    def duckdb_update(self):
        ids, note = self.updated()
        return partial(self.sql, f"UPDATE {{t}} SET {{note}} = {note} WHERE id IN {tuple(ids)}")

    def duckdb_merge(self):
        source = f"({values(self.merged())}) s(id, part, note, small)"
        update = "UPDATE SET part = s.part, {note} = s.note, small = s.small"
        insert = "INSERT VALUES (s.id, s.part, s.note, s.small)"
        cases = f"WHEN MATCHED THEN {update} WHEN NOT MATCHED THEN {insert}"
        return partial(self.sql, f"MERGE INTO {{t}} t USING {source} ON t.id = s.id {cases}")

    def deltalake_append(self):
        rows = self.arrow(self.new_rows())
        return lambda: write_deltalake(self.table.delta(), rows, mode="append")

    def deltalake_delete(self):
        ids = self.deleted()
        return lambda: self.table.delta().delete(f"id IN {tuple(ids)}")

    def deltalake_optimize(self):
        return lambda: self.table.delta().optimize.compact()

    def post_rows(self):
        return partial(self.table.sandur.call, "POST", f"{self.table.admin_route}/rows", self.new_rows())

    def writers(self):
        has_vectors, is_mapped = (it.items() <= self.configuration.items() for it in (VECTORS, MAPPING))
        by_position = [self.duckdb_delete, self.duckdb_update, self.duckdb_merge] if has_vectors else []
        # deltalake can't compact a table with column mapping.
        compaction = [] if is_mapped else [self.deltalake_optimize]
        return [
            [self.pyiceberg_append, self.pyiceberg_delete, self.pyiceberg_overwrite],
            [self.duckdb_insert, *by_position],
            [self.deltalake_append, self.deltalake_delete, *compaction],
            [self.post_rows],
        ]


def values(rows):
    def literal(value):
        return "NULL" if value is None else sql_string(value) if isinstance(value, str) else str(value)

    return "VALUES " + ", ".join(f"({', '.join(map(literal, row.values()))})" for row in rows)


def despite_conflicts(write):
    """A writer that loses a race starts again. Any other failure counts."""
    for _ in range(RACE_TRIES):
        try:
            return write()
        except (CommitFailedException, ValidationException, CommitFailedError):
            pass
        except duckdb.Error as error:
            if "409" not in str(error) and "already outdated" not in str(error):
                raise
    raise AssertionError("A writer never got in")


@pytest.mark.parametrize(
    ("store", "schema", "configuration", "seed"),
    [
        pytest.param("local", PLAIN, {}, 1, id="plain"),
        pytest.param("local", ODD, VECTORS, 2, id="vectors-and-repairs"),
        pytest.param("cloud", PLAIN, VECTORS, 3, id="vectors-on-s3"),
        pytest.param("local", PLAIN, MAPPING, 4, id="mapping"),
        pytest.param("local", ODD, MAPPING | VECTORS, 5, id="mapping-and-vectors"),
    ],
)
def test_readers_of_both_formats_equal_the_model_after_every_turn_and_race(
    request, tmp_path, store, schema, configuration, seed
):
    sandur = request.getfixturevalue(f"{store}_sandur")
    lake = sandur.minio.new_bucket() if sandur.minio else tmp_path
    sandur.connect(lake, read_only=False)
    first = pa.table([list(range(24)), PARTS * 4, [-1] * 24, list(range(24))], schema)
    with closing(DuckDb.signed_in(sandur)) as duck, ThreadPoolExecutor(4) as pool:
        table = SharedTable.linked(sandur, duck, lake, first, configuration, ["part"])
        history = History(table, schema, first, seed, configuration)
        turns = [[step] for steps in history.writers() for step in steps]
        turns += [[history.random.choice(steps) for steps in history.writers()] for _ in range(3)]
        history.random.shuffle(turns)
        for number, steps in enumerate(turns):
            history.busy.clear()
            writes = [step() for step in steps]
            if len(writes) == 1:
                writes[0]()
            else:
                list(pool.map(despite_conflicts, writes))
            table.assert_rows(history.expected(), f"after turn {number}: {[step.__name__ for step in steps]}")

        everything = {"retention-seconds": 0, "orphan-retention-seconds": 0, "force": True}
        job = sandur.call("POST", f"{table.admin_route}/vacuum?wait=true", everything)
        assert job["status"] == "succeeded", job
        assert job["result"]["files-too-young"] == job["result"]["files-not-owned"] == 0, job
        table.assert_rows(history.expected(), "after a vacuum")
        stored = sandur.minio.files(table.location) if sandur.minio else map(str, tmp_path.rglob("*.*"))
        # PyArrow marks folders on S3 with empty objects, which a vacuum leaves.
        left = [path for path in stored if "_delta_log" not in path and not path.endswith((".bin", "/"))]
        live = sorted(map(basename, table.delta().file_uris()))
        extra = [path for path in left if basename(path) not in live]
        deleted = [path for path in job["result"]["deleted"] if basename(path) in map(basename, extra)]
        assert sorted(map(basename, left)) == live, f"Left: {extra}. Of those, reported as deleted: {deleted}"
