"""Peak memory of optimize on a table ten times its memory budget, beside the idle server."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benches import bulk
from benches.figures import Figure, Target
from benches.lab import Lab, megabytes, timed

WAYS: dict[str, dict[str, Any]] = {"compacting": {"rewrite-all": True}, "clustering": {"cluster-by": ["x", "y"]}}


def peaks(lab: Lab) -> Iterator[Figure]:
    budget = lab.size.job_megabytes
    server = lab.server(f"--job-memory-bytes={budget * 10**6}", on_disk=True)
    name = f"{server.new_namespace()}.t"
    written = bulk.write_managed(server, name, lab.size.optimize_megabytes, files=lab.size.commits)
    for way, options in WAYS.items():
        server.restart()
        idle = megabytes(server.process.pid, peak=True)
        milliseconds, result = timed(partial(bulk.rewrite, server, name, options))
        peak = megabytes(server.process.pid, peak=True)
        bulk.check_contents(server, name, written)
        work = f"Peak memory {way} {result['removed']['bytes'] / 1e6:,.0f} MB with a budget of {budget} MB"
        remark = f"in {milliseconds / 1000:.1f} s"
        yield Figure(work, peak, "MB", "idle", idle, Target(idle + budget, is_absolute=True), remark)
