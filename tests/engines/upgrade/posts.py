"""What posts of rows and of files leave in a folder that no managed table owns."""

from pyiceberg.table import StaticTable

from harness.process import wait_until
from upgrade.checks import Checks, assert_rows
from upgrade.recorder import ADMIN, COLUMNS, ROWS, Recorder, admin_path
from upgrade.site import LAKE

NAME, FOLDER = "sales.in-folder", LAKE / "in-folder"
KEPT_METADATA_FILES = 21


def _is_emptied(version: int) -> bool:
    return (FOLDER / f"metadata/v{version}.metadata.json").stat().st_size == 0


def store_folder_table(recorder: Recorder) -> None:
    """With enough commits that its first metadata file is emptied."""
    rows = [{"id": 0, "name": "none"}] * KEPT_METADATA_FILES
    for row in rows:
        recorder.post_unnoted(NAME, [row], f"{COLUMNS}&layout=folder&location={FOLDER.as_uri()}")
    recorder.facts["rows"][NAME] = rows
    recorder.post_rows(NAME, ROWS)
    wait_until(lambda: _is_emptied(1), "a metadata file to be emptied")


def check_folder_table_goes_on(checks: Checks) -> None:
    hint, new = FOLDER / "metadata/version-hint.text", {"id": 4, "name": "four"}
    version = int(hint.read_text()) + 1
    assert not _is_emptied(version - KEPT_METADATA_FILES)
    checks.server.call("POST", f"{admin_path(NAME)}/rows", [new])
    assert int(hint.read_text()) == version
    table = StaticTable.from_metadata(f"{FOLDER.as_uri()}/metadata/v{version}.metadata.json")
    assert_rows(table.scan().to_arrow(), [*checks.facts["rows"][NAME], new], NAME)
    wait_until(lambda: _is_emptied(version - KEPT_METADATA_FILES), "the next metadata file to be emptied")


def store_empty_directory(recorder: Recorder) -> None:
    parent = f"{ADMIN}/connections/bucket/files/uploads"
    recorder.server.call("PUT", f"{parent}/empty?directory")
    recorder.watch(f"{parent}?list&recursive", without=("last-modified", "etag"))
