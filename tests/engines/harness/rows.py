"""Exact comparison of rows that come from different readers."""

from collections import Counter
from collections.abc import Hashable
from datetime import UTC
from typing import Any

import pyarrow as pa


def assert_same_rows(actual: pa.Table, expected: pa.Table, what: str = "rows") -> None:
    """Compares two tables as multisets of rows, with the same columns in the same order.

    NaN equals NaN, -0.0 differs from 0.0, and the order of a map's entries is free. How a reader encodes a type
    (integer width, string offsets, time unit) doesn't count, and a timestamp without a zone is taken as UTC.
    """
    assert actual.column_names == expected.column_names, (
        f"{what}: got columns {actual.column_names}, expected {expected.column_names}"
    )
    if _equal_once_sorted(actual, expected):
        return
    got, wanted = _multiset(actual), _multiset(expected)
    missing, extra = wanted - got, got - wanted
    assert not missing and not extra, (
        f"{what}: got {len(actual)} rows of {actual.column_names}, expected {len(expected)}\n"
        f"{missing.total()} missing, such as {list(missing)[:3]}\n"
        f"{extra.total()} unexpected, such as {list(extra)[:3]}"
    )


def _equal_once_sorted(actual: pa.Table, expected: pa.Table) -> bool:
    """A shortcut for large tables, taken only for types whose equality in Arrow is exact."""
    types = expected.schema.types
    if actual.schema.types != types or not all(pa.types.is_integer(t) or pa.types.is_decimal128(t) for t in types):
        return False
    order = [(index, "ascending") for index in range(len(types))]
    return bool(actual.sort_by(order).columns == expected.sort_by(order).columns)


def _multiset(table: pa.Table) -> Counter[Hashable]:
    columns = [[_canonical(value, column.type) for value in column.to_pylist()] for column in table.columns]
    return Counter(zip(*columns, strict=True))


def _canonical(value: Any, kind: pa.DataType) -> Hashable:
    """Tags the values that Python would take as equal across types, such as 1, 1.0 and True."""
    if value is None:
        return None
    if pa.types.is_dictionary(kind):
        return _canonical(value, kind.value_type)
    if pa.types.is_struct(kind):
        return ("struct", *((field.name, _canonical(value[field.name], field.type)) for field in kind))
    if pa.types.is_map(kind):
        entries = ((_canonical(key, kind.key_type), _canonical(item, kind.item_type)) for key, item in value)
        return ("map", *sorted(entries, key=repr))
    if isinstance(value, list):
        return ("list", *(_canonical(element, kind.value_type) for element in value))
    if pa.types.is_timestamp(kind):
        return ("timestamp", (value.astimezone(UTC) if value.tzinfo else value).replace(tzinfo=None).isoformat())
    if pa.types.is_floating(kind) or pa.types.is_boolean(kind) or pa.types.is_decimal(kind):
        return (type(value).__name__, str(value))
    hashable: Hashable = value
    return hashable
