"""Events and their subscriptions, the audit log, and what the background check has found."""

import base64
import hmac
import json
from functools import partial
from typing import Any

import pyarrow as pa
from deltalake import write_deltalake

from harness.process import wait_until
from harness.sandur import WAREHOUSE, table_path
from upgrade import exchanges, peers
from upgrade.checks import Checks
from upgrade.recorder import ADMIN, DAY, ROWS, V1, Recorder
from upgrade.site import BUCKET, Site

ONE_HEALTH_PASS = (f"--health-interval-seconds={DAY}", "--health-tables-per-second=1000")
HEALTH_PASSES = ("--health-interval-seconds=1", "--health-tables-per-second=1000")


def store_failed_subscriptions(recorder: Recorder) -> None:
    for name, status in (("stopped", 410), ("failing", 503)):
        recorder.change("POST", f"{ADMIN}/subscriptions", {"name": name, "url": f"{peers.URL}/hook/{status}"})
    recorder.watch(f"{ADMIN}/subscriptions")


def wait_for_failed_subscriptions(recorder: Recorder) -> None:
    def have_failed() -> bool:
        listed = recorder.server.call("GET", f"{ADMIN}/subscriptions")["subscriptions"]
        return all(subscription["status"] == subscription["name"] for subscription in listed)

    wait_until(have_failed, "the subscriptions to fail")


def store_waiting_subscription(recorder: Recorder) -> None:
    scope = {"types": ["sandur.table.created"], "warehouse": "default", "namespace": ["queued"]}
    made = recorder.change("POST", f"{ADMIN}/subscriptions", {"name": "next", "url": f"{peers.URL}/hook/200", **scope})
    recorder.facts["webhook-secret"] = made["secret"]


def check_waiting_events_are_delivered(checks: Checks) -> None:
    created = [event for event in checks.facts["events"] if event["type"] == "sandur.table.created"]
    waiting = [event["id"] for event in created if event["data"]["namespace"] == ["queued"]]
    deliveries = checks.site.peers.deliveries
    wait_until(lambda: len(deliveries) >= len(waiting) > 0, "the webhooks")
    key = base64.b64decode(checks.facts["webhook-secret"].removeprefix("whsec_"))
    for event, (headers, body) in zip(waiting, deliveries, strict=False):
        signature = hmac.digest(key, f"{event}.{headers['webhook-timestamp']}.{body}".encode(), "sha256")
        assert json.loads(body)["id"] == event
        assert headers["webhook-signature"] == f"v1,{base64.b64encode(signature).decode()}"


def store_events(recorder: Recorder) -> None:
    """The last has no position yet, unless the log is read after this."""
    page = recorder.server.call("GET", f"{ADMIN}/events")
    assert not page["has-more"]
    recorder.facts["events"] = exchanges.without_fields(page["events"], ("time",))
    recorder.server.call("POST", f"{V1}/namespaces/queued/properties", {"updates": {"last": "change"}})


def check_events(checks: Checks) -> None:
    stored, events = checks.facts["events"], checks.server.call("GET", f"{ADMIN}/events")["events"]
    assert exchanges.fields_of(stored, events[: len(stored)]) == stored
    [last] = checks.server.call("GET", f"{ADMIN}/events?after={stored[-1]['id']}&limit=1")["events"]
    assert (last["type"], last["subject"]) == ("sandur.namespace.updated", "queued")


def store_audit_records(recorder: Recorder) -> None:
    server, as_analyst = recorder.server, {"Authorization": f"Bearer {recorder.facts['analyst']['tokens']['lasting']}"}
    assert server.request("GET", f"{V1}/{table_path('upkeep.tidy')}", headers=as_analyst).status_code == 404
    assert server.request("GET", f"{ADMIN}/clients", headers=as_analyst).status_code == 403
    analyst = server.call("GET", f"{ADMIN}/me", headers=as_analyst)["id"]
    recorder.facts["audit"] = {}
    for query in (
        "warehouse=default&namespace=sales&table=orders",
        "actor=analyst",
        f"actor-id={analyst}&outcome=denied",
    ):
        records = server.call("GET", f"{ADMIN}/audit?{query}")["records"]
        assert records, query
        recorder.facts["audit"][query] = exchanges.without_fields(records, ("last-time",))


def check_audit_records(checks: Checks) -> None:
    for query, stored in checks.facts["audit"].items():
        records = checks.server.call("GET", f"{ADMIN}/audit?{query}&pageSize=1000")["records"]
        assert exchanges.fields_of(stored, records[-len(stored) :]) == stored, query


def check_events_have_expired(checks: Checks) -> None:
    route = f"{ADMIN}/events?after={checks.facts['events'][0]['id']}"
    wait_until(lambda: "events-expired" in checks.server.request("GET", route).text, "the events to expire")


def store_subjects_of_health(recorder: Recorder) -> None:
    minio, gone = recorder.site.minio, f"{BUCKET}-gone"
    minio.client.create_bucket(Bucket=gone)
    recorder.change("POST", f"{ADMIN}/connections", {"name": "gone", "url": f"s3://{gone}", "read-only": True})
    minio.client.delete_bucket(Bucket=gone)

    location = f"s3://{BUCKET}/watched"
    for row in ROWS[:2]:
        write_deltalake(location, pa.Table.from_pylist([row]), mode="append", storage_options=minio.deltalake_options)
    recorder.link("linked.watched", location)
    recorder.server.load("linked.watched")
    recorder.watch(f"{WAREHOUSE}/health", without=("details", "remedy"))


def wait_for_findings(recorder: Recorder) -> None:
    query = "SELECT f.topic FROM health_findings f LEFT JOIN entries e ON e.id = f.entry_id WHERE"
    for finding in (
        "f.topic = 'connection' AND f.problem IS NOT NULL",
        "f.topic = 'folder'",
        "f.topic = 'source' AND e.name = 'watched'",
        "f.topic = 'files' AND f.memory <> 'null'",
    ):
        wait_until(partial(recorder.site.values, f"{query} {finding}"), finding)


def delete_watched_commit(site: Site) -> None:
    """What is left is a valid log, so only the stored state shows the damage."""
    site.minio.client.delete_object(Bucket=BUCKET, Key=f"watched/_delta_log/{1:020}.json")


def check_deleted_commit_is_found(checks: Checks) -> None:
    def report_of_damage() -> Any:
        report = checks.server.call("GET", f"{WAREHOUSE}/health")
        problems = [
            problem for table in report["tables"] if table["name"] == "watched" for problem in table["problems"]
        ]
        return "commit-deleted" in [problem["code"] for problem in problems] and report

    report = wait_until(report_of_damage, "the deleted commit to be found")
    assert [connection["name"] for connection in report["connections"]] == ["gone"]
