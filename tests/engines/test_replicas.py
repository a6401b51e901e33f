"""Two replicas on one Postgres under 32 writers, while each replica is killed and Postgres crashes."""

import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import requests
from pyiceberg.table import StaticTable

from harness.postgres import Postgres
from harness.process import wait_until

WRITERS, TABLES = 32, [f"t{n}" for n in range(12)]
SCHEMA = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
COMMITS_BETWEEN_FAULTS = 24


def append_to(metadata, snapshot_id):
    """A commit as an engine sends it. The catalog doesn't open manifest lists, so there is none."""
    parent = metadata.get("refs", {}).get("main", {}).get("snapshot-id")
    snapshot = {
        "snapshot-id": snapshot_id,
        **({"parent-snapshot-id": parent} if parent else {}),
        "sequence-number": metadata["last-sequence-number"] + 1,
        "timestamp-ms": int(time.time() * 1000),
        "summary": {"operation": "append"},
        "manifest-list": f"{metadata['location']}/metadata/snap-{snapshot_id}.avro",
    }
    move = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}
    return {
        "requirements": [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": parent}],
        "updates": [{"action": "add-snapshot", "snapshot": snapshot}, move],
    }


class Writers:
    """Every fourth one commits to two tables at once, under the same snapshot id."""

    def __init__(self, urls, token, namespace):
        self.urls, self.token, self.namespace = urls, token, namespace
        self.stop = threading.Event()
        self.attempts = {}  # By snapshot id: the replica, the tables, and "made", "refused" or "unknown".

    def made_by(self, url):
        return sum(at == url and outcome == "made" for at, _, outcome in list(self.attempts.values()))

    def write(self, number):
        chance, session = random.Random(number), requests.Session()
        session.trust_env, session.headers["Authorization"] = False, f"Bearer {self.token}"
        while not self.stop.is_set():
            url, tables = chance.choice(self.urls), chance.sample(TABLES, 1 if number % 4 else 2)
            try:
                self.commit(session, url, tables, chance.getrandbits(62))
            except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
                time.sleep(0.2)

    def commit(self, session, url, tables, snapshot_id):
        routes, changes = [f"{url}/v1/default/namespaces/{self.namespace}/tables/{table}" for table in tables], []
        for table, route in zip(tables, routes, strict=True):
            loaded = session.get(route, params={"snapshots": "refs"}, timeout=120)
            if loaded.status_code == 503:
                return time.sleep(0.2)
            assert loaded.ok, loaded.text
            identifier = {"namespace": [self.namespace], "name": table}
            changes.append({"identifier": identifier, **append_to(loaded.json()["metadata"], snapshot_id)})
        self.attempts[snapshot_id] = (url, tables, "unknown")
        if len(changes) == 1:
            answer = session.post(routes[0], json=changes[0], timeout=120)
        else:
            answer = session.post(f"{url}/v1/default/transactions/commit", json={"table-changes": changes}, timeout=120)
        if answer.status_code == 500:
            assert answer.json()["error"]["type"] == "CommitStateUnknownException", answer.text
        else:
            assert answer.ok or answer.status_code in (409, 503), answer.text
            self.attempts[snapshot_id] = (url, tables, "made" if answer.ok else "refused")
        return None


def test_each_history_is_one_line_with_every_acknowledged_commit(start_sandur, minio):
    # A debug build under load takes seconds over each SCRAM exchange.
    with closing(Postgres(auth="password")) as postgres, ThreadPoolExecutor(WRITERS) as pool:
        first = start_sandur("--database-timeout-seconds=3", database_url=postgres.new_database(), minio=minio)
        replicas, namespace = [first, first.replica()], first.new_namespace()
        for table in TABLES:
            first.call("POST", f"/v1/default/namespaces/{namespace}/tables", {"name": table, "schema": SCHEMA})
        writers = Writers([replica.url for replica in replicas], first.token, namespace)
        running = [pool.submit(writers.write, number) for number in range(WRITERS)]

        def see_commits_by(*servers):
            goals = {it.url: writers.made_by(it.url) + COMMITS_BETWEEN_FAULTS // len(servers) for it in servers}

            def reached():
                for writer in filter(lambda writer: writer.done(), running):
                    writer.result()
                return all(writers.made_by(url) >= goal for url, goal in goals.items())

            wait_until(reached, "more commits", 120)

        try:
            see_commits_by(*replicas)
            for killed, survivor in (replicas, reversed(replicas)):
                killed.kill()
                see_commits_by(survivor)
                killed.start()
                see_commits_by(*replicas)

            postgres.crash()
            for replica, route in zip(replicas, ("/ready", f"/v1/default/namespaces/{namespace}"), strict=True):
                away = requests.get(replica.url + route, headers={"Authorization": f"Bearer {first.token}"}, timeout=60)
                assert (away.status_code, away.headers["Retry-After"]) == (503, "1"), away.text
                assert requests.get(f"{replica.url}/health", timeout=60).ok
            postgres.start()
            see_commits_by(*replicas)
        finally:
            writers.stop.set()
        for writer in running:
            writer.result()
        files = {table: [it.load(f"{namespace}.{table}")["metadata-location"] for it in replicas] for table in TABLES}

    holders = defaultdict(set)
    for table, (file, on_other_replica) in files.items():
        assert file == on_other_replica
        stored = StaticTable.from_metadata(
            file, {**minio.iceberg_keys, "s3.endpoint": minio.endpoint, "s3.region": minio.region}
        ).metadata
        history = [snapshot.snapshot_id for snapshot in stored.snapshots]
        assert [snapshot.parent_snapshot_id for snapshot in stored.snapshots] == [None, *history[:-1]]
        assert stored.current_snapshot_id == history[-1]
        for snapshot_id in history:
            holders[snapshot_id].add(table)
    for snapshot_id, (_, tables, outcome) in writers.attempts.items():
        allowed = {"made": [set(tables)], "refused": [set()], "unknown": [set(tables), set()]}[outcome]
        assert holders.pop(snapshot_id, set()) in allowed, (snapshot_id, tables, outcome)
    assert not holders
    outcomes = Counter(outcome for _, _, outcome in writers.attempts.values())
    assert outcomes["unknown"], f"No fault met a commit under way: {outcomes}"
