"""Peak memory and time of an import, beside PyIceberg reading and rewriting the same table."""

import gzip
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benches import bulk
from benches.figures import Figure, Target, check
from benches.lab import Lab, megabytes, timed
from harness.imports import Import


def copy_with_pyiceberg(folder: Path) -> tuple[float, float, int]:
    """Milliseconds, the process's peak memory, and the rows written."""
    catalog = bulk.catalog_in(folder)
    source = catalog.load_table("db.t")
    copy = catalog.create_table("db.copy", source.schema(), partition_spec=source.spec())
    milliseconds, _ = timed(lambda: copy.append(source.scan().to_arrow()))
    return milliseconds, megabytes(os.getpid(), peak=True), copy.scan().count()


def _refuse_bomb(lab: Lab) -> Figure:
    server, folder = lab.server(on_disk=True), lab.folder()
    bomb = folder / "bomb/metadata/v1.gz.metadata.json"
    bomb.parent.mkdir(parents=True)
    bomb.write_bytes(gzip.compress(b" " * 10**6) * lab.size.bomb_megabytes)
    source = Import(server, server.connect(folder))
    idle = megabytes(server.process.pid, peak=True)
    milliseconds, review = timed(lambda: source.review({"folder": "bomb"}))
    check(review["tables"][0]["refusal"]["code"] == "metadata-too-large", f"The bomb wasn't refused: {review}")
    work = f"Peak memory refusing metadata that inflates to {lab.size.bomb_megabytes:,} MB"
    return Figure(
        work, megabytes(server.process.pid, peak=True), "MB", "idle", idle, remark=f"in {milliseconds:,.0f} ms"
    )


def peaks(lab: Lab) -> Iterator[Figure]:
    if lab.size.bomb_megabytes:
        yield _refuse_bomb(lab)
    server, folder, size = lab.server(on_disk=True), lab.folder(), lab.size.import_megabytes
    written = bulk.write_in_folder(folder, size)
    copy = bulk.reviewed_import(server, folder, size)
    # Neither side is to pay for writing the source out.
    os.sync()
    ours, _ = timed(copy)
    bulk.check_contents(server, "copy.t", written)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs, their_peak, their_rows = pool.submit(copy_with_pyiceberg, folder).result()
    check(their_rows == written[0], f"PyIceberg copied {their_rows} rows of {written[0]}")
    peak, baseline = megabytes(server.process.pid, peak=True), "PyIceberg's scan and append"
    yield Figure(f"Peak memory importing {size:,} MB", peak, "MB", baseline, their_peak, Target(500, is_absolute=True))
    yield Figure(f"Importing {size:,} MB", ours, "ms", baseline, theirs, Target(0.5))
