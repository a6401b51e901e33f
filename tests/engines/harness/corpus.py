"""A folder of tables written by real engines. docs/testing.md describes its layout."""

import csv
import re
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from harness.clients import read_delta


def read_index(source: Path, kind: str) -> dict[str, dict[str, str]]:
    """The rows of INDEX.tsv for one of the archive's folders, by the name in that folder."""
    with (source / "INDEX.tsv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return {row["path"].removeprefix(f"{kind}/"): row for row in rows if row["path"].startswith(f"{kind}/")}


class Corpus:
    def __init__(self, source: Path, folder: Path) -> None:
        self.source = source
        self.folder = folder
        with tarfile.open(source / "tables.tar.gz") as archive:
            archive.extractall(folder, filter="data")

    def delta(self, name: str) -> Path:
        return self.folder / "delta" / name

    def recorded_versions(self, name: str) -> list[int]:
        """The versions of a Delta table, besides `latest`, for which Spark's rows were recorded."""
        folders = (self.folder / "expected" / name).glob("v*")
        return sorted(int(folder.name[1:]) for folder in folders if re.fullmatch(r"v\d+", folder.name))

    def expected_rows(self, name: str, version: int | None = None) -> pa.Table:
        """The rows of a Delta table: those that Spark read if they were recorded, else deltalake's."""
        folder = self.folder / "expected" / name / ("latest" if version is None else f"v{version}")
        if not folder.exists():
            return read_delta(self.delta(name), version)
        files = (pq.ParquetFile(file, coerce_int96_timestamp_unit="us") for file in sorted(folder.glob("*.parquet")))
        return pa.concat_tables(file.read() for file in files)
