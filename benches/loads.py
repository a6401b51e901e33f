"""Loading, listing and creating managed tables."""

import json
import math
import os
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import urlencode

import psycopg

from benches import managed, wrk
from benches.figures import Figure, Target, check
from benches.lab import Client, Lab, medians_in_turns, signed_in
from benches.sizes import CLIENTS
from harness import paths
from harness.process import unique_name
from harness.sandur import Sandur

PAGE = 100
# Of each of the many tables that are loaded.
ORDINARY_SNAPSHOTS = 20

# Copies the rows of the table `seed`, since the API would take minutes to create 100,000 tables.
COPY_SEED = """
WITH seed AS (SELECT * FROM entries WHERE name = 'seed'),
copies AS (
    SELECT gen_random_uuid()::text AS id, 't' || md5(n::text) AS name, rtrim(folder, '/') AS folder, n
    FROM seed, generate_series(2, %s::int) n
),
added AS (
    INSERT INTO entries SELECT copy.* FROM seed, copies, jsonb_populate_record(NULL::entries,
        replace(to_jsonb(seed)::text, copies.folder, copies.folder || n)::jsonb
        || jsonb_build_object('id', copies.id, 'name', copies.name)) copy
)
INSERT INTO folders SELECT copy.* FROM folders JOIN seed ON owner_id = seed.id, copies,
    jsonb_populate_record(NULL::folders, replace(to_jsonb(folders)::text, copies.folder, copies.folder || n)::jsonb
        || jsonb_build_object('owner_id', copies.id)) copy
"""
FILES_BESIDE_SEED = """
SELECT name, metadata_location FROM entries WHERE namespace_id = (SELECT namespace_id FROM entries WHERE name = 'seed')
"""


def _pgbench(lab: Lab) -> Callable[[], float]:
    """Fills a database, and returns what measures the rate of selects from it."""
    pgbench, url = paths.cache() / "postgres/pgbench", lab.postgres.new_database()
    subprocess.run([pgbench, "--initialize", "--quiet", url], check=True, capture_output=True)
    options = ["-S", "-M", "prepared", f"--client={CLIENTS}", "--jobs=2", f"--time={math.ceil(lab.size.seconds)}"]

    def rate() -> float:
        output = subprocess.run([pgbench, *options, url], check=True, capture_output=True, text=True).stdout
        return float(re.findall(r"tps = ([\d.]+)", output)[0])

    return rate


def load(lab: Lab) -> Iterator[Figure]:
    server, pgbench_rate = lab.server(), _pgbench(lab)
    few = [managed.register(server, 100) for _ in range(CLIENTS)]
    lengths = [len(managed.checked_load(server, route, 100)[0]) for route in few]
    many, shortest = _ordinary_tables(lab, server, lab.size.many_tables // 10)
    lab.warm_up(server, few[0])
    os.sync()
    misses, headers = _cache_misses(server), signed_in(server)
    of_one: list[wrk.Totals] = []

    def rate_of_one() -> float:
        of_one.append(wrk.read(lab, server.url + few[0], headers, lengths[0]))
        return of_one[-1].rate

    one_rate, few_rate, pgbench, many_rate = medians_in_turns(
        lab.size.repeats,
        rate_of_one,
        lambda: wrk.read_any(lab, server.url, few, headers, min(lengths)).rate,
        pgbench_rate,
        lambda: wrk.read_any(lab, server.url, many, headers, shortest).rate,
    )
    baseline = ("pgbench -S -M prepared", pgbench, Target(0.3, is_minimum=True))
    yield Figure("Loads at 100 snapshots", one_rate, "/s", *baseline, f"{lengths[0] / 1e3:.0f} kB each")
    p99, median = statistics.median(run.p99 for run in of_one), statistics.median(run.median for run in of_one)
    yield Figure("p99 of loads at 100 snapshots", p99, "ms", "their median", median, Target(5))
    yield Figure(f"Loads over {CLIENTS} such tables", few_rate, "/s", *baseline)
    remark = f"{shortest / 1e3:.0f} kB each, {_cache_misses(server) - misses:,} in all from storage"
    yield Figure(
        f"Loads over {len(many):,} tables of {ORDINARY_SNAPSHOTS} snapshots", many_rate, "/s", *baseline, remark
    )


def _ordinary_tables(lab: Lab, server: Sandur, count: int) -> tuple[list[str], int]:
    """Each has a metadata file of its own, and has been loaded once. Returns their routes, and the shortest answer."""
    seed = managed.register(server, ORDINARY_SNAPSHOTS, "seed")
    content = managed.stored_metadata(server, seed)
    tables = [(seed.removesuffix("seed") + name, file) for name, file in _copy_seed(lab, server, count).items()]
    lab.open_bucket(server.warehouse)

    def store_and_load(client: Client, share: list[tuple[str, str]]) -> list[int]:
        lengths = []
        with closing(Client(lab.minio.endpoint)) as store:
            for route, file in share:
                store.time("PUT", file.removeprefix("s3:/"), content)
                _, body = client.time("GET", route)
                check(f'"{file}"'.encode() in body and content in body, f"Wrong load of {route}")
                lengths.append(len(body))
        return lengths

    clients = [lab.client(server) for _ in range(CLIENTS)]
    with ThreadPoolExecutor(CLIENTS) as pool:
        loaded = pool.map(store_and_load, clients, [tables[n::CLIENTS] for n in range(CLIENTS)])
        return [route for route, _ in tables], min(length for lengths in loaded for length in lengths)


def _cache_misses(server: Sandur) -> int:
    return int(re.findall(r"sandur_metadata_cache_misses_total (\d+)", server.request("GET", "/metrics").text)[0])


def load_large(lab: Lab) -> Iterator[Figure]:
    server, snapshots = lab.server(), lab.size.snapshots
    route = managed.register(server, snapshots)
    body, _ = managed.checked_load(server, route, snapshots)
    lab.warm_up(server, route)
    ours = wrk.read(lab, server.url + route, signed_in(server), len(body))
    # A server that parsed or serialised for each request couldn't keep up with one that sends a file.
    file = f"{lab.open_bucket()}/answer.json"
    with closing(Client(lab.minio.endpoint)) as store:
        store.time("PUT", file, body)
    raw = wrk.read(lab, lab.minio.endpoint + file, {}, len(body))
    target, remark = Target(1, is_minimum=True), f"{len(body) / 1e6:.1f} MB each"
    yield Figure(f"Loads at {snapshots:,} snapshots", ours.rate, "/s", "MinIO, same bytes", raw.rate, target, remark)

    def rate_of_304(route: str, snapshots: int) -> float:
        headers = {**signed_in(server), "If-None-Match": managed.checked_load(server, route, snapshots)[1]}
        check(server.request("GET", route, headers=headers).status_code == 304, "The ETag didn't match")
        return wrk.read(lab, server.url + route, headers, 0).rate

    large, small = rate_of_304(route, snapshots), rate_of_304(managed.register(server, 1), 1)
    yield Figure(f"304s at {snapshots:,} snapshots", large, "/s", "at 1 snapshot", small, Target(0.9, is_minimum=True))


def many_tables(lab: Lab) -> Iterator[Figure]:
    few, many = counts = lab.size.few_tables, lab.size.many_tables
    catalogs = [(*with_tables(lab, count), count) for count in counts]
    listing = medians_in_turns(lab.size.repeats, *(_middle_page(lab, *catalog) for catalog in catalogs))
    # One client and a fixed number, so that the count of tables stays near what is stated.
    creating = medians_in_turns(
        lab.size.samples, *(partial(_create, lab.client(server), route) for server, route, _ in catalogs)
    )
    for server, route, count in catalogs:
        check(len(server.call("GET", route)["identifiers"]) == count + lab.size.samples, "Created tables are missing")
    for work, (among_few, among_many) in (("List a page of 100", listing), ("Create a table", creating)):
        yield Figure(f"{work} among {many:,} tables", among_many, "ms", f"among {few:,}", among_few, Target(1.5))


def with_tables(lab: Lab, count: int) -> tuple[Sandur, str]:
    """A new server, and the route of its tables."""
    server = lab.server()
    route = f"/v1/default/namespaces/{server.new_namespace()}/tables"
    server.call("POST", route, {"name": "seed", "schema": managed.SCHEMA})
    _copy_seed(lab, server, count)
    lab.warm_up(server, f"{route}/seed")
    return server, route


def _copy_seed(lab: Lab, server: Sandur, count: int) -> dict[str, str]:
    """Returns the metadata file of each table in the seed's namespace, by name. Those of the copies don't exist."""
    with psycopg.connect(lab.database_urls[server], autocommit=True) as database:
        database.execute(COPY_SEED, (count,))
        database.execute("VACUUM ANALYZE")
        database.execute("CHECKPOINT")
        return dict(database.execute(FILES_BESIDE_SEED).fetchall())


def _middle_page(lab: Lab, server: Sandur, route: str, count: int) -> Callable[[], float]:
    """Returns what measures the time to list it."""
    token, step = "", min(count // 2, 10_000)
    for _ in range(count // 2 // step):
        token = server.call("GET", route, params={"pageToken": token, "pageSize": step})["next-page-token"]
    page = f"{route}?{urlencode({'pageToken': token, 'pageSize': PAGE})}"
    _, body = lab.client(server).time("GET", page)
    check(len(json.loads(body)["identifiers"]) == PAGE, "The page isn't full")
    return lambda: wrk.read(lab, server.url + page, signed_in(server), len(body)).median


def _create(client: Client, route: str) -> float:
    return client.time("POST", route, {"name": unique_name("new"), "schema": managed.SCHEMA})[0]
