"""Start-up time and idle memory, beside those of Python's own file server."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from benches import managed
from benches.figures import Figure, Target, WrongAnswerError
from benches.lab import Client, Lab, median_of, megabytes, signed_in
from harness.process import Process, free_port


def _time_to_answer(start: Callable[[], object], client: Client, path: str) -> float:
    with ThreadPoolExecutor(1) as pool:
        started = time.perf_counter()
        starting = pool.submit(start)
        while time.perf_counter() - started < 60:
            with closing(client), suppress(ConnectionRefusedError):
                client.time("GET", path)
                elapsed = (time.perf_counter() - started) * 1000
                starting.result()
                return elapsed
            time.sleep(0.001)
    raise WrongAnswerError(f"No answer to {path} within a minute of starting")


def _anonymous_megabytes(pid: int) -> float:
    """Resident memory without the pages of files, which processes share and the system can drop."""
    return int(re.findall(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[0]) * 1024 / 1e6


def idle_and_start(lab: Lab) -> Iterator[Figure]:
    server, repeats = lab.server(), min(lab.size.samples, 9)
    route, client = managed.register(server, 1), Client(server.url, signed_in(server))
    file_servers: list[Process] = []

    def restart() -> float:
        server.stop()
        return _time_to_answer(server.start, client, route)

    def start_file_server() -> float:
        port, folder = free_port(), lab.folder()

        def start() -> None:
            file_servers.append(Process([sys.executable, "-m", "http.server", "--bind=127.0.0.1", str(port)], folder))
            lab.cleanup.callback(file_servers[-1].kill)

        return _time_to_answer(start, Client(f"http://127.0.0.1:{port}"), "/")

    ours, theirs, baseline = median_of(repeats, restart), median_of(repeats, start_file_server), "python -m http.server"
    time.sleep(lab.size.seconds)
    pids = server.process.pid, file_servers[-1].pid
    idle, their_idle = (megabytes(pid, peak=False) for pid in pids)
    own, their_own = (_anonymous_megabytes(pid) for pid in pids)
    yield Figure("Idle memory", idle, "MB", baseline, their_idle, Target(30, is_absolute=True))
    yield Figure("Idle memory without the pages of files", own, "MB", baseline, their_own)
    yield Figure("Start to first load", ours, "ms", baseline, theirs, Target(100, is_absolute=True))
