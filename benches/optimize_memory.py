"""Peak memory of optimize on a table ten times its memory budget, beside the idle server.

For a budget of your own:
SANDUR_BINARY=target/release/sandur PYTHONPATH=tests/engines python -m benches.optimize_memory --budget-megabytes 256
"""

import argparse
import random
import tempfile
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from benches.figures import Figure, Target, check
from benches.lab import Lab, megabytes, run_job, timed
from harness.clients import pyiceberg_catalog
from harness.process import isolate_environment
from harness.sandur import WAREHOUSE, Sandur, table_path

TIMES_THE_BUDGET = 10
MAX_FILES = 100
PAYLOAD_BYTES = 100
RUNS: dict[str, dict[str, Any]] = {"compacting": {"rewrite-all": True}, "clustering": {"cluster-by": ["x", "y"]}}


def write_table(server: Sandur, name: str, total_bytes: int) -> int:
    """Rows that don't compress, in one partition. Returns their number."""
    noise, schema = random.Random(0), pa.schema({"x": pa.int64(), "y": pa.int64(), "payload": pa.binary()})
    table = pyiceberg_catalog(server).create_table(name, schema)
    files = min(MAX_FILES, 2 + total_bytes // 10**7)
    rows_in_file = total_bytes // files // PAYLOAD_BYTES
    for _ in range(files):
        x, y = ([noise.getrandbits(32) for _ in range(rows_in_file)] for _ in "xy")
        table.append(pa.table([x, y, [noise.randbytes(PAYLOAD_BYTES) for _ in x]], schema=schema))
    return files * rows_in_file


def measure(server: Sandur, budget: int) -> Iterator[Figure]:
    """`budget` is the server's `--job-memory-bytes`."""
    name = f"{server.new_namespace()}.t"
    rows = write_table(server, name, TIMES_THE_BUDGET * budget)
    for work, options in RUNS.items():
        server.restart()
        idle = megabytes(server.process.pid, peak=True)
        milliseconds, result = timed(partial(run_job, server, f"{WAREHOUSE}/{table_path(name)}/optimize", options))
        peak = megabytes(server.process.pid, peak=True)
        check(result["removed"]["files"] == result["before"]["data-files"], f"Files were left out: {result}")
        check(pyiceberg_catalog(server).load_table(name).scan().count() == rows, "The number of rows changed")
        what = f"Peak memory {work} {result['removed']['bytes'] / 1e6:,.0f} MB with a budget of {budget / 1e6:g} MB"
        target = Target(idle + budget / 1e6, is_absolute=True)
        yield Figure(what, peak, "MB", "idle", idle, target, f"in {milliseconds / 1000:.1f} s")


def peaks(lab: Lab) -> Iterator[Figure]:
    budget = lab.size.import_megabytes * 10**6 // TIMES_THE_BUDGET
    return measure(lab.server(f"--job-memory-bytes={budget}", on_disk=True), budget)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget-megabytes", type=int, default=256, help="the server's --job-memory-bytes")
    budget = parser.parse_args().budget_megabytes * 10**6
    isolate_environment()
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Sandur(Path(folder).resolve(), f"--job-memory-bytes={budget}")) as server,
    ):
        for figure in measure(server, budget):
            print(figure.text(), flush=True)


if __name__ == "__main__":
    main()
