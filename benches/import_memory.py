"""Peak memory and time of an import, beside PyIceberg reading and rewriting the same table."""

import gzip
import multiprocessing
import os
import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog.sql import SqlCatalog

from benches.figures import Figure, Target, check
from benches.lab import Lab, megabytes, run_job, timed
from harness.imports import Import

PAYLOAD_BYTES = 100
MEGABYTES_IN_FILE = 128


def catalog_in(folder: Path) -> SqlCatalog:
    return SqlCatalog("source", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")


def write_source(folder: Path, total: int) -> None:
    """Rows that don't compress, in eight partitions."""
    catalog, noise = catalog_in(folder), random.Random(0)
    catalog.create_namespace("db")
    schema = pa.schema({"id": pa.int64(), "part": pa.int64(), "payload": pa.binary()})
    table = catalog.create_table("db.t", schema, f"file://{folder}/lake/t")
    table.update_spec().add_identity("part").commit()
    for done in range(0, total, MEGABYTES_IN_FILE):
        first, end = (size * 10**6 // PAYLOAD_BYTES for size in (done, min(done + MEGABYTES_IN_FILE, total)))
        ids = pa.array(range(first, end), pa.int64())
        payloads = [noise.randbytes(PAYLOAD_BYTES) for _ in range(first, end)]
        table.append(pa.table([ids, pc.bit_wise_and(ids, 7), payloads], schema=schema))


def copy_with_pyiceberg(folder: Path) -> tuple[float, float, int]:
    """Milliseconds, the process's peak memory, and the rows written."""
    catalog = catalog_in(folder)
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
    rows = size * 10**6 // PAYLOAD_BYTES
    write_source(folder, size)
    source = Import(server, server.connect(folder / "lake"))
    request = {"review-id": source.review({"folder": "t"})["review-id"], "namespace": ["copy"]}
    ours, result = timed(lambda: run_job(server, f"{source.route}/run", request))
    check(result["tables"][0]["rows"] == rows, f"Rows are missing: {result}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs, their_peak, their_rows = pool.submit(copy_with_pyiceberg, folder).result()
    check(their_rows == rows, f"PyIceberg copied {their_rows} rows of {rows}")
    peak, baseline = megabytes(server.process.pid, peak=True), "PyIceberg's scan and append"
    yield Figure(f"Peak memory importing {size:,} MB", peak, "MB", baseline, their_peak, Target(500, is_absolute=True))
    yield Figure(f"Importing {size:,} MB", ours, "ms", baseline, theirs)
