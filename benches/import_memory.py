"""Peak memory and time of an import, beside PyIceberg reading and rewriting the same table. Linux only.

Usage: SANDUR_BINARY=target/release/sandur python benches/import_memory.py --megabytes 2000
"""

import argparse
import gzip
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog.sql import SqlCatalog

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests/engines"))

from harness.imports import Import
from harness.process import isolate_environment
from harness.sandur import Sandur

PAYLOAD_BYTES = 100
MEGABYTES_IN_FILE = 128


def peak_megabytes(pid: int) -> float:
    found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def report(what: str, pid: int, started: float) -> None:
    print(f"{what:<32}{peak_megabytes(pid):>10.0f} MB{time.monotonic() - started:>10.2f} s", flush=True)


def catalog_in(folder: Path) -> SqlCatalog:
    return SqlCatalog("source", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}/lake")


def write_source(folder: Path, megabytes: int) -> None:
    """Rows that don't compress, in eight partitions."""
    catalog, noise = catalog_in(folder), random.Random(0)
    catalog.create_namespace("db")
    schema = pa.schema({"id": pa.int64(), "part": pa.int64(), "payload": pa.binary()})
    table = catalog.create_table("db.t", schema, f"file://{folder}/lake/t")
    table.update_spec().add_identity("part").commit()
    for done in range(0, megabytes, MEGABYTES_IN_FILE):
        first, end = (size * 10**6 // PAYLOAD_BYTES for size in (done, min(done + MEGABYTES_IN_FILE, megabytes)))
        ids = pa.array(range(first, end), pa.int64())
        payloads = [noise.randbytes(PAYLOAD_BYTES) for _ in range(first, end)]
        table.append(pa.table([ids, pc.bit_wise_and(ids, 7), payloads], schema=schema))


def copy_with_pyiceberg(folder: Path, _megabytes: int) -> None:
    catalog, started = catalog_in(folder), time.monotonic()
    source = catalog.load_table("db.t")
    copy = catalog.create_table("db.copy", source.schema(), partition_spec=source.spec())
    copy.append(source.scan().to_arrow())
    report("PyIceberg, scan and append", os.getpid(), started)


def in_own_process(work: Callable[[Path, int], None], folder: Path, megabytes: int) -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(work, folder, megabytes).result()


def measure_sandur(folder: Path, megabytes: int) -> None:
    bomb = folder / "lake/bomb/metadata/v1.gz.metadata.json"
    bomb.parent.mkdir(parents=True)
    bomb.write_bytes(gzip.compress(b" " * 2**20) * 10_000)
    with closing(Sandur(folder / "sandur")) as server:
        source = Import(server, server.connect(folder / "lake"))
        report("Sandur, idle", server.process.pid, time.monotonic())

        started = time.monotonic()
        review = source.review({"folder": "bomb"})
        assert review["tables"][0]["refusal"]["code"] == "metadata-too-large", review
        report("Sandur, refusing a 10 GB bomb", server.process.pid, started)

        server.restart()
        started = time.monotonic()
        review = source.review({"folder": "t"})
        job = server.call("POST", f"{source.route}/run", {"review-id": review["review-id"], "namespace": ["copy"]})
        while not job["finished-at"]:
            time.sleep(0.1)
            job = server.call("GET", f"/admin/v1/jobs/{job['id']}")
        assert job["result"] and job["result"]["tables"][0]["rows"] == megabytes * 10**6 // PAYLOAD_BYTES, job
        report(f"Sandur, importing {review['tables'][0]['bytes'] / 1e6:.0f} MB", server.process.pid, started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=2000, help="size of the source's data files")
    megabytes = parser.parse_args().megabytes
    isolate_environment()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        in_own_process(write_source, folder, megabytes)
        print(f"{'':<32}{'peak RSS':>13}{'time':>12}")
        measure_sandur(folder, megabytes)
        in_own_process(copy_with_pyiceberg, folder, megabytes)


if __name__ == "__main__":
    main()
