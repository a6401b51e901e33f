"""The row comparison, on which every other suite relies."""

from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness.rows import assert_same_rows

MAP = pa.map_(pa.string(), pa.float64())
NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (pa.array([1, 2, None], pa.int8()), pa.array([None, 2, 1], pa.int64())),
        (pa.array([[float("nan")]]), pa.array([[float("nan")]], pa.large_list(pa.float32()))),
        (pa.array(["a"], pa.string_view()), pa.array(["a"]).dictionary_encode()),
        (pa.array([{"a": 1.0, "b": None}], MAP), pa.array([{"b": None, "a": 1.0}], MAP)),
        (pa.array([NOON], pa.timestamp("ms", "+02:00")), pa.array([NOON], pa.timestamp("us"))),
    ],
)
def test_order_and_encoding_do_not_count(left, right):
    assert_same_rows(pa.table({"c": left}), pa.table({"c": right}))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ([1, 1, 2], [1, 2, 2]),
        ([1], [1, 1]),
        ([0.0], [-0.0]),
        ([{"x": [0.0]}], [{"x": [-0.0]}]),
        ([float("nan")], [None]),
        ([1], [True]),
        ([1], [1.0]),
        (["a"], [b"a"]),
        ([[1, 2]], [[2, 1]]),
        ([[]], [None]),
        ([{"x": None}], [None]),
        ([{"x": 1}], [{"y": 1}]),
        ([Decimal("1" * 37 + "1")], [Decimal("1" * 37 + "2")]),
        ([NOON], [NOON.replace(microsecond=1)]),
    ],
)
def test_any_other_difference_counts(left, right):
    with pytest.raises(AssertionError, match="unexpected"):
        assert_same_rows(pa.table({"c": left}), pa.table({"c": right}))


def test_values_must_stay_in_their_rows():
    with pytest.raises(AssertionError, match="2 missing"):
        assert_same_rows(pa.table({"a": [1, 2], "b": [3, 4]}), pa.table({"a": [1, 2], "b": [4, 3]}))
