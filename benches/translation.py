"""Delta tables as Iceberg and the reverse, beside the formats' own libraries."""

import json
from collections.abc import Callable, Iterator
from statistics import median_low

from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from benches import fixtures
from benches.figures import Figure, Target, check
from benches.fixtures import Delta
from benches.lab import Lab, megabytes, timed
from benches.sources import Cost, Sources, wait_for_footers
from harness.delta_readers import Endpoint

GIBIBYTE_IN_MB = 2**30 / 1e6


def _figure(sources: Sources, work: str, ours: Cost, baseline_work: str, baseline: Cost, factor: float) -> Figure:
    baseline_work += f", {baseline.remark}" if baseline.remark else ""
    times = (ours.milliseconds, "ms", baseline_work, baseline.milliseconds)
    return Figure(work + sources.label, *times, Target(factor), ours.remark)


def _first_load(sources: Sources, table: Delta, repeats: int) -> tuple[Cost, float]:
    """The median cost and the highest peak of memory, each time on a new server."""
    costs, peaks = [], []
    for _ in range(repeats):
        server = sources.server()
        costs.append(sources.checked_load(server, sources.link(server, table.folder), table))
        peaks.append(megabytes(server.process.pid, peak=True))
        server.kill()  # Its footer check would slow what comes next.
    return median_low(costs), max(peaks)


def _listing(sources: Sources, count_files: Callable[[], int], files: int) -> Cost:
    before = sources.requests()
    milliseconds, listed = timed(count_files)
    check(listed == files, f"Listed {listed} files of {files}")
    return Cost(milliseconds, sources.requests() - before)


def first_load(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources, size = Sources(lab, slow=slow), lab.size
    table = fixtures.delta_table(lab.fixtures, size.files, size.commits)

    def with_deltalake() -> int:
        opened = DeltaTable(sources.location(table.folder), storage_options=sources.deltalake_options)
        return int(opened.get_add_actions(flatten=True).num_rows)

    theirs = median_low(_listing(sources, with_deltalake, size.files) for _ in range(size.repeats))
    ours, _ = _first_load(sources, table, size.repeats)
    work = f"First load of {size.files:,} Delta files"
    yield _figure(sources, f"{work} in {size.commits} commits", ours, "deltalake's get_add_actions", theirs, 1)
    table = fixtures.delta_table(lab.fixtures, size.files, size.commits, checkpoint=True)
    from_checkpoint, _ = _first_load(sources, table, size.repeats)
    yield _figure(sources, f"{work} in a checkpoint", from_checkpoint, "from commits", ours, 1)


def next_load(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources = Sources(lab, slow=slow)
    table = fixtures.delta_table(lab.fixtures, lab.size.files, lab.size.commits)
    firsts, seconds = [], []
    for repeats_left in reversed(range(lab.size.repeats)):
        server = sources.server()
        name = sources.link(server, table.folder)
        firsts.append(sources.checked_load(server, name, table))
        table.append(10)
        seconds.append(sources.checked_load(server, name, table))
        if repeats_left:
            server.kill()
    wait_for_footers(server)

    def after(change: Callable[[], None]) -> Cost:
        costs = []
        for _ in range(min(lab.size.samples, 9)):
            change()
            costs.append(sources.checked_load(server, name, table))
        return median_low(costs)

    costs = {
        "a 10-file commit, right after the first load": median_low(seconds),
        "a 10-file commit": after(lambda: table.append(10)),
        "a one-file delete": after(table.delete_one_file),
    }
    for change, cost in costs.items():
        yield _figure(sources, f"Next load after {change}", cost, "first load", median_low(firsts), 1 / 50)


def unchanged_load(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources, commits = Sources(lab, slow=slow), lab.size.long_log
    tables = [fixtures.delta_table(lab.fixtures, 10, count, checkpoint=True) for count in (10, commits)]
    server = sources.server()
    costs: dict[str, list[Cost]] = {}
    for table in tables:
        name = sources.link(server, table.folder)
        sources.checked_load(server, name, table)
        costs[name] = []
    for _ in range(lab.size.samples):
        for name, table in zip(costs, tables, strict=True):
            cost, body = sources.load(server, name)
            check(json.loads(body)["metadata"]["properties"]["delta-version"] == str(table.version), "Wrong version")
            costs[name].append(cost)
    short, long = costs.values()
    work = f"an unchanged Delta table of {commits:,} commits"
    yield _figure(sources, f"Load of {work}", median_low(long), "of 10 commits", median_low(short), 1.5)
    if slow:
        for_short, for_long = (max(cost.requests for cost in each) for each in (short, long))
        target = Target(2, is_absolute=True)
        yield Figure(f"Storage requests for {work}", for_long, "requests", "of 10 commits", for_short, target)


def huge_load(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources, files, commits = Sources(lab, slow=slow), lab.size.files, lab.size.commits
    usual, usual_peak = _first_load(sources, fixtures.delta_table(lab.fixtures, files, commits), lab.size.repeats)
    huge, peak = _first_load(sources, fixtures.delta_table(lab.fixtures, files * 10, commits * 10), 1)
    work, baseline, target = f"{files * 10:,} Delta files", f"{files:,} files", Target(GIBIBYTE_IN_MB, is_absolute=True)
    yield _figure(sources, f"First load of {work}", huge, baseline, usual, 12)
    yield Figure(f"Peak memory for {work}{sources.label}", peak, "MB", baseline, usual_peak, target)


def first_delta_view(lab: Lab, *, slow: bool) -> Iterator[Figure]:
    sources, files = Sources(lab, slow=slow), lab.size.files
    folder = fixtures.iceberg_table(lab.fixtures, sources.url, files, lab.size.commits)

    def with_pyiceberg() -> int:
        metadata = f"{sources.location(folder)}/metadata/v1.metadata.json"
        return len(list(StaticTable.from_metadata(metadata, sources.pyiceberg_options).scan().plan_files()))

    def through_gateway(*, count_files: bool) -> Cost:
        server = sources.server("--gateway-listen", "127.0.0.1:0")
        path, gateway = sources.link(server, folder).replace(".", "/"), Endpoint.gateway(server)
        client, before = gateway.boto(), sources.requests()
        milliseconds, log = timed(lambda: client.list_objects_v2(Bucket="default", Prefix=f"{path}/_delta_log/"))
        cost = Cost(milliseconds, sources.requests() - before)
        check(any(item["Key"].endswith("0.json") for item in log.get("Contents", [])), f"No commit in the log: {log}")
        if count_files:
            listed = len(DeltaTable(f"s3://default/{path}", storage_options=gateway.options).file_uris())
            check(listed == files, f"The Delta log has {listed} files of {files}")
        server.kill()
        return cost

    ours = median_low(through_gateway(count_files=repeat == 0) for repeat in range(lab.size.repeats))
    theirs = median_low(_listing(sources, with_pyiceberg, files) for _ in range(lab.size.repeats))
    yield _figure(sources, f"First Delta view of {files:,} Iceberg files", ours, "PyIceberg's plan_files", theirs, 0.5)
