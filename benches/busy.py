"""How long loads take while the server does heavy work."""

import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial

from deltalake import DeltaTable

from benches import bulk, fixtures, managed, wrk
from benches.figures import Figure, Target, check
from benches.lab import Lab, run_job, signed_in
from benches.sources import Sources
from harness.clients import query_delta
from harness.sandur import WAREHOUSE, Sandur, table_path


def _loads_during(read: Callable[..., wrk.Totals], work: Callable[[], object], seconds: float) -> list[wrk.Totals]:
    """Loads for `seconds` at a time until the work has ended.

    Work is slow beside loads, so it gets ever longer gaps without them. Its later phases are still sampled.
    """
    with ThreadPoolExecutor(1) as pool:
        # The work starts once, when the first loads are under way.
        start = cache(lambda: pool.submit(work))
        spells: list[wrk.Totals] = []
        gap_seconds = 1
        while True:
            spells.append(read(lambda: wait([start()], seconds)))
            if wait([start()], gap_seconds).done:
                start().result()
                return spells
            gap_seconds *= 2


def _p99_during(lab: Lab, server: Sandur, what: str, work: Callable[[], object]) -> Figure:
    route = managed.register(server, 100)
    body, _ = managed.checked_load(server, route, 100)
    lab.warm_up(server, route)
    os.sync()
    read = partial(wrk.read, lab, server.url + route, signed_in(server), len(body))
    before = read()
    spells = _loads_during(read, work, lab.size.seconds)
    # Writing large tables disturbs the machine for a while, and a slow baseline would flatter.
    quiet = min(before.p99, read().p99)
    seconds = sum(spell.seconds for spell in spells)
    p99 = sum(spell.p99 * spell.seconds for spell in spells) / seconds
    remark = f"{sum(spell.answers for spell in spells) / seconds:,.0f} /s for {seconds:.1f} s"
    return Figure(f"p99 of loads during {what}", p99, "ms", "with no other work", quiet, Target(3), remark)


def during_translation(lab: Lab) -> Iterator[Figure]:
    sources = Sources(lab, slow=False)
    table = fixtures.delta_table(lab.fixtures, lab.size.files, lab.size.commits)
    server = sources.server(on_disk=False)
    names = []

    def translate() -> None:
        names.append(sources.link(server, table.folder))
        sources.load(server, names[0])

    yield _p99_during(lab, server, f"a translation of {table.files:,} files", translate)
    sources.checked_load(server, names[0], table)


def during_import(lab: Lab) -> Iterator[Figure]:
    server, folder, size = lab.server(), lab.folder(), lab.size.busy_megabytes
    written = bulk.write_in_folder(folder, size)
    yield _p99_during(lab, server, f"an import of {size:,} MB", bulk.reviewed_import(server, folder, size))
    bulk.check_contents(server, "copy.t", written)


def during_optimize(lab: Lab) -> Iterator[Figure]:
    yield _during_compaction(lab)
    yield _during_clustering(lab)


def _during_clustering(lab: Lab) -> Figure:
    server, size = lab.server(), lab.size.busy_megabytes
    name = f"{server.new_namespace()}.t"
    written = bulk.write_managed(server, name, size, files=10)
    cluster = partial(bulk.rewrite, server, name, {"cluster-by": ["x", "y"]})
    figure = _p99_during(lab, server, f"clustering of {size:,} MB", cluster)
    bulk.check_contents(server, name, written)
    return figure


def _during_compaction(lab: Lab) -> Figure:
    table = fixtures.delta_table(lab.fixtures, max(lab.size.files // 10, 10), 10)
    server, copy = lab.server(), lab.folder() / "t"
    shutil.copytree(table.folder, copy)
    server.connect(copy.parent, read_only=False)
    server.link("lake.t", copy)
    server.load("lake.t")  # Linking starts a translation, which would slow the baseline.
    route = f"{WAREHOUSE}/{table_path('lake.t')}/optimize"
    figure = _p99_during(lab, server, f"compaction of {table.files:,} files", lambda: run_job(server, route, {}))
    optimized = DeltaTable(copy)
    rows, files = query_delta(optimized, "SELECT * FROM t").num_rows, len(optimized.file_uris())
    check(rows == table.files * fixtures.ROWS_IN_FILE and files < table.files, f"Left {rows} rows in {files} files")
    server.kill()
    return figure
