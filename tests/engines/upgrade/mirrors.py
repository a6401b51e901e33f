"""Adopted tables, and mirrors that have failed or ended."""

from typing import Any

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from deltalake.exceptions import DeltaError

from harness.clients import read_delta
from harness.delta_readers import mirror_route
from harness.sandur import table_path
from upgrade import sources
from upgrade.checks import Checks, assert_rows, local
from upgrade.recorder import COLUMNS, DAY, HOUR, ROWS, V1, Recorder, admin_path
from upgrade.site import BUCKET, LAKE

PARTITIONED: list[dict[str, Any]] = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]


def store_adopted_table(recorder: Recorder) -> None:
    rows, retention = pa.Table.from_pylist(PARTITIONED), {"delta.deletedFileRetentionDuration": "interval 9 days"}
    write_deltalake(LAKE / "adopted", rows, partition_by=["name"], configuration=retention)
    recorder.server.link("linked.adopted", LAKE / "adopted")
    recorder.job(f"{admin_path('linked.adopted')}/adopt", {"poll-seconds": HOUR})
    recorder.facts["rows"]["linked.adopted"] = PARTITIONED


def queue_adoption(recorder: Recorder) -> None:
    name, folder = "queued.adopted", LAKE / "to-adopt"
    write_deltalake(folder, pa.Table.from_pylist(ROWS), configuration={"delta.appendOnly": "true"})
    recorder.server.link(name, folder)
    options = {"give-up": ["append-only"], "poll-seconds": HOUR}
    recorder.queue(f"{admin_path(name)}/adopt", options, {"mirror": {"status": "succeeded", "poll-seconds": HOUR}})
    recorder.facts["rows-after-jobs"][name] = ROWS


def check_adopted_table_goes_on(checks: Checks) -> None:
    name, folder, new = "linked.adopted", LAKE / "adopted", {"id": 3, "name": "c"}
    rows = checks.facts["rows"][name]
    checks.server.call("POST", f"{admin_path(name)}/rows", [new])
    checks.server.call("PUT", mirror_route(name))
    assert_rows(read_delta(folder), [*rows, new], f"the mirror of {name}")
    assert_rows(read_delta(folder, 0), rows, f"{name} before its adoption")
    with pytest.raises(DeltaError, match="sandurReadOnly"):
        write_deltalake(folder, pa.Table.from_pylist([new]), mode="append")
    vacuum = checks.server.call("POST", f"{admin_path(name)}/vacuum?wait=true", {"dry-run": True})
    assert vacuum["result"]["retention-seconds"] == 9 * DAY


def store_failed_and_stopped_mirrors(recorder: Recorder) -> None:
    server, minio, location = recorder.server, recorder.site.minio, f"s3://{BUCKET}/stalled"
    write_deltalake(location, pa.Table.from_pylist(ROWS), storage_options=minio.deltalake_options)
    recorder.link("linked.stalled", location)
    server.call("PUT", mirror_route("linked.stalled"), {"poll-seconds": HOUR, "on-failure": "refuse"})
    add = {"path": "absent.parquet", "size": 100, "partitionValues": {}, "modificationTime": 1, "dataChange": True}
    sources.commit_to_delta(minio, "stalled", 1, [{"add": add}])
    assert "file-missing" in server.request("PUT", mirror_route("linked.stalled")).text
    recorder.watch(mirror_route("linked.stalled"))
    recorder.facts["stalled-rows"] = ROWS

    recorder.post_rows("sales.unmirrored", ROWS, COLUMNS)
    recorder.facts["stopped-mirror"] = server.call("PUT", mirror_route("sales.unmirrored"))
    server.call("DELETE", mirror_route("sales.unmirrored"))


def check_failed_and_stopped_mirrors_start_again(checks: Checks) -> None:
    remove = {"path": "absent.parquet", "deletionTimestamp": 1, "dataChange": True}
    sources.commit_to_delta(checks.site.minio, "stalled", 2, [{"remove": remove}])
    rows = checks.iceberg_mirror("linked.stalled").scan().to_arrow()
    assert_rows(rows, checks.facts["stalled-rows"], "the mirror that had failed")

    stopped = checks.facts["stopped-mirror"]
    with pytest.raises(DeltaError, match="mirror-stopped"):
        read_delta(local(stopped["location"]))
    assert int(checks.server.call("PUT", mirror_route("sales.unmirrored"))["version"]) > int(stopped["version"])
    rows = read_delta(local(stopped["location"]))
    assert_rows(rows, checks.facts["rows"]["sales.unmirrored"], "the mirror that had stopped")


def queue_end_of_mirror(recorder: Recorder) -> None:
    recorder.facts["ending-mirror"] = recorder.server.call("PUT", mirror_route("sales.reborn"))["location"]
    recorder.server.call("DELETE", f"{V1}/{table_path('sales.reborn')}")
    recorder.note_queued("end-mirror", None)


def check_mirror_has_ended(checks: Checks) -> None:
    with pytest.raises(DeltaError, match="table-dropped"):
        read_delta(local(checks.facts["ending-mirror"]))
