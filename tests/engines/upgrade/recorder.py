"""Makes changes to a catalog, and notes in `site.facts` what must hold of them."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any

from harness import paths
from harness.process import wait_until
from harness.sandur import ADMIN_SECRET, WAREHOUSE, table_path
from upgrade import exchanges, peers
from upgrade.site import Site

ADMIN, V1 = "/admin/v1", "/v1/default"
ODD_NAME = "冰 'q' \"d\" \\ %;--"
SCHEMA = {"type": "struct", "schema-id": 0, "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
ROWS = [{"id": 1, "name": "one"}, {"id": 2, "name": ODD_NAME}, {"id": 3, "name": "three"}]
COLUMNS = "columns=id:long,name:string"
HOUR, DAY, CENTURY = 3600, 86400, 100 * 365 * 86400


def admin_path(table: str) -> str:
    return f"{WAREHOUSE}/{table_path(table)}"


def identifier(table: str) -> dict[str, Any]:
    *namespace, name = table.split(".")
    return {"namespace": namespace, "name": name}


class Recorder:
    def __init__(self, site: Site, *flags: str) -> None:
        self.site, self.facts = site, site.facts
        self.facts.update(
            {
                "version": paths.binary_version(),
                "admin": f"admin:{ADMIN_SECRET}",
                "flags": peers.OIDC_FLAGS,
                "rows": {},
                "jobs": {},
                "rows-after-jobs": {},
            }
        )
        self.exchanges: list[dict[str, Any]] = []
        # Unpacked, these Delta tables are converted anew, so a load has another answer.
        self.delta_on_disk: set[str] = set()
        self.server = site.start(*flags, admin_secret=ADMIN_SECRET)

    def change(self, method: str, path: str, body: Any = None, *, status: int | None = None) -> Any:
        """Leaves a receipt, or for rows a record of the key, which a repeat must find."""
        headers = {} if "producer=" in path else {"Idempotency-Key": f"key-{len(self.exchanges)}"}
        exchange = {
            "method": method,
            "path": path,
            "body": None if body is None else json.dumps(body),
            "headers": headers,
        }
        answer = exchanges.send(self.server, exchange)
        assert answer.status_code == status if status else answer.ok, f"{method} {path}: {answer.text}"
        self.exchanges.append({**exchange, "first-status": answer.status_code})
        return answer.json() if answer.content else None

    def watch(self, *routes: str, without: tuple[str, ...] = ()) -> None:
        """Their answers must stay the same, but for the fields in `without`."""
        for route in routes:
            self.exchanges.append({"method": "GET", "path": route, "body": None, "headers": {}, "without": without})

    def watch_refusal(self, method: str, path: str) -> None:
        self.exchanges.append({"method": method, "path": path, "body": None, "headers": {}, "first-status": 400})

    def note_answers(self) -> None:
        for table in self.facts["rows"]:
            self.server.load(table)  # So that no answer below changes the conversion log.
            if table not in self.delta_on_disk:
                self.watch(f"{V1}/{table_path(table)}")
        for exchange in self.exchanges:
            answer = exchanges.send(self.server, exchange)
            first_status = exchange.pop("first-status", 200)
            assert answer.status_code == first_status, f"{exchange}: {answer.text}"
            exchange["answer"] = exchanges.lasting_part(answer, exchange.pop("without", ()))
        self.facts["exchanges"] = self.exchanges

    def job(self, path: str, body: Any = None, status: str = "succeeded") -> Any:
        job = self.change("POST", f"{path}?wait=true", body)
        assert job["status"] == status, job
        self.watch(f"{ADMIN}/jobs/{job['id']}")
        return job

    def queue(self, path: str, body: Any, result: Any, **options: Any) -> None:
        """The job must succeed once the catalog is opened, with these fields in its result."""
        self.facts["jobs"][self.server.call("POST", path, body, **options)["id"]] = result

    def note_queued(self, kind: str, result: Any) -> None:
        """As `queue`, for the one job of this kind, whose id no answer gives."""
        query = f"SELECT id FROM jobs WHERE kind = '{kind}' AND finished_at IS NULL"
        [job] = wait_until(lambda: self.site.values(query), f"a {kind} job")
        self.facts["jobs"][job] = result

    @contextmanager
    def unanswered(self, method: str, path: str, body: Any = None) -> Iterator[None]:
        """Sends a request, and hangs up when the block ends."""
        with closing(HTTPConnection("127.0.0.1", self.server.port)) as connection:
            content = None if body is None else json.dumps(body)
            connection.request(method, path, content, {"Authorization": f"Bearer {self.server.token}"})
            yield

    def post_rows(self, table: str, rows: list[dict[str, Any]], query: str = "") -> None:
        self.change("POST", f"{admin_path(table)}/rows?{query}", rows)
        self.facts["rows"].setdefault(table, []).extend(rows)

    def post_unnoted(self, table: str, rows: list[dict[str, Any]], query: str = "") -> None:
        """For rows that won't stay."""
        self.server.call("POST", f"{admin_path(table)}/rows?{query}", rows)

    def link(self, table: str, location: str, **options: Any) -> None:
        options = {name.replace("_", "-"): value for name, value in options.items()}
        self.change("POST", f"{WAREHOUSE}/shortcuts", {**identifier(table), "location": location, "options": options})
