"""Commits, beside plain PUTs of the same bytes."""

import json
import re
import statistics
import time
from collections.abc import Iterator
from contextlib import closing

from benches import managed, wrk
from benches.figures import Figure, Target, check
from benches.lab import Client, Lab, medians_in_turns, megabytes, signed_in
from benches.sizes import CLIENTS
from harness.process import unique_name

FLOODS = 4
DEFAULT_MAX_REQUESTS = 1024
MOST_OF_THE_STORE = Target(0.7, is_minimum=True)


def _set_property(key: str, value: str) -> dict[str, object]:
    return {"requirements": [], "updates": [{"action": "set-properties", "updates": {key: value}}]}


def _beside_puts(lab: Lab, table: str, put_clients: int) -> tuple[float, float, str]:
    """The rate of commits by all clients, the rate of PUTs of such a metadata file, and that file's size."""
    server = lab.server()
    tables = f"/v1/default/namespaces/{server.new_namespace()}/tables"
    names = [table.replace("<client>", str(client)) for client in range(CLIENTS)]
    for name in set(names):
        server.call("POST", tables, {"name": name, "schema": managed.SCHEMA})
        # The file grows until its log is full, and the baseline must put one of the same size.
        for n in range(lab.size.samples):
            server.call("POST", f"{tables}/{name}", _set_property("earlier", str(n)))
    lab.warm_up(server, f"{tables}/{names[0]}")
    headers = {**signed_in(server), "Content-Type": "application/json"}
    file = b""

    def commit_rate() -> float:
        nonlocal file
        # Each run counts from the start, so it has a property of its own.
        key = unique_name("c")
        body = json.dumps(_set_property(f"{key}-<client>", "<n>")).encode()
        totals = wrk.write(lab, server.url, headers, CLIENTS, "POST", f"{tables}/{table}", body)
        check(not totals.refused, f"{totals.refused} of {totals.answers} commits were refused")
        for client, (name, accepted) in enumerate(zip(names, totals.accepted, strict=True)):
            file = managed.stored_metadata(server, f"{tables}/{name}")
            stored = int(json.loads(file).get("properties", {}).get(f"{key}-{client}", 0))
            # One more may have been under way at the end.
            check(stored - accepted in (0, 1), f"Client {client} made {accepted} commits, but the store has {stored}")
        return totals.rate

    def put_rate() -> float:
        path = f"{lab.open_bucket()}/t<client>/metadata/<n>.json"
        totals = wrk.write(lab, lab.minio.endpoint, {}, put_clients, "PUT", path, file)
        check(not totals.refused, f"MinIO refused PUTs: {totals}")
        return totals.rate

    commits, puts = medians_in_turns(lab.size.repeats, commit_rate, put_rate)
    return commits, puts, f"{len(file) / 1e3:.0f} kB"


def to_distinct_tables(lab: Lab) -> Iterator[Figure]:
    ours, raw, size = _beside_puts(lab, "t<client>", CLIENTS)
    yield Figure("Commits to distinct tables", ours, "/s", f"unsigned PUTs of {size}", raw, MOST_OF_THE_STORE)


def to_one_table(lab: Lab) -> Iterator[Figure]:
    ours, raw, size = _beside_puts(lab, "t", 1)
    baseline = f"one client's PUTs of {size}"
    yield Figure("Commits to one table", ours, "/s", baseline, raw, MOST_OF_THE_STORE, "none refused")


def beyond_capacity(lab: Lab) -> Iterator[Figure]:
    server, each = lab.server(), lab.size.flood // CLIENTS
    tables = f"/v1/default/namespaces/{server.new_namespace()}/tables"
    for client in range(CLIENTS):
        server.call("POST", tables, {"name": f"t{client}", "schema": managed.SCHEMA})
    lab.warm_up(server, f"{tables}/t0")
    body, peaks, rounds = json.dumps(_set_property("c<client>", "<n>")).encode(), [], []
    for _ in range(FLOODS):
        rounds.append(wrk.write(lab, server.url, signed_in(server), CLIENTS, "POST", f"{tables}/t<client>", body, each))
        peaks.append(megabytes(server.process.pid, peak=True))
    statuses = set(re.findall(r'status="(\d+)"', server.request("GET", "/metrics").text))
    check(statuses and all(each.startswith(("20", "503")) for each in statuses), f"The statuses were {statuses}")
    refused = sum(totals.refused for totals in rounds) / sum(totals.answers for totals in rounds)
    check(refused or lab.size.flood <= DEFAULT_MAX_REQUESTS, "No request was refused, so there was no overload")
    work = f"Peak memory after {FLOODS} floods of commits from {lab.size.flood:,} clients"
    yield Figure(work, peaks[-1], "MB", "after one", peaks[0], Target(1.5), f"{refused:.0%} got 503")


def to_large_table(lab: Lab) -> Iterator[Figure]:
    server, snapshots, count = lab.server(), lab.size.snapshots, min(lab.size.samples, 30)
    route = managed.register(server, snapshots)
    location, client = server.call("GET", route)["metadata"]["location"], lab.client(server)

    def append(sequence: int) -> float:
        added = managed.snapshot(location, sequence, int(time.time() * 1000))
        parent = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": added["parent-snapshot-id"]}
        move = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": added["snapshot-id"]}
        commit = {"requirements": [parent], "updates": [{"action": "add-snapshot", "snapshot": added}, move]}
        return client.time("POST", route, commit)[0]

    ours = statistics.median(append(snapshots + 1 + n) for n in range(count))
    file = managed.stored_metadata(server, route)
    check(len(json.loads(file)["snapshots"]) == snapshots + count, "The store lacks snapshots")
    bucket = lab.open_bucket()
    with closing(Client(lab.minio.endpoint)) as store:
        raw = statistics.median(store.time("PUT", f"{bucket}/{n}.json", file)[0] for n in range(count))
    yield Figure(f"A commit at {snapshots:,} snapshots", ours, "ms", f"PUT of {len(file) / 1e6:.1f} MB", raw, Target(2))
