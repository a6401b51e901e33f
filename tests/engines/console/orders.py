"""A Delta table of orders with some history, for tests and screenshots."""

import datetime
import random
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

REGIONS = ["americas", "apac", "emea"]
SCHEMA = pa.schema(
    [
        pa.field("order_id", pa.int64(), nullable=False, metadata={"comment": "Assigned at checkout"}),
        pa.field("customer_id", pa.int64(), nullable=False),
        pa.field("placed_at", pa.timestamp("us", "UTC"), metadata={"comment": "When the payment was confirmed"}),
        pa.field("status", pa.string(), metadata={"comment": "paid, shipped or cancelled"}),
        pa.field("total", pa.decimal128(10, 2), metadata={"comment": "In euros, with tax"}),
        pa.field("region", pa.string()),
    ]
)


def write_orders(location: Path | str, days: int, rows_a_day: int, options: dict[str, str] | None = None) -> None:
    """One append for each day, with a compaction and a delete in between."""
    noise, start, written = random.Random(1), datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC), 0
    for day in range(days):
        count = noise.randint(rows_a_day // 2, rows_a_day * 3 // 2)
        columns = {
            "order_id": range(written, written + count),
            "customer_id": [noise.randrange(100_000) for _ in range(count)],
            "placed_at": [start + datetime.timedelta(days=day + row / count) for row in range(count)],
            "status": noise.choices(["paid", "shipped", "cancelled"], k=count),
            "total": [Decimal(noise.randrange(500, 50_000)).scaleb(-2) for _ in range(count)],
            "region": noise.choices(REGIONS, k=count),
        }
        write_deltalake(
            location,
            pa.table(columns, schema=SCHEMA),
            mode="append",
            partition_by=["region"],
            description="Orders from the web shop",
            storage_options=options,
        )
        written += count
        if day == days // 3:
            DeltaTable(location, storage_options=options).optimize.compact()
        if day == days * 2 // 3:
            DeltaTable(location, storage_options=options).delete("status = 'cancelled'")
