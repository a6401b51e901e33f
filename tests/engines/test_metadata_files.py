"""Other writers' metadata files are registered and committed to with nothing lost, or refused by cause."""

import gzip
import json
import re

import pytest

from harness.corpus import read_index
from harness.sandur import error_message

INVALID = {
    "TableMetadataUnsupportedVersion.json": "version",
    "TableMetadataV1MissingSchemaType.json": "type",
    "TableMetadataV2CurrentSchemaNotFound.json": "schema.*2",
    "TableMetadataV2MissingLastPartitionId.json": "last-partition-id",
    "TableMetadataV2MissingPartitionSpecs.json": "partition-specs",
    "TableMetadataV2MissingSchemas.json": "schemas",
    "TableMetadataV2MissingSortOrder.json": "sort-orders",
    "ViewMetadataInvalidCurrentSchema.json": "schema.*1234",
    "ViewMetadataInvalidCurrentVersion.json": "version.*1234",
    "ViewMetadataMissingCurrentVersion.json": "current-version-id",
    "ViewMetadataMissingLocation.json": "location",
}
PATH_FIELDS = {"manifest-list", "manifests", "metadata-file", "statistics-path"}
IMPLIED_VALUES = [("current-snapshot-id", -1), ("sequence-number", 0)]
UNKNOWN_FIELD = {"x-from-a-later-writer": {"kept": [1, "two"]}}


@pytest.fixture(scope="module")
def server(start_lasting_sandur):
    return start_lasting_sandur()


def relocated(value, folder, field=None):
    """Metadata with every path moved into `folder`."""
    if isinstance(value, dict):
        return {key: relocated(item, folder, key) for key, item in value.items()}
    if isinstance(value, list):
        return [relocated(item, folder, field) for item in value]
    if field == "location":
        return f"file://{folder}"
    if field in PATH_FIELDS:
        return f"file://{folder}/metadata/{value.rsplit('/', 1)[-1]}"
    return value


def register(server, source, folder, kind):
    """Registers a relocated copy of a file. Returns the copy's JSON, the answer and the new entry's route."""
    compressed = ".gz." in source.name
    content = gzip.decompress(source.read_bytes()) if compressed else source.read_bytes()
    metadata = relocated(json.loads(content), folder) | UNKNOWN_FIELD
    content = json.dumps(metadata).encode()
    copy = folder / "metadata" / ("v1.gz.metadata.json" if compressed else "v1.metadata.json")
    copy.parent.mkdir(parents=True)
    copy.write_bytes(gzip.compress(content) if compressed else content)

    server.connect(folder.parent, read_only=False)
    namespace = f"/v1/default/namespaces/{server.new_namespace()}"
    route = f"{namespace}/register-view" if kind == "views" else f"{namespace}/register"
    answer = server.request("POST", route, {"name": "t", "metadata-location": f"file://{copy}"})
    return metadata, answer, f"{namespace}/{kind}/t"


def losses(before, after, path=""):
    """Where `after` lacks or changes something of `before`. It may add fields, and leave out implied ones."""
    if isinstance(before, dict) and isinstance(after, dict):
        return [loss for key, item in before.items() for loss in losses(item, after.get(key), f"{path}/{key}")]
    if isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        return [loss for index, item in enumerate(before) for loss in losses(item, after[index], f"{path}/{index}")]
    if path.endswith("snapshot-id") and before is not None and before >= 2**63:
        before -= 2**64  # An id that overflows a long keeps its 64 bits.
    implied = before in ([], {}) or (path.rsplit("/", 1)[-1], before) in IMPLIED_VALUES
    return [] if before == after or (implied and after is None) else [f"{path}: {before!r} became {after!r}"]


def assert_written_back_whole(server, source, folder, kind="tables"):
    before, answer, route = register(server, source, folder, kind)
    assert answer.ok, answer.text
    update = {"action": "set-properties", "updates": {"touched": "yes"}}
    committed = server.call("POST", route, {"requirements": [], "updates": [update]})
    with open(committed["metadata-location"].removeprefix("file://"), "rb") as file:
        content = file.read()
    after = json.loads(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)

    assert after["properties"]["touched"] == "yes"
    if kind == "tables":
        assert after["metadata-log"].pop()["metadata-file"] == answer.json()["metadata-location"]
        del before["last-updated-ms"]
        if before["format-version"] > 1 and "schema" in before:  # Only version 1 writes this copy.
            assert any(not losses(before["schema"], schema) for schema in after["schemas"])
            del before["schema"]
    lost = losses(before, after)
    assert not lost, "\n".join(lost)


def test_a_metadata_file_is_written_back_whole_or_refused_by_cause(server, corpus, metadata_file, tmp_path):
    source = corpus.folder / "iceberg-metadata" / metadata_file
    kind = "views" if "View" in metadata_file else "tables"
    if metadata_file not in INVALID:
        assert_written_back_whole(server, source, tmp_path / "t", kind)
        return
    _, answer, route = register(server, source, tmp_path / "t", kind)
    cause = re.sub(r"file:\S+", "", error_message(answer))
    assert re.search(INVALID[metadata_file], cause)
    assert server.request("HEAD", route).status_code == 404


def test_a_real_tables_metadata_is_written_back_whole(server, corpus, iceberg_table, tmp_path):
    current = read_index(corpus.source, "iceberg")[iceberg_table]["state"]
    assert_written_back_whole(server, corpus.folder / "iceberg" / iceberg_table / current, tmp_path / "t")
