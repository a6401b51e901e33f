"""Peak memory of optimize on a table ten times its memory budget, beside the idle server."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from benches.figures import Figure, Target, check
from benches.lab import Lab, megabytes, run_job, timed
from harness.clients import pyiceberg_catalog
from harness.sandur import WAREHOUSE, Sandur, table_path

PAYLOAD_BYTES = 100
WAYS: dict[str, dict[str, Any]] = {"compacting": {"rewrite-all": True}, "clustering": {"cluster-by": ["x", "y"]}}


def write_table(server: Sandur, name: str, files: int, rows_in_file: int) -> None:
    """Rows that don't compress, in one partition."""
    noise, schema = random.Random(0), pa.schema({"x": pa.int64(), "y": pa.int64(), "payload": pa.binary()})
    table = pyiceberg_catalog(server).create_table(name, schema)
    for _ in range(files):
        x, y = ([noise.getrandbits(32) for _ in range(rows_in_file)] for _ in "xy")
        table.append(pa.table([x, y, [noise.randbytes(PAYLOAD_BYTES) for _ in x]], schema=schema))


def peaks(lab: Lab) -> Iterator[Figure]:
    budget, files = lab.size.job_megabytes, lab.size.commits
    server = lab.server(f"--job-memory-bytes={budget * 10**6}", on_disk=True)
    name, rows_in_file = f"{server.new_namespace()}.t", lab.size.optimize_megabytes * 10**6 // files // PAYLOAD_BYTES
    write_table(server, name, files, rows_in_file)
    for way, options in WAYS.items():
        server.restart()
        idle = megabytes(server.process.pid, peak=True)
        milliseconds, result = timed(partial(run_job, server, f"{WAREHOUSE}/{table_path(name)}/optimize", options))
        peak = megabytes(server.process.pid, peak=True)
        check(result["removed"]["files"] == result["before"]["data-files"], f"Files were left as they were: {result}")
        rows = pyiceberg_catalog(server).load_table(name).scan().count()
        check(rows == files * rows_in_file, f"The table has {rows} rows of {files * rows_in_file}")
        work = f"Peak memory {way} {result['removed']['bytes'] / 1e6:,.0f} MB with a budget of {budget} MB"
        remark = f"in {milliseconds / 1000:.1f} s"
        yield Figure(work, peak, "MB", "idle", idle, Target(idle + budget, is_absolute=True), remark)
