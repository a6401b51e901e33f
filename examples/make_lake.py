"""Writes the Delta tables in examples/lake afresh. Needs `pip install deltalake pyarrow`."""

import shutil
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

LAKE = Path(__file__).parent / "lake"


def write_orders() -> None:
    """Two versions, partitioned by region."""
    orders = pa.table(
        {
            "order_id": [1, 2, 3, 4, 5, 6],
            "customer_id": [1, 2, 1, 3, 3, 2],
            "placed_at": [datetime(2025, 3, day, 9, 30, tzinfo=UTC) for day in (1, 1, 2, 3, 4, 4)],
            "total": pa.array(
                map(Decimal, ["19.90", "250.00", "7.25", "64.10", "12.00", "99.99"]), pa.decimal128(10, 2)
            ),
            "region": ["emea", "apac", "emea", "amer", "amer", "apac"],
        }
    )
    for batch in (orders[:4], orders[4:]):
        write_deltalake(LAKE / "orders", batch, partition_by=["region"], mode="append")


def write_customers() -> None:
    """One version, with a nested column."""
    customers = pa.table(
        {
            "customer_id": [1, 2, 3],
            "name": ["Glacier Tours", "Delta Rice Mill", "Moraine Gravel"],
            "since": [date(2021, 5, 17), date(2023, 11, 2), date(2024, 8, 30)],
            "address": [
                {"city": "Höfn", "country": "IS"},
                {"city": "Cần Thơ", "country": "VN"},
                {"city": "Juneau", "country": "US"},
            ],
        }
    )
    write_deltalake(LAKE / "customers", customers)


if __name__ == "__main__":
    if LAKE.exists():
        shutil.rmtree(LAKE)
    write_orders()
    write_customers()
