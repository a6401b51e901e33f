"""Child processes whose output goes to files."""

import os
import random
import re
import signal
import socket
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
# Below the range from which the system gives ports to connections, and to servers that ask for port 0.
PORTS = range(20_000, 32_768)
# Each process takes them in an order of its own.
_untried_ports = iter(random.SystemRandom().sample(PORTS, len(PORTS)))


def isolate_environment() -> None:
    """Keeps the user's cloud accounts, settings and time zone away from clients and child processes."""
    for name in list(os.environ):
        ours = name.startswith("SANDUR_") and not name.startswith(
            ("SANDUR_TEST_", "SANDUR_BINARY", "SANDUR_SCREENSHOTS")
        )
        if ours or name.startswith(("AWS_", "AZURE_", "GOOGLE_", "OTEL_", "PYICEBERG_", "SPARK_", "PG")):
            del os.environ[name]
    os.environ.update(
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        NO_PROXY="127.0.0.1,localhost",
        no_proxy="127.0.0.1,localhost",
        TZ="UTC",
    )
    time.tzset()


def unique_name(prefix: str) -> str:
    """A name that is valid for a bucket, a database, a namespace and an engine's catalog."""
    return prefix + uuid.uuid4().hex[:10]


def free_port() -> int:
    """A port that this process hasn't given out before, and that the system won't give away before it is bound."""
    for port in _untried_ports:
        with suppress(OSError), socket.socket() as listener:
            listener.bind(("127.0.0.1", port))
            return port
    raise RuntimeError(f"No port from {PORTS[0]} to {PORTS[-1]} is left")


def wait_until(probe: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}")
        time.sleep(0.02)
    return result


class Process:
    """A running program. Its output is in `stdout.log` and `stderr.log` in `logs`."""

    def __init__(
        self, command: Sequence[str | Path], logs: Path, env: Mapping[str, str] | None = None, **options: Any
    ) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.name = Path(command[0]).name
        self._stdout, self._stderr = logs / "stdout.log", logs / "stderr.log"
        options.setdefault("cwd", logs)
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **(env or {})},
                **options,
            )

    @property
    def stdout(self) -> str:
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self._stderr.read_text(errors="replace")

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def wait_until(self, probe: Callable[[], T | None], timeout: float = 60) -> T:
        """Waits for a sign of readiness. If none comes, ends the process and raises with its output."""

        def alive_and_ready() -> T | None:
            if not self.running:
                raise RuntimeError(f"{self.name} exited with status {self._child.returncode}")
            return probe()

        try:
            return wait_until(alive_and_ready, f"{self.name} to start", timeout)
        except BaseException as error:
            self.kill()
            error.add_note(self.stdout[-3000:] + self.stderr[-3000:])
            raise

    def wait_for_output(self, pattern: str, timeout: float = 60) -> re.Match[str]:
        return self.wait_until(lambda: re.search(pattern, self.stdout + self.stderr), timeout)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Asks the process to end, and returns its exit status."""
        self._child.send_signal(how)
        try:
            return self._child.wait(30)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
