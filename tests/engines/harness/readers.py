"""One way to scan an Iceberg table with each reader, and the filters that show wrong bounds."""

import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.expressions import AlwaysTrue, BooleanExpression, EqualTo, IsNaN, IsNull, Reference
from pyiceberg.expressions.literals import literal
from pyiceberg.table import Table

from harness.clients import DuckDb, quoted
from harness.rows import assert_same_rows


@dataclass(frozen=True)
class Filter:
    """Selects the rows in which a column, or a field of a struct, has a value. That may be None or NaN."""

    path: tuple[str, ...]
    type: pa.DataType
    value: Any

    @property
    def is_nan(self) -> bool:
        return isinstance(self.value, float) and math.isnan(self.value)

    def apply(self, rows: pa.Table) -> pa.Table:
        column = rows[self.path[0]]
        for name in self.path[1:]:
            column = pc.struct_field(column, [name])
        if self.value is None:
            return rows.filter(pc.is_null(column))
        return rows.filter(pc.is_nan(column) if self.is_nan else pc.equal(column, pa.scalar(self.value, self.type)))

    def __str__(self) -> str:
        return f"{'.'.join(self.path)} is {self.value!r}"


# Takes the names of the columns to read, and perhaps a filter.
Reader = Callable[[list[str], Filter | None], pa.Table]


def pyiceberg_reader(table: Table, snapshot_id: int | None = None) -> Reader:
    def read(columns: list[str], where: Filter | None) -> pa.Table:
        rows = table.scan(_expression(where), tuple(columns), snapshot_id=snapshot_id).to_arrow()
        return rows.select(columns)

    return read


def _expression(where: Filter | None) -> BooleanExpression:
    if where is None:
        return AlwaysTrue()
    column = Reference(".".join(where.path))
    if where.value is None:
        return IsNull(term=column)
    return IsNaN(term=column) if where.is_nan else EqualTo(term=column, value=literal(where.value))


def duckdb_reader(duck: DuckDb, name: str, snapshot_id: int | None = None) -> Reader:
    source = quoted("sandur", *name.split("."))
    if snapshot_id is not None:
        source += f" AT (VERSION => {snapshot_id})"
    return duckdb_source_reader(duck, source)


def duckdb_source_reader(duck: DuckDb, source: str) -> Reader:
    """`source` is what follows FROM."""

    def read(columns: list[str], where: Filter | None) -> pa.Table:
        query = f"SELECT {', '.join(map(quoted, columns))} FROM {source}"
        if where is None:
            return duck.arrow(query)
        if where.value is None:
            return duck.arrow(f"{query} WHERE {quoted(*where.path)} IS NULL")
        if where.is_nan:  # DuckDB prunes `= 'nan'` by bounds, which in Iceberg leave NaN out.
            return duck.arrow(f"{query} WHERE isnan({quoted(*where.path)})")
        # A constant of another type would make DuckDB cast the column, and then it doesn't prune.
        constant = {pa.float32(): "?::FLOAT", pa.float64(): "?::DOUBLE"}.get(where.type)
        value = repr(where.value) if constant else where.value
        return duck.arrow(f"{query} WHERE {quoted(*where.path)} = {constant or '?'}", [value])

    return read


def edge_filters(rows: pa.Table) -> Iterator[Filter]:
    """For each column and struct field: its smallest and largest value, and NULL and NaN where they occur."""
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        yield from _edge_filters((name,), column)


def _edge_filters(path: tuple[str, ...], column: pa.ChunkedArray) -> Iterator[Filter]:
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _edge_filters((*path, field.name), child)
    elif not pa.types.is_nested(column.type):
        values = [None] if column.null_count else []
        if pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py():
            yield Filter(path, column.type, math.nan)
            column = column.filter(pc.invert(pc.is_nan(column)))
        values += pc.min_max(column).as_py().values() if column.null_count < len(column) else []
        yield from (Filter(path, column.type, value) for value in dict.fromkeys(values))


def assert_reads(read: Reader, expected: pa.Table, unfiltered: Collection[str] = ()) -> None:
    """Checks a full scan and each edge filter, except those on the columns named in `unfiltered`."""
    assert_same_rows(read(expected.column_names, None), expected, "full scan")
    for where in edge_filters(expected):
        if where.path[0] not in unfiltered:
            assert_same_rows(read(expected.column_names, where), where.apply(expected), f"where {where}")
