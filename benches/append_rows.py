"""500-row appends to a Delta table on local disk: posted to Sandur, and with deltalake's `write_deltalake`.

Sandur writes every version of one table. deltalake appends to copies of it, taken at version 50 and near the last
version, so that both writers meet the same log. Sandur's times include HTTP, parsing JSON, an idempotency key and
syncing to disk; deltalake is handed an Arrow table.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import mean, median
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

from benches.figures import Figure, Target, check
from benches.lab import Lab, timed
from harness.clients import query_delta
from harness.sandur import WAREHOUSE

ROWS = 500
# As many as lie between two checkpoints, so that each mean bears the cost of one.
WINDOW = 100


def readings() -> list[dict[str, Any]]:
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return [
        {"ts": start + timedelta(seconds=row), "device": f"device-{row % 20}", "value": row * 0.37, "ok": row % 7 > 0}
        for row in range(ROWS)
    ]


def _with_deltalake(lab: Lab, target: Path | DeltaTable, count: int) -> float:
    rows, end, times = pa.Table.from_pylist(readings()), time.monotonic() + lab.size.seconds, list[float]()
    while not times or (len(times) < count and time.monotonic() < end):
        times.append(timed(lambda: write_deltalake(target, rows, mode="append"))[0])
    return median(times)


def appends(lab: Lab) -> Iterator[Figure]:
    last, folder, server = lab.size.append_versions, lab.folder(), lab.server(on_disk=True)
    early = min(50, last // 2)
    window = min(WINDOW, last - early)
    starts, table = sorted({early + 1, last - window + 1}), folder / "lake/t"
    table.parent.mkdir()
    server.connect(table.parent, read_only=False)
    route = f"{WAREHOUSE}/namespaces/bench/tables/t/rows?format=delta&location={table}"
    client, body, times = lab.client(server), json.dumps(readings(), default=datetime.isoformat).encode(), {}
    for version in range(1, last + 1):
        if version in starts:
            for way in ("path", "kept"):
                shutil.copytree(table, folder / f"{way}-{version}", copy_function=os.link)
        times[version], _ = client.time("POST", route, body, **{"Idempotency-Key": f"batch {version}"})
    stored = query_delta(DeltaTable(table), "SELECT count(*) FROM t")[0][0].as_py()
    check(stored == last * ROWS, f"The table has {stored} rows of {last * ROWS}")

    for start in starts:
        ours = [times[start + step] for step in range(window)]
        work, remark = f"Append of {ROWS} rows to Delta version {start - 1:,}", f"mean {mean(ours):.1f} ms"
        for way, target in (
            ("a path", folder / f"path-{start}"),
            ("an open table", DeltaTable(folder / f"kept-{start}")),
        ):
            theirs = _with_deltalake(lab, target, window)
            yield Figure(work, median(ours), "ms", f"write_deltalake to {way}", theirs, Target(1), remark)
    first, final = (median(times[start + step] for step in range(window)) for start in (starts[0], starts[-1]))
    yield Figure(work, final, "ms", f"to version {starts[0] - 1:,}", first, Target(2))
