"""What each operation asks of the database and the store, on 1, 2 and 4 replicas."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psycopg

from benches import managed
from benches.figures import Figure, amount
from benches.lab import Client, Lab
from benches.sizes import CLIENTS
from harness.faults.relay import Request
from harness.faults.store import FaultyStore
from harness.process import wait_until
from harness.sandur import WAREHOUSE, Sandur

TABLES = "namespaces/bench/tables"
ROWS = [{"id": n} for n in range(10)]
# The audit log writes the records of a second's changes together.
AUDIT_SECONDS = 1.1
STATEMENTS = "SELECT sum(calls) FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid WHERE datname = %s"

# Takes a connection, and the number of the client.
Operation = Callable[[Client, int], object]


def _load(client: Client, number: int) -> None:
    client.time("GET", f"/v1/default/{TABLES}/managed{number}")


def _load_delta(client: Client, number: int) -> None:
    client.time_load(f"/v1/default/{TABLES}/delta{number}")


def _commit(client: Client, number: int) -> None:
    update = {"action": "set-properties", "updates": {"time": str(time.time_ns())}}
    client.time("POST", f"/v1/default/{TABLES}/managed{number}", {"requirements": [], "updates": [update]})


def _post_rows(client: Client, number: int) -> None:
    client.time("POST", f"{WAREHOUSE}/{TABLES}/rows{number}/rows", ROWS)


OPERATIONS: dict[str, Operation] = {
    "A load": _load,
    "A load of an unchanged Delta table": _load_delta,
    "A commit": _commit,
    "A post of rows": _post_rows,
}


@dataclass(frozen=True)
class Cost:
    statements: float
    storage_requests: float
    database_micros: float

    def figure(self, work: str, baseline_work: str, baseline: "Cost") -> Figure:
        cpu = amount(self.database_micros, "µs")
        remark = f"{cpu} of Postgres's CPU, {amount(self.storage_requests, 'storage requests')}"
        return Figure(work, self.statements, "statements", baseline_work, baseline.statements, None, remark)


class Meter:
    """Starts a server whose statements, and requests to the store, are counted. So are those of its replicas."""

    def __init__(self, lab: Lab) -> None:
        self._postgres: psycopg.Connection[Any] = psycopg.connect(lab.postgres.url(), autocommit=True)
        lab.cleanup.callback(self._postgres.close)
        self._postgres.execute("CREATE EXTENSION IF NOT EXISTS pg_stat_statements")
        self._postgres.execute("ALTER ROLE CURRENT_USER SET pg_stat_statements.track = 'top'")
        lab.cleanup.callback(lambda: self._postgres.execute("ALTER ROLE CURRENT_USER RESET pg_stat_statements.track"))
        self._requests: list[str] = []
        store = lab.cleanup.enter_context(closing(FaultyStore(int(lab.minio.address.rpartition(":")[2]))))
        store.rule = self._count_request
        self.server = lab.server(env={"AWS_ENDPOINT_URL": store.endpoint, "SANDUR_HEALTH_INTERVAL_SECONDS": None})
        self._database = urlsplit(lab.database_urls[self.server]).path.removeprefix("/")

    def _count_request(self, request: Request) -> None:
        self._requests.append(request.label)

    def statements(self) -> int:
        return int(self._postgres.execute(STATEMENTS, [self._database]).fetchall()[0][0] or 0)

    def _nanoseconds_by_process(self) -> dict[int, int]:
        used = {}
        for (pid,) in self._postgres.execute("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()"):
            with suppress(FileNotFoundError, ProcessLookupError):
                used[pid] = int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])
        return used

    def cost_of_each(self, work: Callable[[], float]) -> Cost:
        """`work` returns how many units of it were done."""
        statements, requests, before = self.statements(), len(self._requests), self._nanoseconds_by_process()
        units = work()
        nanoseconds = sum(used - before.get(pid, 0) for pid, used in self._nanoseconds_by_process().items())
        statements, requests = self.statements() - statements, len(self._requests) - requests
        return Cost(statements / units, requests / units, nanoseconds / 1000 / units)


def _repeat(operation: Operation, clients: list[list[Client]], seconds: float) -> int:
    """Each client has a connection to every replica, and uses them in turn, as behind a load balancer."""
    end = time.monotonic() + seconds

    def run(number: int) -> int:
        connections, done = clients[number], 0
        while done < len(connections) or time.monotonic() < end:
            operation(connections[(number + done) % len(connections)], number)
            done += 1
        return done

    with ThreadPoolExecutor(len(clients)) as pool:
        return sum(pool.map(run, range(len(clients))))


def _stay_idle(meter: Meter, seconds: float) -> float:
    started, before = time.monotonic(), meter.statements()
    time.sleep(seconds)
    wait_until(lambda: meter.statements() > before, "work in the background")
    return time.monotonic() - started


def _make_tables(server: Sandur, count: int) -> None:
    server.call("POST", "/v1/default/namespaces", {"namespace": ["bench"]})
    for number in range(count):
        server.call("POST", f"/v1/default/{TABLES}", {"name": f"managed{number}", "schema": managed.SCHEMA})
        server.call("POST", f"{WAREHOUSE}/{TABLES}/delta{number}/rows?format=delta", ROWS)


def costs(lab: Lab) -> Iterator[Figure]:
    meter, seconds = Meter(lab), lab.size.seconds / 4
    replicas = [meter.server]
    clients = [[lab.client(meter.server)] for _ in range(min(CLIENTS, lab.size.samples))]
    _make_tables(meter.server, len(clients))
    alone: dict[str, Cost] = {}
    idle: list[Cost] = []
    for count in (1, 2, 4):
        while len(replicas) < count:
            replicas.append(meter.server.replica())
            for connections in clients:
                connections.append(lab.client(replicas[-1]))
        where = f"on {count} replicas" if count > 1 else "on 1 replica"
        for name, operation in OPERATIONS.items():
            # Fills the caches, and opens connections.
            _repeat(operation, clients, 0)
            if name not in alone:
                alone[name] = meter.cost_of_each(partial(_repeat, operation, clients[:1], seconds / 2))
            cost = meter.cost_of_each(partial(_repeat, operation, clients, seconds))
            yield cost.figure(f"{name}, {where}", "for one client alone", alone[name])
        time.sleep(min(AUDIT_SECONDS, seconds))
        idle.append(meter.cost_of_each(partial(_stay_idle, meter, seconds)))
        yield idle[-1].figure(f"An idle second, {where}", "on 1 replica", idle[0])
