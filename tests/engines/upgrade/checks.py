"""What must hold of a stored catalog, whichever release made it and however it got here."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, write_deltalake
from pyiceberg.table import StaticTable

from harness import paths
from harness.clients import query_delta, read_delta
from harness.delta_readers import Endpoint, mirror_route
from harness.process import wait_until
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, Sandur, table_path
from upgrade import exchanges, sources
from upgrade.site import BUCKET, Site

V1 = "/v1/default"
# The fields of a conversion log that are about the source, and not about the attempt.
OF_THE_SOURCE = ("namespace", "name", "gateway-path", "source-version", "converted-version", "error")


def local(location: str) -> Path:
    return Path(location.removeprefix("file://"))


def assert_rows(actual: pa.Table, expected: list[dict[str, Any]], what: str) -> None:
    assert_same_rows(actual, pa.Table.from_pylist(expected), what)


def field_ids(metadata: dict[str, Any]) -> dict[str, int]:
    [schema] = [schema for schema in metadata["schemas"] if schema["schema-id"] == metadata["current-schema-id"]]
    return {field["name"]: field["id"] for field in schema["fields"]}


class Checks:
    def __init__(self, site: Site, server: Sandur) -> None:
        self.site, self.facts, self.server = site, site.facts, server
        self.catalog = site.catalog(server)

    def answers_are_the_same(self) -> None:
        for exchange in self.facts["exchanges"]:
            answer = exchanges.send(self.server, exchange)
            expected = {**exchange["answer"], "body": self.expected_body(exchange)}
            actual = exchanges.fields_of(expected, exchanges.lasting_part(answer))
            assert actual == expected, f"{exchange['method']} {exchange['path']}: {answer.text[:500]}"

    def expected_body(self, exchange: dict[str, Any]) -> Any:
        """What 0.1.0 converted is converted again at its first load, which makes a new log and metadata file."""
        body = exchange["answer"]["body"]
        if self.facts["version"] != "0.1.0" or exchange["method"] != "GET":
            return body
        if exchange["path"] == f"{WAREHOUSE}/conversions":
            return {"conversions": [{field: log[field] for field in OF_THE_SOURCE} for log in body["conversions"]]}
        if exchange["path"] in [f"{V1}/{table_path(name)}" for name in self.facts["as-iceberg"]]:
            return {"metadata": {key: value for key, value in body["metadata"].items() if key != "last-updated-ms"}}
        return body

    def signs_in(self, secret: str) -> bool:
        form = {"grant_type": "client_credentials", "client_id": "analyst", "client_secret": secret}
        return self.server.request("POST", "/v1/oauth/tokens", data=form).ok

    def load_status(self, table: str, token: str) -> int:
        headers = {"Authorization": f"Bearer {token}"}
        return self.server.request("GET", f"{V1}/{table_path(table)}", headers=headers).status_code

    def gateway(self, name: str = "lasting") -> Endpoint:
        key = self.facts["analyst"]["keys"][name]
        return Endpoint(self.server.gateway_url, key["access-key-id"], key["secret-access-key"])

    def credentials_sign_in(self, has_new_key: bool = False) -> None:
        analyst = self.facts["analyst"]
        assert all(map(self.signs_in, analyst["secrets"].values()))
        for name, token in analyst["tokens"].items():
            expected = (401, 401) if has_new_key and name == "session" else (200, 404)
            assert (self.load_status("sales.orders", token), self.load_status("upkeep.tidy", token)) == expected, name

    def a_plan_goes_on(self) -> None:
        """Only on the release that made it."""
        plan, route = self.facts["plan"], f"{V1}/{table_path('sales.eu.events')}/tasks"
        if paths.binary_version() != self.facts["version"]:
            assert self.server.request("POST", route, {"plan-task": plan["plan-tasks"][0]}).status_code == 404
            return
        pages = [plan]
        for page in pages:
            pages += [self.server.call("POST", route, {"plan-task": task}) for task in page.get("plan-tasks") or []]
        assert sum(len(page.get("file-scan-tasks") or []) for page in pages) == 2

    def rows_are(self, tables: dict[str, list[dict[str, Any]]]) -> None:
        for name, rows in tables.items():
            assert_rows(self.catalog.load_table(name).scan().to_arrow(), rows, name)

    def finished(self, job: str) -> Any:
        return self.server.call("GET", f"/admin/v1/jobs/{job}?wait=true")

    def waiting_work_gets_done(self) -> None:
        for job, result in self.facts["jobs"].items():
            expected, actual = {"status": "succeeded", "result": result}, self.finished(job)
            assert exchanges.fields_of(expected, actual) == expected, actual
        if self.facts["version"] == "0.1.0":  # Its background check of footers is gone.
            with self.site.database() as database:
                statuses = database.execute("SELECT status FROM jobs WHERE kind = 'verify-footers'").fetchall()
            assert statuses == [("cancelled",)]
        self.rows_are(self.facts["rows-after-jobs"])
        for route, outcome in self.facts["scheduled"].items():
            self.schedule_takes_a_turn(route, outcome)
        wait_until(lambda: not local(self.facts["dropped"]["purged"]["location"]).exists(), "the purge")

    def schedule_takes_a_turn(self, route: str, outcome: dict[str, Any]) -> None:
        [stored] = [
            it["answer"]["body"] for it in self.facts["exchanges"] if (it["method"], it["path"]) == ("GET", route)
        ]

        def new_run() -> Any:
            run = self.server.call("GET", route)["last-run"]
            return run["job"] != stored["last-run"]["job"] and run

        run = wait_until(new_run, f"a turn of {route}")
        assert exchanges.fields_of(outcome, run) == outcome, run

    def a_staged_table_commits_and_a_dropped_one_comes_back(self) -> None:
        staged = self.facts["staged"]
        updates = [
            {"action": "assign-uuid", "uuid": staged["table-uuid"]},
            {"action": "add-schema", "schema": staged["schemas"][0]},
            {"action": "set-current-schema", "schema-id": -1},
            {"action": "add-spec", "spec": staged["partition-specs"][0]},
            {"action": "set-default-spec", "spec-id": -1},
            {"action": "add-sort-order", "sort-order": staged["sort-orders"][0]},
            {"action": "set-default-sort-order", "sort-order-id": -1},
            {"action": "set-location", "location": staged["location"]},
        ]
        commit = {"requirements": [{"type": "assert-create"}], "updates": updates}
        created = self.server.call("POST", f"{V1}/{table_path('sales.staged')}", commit)
        assert created["metadata"]["location"] == staged["location"]

        dropped = self.facts["dropped"]["dropped"]
        self.server.call("POST", f"{WAREHOUSE}/dropped-tables/{dropped['id']}/restore")
        self.rows_are({"sales.dropped": dropped["rows"]})

    def assert_one_more_snapshot(self, name: str, before: dict[str, Any]) -> None:
        after = self.server.load(name)["metadata"]
        assert after["table-uuid"] == before["table-uuid"]
        assert after["snapshots"][:-1] == before["snapshots"]
        assert after["snapshots"][-1]["parent-snapshot-id"] == before["current-snapshot-id"]

    def delta_as_iceberg_goes_on(self) -> None:
        for name, before in self.facts["as-iceberg"].items():
            assert field_ids(self.server.load(name)["metadata"]) == field_ids(before), name
        name, new = "linked.delta", {"id": 5, "name": "five"}
        before, rows = self.facts["as-iceberg"][name], self.facts["rows"][name]
        options = self.site.minio.deltalake_options
        write_deltalake(f"s3://{BUCKET}/delta", pa.Table.from_pylist([new]), mode="append", storage_options=options)
        self.assert_one_more_snapshot(name, before)
        table = self.catalog.load_table(name)
        assert_rows(table.scan().to_arrow(), [*rows, new], name)
        assert_rows(table.scan(snapshot_id=before["current-snapshot-id"]).to_arrow(), rows, f"{name} as it was")

        assert_rows(self.iceberg_mirror(name).scan().to_arrow(), [*rows, new], f"the mirror of {name}")

    def iceberg_mirror(self, name: str) -> StaticTable:
        """Brought up to date."""
        mirror = self.server.call("PUT", mirror_route(name))
        file = f"{mirror['location']}/metadata/v{mirror['version']}.metadata.json"
        return StaticTable.from_metadata(file, self.catalog.properties)

    def a_large_delta_table_finds_its_files_by_the_stored_index(self) -> None:
        name, many = "many.files", self.facts["many"]
        assert self.server.conversion(name)["footers"] == {"verified": many["files"], "total": many["files"]}
        before = self.server.load(name)["metadata"]
        assert before["current-snapshot-id"] == many["metadata"]["current-snapshot-id"]
        remove = {"path": sources.file_of_many(1).as_uri(), "deletionTimestamp": 1, "dataChange": True}
        sources.commit_to_delta(self.site.minio, "many", 1, [{"remove": remove}])
        self.assert_one_more_snapshot(name, before)
        rows = [{"id": 2, "n": 0}, {"id": 1, "n": 2}, {"id": 2, "n": 2}]
        assert_rows(self.catalog.load_table(name).scan("n < 3").to_arrow(), rows, name)

    def iceberg_as_delta_goes_on(self) -> None:
        # One table with each key, so that both sign in.
        for key, (name, stored) in zip(self.facts["analyst"]["keys"], self.facts["as-delta"].items(), strict=True):
            options, version = self.gateway(key).options, int(stored["delta-version"])
            rows = self.facts["rows"][name]
            new = {**rows[0], "id": 99}
            table = DeltaTable(stored["gateway-path"], storage_options=options)
            table_id = table.metadata().id
            # A log with column mapping starts again without it.
            restarts = "column-mapping" in [note["code"] for note in stored["notes"]]
            assert table.version() > version if restarts else table.version() == version
            assert "delta.columnMapping.mode" not in table.metadata().configuration
            version = table.version()
            self.server.call("POST", f"{WAREHOUSE}/{table_path(name)}/rows", [new])

            table.update_incremental()
            assert (table.version(), table.metadata().id) == (version + 1, table_id)
            assert_rows(query_delta(table, "SELECT * FROM t"), [*rows, new], f"{name} as Delta")
            assert_rows(read_delta(stored["gateway-path"], version, options), rows, f"{name} as it was")
            commit = local(self.server.conversion(name)["latest-metadata"]).read_text().splitlines()
            assert [kind for line in commit for kind in json.loads(line) if kind != "commitInfo"] == ["add"]
            if name == "sales.orders":
                mirror = self.server.call("PUT", mirror_route(name))
                assert_rows(read_delta(local(mirror["location"])), [*rows, new], f"the mirror of {name}")

    def imports_go_on(self) -> None:
        """After the source has had its new row."""
        route = f"{WAREHOUSE}/imports/copies"
        job = self.server.call("POST", f"{route}/refresh?wait=true")
        assert job["status"] == "succeeded", job
        self.rows_are({"imported.of-delta": [*self.facts["rows"]["linked.delta"], {"id": 5, "name": "five"}]})
        review = self.facts["refused-review"]
        answer = self.server.request(
            "POST", f"{route}/run?wait=true", {"review-id": review["review-id"], "namespace": ["x"]}
        )
        assert "unheardOf" in answer.text
