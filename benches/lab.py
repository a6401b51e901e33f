"""The stores and servers that benchmarks run against, and ways to time them."""

import fcntl
import http.client
import json
import re
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import psycopg

from benches.figures import check
from benches.sizes import CLIENTS, Size
from harness import paths
from harness.minio import Minio
from harness.postgres import Postgres
from harness.process import unique_name
from harness.sandur import CONVERT_ON_LINK, Sandur

T = TypeVar("T")

PATIENCE_SECONDS = 900


class Lab:
    """Postgres and MinIO last for the run. Whatever is on `cleanup` ends with the current benchmark."""

    def __init__(self, size: Size, scratch: Path, fixtures: Path, lasting: ExitStack) -> None:
        self.size = size
        self.fixtures = fixtures
        self.cleanup = ExitStack()
        self.database_urls: dict[Sandur, str] = {}
        self._scratch = scratch
        self._lasting = lasting

    @cached_property
    def postgres(self) -> Postgres:
        # Only the benchmark that counts statements turns the tracking on.
        flags = ["--shared_preload_libraries=pg_stat_statements", "--pg_stat_statements.track=none"]
        return self._lasting.enter_context(closing(Postgres(durable=True, auth=self.size.postgres_auth, flags=flags)))

    @cached_property
    def minio(self) -> Minio:
        return self._lasting.enter_context(closing(Minio(self._scratch / "minio")))

    def folder(self) -> Path:
        folder = self._scratch / unique_name("work")
        folder.mkdir()
        self.cleanup.callback(shutil.rmtree, folder)
        return folder

    def server(self, *arguments: str, on_disk: bool = False, env: Mapping[str, str | None] | None = None) -> Sandur:
        """With sign-in, a new database, and a warehouse on MinIO or on local disk."""
        url, minio = self.postgres.new_database(), None if on_disk else self.minio
        # A client may be idle while a baseline runs.
        arguments = (f"--client-timeout-seconds={PATIENCE_SECONDS}", *arguments)
        # One caller makes all of the load.
        env = {"SANDUR_MAX_CALLER_RATE": "10000000", **(env or {})}
        server = Sandur(self.folder(), *arguments, database_url=url, minio=minio, env={**CONVERT_ON_LINK, **env})
        self.database_urls[server] = url
        return self.cleanup.enter_context(closing(server))

    def warm_up(self, server: Sandur, route: str) -> None:
        """Has the server open its database connections, by holding up a listing from each client. Then gets `route`.

        It opens them on demand, and under load that takes long enough to leave some clients out of a short run.
        """
        clients, deadline = [self.client(server) for _ in range(CLIENTS)], time.monotonic() + 5
        with ThreadPoolExecutor(CLIENTS) as pool:
            with psycopg.connect(self.database_urls[server]) as database:
                database.execute("LOCK TABLE namespaces")
                listings = [pool.submit(client.time, "GET", "/v1/default/namespaces") for client in clients]
                waiting = "SELECT FROM pg_locks WHERE NOT granted"
                while database.execute(waiting).rowcount < CLIENTS and time.monotonic() < deadline:
                    time.sleep(0.02)
            for listing in listings:
                listing.result()
        clients[0].time("GET", route)

    def client(self, server: Sandur) -> "Client":
        return self.cleanup.enter_context(closing(Client(server.url, signed_in(server))))

    def open_bucket(self, url: str | None = None) -> str:
        """Lets the bucket of `url`, or a new one, take unsigned requests, and returns its path."""
        bucket = (url or self.minio.new_bucket()).split("/")[2]
        rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:PutObject"]}
        policy = {"Version": "2012-10-17", "Statement": [{**rule, "Resource": f"arn:aws:s3:::{bucket}/*"}]}
        self.minio.client.put_bucket_policy(Bucket=bucket, Policy=json.dumps(policy))
        return f"/{bucket}"


@contextmanager
def open_lab(size: Size) -> Iterator[Lab]:
    fixtures = paths.cache().resolve() / "benchmarks"
    fixtures.mkdir(exist_ok=True)
    with ExitStack() as lasting:
        # Benchmarks commit to the cached tables, and two runs would spoil each other's figures anyway.
        fcntl.flock(lasting.enter_context(fixtures.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
        scratch = Path(lasting.enter_context(tempfile.TemporaryDirectory(prefix="sandur-benchmarks-"))).resolve()
        yield Lab(size, scratch, fixtures, lasting)


def signed_in(server: Sandur) -> dict[str, str]:
    return {"Authorization": f"Bearer {server.token}"}


def run_job(server: Sandur, route: str, body: Any) -> Any:
    """Starts a job, which must succeed, and returns its result."""
    job, deadline = server.call("POST", route, body), time.monotonic() + PATIENCE_SECONDS
    while not job["finished-at"] and time.monotonic() < deadline:
        time.sleep(0.1)
        job = server.call("GET", f"/admin/v1/jobs/{job['id']}")
    check(job["status"] == "succeeded", f"The job didn't succeed: {job}")
    return job["result"]


class Client:
    """One connection, with far less work for each request than `requests` has."""

    def __init__(self, url: str, headers: Mapping[str, str] | None = None) -> None:
        self._connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=PATIENCE_SECONDS)
        self._headers = {"Content-Type": "application/json", **(headers or {})}

    def time(self, method: str, path: str, body: Any = None, **headers: str) -> tuple[float, bytes]:
        """Milliseconds until the last byte of the answer, which must be a 200, and its body."""
        return self._time(method, path, body, headers, patience=0)

    def time_load(self, path: str) -> tuple[float, bytes]:
        """As `time` for a GET, which is repeated after `Retry-After` while a conversion is running."""
        return self._time("GET", path, None, {}, patience=PATIENCE_SECONDS)

    def _time(self, method: str, path: str, body: Any, headers: dict[str, str], patience: float) -> tuple[float, bytes]:
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        started = time.perf_counter()
        while True:
            self._connection.request(method, path, content, {**self._headers, **headers})
            answer = self._connection.getresponse()
            received = answer.read()
            elapsed = time.perf_counter() - started
            if answer.status != 503 or b"conversion-running" not in received or elapsed > patience:
                break
            time.sleep(int(answer.headers["Retry-After"]))
        check(answer.status == 200, f"{method} {path} answered {answer.status}: {received[:1000]!r}")
        return elapsed * 1000, received

    def close(self) -> None:
        self._connection.close()


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """Milliseconds, and the result."""
    started = time.perf_counter()
    result = work()
    return (time.perf_counter() - started) * 1000, result


def median_of(count: int, measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(count))


def medians_in_turns(count: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that a change in the machine's speed affects them alike."""
    turns = [[measure() for measure in measures] for _ in range(count)]
    return [statistics.median(results) for results in zip(*turns, strict=True)]


def megabytes(pid: int, *, peak: bool) -> float:
    """Resident memory."""
    kibibytes = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(kibibytes[0]) * 1024 / 1e6
