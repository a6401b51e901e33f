"""Loading, listing and creating managed tables."""

import json
import math
import re
import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import psycopg

from benches import managed, wrk
from benches.figures import Figure, Target, check
from benches.lab import Client, Lab, signed_in
from benches.sizes import CLIENTS
from harness import paths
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


def pgbench_rate(lab: Lab) -> float:
    pgbench, url = paths.cache() / "postgres/pgbench", lab.postgres.new_database()
    subprocess.run([pgbench, "--initialize", "--quiet", url], check=True, capture_output=True)
    options = ["-S", "-M", "prepared", f"--client={CLIENTS}", "--jobs=2", f"--time={math.ceil(lab.size.seconds)}"]
    output = subprocess.run([pgbench, *options, url], check=True, capture_output=True, text=True).stdout
    return float(re.findall(r"tps = ([\d.]+)", output)[0])


def load(lab: Lab) -> Iterator[Figure]:
    server = lab.server()
    route = managed.register(server, 100)
    body, _ = managed.checked_load(server, route, 100)
    lab.warm_up(server, route)
    ours = wrk.read(lab, server.url + route, signed_in(server), len(body))
    baseline = ("pgbench -S -M prepared", pgbench_rate(lab), Target(0.3, is_minimum=True))
    yield Figure("Loads at 100 snapshots", ours.rate, "/s", *baseline, f"{len(body) / 1e3:.0f} kB each")
    yield Figure("p99 of loads at 100 snapshots", ours.p99, "ms", "their median", ours.median, Target(5))

    routes = [managed.register(server, 100) for _ in range(CLIENTS)]
    shortest = min(len(managed.checked_load(server, each, 100)[0]) for each in routes)
    few = wrk.read_any(lab, server.url, routes, signed_in(server), shortest)
    yield Figure(f"Loads over {CLIENTS} such tables", few.rate, "/s", *baseline)

    routes, shortest = _ordinary_tables(lab, server, lab.size.many_tables // 10)
    misses = _cache_misses(server)
    many = wrk.read_any(lab, server.url, routes, signed_in(server), shortest)
    remark = f"{shortest / 1e3:.0f} kB each, {(_cache_misses(server) - misses) / many.answers:.0%} from storage"
    yield Figure(
        f"Loads over {len(routes):,} tables of {ORDINARY_SNAPSHOTS} snapshots", many.rate, "/s", *baseline, remark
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
    listing = [_list_middle_page(lab, *catalog) for catalog in catalogs]
    creating = _create_in_turns(lab, [(lab.client(server), route) for server, route, _ in catalogs])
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


def _list_middle_page(lab: Lab, server: Sandur, route: str, count: int) -> float:
    token, step = "", min(count // 2, 10_000)
    for _ in range(count // 2 // step):
        token = server.call("GET", route, params={"pageToken": token, "pageSize": step})["next-page-token"]
    page = f"{route}?{urlencode({'pageToken': token, 'pageSize': PAGE})}"
    _, body = lab.client(server).time("GET", page)
    check(len(json.loads(body)["identifiers"]) == PAGE, "The page isn't full")
    return wrk.read(lab, server.url + page, signed_in(server), len(body)).median


def _create_in_turns(lab: Lab, catalogs: list[tuple[Client, str]]) -> list[float]:
    """One client and a fixed number, so that the count of tables stays near what is stated."""
    turns = [
        [client.time("POST", route, {"name": f"new{n}", "schema": managed.SCHEMA})[0] for client, route in catalogs]
        for n in range(lab.size.samples)
    ]
    return [statistics.median(times) for times in zip(*turns, strict=True)]
