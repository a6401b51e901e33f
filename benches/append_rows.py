"""Times 500-row appends to a Delta table on local disk: posted to Sandur, and with deltalake's `write_deltalake`.

Usage: SANDUR_BINARY=target/release/sandur python benches/append_rows.py [VERSIONS]

Sandur writes every version of one table. deltalake appends to copies of it, taken at version 50 and near the last
version, so that both writers meet the same log. Sandur's times include HTTP, parsing JSON, an idempotency key and
syncing to disk; deltalake is handed an Arrow table.
"""

import argparse
import http.client
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake

ROWS = 500
EARLY_VERSION = 50
# As many as lie between two checkpoints, so that each mean bears the cost of one.
WINDOW = 100
BASELINE_SECONDS = 12


def readings() -> list[dict[str, Any]]:
    start = datetime(2024, 1, 1, tzinfo=UTC)
    return [
        {"ts": start + timedelta(seconds=row), "device": f"device-{row % 20}", "value": row * 0.37, "ok": row % 7 > 0}
        for row in range(ROWS)
    ]


@contextmanager
def sandur(folder: Path) -> Iterator[http.client.HTTPConnection]:
    command = [os.environ["SANDUR_BINARY"], "serve", "--no-auth", "--listen=127.0.0.1:0", f"--data-dir={folder}/data"]
    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env={}) as server,
    ):
        try:
            address = next((line.split("//")[1].strip() for line in server.stdout or [] if "listening" in line), None)
            if address is None:
                raise SystemExit((folder / "server.log").read_text())
            with closing(http.client.HTTPConnection(address)) as connection:
                yield connection
        finally:
            server.kill()


def post(connection: http.client.HTTPConnection, route: str, body: bytes, key: str) -> None:
    connection.request("POST", f"/admin/v1/{route}", body, {"Idempotency-Key": key})
    answer = connection.getresponse()
    content = answer.read()
    if answer.status != 200:
        raise SystemExit(content.decode())


def milliseconds(work: Callable[..., None], *arguments: Any, **options: Any) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return (time.perf_counter() - start) * 1000


def baseline(target: Path | DeltaTable, rows: pa.Table, count: int) -> list[float]:
    end, times = time.monotonic() + BASELINE_SECONDS, list[float]()
    while len(times) < count and time.monotonic() < end:
        times.append(milliseconds(write_deltalake, target, rows, mode="append"))
    return times


def report(writer: str, first_version: int, times: list[float]) -> None:
    versions = f"{first_version}-{first_version + len(times) - 1}"
    print(f"{writer:<30}{versions:>12}{statistics.median(times):>12.2f}{statistics.mean(times):>12.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("versions", type=int, nargs="?", default=5000, help="the last version (default: 5000)")
    last = parser.parse_args().versions
    window = min(WINDOW, last - EARLY_VERSION)
    if window < 1:
        parser.error(f"VERSIONS must be above {EARLY_VERSION}")
    starts = sorted({EARLY_VERSION + 1, last - window + 1})
    body, rows = json.dumps(readings(), default=datetime.isoformat).encode(), pa.Table.from_pylist(readings())

    with tempfile.TemporaryDirectory() as scratch:
        folder, times = Path(scratch), dict[int, float]()
        (folder / "lake").mkdir()
        with sandur(folder) as connection:
            lake = {"name": "lake", "url": f"file://{folder}/lake"}
            post(connection, "connections", json.dumps(lake).encode(), "connect")
            route = f"warehouses/default/namespaces/bench/tables/t/rows?format=delta&location={folder}/lake/t"
            for version in range(1, last + 1):
                if version in starts:
                    for way in ("path", "kept"):
                        shutil.copytree(folder / "lake/t", folder / f"{way}-{version}", copy_function=os.link)
                times[version] = milliseconds(post, connection, route, body, f"batch {version}")

        print(f"{f'Appends of {ROWS} rows':<30}{'versions':>12}{'median ms':>12}{'mean ms':>12}")
        windows = [[times[start + step] for step in range(window)] for start in starts]
        for start, ours in zip(starts, windows, strict=True):
            report("Sandur", start, ours)
            report("write_deltalake(path)", start, baseline(folder / f"path-{start}", rows, window))
            report("write_deltalake(DeltaTable)", start, baseline(DeltaTable(folder / f"kept-{start}"), rows, window))
        median, mean = (average(windows[-1]) / average(windows[0]) for average in (statistics.median, statistics.mean))
        print(f"Sandur's last appends take {median:.2f} times as long as its early ones by median, {mean:.2f} by mean")


if __name__ == "__main__":
    main()
