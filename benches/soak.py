"""Loads, commits, posts, conversions and upkeep together, for long enough to show what grows.

A watcher kills the server once its peak resident memory passes the cap. The kernel records that peak, so none is
missed between two looks.
"""

import itertools
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import psycopg
import requests
from deltalake import DeltaTable
from psycopg import sql

from benches import managed
from benches.figures import Figure, Target, WrongAnswerError, check
from benches.lab import Lab, megabytes, signed_in
from benches.memory_budget import BUDGET_FLAG, BUDGET_MEGABYTES, ROWS_IN_MEGABYTE, packed_rows
from harness.clients import pyiceberg_catalog, query_delta
from harness.sandur import WAREHOUSE, table_path

FORMATS = ("iceberg", "delta")
PRODUCERS = 2
ROWS_IN_POST = 20
SAMPLES = 60
# Steady growth from nothing would make the last third 1.67 times the middle one.
LEVEL = Target(1.25)
RETRY_SECONDS = 120


@dataclass(frozen=True)
class Sample:
    """In megabytes."""

    memory: float
    database: float
    """Without the audit log, whose records are kept for longer than the run."""
    audit: float
    generated: float


class Soak:
    def __init__(self, lab: Lab) -> None:
        self.seconds = lab.size.soak_seconds
        # Files must go within the run, where by default they stay for hours or days.
        self.retention = max(5, round(self.seconds / 30))
        grace = f"--translation-grace-seconds={self.retention}"
        events = f"--event-retention-seconds={self.retention}"
        self.server = lab.server(BUDGET_FLAG, grace, events, "--gateway-listen=127.0.0.1:0", on_disk=True)
        self.database = lab.cleanup.enter_context(psycopg.connect(lab.database_urls[self.server], autocommit=True))
        self.namespace = self.server.new_namespace()
        self.bulk_megabytes = lab.size.post_megabytes
        self.bulk = packed_rows(self.bulk_megabytes)
        self.acknowledged: dict[str, list[int]] = {table: [] for table in FORMATS}
        self.commits = 0
        self.peak = 0.0
        self.samples: list[Sample] = []
        self._headers = signed_in(self.server)
        self._sessions = threading.local()
        self._stop = threading.Event()

    def admin(self, table: str, rest: str) -> str:
        return f"{WAREHOUSE}/{table_path(f'{self.namespace}.{table}')}/{rest}"

    def route(self, table: str) -> str:
        return f"/v1/default/{table_path(f'{self.namespace}.{table}')}"

    def send(self, method: str, path: str, body: Any = None) -> requests.Response:
        """Tries again while the server is busy, which is safe for every request here."""
        if not hasattr(self._sessions, "own"):
            self._sessions.own = requests.Session()
        content = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        deadline = time.monotonic() + RETRY_SECONDS
        while True:
            answer: requests.Response = self._sessions.own.request(
                method, self.server.url + path, data=content, headers=self._headers, timeout=2 * RETRY_SECONDS
            )
            if answer.status_code not in (429, 503) or time.monotonic() > deadline:
                check(answer.ok, f"{method} {path} answered {answer.status_code}: {answer.text[:1000]}")
                return answer
            time.sleep(int(answer.headers.get("Retry-After", 1)))

    def post(self, table: str, producer: int, turn: int) -> None:
        first = (turn * (PRODUCERS + 1) + producer) * ROWS_IN_POST
        ids = range(first, first + ROWS_IN_POST)
        query = f"format={table}&columns=id:long,text:string&producer=p{producer}&sequence={turn}"
        self.send("POST", self.admin(table, f"rows?{query}"), [{"id": n, "text": f"row {n}"} for n in ids])
        self.acknowledged[table].extend(ids)

    def post_bulk(self, _: int) -> None:
        self.send("POST", self.admin("bulk", "rows?mode=replace"), self.bulk)

    def commit(self, turn: int) -> None:
        update = {"action": "set-properties", "updates": {"commits": str(turn + 1)}}
        self.send("POST", self.route("committed"), {"requirements": [], "updates": [update]})
        self.commits = turn + 1

    def load(self, turn: int) -> None:
        """That of the Delta table converts it."""
        tables = (*FORMATS, "committed", "bulk")
        self.send("GET", self.route(tables[turn % len(tables)]))

    def convert_to_delta(self, _: int) -> None:
        log = self.send("GET", self.admin("iceberg", "conversion")).json()
        check(log["status"] != "failed", f"The conversion failed: {log}")

    def upkeep(self, table: str, _: int) -> None:
        vacuum = {"retention-seconds": self.retention, "force": True}
        jobs: dict[str, Any] = {"optimize": {}, "vacuum": vacuum} if table in FORMATS else {"vacuum": vacuum}
        for kind, options in jobs.items():
            job = self.send("POST", self.admin(table, kind), options).json()
            while not job["finished-at"]:
                time.sleep(0.1)
                job = self.send("GET", f"/admin/v1/jobs/{job['id']}").json()
            check(job["status"] == "succeeded", f"The {kind} of {table} didn't succeed: {job}")

    def sample(self, _: int) -> None:
        memory = megabytes(self.server.process.pid, peak=False)
        generated = _folder_bytes(self.server.data_dir / "warehouse/_translations")
        tables = _live_bytes(self.database)
        audit = tables.pop("audit_records")
        self.samples.append(Sample(memory, sum(tables.values()) / 1e6, audit / 1e6, generated / 1e6))

    def watch(self, _: int) -> None:
        check(self.server.process.running, f"The server has ended: {self.server.log[-2000:]}")
        self.peak = megabytes(self.server.process.pid, peak=True)
        if self.peak > BUDGET_MEGABYTES:
            self.server.kill()
            raise WrongAnswerError(f"The server was killed at {self.peak:.0f} MB, over the cap of {BUDGET_MEGABYTES}")

    def set_up(self) -> None:
        for table in FORMATS:
            self.post(table, PRODUCERS, 0)
        self.post_bulk(0)
        creation = {"name": "committed", "schema": managed.SCHEMA}
        creation["properties"] = {"write.metadata.delete-after-commit.enabled": "true"}
        self.send("POST", f"/v1/default/namespaces/{self.namespace}/tables", creation)
        self.send("GET", self.route("delta"))

    def run(self) -> None:
        """Each kind of work has a steady pace, in seconds for a turn, so that a faster server doesn't get more."""
        paces: list[tuple[Callable[[int], None], float]] = [
            (self.watch, 0.02),
            (self.sample, self.seconds / SAMPLES),
            *((partial(self.post, table, producer), 0.25) for table in FORMATS for producer in range(PRODUCERS)),
            (self.post_bulk, 2),
            (self.commit, 0.1),
            (self.load, 0.05),
            (self.load, 0.05),
            (self.convert_to_delta, 0.5),
            *((partial(self.upkeep, table), 2) for table in (*FORMATS, "bulk")),
        ]
        with ThreadPoolExecutor(len(paces)) as pool:
            workers = [pool.submit(self._repeat, work, pace) for work, pace in paces]
            try:
                self._stop.wait(self.seconds)
            finally:
                self._stop.set()
        # The watcher is first, since a kill makes all the others fail.
        for worker in workers:
            worker.result()

    def _repeat(self, work: Callable[[int], None], pace: float) -> None:
        try:
            for turn in itertools.count():
                started = time.monotonic()
                work(turn)
                if self._stop.wait(started + pace - time.monotonic()):
                    return
        finally:
            self._stop.set()

    def check_contents(self) -> None:
        catalog = pyiceberg_catalog(self.server)
        tables = {table: catalog.load_table(f"{self.namespace}.{table}") for table in (*FORMATS, "committed", "bulk")}
        for table in FORMATS:
            ids = tables[table].scan(selected_fields=("id",)).to_arrow()["id"].to_pylist()
            _check_once(f"PyIceberg, in the {table} table", ids, self.acknowledged[table])
        ids = query_delta(DeltaTable(tables["delta"].location()), "SELECT id FROM t")[0].to_pylist()
        _check_once("deltalake", ids, self.acknowledged["delta"])
        check(tables["committed"].properties["commits"] == str(self.commits), "The last commit is lost")
        check(tables["bulk"].scan().count() == self.bulk_megabytes * ROWS_IN_MEGABYTE, "The last bulk post is lost")


def _check_once(reader: str, found: list[int], acknowledged: list[int]) -> None:
    missing, extra = Counter(acknowledged) - Counter(found), Counter(found) - Counter(acknowledged)
    check(not missing and not extra, f"{reader}: {missing.total()} rows are missing, and {extra.total()} are extra")


def _live_bytes(database: psycopg.Connection[Any]) -> dict[str, int]:
    """Of each table's rows. The files' size would depend on when Postgres last vacuumed."""
    tables = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = current_schema()").fetchall()
    size = sql.SQL("SELECT coalesce(sum(octet_length(t::text)), 0) FROM {} AS t")
    return {table: database.execute(size.format(sql.Identifier(table))).fetchall()[0][0] for (table,) in tables}


def _folder_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(f"{parent}/{name}").st_size
    return total


def mixed_work(lab: Lab) -> Iterator[Figure]:
    soak = Soak(lab)
    idle = megabytes(soak.server.process.pid, peak=True)
    soak.set_up()
    soak.run()
    soak.check_contents()
    soak.watch(0)
    soak.sample(0)
    rows = sum(map(len, soak.acknowledged.values()))
    cap = Target(BUDGET_MEGABYTES, is_absolute=True)
    remark = f"{rows:,} rows and {soak.commits:,} commits"
    yield Figure(f"Peak memory in {soak.seconds:g} s of mixed work", soak.peak, "MB", "idle", idle, cap, remark)
    third = max(1, len(soak.samples) // 3)
    for work, field, target in (
        ("Memory", "memory", LEVEL),
        ("The database without its audit log", "database", LEVEL),
        ("The audit log", "audit", None),
        ("Generated files", "generated", LEVEL),
    ):
        sizes = [getattr(sample, field) for sample in soak.samples]
        last, middle = mean(sizes[-third:]), mean(sizes[-2 * third : -third])
        yield Figure(f"{work} in the last third", last, "MB", "in the middle third", middle, target)
