"""Peak memory and time of optimize on a table ten times its memory budget, beside the idle server. Linux only.

Usage: SANDUR_BINARY=target/release/sandur python benches/optimize_memory.py --budget-megabytes 256
"""

import argparse
import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/engines"))

from import_memory import report

from harness.clients import pyiceberg_catalog
from harness.process import isolate_environment
from harness.sandur import WAREHOUSE, Sandur, table_path

TIMES_THE_BUDGET = 10
FILES = 100
PAYLOAD_BYTES = 100


def write_table(server: Sandur, name: str, rows_in_file: int) -> None:
    """Rows that don't compress, in one partition."""
    noise, schema = random.Random(0), pa.schema({"x": pa.int64(), "y": pa.int64(), "payload": pa.binary()})
    table = pyiceberg_catalog(server).create_table(name, schema)
    for _ in range(FILES):
        x, y = ([noise.getrandbits(32) for _ in range(rows_in_file)] for _ in "xy")
        table.append(pa.table([x, y, [noise.randbytes(PAYLOAD_BYTES) for _ in x]], schema=schema))


def measure(server: Sandur, name: str, what: str, options: dict[str, Any]) -> None:
    server.restart()
    started = time.monotonic()
    job = server.call("POST", f"{WAREHOUSE}/{table_path(name)}/optimize", options)
    while not job["finished-at"]:
        time.sleep(0.1)
        job = server.call("GET", f"/admin/v1/jobs/{job['id']}")
    assert job["result"] and job["result"]["removed"]["files"] == job["result"]["before"]["data-files"], job
    report(f"{what} {job['result']['removed']['bytes'] / 1e6:.0f} MB", server.process.pid, started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget-megabytes", type=int, default=256, help="the server's --job-memory-bytes")
    budget = parser.parse_args().budget_megabytes * 10**6
    isolate_environment()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Sandur(Path(folder).resolve(), f"--job-memory-bytes={budget}")) as server,
    ):
        name, rows_in_file = f"{server.new_namespace()}.t", TIMES_THE_BUDGET * budget // FILES // PAYLOAD_BYTES
        write_table(server, name, rows_in_file)
        print(f"{f'Budget {budget / 1e6:.0f} MB':<32}{'peak RSS':>13}{'time':>12}")
        server.restart()
        report("Idle", server.process.pid, time.monotonic())
        measure(server, name, "Compacting", {"rewrite-all": True})
        measure(server, name, "Clustering", {"cluster-by": ["x", "y"]})
        snapshot = pyiceberg_catalog(server).load_table(name).current_snapshot()
        assert snapshot and snapshot.summary and snapshot.summary["total-records"] == str(FILES * rows_in_file)


if __name__ == "__main__":
    main()
