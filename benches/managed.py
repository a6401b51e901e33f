"""Managed tables with long histories, registered from a metadata file that is written directly."""

import json
import random
import time
import uuid
from typing import Any

from benches.figures import check
from harness.process import unique_name
from harness.sandur import Sandur

SCHEMA = {
    "type": "struct",
    "schema-id": 0,
    "fields": [{"id": n, "name": f"column_{n}", "required": False, "type": "long"} for n in range(1, 11)],
}


def snapshot_id(sequence: int) -> int:
    return random.Random(sequence).getrandbits(62)


def snapshot(location: str, sequence: int, time_ms: int) -> dict[str, Any]:
    """An append as Spark records it. Loads and commits don't open its manifest list, so there is none."""
    added = {"data-files": 4, "records": 100_000, "files-size": 4_000_000}
    summary = {
        "operation": "append",
        "spark.app.id": "local-1700000000000",
        **{f"added-{name}": str(count) for name, count in added.items()},
        "changed-partition-count": "1",
        **{f"total-{name}": str(count * sequence) for name, count in added.items()},
        **{f"total-{name}": "0" for name in ("delete-files", "position-deletes", "equality-deletes")},
    }
    return {
        "sequence-number": sequence,
        "snapshot-id": snapshot_id(sequence),
        **({"parent-snapshot-id": snapshot_id(sequence - 1)} if sequence > 1 else {}),
        "timestamp-ms": time_ms,
        "summary": summary,
        "manifest-list": f"{location}/metadata/snap-{snapshot_id(sequence)}-1-{uuid.uuid4()}.avro",
        "schema-id": 0,
    }


def metadata(location: str, schema: dict[str, Any], snapshots: list[dict[str, Any]]) -> bytes:
    newest = snapshots[-1]
    document = {
        "format-version": 2,
        "table-uuid": str(uuid.uuid4()),
        "location": location,
        "last-sequence-number": newest["sequence-number"],
        "last-updated-ms": newest["timestamp-ms"],
        "last-column-id": len(schema["fields"]),
        "current-schema-id": 0,
        "schemas": [schema],
        "default-spec-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "last-partition-id": 999,
        "default-sort-order-id": 0,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "properties": {},
        "current-snapshot-id": newest["snapshot-id"],
        "refs": {"main": {"snapshot-id": newest["snapshot-id"], "type": "branch"}},
        "snapshots": snapshots,
        "snapshot-log": [{key: each[key] for key in ("timestamp-ms", "snapshot-id")} for each in snapshots],
        "metadata-log": [],
    }
    return json.dumps(document, separators=(",", ":")).encode()


def register(server: Sandur, snapshots: int, name: str = "t") -> str:
    """Makes a table on MinIO, and returns its route."""
    location = f"{server.warehouse}/{unique_name('table')}"
    start = int(time.time() - snapshots) * 1000
    history = [snapshot(location, n, start + n * 1000) for n in range(1, snapshots + 1)]
    file = f"{location}/metadata/00000-{uuid.uuid4()}.metadata.json"
    assert server.minio
    server.minio.client.put_object(**_bucket_and_key(file), Body=metadata(location, SCHEMA, history))
    namespace = f"/v1/default/namespaces/{server.new_namespace()}"
    server.call("POST", f"{namespace}/register", {"name": name, "metadata-location": file})
    return f"{namespace}/tables/{name}"


def checked_load(server: Sandur, route: str, snapshots: int) -> tuple[bytes, str]:
    """The answer and its ETag."""
    answer = server.request("GET", route, headers={"Accept-Encoding": "identity"})
    check(answer.ok and len(answer.json()["metadata"]["snapshots"]) == snapshots, f"Wrong load: {answer.text[:500]}")
    return answer.content, answer.headers["ETag"]


def stored_metadata(server: Sandur, route: str) -> bytes:
    """The table's current file, straight from the store."""
    assert server.minio
    file = server.call("GET", route)["metadata-location"]
    return bytes(server.minio.client.get_object(**_bucket_and_key(file))["Body"].read())


def _bucket_and_key(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}
