"""The cached tables as a server reaches them: on local disk, or behind the slow store."""

import json
import os
import sys
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import read_manifest_list

from benches import slow_store
from benches.bare_fetch import fetch_footers
from benches.figures import check
from benches.fixtures import Delta
from benches.lab import Lab, timed
from harness.process import Process, unique_name
from harness.sandur import Sandur, table_path


@dataclass(frozen=True, order=True)
class Cost:
    milliseconds: float
    requests: int
    """To the slow store, by the time of the answer. 0 on local disk."""
    rounds: int = 0
    """The longest chain of those requests that waited for each other."""

    @property
    def remark(self) -> str:
        return f"{self.requests:,} requests" if self.requests else ""


class Sources:
    def __init__(self, lab: Lab, *, slow: bool) -> None:
        self.url = f"s3://{slow_store.BUCKET}" if slow else f"file://{lab.fixtures}"
        self.label = ", 30 ms" if slow else ""
        self._lab = lab
        self._store: Process | None = None
        self._endpoint = ""
        if slow:
            command = [sys.executable, "-m", slow_store.__name__, str(lab.fixtures), lab.minio.address.split(":")[1]]
            self._store = Process(command, lab.folder())
            lab.cleanup.callback(self._store.kill)
            self._endpoint = self._store.wait_for_output(r"Listening on (\S+) ")[1]

    def server(self, *arguments: str, on_disk: bool = True) -> Sandur:
        """A new one, whose generated files are as far away as the sources."""
        connection: dict[str, Any] = {"name": "sources", "url": self.url, "read-only": True}
        if self._store:
            server = self._lab.server(*arguments, env={"AWS_ENDPOINT_URL": self._endpoint})
            connection["s3"] = {**self._lab.minio.connection_settings, "endpoint": self._endpoint}
        else:
            server = self._lab.server(*arguments, on_disk=on_disk)
        server.call("POST", "/admin/v1/connections", connection)
        return server

    def location(self, folder: Path) -> str:
        return f"{self.url}/{folder.name}"

    def link(self, server: Sandur, folder: Path) -> str:
        name = f"{unique_name('ns')}.t"
        server.link(name, self.location(folder))
        return name

    def requests(self) -> int:
        """So far."""
        return self._store.stdout.count("\n") if self._store else 0

    def _rounds(self) -> int:
        """So far."""
        return int(self._store.stdout.rsplit(" ", 2)[1]) if self._store and self.requests() else 0

    def bare_fetch(self, folder: Path, files: int) -> tuple[str, Cost]:
        """Of a table's footers, as many at once as any server has asked for so far. Also says what it was."""
        assert self._store
        at_once = max(int(line.rsplit(" ", 1)[1]) for line in self._store.stdout.splitlines())
        names = os.listdir(folder / "data")[:files]
        paths = [f"/{slow_store.BUCKET}/{folder.name}/data/{name}" for name in names]
        milliseconds, fetched = timed(lambda: fetch_footers(self._endpoint, paths, at_once))
        check(fetched == files, f"Fetched {fetched} footers of {files}")
        return f"a bare fetch of the footers, {at_once} at once", Cost(milliseconds, fetched)

    def load(self, server: Sandur, name: str) -> tuple[Cost, bytes]:
        """The slow store must have answered every earlier request."""
        requests, rounds = self.requests(), self._rounds()
        milliseconds, body = self._get(server, name)
        return Cost(milliseconds, self.requests() - requests, self._rounds() - rounds), body

    def _get(self, server: Sandur, name: str) -> tuple[float, bytes]:
        with closing(self._lab.client(server)) as client:
            return client.time_load(f"/v1/default/{table_path(name)}")

    def first_load(self, server: Sandur, table: Delta) -> tuple[Cost, str]:
        """Linking starts the work, so it counts. Also returns the table's name."""
        before = self.requests()
        started = time.perf_counter()
        name = self.link(server, table.folder)
        _, body = self._get(server, name)
        cost = Cost((time.perf_counter() - started) * 1000, self.requests() - before)
        self._check(server, body, table)
        return cost, name

    def checked_load(self, server: Sandur, name: str, table: Delta) -> Cost:
        cost, body = self.load(server, name)
        self._check(server, body, table)
        return cost

    def _check(self, server: Sandur, body: bytes, table: Delta) -> None:
        """The answer must have the table's version, and its manifest list the table's count of files."""
        metadata = json.loads(body)["metadata"]
        check(metadata["properties"]["delta-version"] == str(table.version), f"Stale: {metadata['properties']}")
        current = next(each for each in metadata["snapshots"] if each["snapshot-id"] == metadata["current-snapshot-id"])
        files = PyArrowFileIO(server.minio.iceberg_options if server.minio else {})
        manifests = read_manifest_list(files.new_input(current["manifest-list"]))
        listed = sum((each.added_files_count or 0) + (each.existing_files_count or 0) for each in manifests)
        check(listed == table.files, f"The manifests list {listed} files of {table.files}")
