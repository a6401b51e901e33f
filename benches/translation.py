"""Delta tables as Iceberg and the reverse, beside the formats' own libraries."""

import json
import time
from collections.abc import Callable, Iterator
from statistics import median_low
from typing import Any

from botocore.config import Config
from botocore.exceptions import ClientError
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from benches import fixtures, slow_store
from benches.figures import Figure, Target, check
from benches.fixtures import Delta
from benches.lab import PATIENCE_SECONDS, Lab, megabytes, timed
from benches.sources import Cost, Sources
from harness.delta_readers import Endpoint
from harness.process import wait_until
from harness.sandur import WAREHOUSE, Sandur, table_path

GIBIBYTE_IN_MB = 2**30 / 1e6
BESIDE_BARE_FETCH = 1.3
MAX_COMMITS = 9
MAX_SLOW_SAMPLES = 20


def _figure(
    sources: Sources, work: str, ours: Cost, baseline_work: str, baseline: Cost, factor: float | None
) -> Figure:
    baseline_work += f", {baseline.remark}" if baseline.remark else ""
    times = (ours.milliseconds, "ms", baseline_work, baseline.milliseconds)
    return Figure(work + sources.label, *times, Target(factor) if factor else None, ours.remark)


def _first_load(sources: Sources, table: Delta, repeats: int) -> tuple[Cost, float]:
    """The median cost and the highest peak of memory, each time on a new server."""
    costs, peaks = [], []
    for _ in range(repeats):
        server = sources.server()
        costs.append(sources.first_load(server, table)[0])
        peaks.append(megabytes(server.process.pid, peak=True))
        server.kill()
    return median_low(costs), max(peaks)


def _listing(count_files: Callable[[], int], files: int) -> Cost:
    milliseconds, listed = timed(count_files)
    check(listed == files, f"Listed {listed} files of {files}")
    return Cost(milliseconds, 0)


def first_load(lab: Lab) -> Iterator[Figure]:
    sources, size = Sources(lab, slow=False), lab.size

    def beside_deltalake(log: str, *, checkpoint: bool) -> Figure:
        table = fixtures.delta_table(lab.fixtures, size.files, size.commits, checkpoint=checkpoint)

        def with_deltalake() -> int:
            return int(DeltaTable(table.folder).get_add_actions(flatten=True).num_rows)

        ours, _ = _first_load(sources, table, size.repeats)
        theirs = median_low(_listing(with_deltalake, size.files) for _ in range(size.repeats))
        work = f"First load of {size.files:,} Delta files in {log}"
        return _figure(sources, work, ours, "deltalake's get_add_actions", theirs, 2)

    yield beside_deltalake(f"{size.commits} commits", checkpoint=False)
    yield beside_deltalake("a checkpoint", checkpoint=True)


def slow_first_load(lab: Lab) -> Iterator[Figure]:
    sources, size = Sources(lab, slow=True), lab.size
    table = fixtures.delta_table(lab.fixtures, size.files, size.commits)
    ours, _ = _first_load(sources, table, 1)
    work = f"First load of {size.files:,} Delta files in {size.commits} commits"
    yield _figure(sources, work, ours, *sources.bare_fetch(table.folder, size.files), BESIDE_BARE_FETCH)


def next_load(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources = Sources(lab, slow=slow)
    table = fixtures.delta_table(lab.fixtures, lab.size.files, lab.size.commits)
    server = sources.server()
    _, name = sources.first_load(server, table)

    def after(change: Callable[[], None]) -> Cost:
        costs = []
        for _ in range(min(lab.size.samples, MAX_COMMITS)):
            change()
            costs.append(sources.checked_load(server, name, table))
        return median_low(costs)

    unchanged, appended = after(lambda: None), after(lambda: table.append(10))
    for change, cost in (("a 10-file commit", appended), ("a one-file delete", after(table.delete_one_file))):
        yield _figure(sources, f"Next load after {change}", cost, "an unchanged table", unchanged, None)
    if not slow:
        return
    for commit, cost, most in (
        ("another writer's 10-file commit", appended, 3),
        ("a 10-file commit of our own", _after_own_commit(sources, server), 1),
        ("a 10-file commit that the background check has seen", _after_check(sources, server, name, table), 1),
    ):
        work, target = f"Rounds of storage requests after {commit}", Target(most, is_absolute=True)
        remark = f"{cost.remark} in {cost.milliseconds:.0f} ms"
        yield Figure(work, cost.rounds, "rounds", "an unchanged table", unchanged.rounds, target, remark)


def _version_in(load: bytes) -> int:
    return int(json.loads(load)["metadata"]["properties"]["delta-version"])


def _wait_for_conversion(server: Sandur, name: str, version: int) -> None:
    """Starts none."""

    def is_converted() -> bool:
        log = server.call("GET", f"{WAREHOUSE}/{table_path(name)}/conversion?wait=false")
        return bool(log["status"] == "succeeded" and log["converted-version"] == str(version))

    wait_until(is_converted, f"version {version} to be converted")


def _after_own_commit(sources: Sources, server: Sandur) -> Cost:
    """The cached tables are read-only, so the rows go to a new one in the warehouse."""
    name, rows = f"{server.new_namespace()}.t", [{"part": part, "value": 1} for part in range(10)]
    route = f"{WAREHOUSE}/{table_path(name)}/rows"
    server.call("POST", f"{route}?format=delta&partition-by=part", rows)
    version = _version_in(sources.load(server, name)[1]) + 1
    server.call("POST", route, rows)
    _wait_for_conversion(server, name, version)
    cost, body = sources.load(server, name)
    check(_version_in(body) == version, "Wrong version")
    return cost


def _after_check(sources: Sources, server: Sandur, name: str, table: Delta) -> Cost:
    """Another replica makes the check and is then stopped, so that only the load's requests are counted."""
    table.append(10)
    checker = server.replica("--health-interval-seconds=1")
    _wait_for_conversion(server, name, table.version)
    checker.kill()

    def is_quiet() -> bool:
        before = sources.requests()
        time.sleep(5 * slow_store.LATENCY_SECONDS)
        return sources.requests() == before

    wait_until(is_quiet, "the check's requests to be answered")
    return sources.checked_load(server, name, table)


def unchanged_load(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources, commits = Sources(lab, slow=slow), lab.size.long_log
    tables = [fixtures.delta_table(lab.fixtures, 10, count, checkpoint=True) for count in (10, commits)]
    server = sources.server()
    costs: dict[str, list[Cost]] = {}
    for table in tables:
        _, name = sources.first_load(server, table)
        costs[name] = []
    for _ in range(min(lab.size.samples, MAX_SLOW_SAMPLES) if slow else lab.size.samples):
        for name, table in zip(costs, tables, strict=True):
            cost, body = sources.load(server, name)
            check(_version_in(body) == table.version, "Wrong version")
            costs[name].append(cost)
    short, long = costs.values()
    work = f"an unchanged Delta table of {commits:,} commits"
    yield _figure(sources, f"Load of {work}", median_low(long), "of 10 commits", median_low(short), 1.5)
    if slow:
        for_short, for_long = (max(cost.requests for cost in each) for each in (short, long))
        target = Target(2, is_absolute=True)
        yield Figure(f"Storage requests for {work}", for_long, "requests", "of 10 commits", for_short, target)


def huge_load(lab: Lab) -> Iterator[Figure]:
    sources, files, commits = Sources(lab, slow=False), lab.size.files, lab.size.commits
    usual, usual_peak = _first_load(sources, fixtures.delta_table(lab.fixtures, files, commits), 1)
    huge, peak = _first_load(sources, fixtures.delta_table(lab.fixtures, files * 10, commits * 10), 1)
    work, baseline, target = f"{files * 10:,} Delta files", f"{files:,} files", Target(GIBIBYTE_IN_MB, is_absolute=True)
    yield _figure(sources, f"First load of {work}", huge, baseline, usual, 12)
    yield Figure(f"Peak memory for {work}", peak, "MB", baseline, usual_peak, target)


def _list_log(client: Any, path: str) -> Any:
    """Asks again after `Retry-After` while the conversion is running."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return client.list_objects_v2(Bucket="default", Prefix=f"{path}/_delta_log/")
        except ClientError as error:
            if "conversion-running" not in str(error) or time.monotonic() > deadline:
                raise
            time.sleep(int(error.response["ResponseMetadata"]["HTTPHeaders"]["retry-after"]))


def first_delta_view(lab: Lab) -> Iterator[Figure]:
    sources, files = Sources(lab, slow=False), lab.size.files
    folder = fixtures.iceberg_table(lab.fixtures, sources.url, files, lab.size.commits)

    def with_pyiceberg() -> int:
        return len(list(StaticTable.from_metadata(f"{folder}/metadata/v1.metadata.json").scan().plan_files()))

    def through_gateway(*, count_files: bool) -> Cost:
        server = sources.server("--gateway-listen", "127.0.0.1:0")
        gateway = Endpoint.gateway(server)
        client = gateway.boto(config=Config(read_timeout=PATIENCE_SECONDS, retries={"total_max_attempts": 1}))

        def link_and_list() -> tuple[str, Any]:
            path = sources.link(server, folder).replace(".", "/")
            return path, _list_log(client, path)

        milliseconds, (path, log) = timed(link_and_list)
        check(any(item["Key"].endswith("0.json") for item in log.get("Contents", [])), f"No commit in the log: {log}")
        if count_files:
            listed = len(DeltaTable(f"s3://default/{path}", storage_options=gateway.options).file_uris())
            check(listed == files, f"The Delta log has {listed} files of {files}")
        server.kill()
        return Cost(milliseconds, 0)

    ours = median_low(through_gateway(count_files=repeat == 0) for repeat in range(lab.size.repeats))
    work = f"First Delta view of {files:,} Iceberg files"
    yield _figure(sources, work, ours, "PyIceberg's plan_files", _listing(with_pyiceberg, files), 0.5)
