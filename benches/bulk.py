"""Tables of many rows that don't compress, and the jobs that copy and rewrite them."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.table import Table

from benches.figures import check
from benches.lab import run_job
from harness.clients import pyiceberg_catalog
from harness.imports import Import
from harness.sandur import WAREHOUSE, Sandur, table_path

PAYLOAD_BYTES = 100
MEGABYTES_IN_FILE = 128
SCATTERED = pa.schema({"x": pa.int64(), "y": pa.int64(), "payload": pa.binary()})

Contents = tuple[int, int]
"""The count of rows, and the sum of the first column."""


def catalog_in(folder: Path) -> SqlCatalog:
    return SqlCatalog("source", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")


def _payloads(noise: random.Random, rows: int) -> pa.Array:
    content = pa.py_buffer(noise.randbytes(rows * PAYLOAD_BYTES))
    return pa.Array.from_buffers(pa.binary(PAYLOAD_BYTES), rows, [None, content]).cast(pa.binary())


def _numbers(noise: random.Random, rows: int) -> pa.Array:
    return pa.Array.from_buffers(pa.uint32(), rows, [None, pa.py_buffer(noise.randbytes(rows * 4))]).cast(pa.int64())


def scattered_files(total: int, files: int) -> Iterator[pa.Table]:
    """The rows of each file, `total` megabytes in all, with columns `x` and `y` to cluster by."""
    noise, rows = random.Random(0), total * 10**6 // files // PAYLOAD_BYTES
    for _ in range(files):
        yield pa.table([_numbers(noise, rows), _numbers(noise, rows), _payloads(noise, rows)], schema=SCATTERED)


def write_in_folder(folder: Path, total: int) -> Contents:
    """`total` megabytes in eight partitions, in `lake/t`."""
    catalog, noise = catalog_in(folder), random.Random(0)
    catalog.create_namespace("db")
    schema = pa.schema({"id": pa.int64(), "part": pa.int64(), "payload": pa.binary()})
    table = catalog.create_table("db.t", schema, f"file://{folder}/lake/t")
    table.update_spec().add_identity("part").commit()
    for done in range(0, total, MEGABYTES_IN_FILE):
        first, end = (size * 10**6 // PAYLOAD_BYTES for size in (done, min(done + MEGABYTES_IN_FILE, total)))
        ids = pa.array(range(first, end), pa.int64())
        table.append(pa.table([ids, pc.bit_wise_and(ids, 7), _payloads(noise, len(ids))], schema=schema))
    return _contents(table)


def write_managed(server: Sandur, name: str, total: int, files: int) -> Contents:
    """The rows of `scattered_files`, in one partition."""
    table = pyiceberg_catalog(server).create_table(name, SCATTERED)
    for rows in scattered_files(total, files):
        table.append(rows)
    return _contents(table)


def reviewed_import(server: Sandur, folder: Path, total: int) -> Callable[[], None]:
    """What then copies the table of `write_in_folder` to `copy.t`."""
    source = Import(server, server.connect(folder / "lake"))
    request = {"review-id": source.review({"folder": "t"})["review-id"], "namespace": ["copy"]}

    def copy() -> None:
        result = run_job(server, f"{source.route}/run", request)
        check(result["tables"][0]["rows"] == total * 10**6 // PAYLOAD_BYTES, f"Rows are missing: {result}")

    return copy


def rewrite(server: Sandur, name: str, options: dict[str, Any]) -> Any:
    """An optimize that must replace every file."""
    result = run_job(server, f"{WAREHOUSE}/{table_path(name)}/optimize", options)
    check(result["removed"]["files"] == result["before"]["data-files"], f"Files were left as they were: {result}")
    return result


def check_contents(server: Sandur, name: str, expected: Contents) -> None:
    found = _contents(pyiceberg_catalog(server).load_table(name))
    check(found == expected, f"{name} has a count and a sum of {found}, not {expected}")


def _contents(table: Table) -> Contents:
    column = table.scan(selected_fields=(table.schema().fields[0].name,)).to_arrow()[0]
    return len(column), pc.sum(column).as_py()
