"""A scan through the gateway, beside the same scan of the store."""

import os
import random
from collections.abc import Iterator
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc
from deltalake import write_deltalake

from benches.figures import Figure, Target, check
from benches.lab import Lab, timed
from harness.delta_readers import Endpoint

COLUMNS = ["a", "b", "c", "d"]
MEGABYTES_IN_FILE = 50


def _write_noise(lab: Lab, location: str) -> list[int]:
    """Integers that don't compress. Returns each column's sum."""
    noise, in_file = random.Random(0), min(lab.size.scan_megabytes, MEGABYTES_IN_FILE)
    count, files = in_file * 10**6 // 4 // len(COLUMNS), lab.size.scan_megabytes // in_file
    buffers = {name: [None, pa.py_buffer(noise.randbytes(4 * count))] for name in COLUMNS}
    rows = pa.table({name: pa.Array.from_buffers(pa.int32(), count, buffers[name]) for name in COLUMNS})
    for _ in range(files):
        write_deltalake(location, rows, mode="append", storage_options=lab.minio.deltalake_options)
    return [pc.sum(column).as_py() * files for column in rows.columns]


def scan(lab: Lab) -> Iterator[Figure]:
    server, bucket = lab.server("--gateway-listen", "127.0.0.1:0"), lab.minio.new_bucket()
    sums = _write_noise(lab, f"{bucket}/t")
    server.connect(bucket)
    server.link("lake.t", f"{bucket}/t")

    def read(endpoint: Endpoint, path: str) -> float:
        query = f"SELECT {', '.join(f'sum({name})' for name in COLUMNS)} FROM delta_scan('{path}')"
        # A new DuckDB each time, since it caches files.
        with endpoint.duckdb() as duck:
            duck.execute(f"SET threads = {len(os.sched_getaffinity(0))}")
            milliseconds, rows = timed(lambda: duck.execute(query))
        check(list(rows[0]) == sums, f"{path} gave the sums {rows}, not {sums}")
        return milliseconds

    gateway, store = Endpoint.gateway(server), Endpoint.storage(server)
    pairs = [(read(gateway, "s3://default/lake/t"), read(store, f"{bucket}/t")) for _ in range(lab.size.repeats)]
    ours, direct = (median(times) for times in zip(*pairs, strict=True))
    work = f"DuckDB scanning {lab.size.scan_megabytes:,} MB through the gateway"
    yield Figure(work, ours, "ms", "from MinIO", direct, Target(1.5))
