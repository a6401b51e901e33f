"""Tables that other systems wrote, for a stored catalog to link and import."""

import json
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.catalog.memory import InMemoryCatalog
from pyroaring import BitMap64

from harness.minio import Minio
from upgrade.site import BUCKET, LAKE

# More than a conversion indexes in its state file.
MANY_FILES = 1030
MANY_FOLDER = LAKE / "many"
VECTOR = MANY_FOLDER / "vector.bin"


def write_iceberg(folder: Path, rows: list[dict[str, Any]]) -> None:
    catalog, table = InMemoryCatalog("other", warehouse=folder.as_uri()), pa.Table.from_pylist(rows)
    catalog.create_namespace("old")
    catalog.create_table("old.t", table.schema, location=folder.as_uri()).append(table)


def commit_to_delta(minio: Minio, table: str, version: int, actions: list[dict[str, Any]]) -> None:
    text = "".join(json.dumps(action) + "\n" for action in actions)
    minio.client.put_object(Bucket=BUCKET, Key=f"{table}/_delta_log/{version:020}.json", Body=text.encode())


def delta_head(*columns: str, protocol: dict[str, Any], partition_by: list[str]) -> list[dict[str, Any]]:
    fields = [{"name": name, "type": "long", "nullable": True, "metadata": {}} for name in columns]
    metadata = {
        "id": "5fba94ed-9794-4965-ba6e-6ee3c0d22af9",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": partition_by,
        "configuration": {},
    }
    return [{"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **protocol}}, {"metaData": metadata}]


def file_of_many(n: int) -> Path:
    return MANY_FOLDER / f"{n}.parquet"


def write_many(minio: Minio) -> None:
    """A Delta table whose partition `n` has the ids 1 and 2, but for a vector that deletes id 1 where `n` is 0.

    Its files are links to one on local disk, so that they pack small and need no upload.
    """
    MANY_FOLDER.mkdir(parents=True)
    pq.write_table(pa.table({"id": [1, 2]}), file_of_many(0))
    for n in range(1, MANY_FILES):
        os.link(file_of_many(0), file_of_many(n))
    bitmap = struct.pack("<I", 1681511377) + BitMap64([0]).serialize()
    VECTOR.write_bytes(struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap)))
    commit_first_of_many(minio, "many", MANY_FILES)


def add_of_many(n: int) -> dict[str, Any]:
    add = {"path": file_of_many(n).as_uri(), "partitionValues": {"n": str(n)}, "stats": '{"numRecords": 2}'}
    return {**add, "size": file_of_many(n).stat().st_size, "modificationTime": 1, "dataChange": True}


def commit_first_of_many(minio: Minio, table: str, files: int) -> None:
    """Makes a Delta table of the first files that `write_many` wrote."""
    adds = [add_of_many(n) for n in range(files)]
    [size] = struct.unpack_from(">I", VECTOR.read_bytes(), 1)
    adds[0]["deletionVector"] = {
        "storageType": "p",
        "pathOrInlineDv": VECTOR.as_uri(),
        "offset": 1,
        "sizeInBytes": size,
        "cardinality": 1,
    }
    protocol = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    head = delta_head("id", "n", protocol=protocol, partition_by=["n"])
    commit_to_delta(minio, table, 0, head + [{"add": add} for add in adds])
