"""Load from wrk, which leaves most of the CPU to the server."""

import json
import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benches.figures import check
from benches.lab import PATIENCE_SECONDS, Lab
from benches.sizes import CLIENTS
from harness import paths
from harness.process import Process

MAX_HEADER_BYTES = 1000
MIN_SECONDS = 0.5


@dataclass(frozen=True)
class Totals:
    answers: int
    seconds: float
    bytes: int
    refused: int
    broken: int
    median: float
    """In milliseconds, as is `p99`."""
    p99: float
    accepted: list[int]
    """For each client that writes."""

    @property
    def rate(self) -> float:
        return (self.answers - self.refused) / self.seconds


def read(
    lab: Lab, url: str, headers: Mapping[str, str], body_bytes: int, during: Callable[[], object] | None = None
) -> Totals:
    """Repeats a GET. Reading each body would cost more than serving it, so their total size is the check."""
    return _checked(_run(lab, ["--threads=1", f"--connections={CLIENTS}", url], headers, during), url, body_bytes)


def read_any(lab: Lab, url: str, routes: Sequence[str], headers: Mapping[str, str], body_bytes: int) -> Totals:
    """As `read`, with a random one of `routes` for each request. No answer is shorter than `body_bytes`."""
    file = lab.folder() / "routes"
    file.write_text("\n".join(routes))
    arguments = ["--threads=1", f"--connections={CLIENTS}", url, "--", "GET", str(file)]
    return _checked(_run(lab, arguments, headers, None), url, body_bytes)


def _checked(totals: Totals, url: str, body_bytes: int) -> Totals:
    check(not totals.refused, f"{url} refused requests: {totals}")
    most = (totals.answers + CLIENTS) * (body_bytes + MAX_HEADER_BYTES)
    check(totals.answers * body_bytes <= totals.bytes <= most, f"{url} didn't send {body_bytes} bytes each: {totals}")
    return totals


def write(
    lab: Lab, url: str, headers: Mapping[str, str], clients: int, method: str, path: str, body: bytes, each: int = 1
) -> Totals:
    """`wrk.lua` describes the placeholders in `path` and `body`. A client has `each` connections."""
    file = lab.folder() / "body"
    file.write_bytes(body)
    arguments = [f"--threads={clients}", f"--connections={clients * each}", url, "--", method, path, str(file)]
    totals = _run(lab, arguments, headers, None)
    check(sum(totals.accepted) == totals.answers - totals.refused, f"{path} gave answers other than 200: {totals}")
    return totals


def _run(lab: Lab, arguments: Sequence[str], headers: Mapping[str, str], during: Callable[[], object] | None) -> Totals:
    options = [f"--duration={PATIENCE_SECONDS}s", "--timeout=30s", f"--script={Path(__file__).with_suffix('.lua')}"]
    options += [f"--header={name}: {value}" for name, value in headers.items()]
    seconds = lab.size.seconds
    while True:
        wrk = Process([paths.cache() / "wrk/bin/wrk", *options, *arguments], lab.folder())
        totals = _interrupt_after(wrk, during, seconds)
        check(not totals.broken, f"Connections failed or timed out: {totals}")
        if totals.answers > totals.refused:
            return totals
        # A very short run on a busy machine may end before the first answer.
        check(not totals.refused and not during and seconds < 10, f"No request succeeded: {totals}")
        seconds *= 4


def _interrupt_after(wrk: Process, during: Callable[[], object] | None, seconds: float) -> Totals:
    """wrk's own clock counts whole seconds, and can't wait for other work."""
    try:
        wrk.wait_until(lambda: _handles_interrupts(wrk.pid))
        started = time.monotonic()
        if during:
            during()
        time.sleep(max((MIN_SECONDS if during else seconds) - (time.monotonic() - started), 0))
    finally:
        status = wrk.stop(signal.SIGINT)
    check(status == 0, f"wrk ended with {status}: {wrk.stderr}")
    return Totals(**json.loads(wrk.stdout.splitlines()[-1]))


def _handles_interrupts(pid: int) -> bool:
    caught = re.findall(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[0]
    return bool(int(caught, 16) >> (signal.SIGINT - 1) & 1)
