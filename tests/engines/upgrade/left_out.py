"""Tables of which 0.1.0 left a column out. With its binary, `python -m upgrade.left_out` stores them."""

import io
import json
from collections.abc import Callable
from contextlib import closing
from datetime import time
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness.minio import Minio
from harness.sandur import ADMIN_SECRET, Sandur
from upgrade import sources
from upgrade.checks import field_ids
from upgrade.make import stores
from upgrade.site import ARCHIVES, BUCKET, Site

ARCHIVE = ARCHIVES / "0.1.0/columns-left-out.tar.xz"

DELTA_ROWS: dict[str, list[dict[str, Any]]] = {
    "old.mapped": [{"id": 1, "tags": ["a", "b"], "name": "one"}, {"id": 2, "tags": None, "name": "two"}],
    "old.void": [{"id": 1, "nothing": None, "name": "one"}],
}
ICEBERG_TABLE = "old.times"
ICEBERG_ROWS_AS_DELTA = [{"id": 1, "at": 3_600_000_000}]


def _column(name: str, kind: Any, mapped_id: int | None = None) -> dict[str, Any]:
    mapping = {"delta.columnMapping.id": mapped_id, "delta.columnMapping.physicalName": f"col-{mapped_id}"}
    return {"name": name, "type": kind, "nullable": True, "metadata": mapping if mapped_id else {}}


def _metadata(columns: list[dict[str, Any]], configuration: dict[str, str]) -> dict[str, Any]:
    _, action = sources.delta_head(protocol={}, partition_by=[])
    schema = json.dumps({"type": "struct", "fields": columns})
    return {"metaData": {**action["metaData"], "schemaString": schema, "configuration": configuration}}


def _add(minio: Minio, table: str, rows: pa.Table) -> dict[str, Any]:
    file = io.BytesIO()
    pq.write_table(rows, file, store_schema=False)
    minio.client.put_object(Bucket=BUCKET, Key=f"{table}/rows.parquet", Body=file.getvalue())
    add = {"path": "rows.parquet", "partitionValues": {}, "size": file.tell(), "modificationTime": 1}
    return {"add": {**add, "dataChange": True}}


def _link_mapped(server: Sandur, minio: Minio) -> None:
    """As Spark writes it: its file has ids on the columns, and none inside the array."""
    rows = pa.Table.from_pylist(DELTA_ROWS["old.mapped"])
    ids = [2, 5, 7]
    stored = [
        pa.field(f"col-{n}", kind, metadata={"PARQUET:field_id": str(n)})
        for n, kind in zip(ids, rows.schema.types, strict=True)
    ]
    types = ["long", {"type": "array", "elementType": "string", "containsNull": True}, "string"]
    mapping = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "7"}
    actions = [
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        _metadata(list(map(_column, rows.column_names, types, ids)), mapping),
        _add(minio, "mapped", pa.table(rows.columns, schema=pa.schema(stored))),
    ]
    sources.commit_to_delta(minio, "mapped", 0, actions)
    server.link("old.mapped", f"s3://{BUCKET}/mapped")


def _link_void(server: Sandur, minio: Minio) -> None:
    """With a column dropped, a translation that began again would give other field ids."""
    first = _metadata([_column("gone", "long"), _column("id", "long")], {})
    sources.commit_to_delta(minio, "void", 0, [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}, first])
    server.link("old.void", f"s3://{BUCKET}/void")
    server.load("old.void")
    second = _metadata([_column("id", "long"), _column("nothing", "void"), _column("name", "string")], {})
    rows = pa.Table.from_pylist(DELTA_ROWS["old.void"]).drop_columns("nothing")
    sources.commit_to_delta(minio, "void", 1, [second, _add(minio, "void", rows)])


def make(minio: Minio, start_sandur: Callable[..., Sandur]) -> None:
    with closing(Site(minio, start_sandur)) as site:
        server = site.start(admin_secret=ADMIN_SECRET)
        # Without settings of its own, since MinIO will have another port.
        server.call("POST", "/admin/v1/connections", {"name": "bucket", "url": f"s3://{BUCKET}"})
        _link_mapped(server, minio)
        _link_void(server, minio)
        rows = pa.table({"id": [1], "at": [time(1)]})
        site.catalog(server).create_table(ICEBERG_TABLE, rows.schema).append(rows)
        for name in (*DELTA_ROWS, ICEBERG_TABLE):
            codes = [note["code"] for note in server.conversion(name)["notes"]]
            assert any(code.endswith("left-out") for code in codes), f"This release left nothing out of {name}"
        site.facts["admin"] = server.credential
        site.facts["field-ids"] = {name: field_ids(server.load(name)["metadata"]) for name in DELTA_ROWS}
        server.stop()
        site.gather()
        site.pack(ARCHIVE)


if __name__ == "__main__":
    with stores() as (minio, start_sandur):
        make(minio, start_sandur)
