"""Time and peak memory of optimize on a Delta table ten times its memory budget, beside deltalake's optimize."""

import hashlib
import multiprocessing
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from deltalake import DeltaTable, WriterProperties, write_deltalake

from benches import bulk, fixtures
from benches.figures import Figure, Target, check
from benches.lab import Lab, megabytes, timed
from harness.clients import query_delta

CLUSTER_BY = ["x", "y"]
WAYS: dict[str, dict[str, Any]] = {"compact": {"rewrite-all": True}, "z_order": {"cluster-by": CLUSTER_BY}}
VERBS = {"compact": "compacting", "z_order": "clustering"}
# Sandur's, so that both make the same files.
TARGET_FILE_BYTES = 512 << 20
ZSTD = WriterProperties(compression="ZSTD", compression_level=1)
# deltalake's sort spills beyond this. It is far more than Sandur's budget, and leaves the machine room.
THEIR_SORT_BYTES = 9 * 10**9


def _table(lab: Lab) -> Path:
    total, files = lab.size.optimize_megabytes, lab.size.commits
    edition = hashlib.sha256(Path(bulk.__file__).read_bytes()).hexdigest()[:8]

    def build(folder: Path) -> None:
        for rows in bulk.scattered_files(total, files):
            write_deltalake(folder, rows, mode="append", writer_properties=ZSTD)

    return fixtures._cached(lab.fixtures, f"scattered-{total}-{files}-{edition}", build)


def _link_or_copy(source: str, target: str) -> None:
    """Also brings the file into the page cache."""
    Path(source).read_bytes()
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def _fresh_copy(lab: Lab, table: Path) -> Path:
    copy = lab.folder() / "t"
    shutil.copytree(table, copy, copy_function=_link_or_copy)
    os.sync()
    return copy


def _contents(folder: Path) -> bulk.Contents:
    (row,) = query_delta(DeltaTable(folder), "SELECT count(x) AS rows, sum(x) AS total FROM t").to_pylist()
    return row["rows"], row["total"]


def _check_and_remove(copy: Path, expected: bulk.Contents) -> None:
    found = _contents(copy)
    check(found == expected, f"The optimized table has a count and a sum of {found}, not {expected}")
    shutil.rmtree(copy)


def optimize_with_deltalake(folder: Path, way: str) -> tuple[float, float, int]:
    """Milliseconds, the process's peak memory, and the files that were replaced."""
    optimizer = DeltaTable(folder).optimize
    work = optimizer.compact if way == "compact" else partial(optimizer.z_order, CLUSTER_BY)
    milliseconds, result = timed(
        lambda: work(target_size=TARGET_FILE_BYTES, max_spill_size=THEIR_SORT_BYTES, writer_properties=ZSTD)
    )
    return milliseconds, megabytes(os.getpid(), peak=True), result["numFilesRemoved"]


def peaks(lab: Lab) -> Iterator[Figure]:
    budget, table = lab.size.job_megabytes, _table(lab)
    server, written = lab.server(f"--job-memory-bytes={budget * 10**6}", on_disk=True), _contents(table)
    for way, options in WAYS.items():
        copy, name = _fresh_copy(lab, table), f"{server.new_namespace()}.t"
        server.connect(copy.parent, read_only=False)
        server.link(name, copy)
        server.load(name)  # Linking starts a translation, which isn't to be measured.
        server.restart()
        idle = megabytes(server.process.pid, peak=True)
        ours, result = timed(partial(bulk.rewrite, server, name, options))
        peak = megabytes(server.process.pid, peak=True)
        _check_and_remove(copy, written)

        copy = _fresh_copy(lab, table)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            theirs, their_peak, replaced = pool.submit(optimize_with_deltalake, copy, way).result()
        check(replaced == result["removed"]["files"], f"deltalake's {way} replaced {replaced} files")
        _check_and_remove(copy, written)

        work = f"{VERBS[way]} {result['removed']['bytes'] / 1e6:,.0f} MB"
        allowed = Target(idle + budget, is_absolute=True)
        yield Figure(f"Peak memory {work} with a budget of {budget} MB", peak, "MB", "idle", idle, allowed)
        baseline = f"deltalake's {way}, in {their_peak:,.0f} MB"
        yield Figure(work[0].upper() + work[1:], ours, "ms", baseline, theirs, Target(1))
