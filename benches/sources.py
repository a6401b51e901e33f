"""The cached tables as a server and its rivals reach them: on local disk, or behind the slow store."""

import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import read_manifest_list

from benches import slow_store
from benches.figures import check
from benches.fixtures import Delta
from benches.lab import PATIENCE_SECONDS, Lab
from harness.process import Process, unique_name
from harness.sandur import WAREHOUSE, Sandur, table_path


@dataclass(frozen=True, order=True)
class Cost:
    milliseconds: float
    requests: int
    """To the slow store, by the time of the answer. 0 on local disk."""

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

    @property
    def deltalake_options(self) -> dict[str, str] | None:
        return {**self._lab.minio.deltalake_options, "AWS_ENDPOINT_URL": self._endpoint} if self._store else None

    @property
    def pyiceberg_options(self) -> dict[str, str]:
        return self._iceberg_options(self._endpoint) if self._store else {}

    def _iceberg_options(self, endpoint: str) -> dict[str, str]:
        return {**self._lab.minio.iceberg_keys, "s3.endpoint": endpoint, "s3.region": self._lab.minio.region}

    def load(self, server: Sandur, name: str) -> tuple[Cost, bytes]:
        client, before = self._lab.client(server), self.requests()
        milliseconds, body = client.time("GET", f"/v1/default/{table_path(name)}")
        client.close()
        return Cost(milliseconds, self.requests() - before), body

    def checked_load(self, server: Sandur, name: str, table: Delta) -> Cost:
        """The answer must have the table's version, and its manifest list the table's count of files."""
        cost, body = self.load(server, name)
        metadata = json.loads(body)["metadata"]
        check(metadata["properties"]["delta-version"] == str(table.version), f"Stale: {metadata['properties']}")
        current = next(each for each in metadata["snapshots"] if each["snapshot-id"] == metadata["current-snapshot-id"])
        files = PyArrowFileIO(self._iceberg_options(server.minio.endpoint) if server.minio else {})
        manifests = read_manifest_list(files.new_input(current["manifest-list"]))
        listed = sum((each.added_files_count or 0) + (each.existing_files_count or 0) for each in manifests)
        check(listed == table.files, f"The manifests list {listed} files of {table.files}")
        return cost


def wait_for_footers(server: Sandur) -> None:
    """Until the background check of the server's one linked table is over, and has found nothing."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        (log,) = server.call("GET", f"{WAREHOUSE}/conversions")["conversions"]
        check(log["status"] == "succeeded" and time.monotonic() < deadline, f"Footers weren't checked: {log}")
        if log["footers"]["verified"] == log["footers"]["total"]:
            return check(not log["notes"], f"The table isn't exact: {log}")
        time.sleep(0.1)
