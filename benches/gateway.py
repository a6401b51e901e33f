"""Scans through the gateway: beside the same scan of the store, and of repaired files beside unrepaired ones."""

import os
import random
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import write_deltalake
from pyiceberg.catalog.memory import InMemoryCatalog

from benches.figures import Figure, Target, check
from benches.lab import Lab, medians_in_turns, timed
from harness.delta_readers import Endpoint

COLUMNS = ["a", "b", "c", "d"]
MEGABYTES_IN_FILE = 50


def _noise(lab: Lab) -> tuple[pa.Table, int]:
    """One file's integers, which don't compress, and how many such files make a table."""
    noise = random.Random(0)
    in_file = min(lab.size.scan_megabytes, MEGABYTES_IN_FILE)
    count = in_file * 10**6 // 4 // len(COLUMNS)
    buffers = {name: [None, pa.py_buffer(noise.randbytes(4 * count))] for name in COLUMNS}
    rows = pa.table({name: pa.Array.from_buffers(pa.int32(), count, buffers[name]) for name in COLUMNS})
    return rows, lab.size.scan_megabytes // in_file


def _compare(lab: Lab, rows: pa.Table, files: int, *tables: tuple[Endpoint, str]) -> list[float]:
    """The median time for DuckDB to sum every column of each table. They take turns."""
    sums = [pc.sum(column).as_py() * files for column in rows.columns]

    def read(endpoint: Endpoint, path: str) -> float:
        # A new DuckDB each time, since it caches files.
        with endpoint.duckdb() as duck:
            duck.execute(f"SET threads = {len(os.sched_getaffinity(0))}")
            milliseconds, found = timed(lambda: duck.execute(f"SELECT sum(COLUMNS(*)) FROM delta_scan('{path}')"))
        check(list(found[0]) == sums, f"{path} gave the sums {found}, not {sums}")
        return milliseconds

    # A scan is short, and its time varies much.
    return medians_in_turns(2 * lab.size.repeats - 1, *(partial(read, *table) for table in tables))


def scan(lab: Lab) -> Iterator[Figure]:
    server = lab.server("--gateway-listen", "127.0.0.1:0")
    bucket = lab.minio.new_bucket()
    rows, files = _noise(lab)
    for _ in range(files):
        write_deltalake(f"{bucket}/t", rows, mode="append", storage_options=lab.minio.deltalake_options)
    server.connect(bucket)
    server.link("lake.t", f"{bucket}/t")
    server.load("lake.t")  # Linking starts a translation, which would slow the first scan.
    tables = (Endpoint.gateway(server), "s3://default/lake/t"), (Endpoint.storage(server), f"{bucket}/t")
    ours, direct = _compare(lab, rows, files, *tables)
    work = f"DuckDB scanning {lab.size.scan_megabytes:,} MB through the gateway"
    yield Figure(work, ours, "ms", "from MinIO", direct, Target(1.15))


def scan_repaired(lab: Lab) -> Iterator[Figure]:
    """The same files of one Iceberg table, from before and after a column's rename."""
    server = lab.server("--gateway-listen", "127.0.0.1:0")
    bucket = lab.minio.new_bucket()
    rows, files = _noise(lab)
    catalog = InMemoryCatalog("source", **lab.minio.iceberg_options, warehouse=bucket)
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", rows.schema)
    for _ in range(files):
        table.append(rows)
    server.connect(bucket)
    server.link("lake.plain", table.metadata_location)
    table.update_schema().rename_column(COLUMNS[0], "renamed").commit()
    server.link("lake.renamed", table.metadata_location)
    repaired_files = [server.conversion(f"lake.{name}")["repairs"]["files"] for name in ("renamed", "plain")]
    check(repaired_files == [files, 0], f"Of {files} files, {repaired_files} are repaired after and before the rename")

    gateway = Endpoint.gateway(server)
    tables = (gateway, "s3://default/lake/renamed"), (gateway, "s3://default/lake/plain")
    repaired, plain = _compare(lab, rows, files, *tables)
    work = f"DuckDB scanning {lab.size.scan_megabytes:,} MB with repaired footers"
    yield Figure(work, repaired, "ms", "unrepaired, through the gateway", plain, Target(1.2))
