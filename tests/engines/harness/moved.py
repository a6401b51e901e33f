"""The rows of the corpus's Iceberg tables, none of which lies where its metadata says."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path

import pyarrow as pa
from pyiceberg.io.pyarrow import PyArrowFile, PyArrowFileIO
from pyiceberg.table import StaticTable


class MovedFiles(PyArrowFileIO):
    """Finds a table's files in `folder`, whatever its metadata says."""

    def __init__(self, recorded: str, folder: Path) -> None:
        super().__init__()
        self.recorded, self.folder = recorded.rstrip("/").rsplit("/", 1)[-1], folder

    def new_input(self, location: str) -> PyArrowFile:
        return super().new_input(f"{self.folder}/{location.rsplit(f'{self.recorded}/', 1)[1]}")


def moved_rows(
    folder: Path, facts: Mapping[str, str], scan: Callable[[str], pa.Table], *, trust_pyiceberg: bool = True
) -> pa.Table | None:
    """By PyIceberg, or else by DuckDB through `scan(source)`. None if the index says that neither is right.

    DuckDB may need a link in the working directory, so make that a scratch folder.
    """
    file = folder / facts["state"]
    if trust_pyiceberg and facts["deltalake_or_pyiceberg"] == facts["rows"]:
        table = StaticTable.from_metadata(str(file))
        table.io = MovedFiles(table.location(), folder)
        return table.scan().to_arrow()
    if facts["duckdb"] != facts["rows"]:
        return None
    recorded = json.loads(file.read_text())["location"]
    if recorded.startswith("/") or ":" in recorded:
        version = facts["state"].removeprefix("metadata/v").removesuffix(".metadata.json")
        return scan(f"iceberg_scan('{folder}', allow_moved_paths = true, version = '{version}')")
    Path(recorded).parent.mkdir(parents=True, exist_ok=True)
    Path(recorded).symlink_to(folder)
    return scan(f"iceberg_scan('{file}')")
