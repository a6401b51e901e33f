"""The console's pages, for a very large namespace and a very long history."""

import html
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from urllib.parse import urlencode

import requests

from benches import loads, managed
from benches.figures import Figure, Target, check
from benches.lab import Client, Lab, medians_in_turns
from harness.sandur import WAREHOUSE, Sandur

TARGET = Target(300, is_absolute=True)
FEW_SNAPSHOTS = 100
MAX_SAMPLES = 9
MAX_PAGE = 1000
ROWS_IN_COMMIT = 100_000
WAREHOUSE_PAGE = "/console/warehouses/default"


@dataclass(frozen=True)
class Screen:
    name: str
    scale: str
    client: Client
    answers: dict[str, list[str]]
    """Each path that a browser asks for, with texts that its answer must hold."""

    def time(self) -> float:
        total = 0.0
        for path, texts in self.answers.items():
            milliseconds, body = self.client.time("GET", path)
            page = body.decode()
            check(all(text in page for text in texts), f"{path} lacks some of {texts[:3]}")
            total += milliseconds
        return total


def pages(lab: Lab) -> Iterator[Figure]:
    large = _screens(lab, lab.size.many_tables, lab.size.snapshots)
    small = _screens(lab, lab.size.few_tables, FEW_SNAPSHOTS)
    for ours, baseline in zip(large, small, strict=True):
        at_large, at_small = medians_in_turns(min(lab.size.samples, MAX_SAMPLES), ours.time, baseline.time)
        yield Figure(f"Console: {ours.name} {ours.scale}", at_large, "ms", baseline.scale, at_small, TARGET)


def _screens(lab: Lab, tables: int, snapshots: int) -> list[Screen]:
    server, route = loads.with_tables(lab, tables)
    table = WAREHOUSE_PAGE + managed.register(server, snapshots).removeprefix("/v1/default")
    below = route.removeprefix("/v1/default").removesuffix("/tables")
    namespace, listing = WAREHOUSE_PAGE + below, WAREHOUSE + below
    token = _middle_token(server, listing, tables)
    first, middle = (_names_after(server, listing, after) for after in ("", token))
    wanted = max(middle, key=len)
    newest, rows = str(managed.snapshot_id(snapshots)), f"{snapshots * ROWS_IN_COMMIT:,}"

    client = lab.cleanup.enter_context(closing(Client(server.url, {"Cookie": _session_cookie(server)})))
    among, at = f"among {tables:,} tables", f"at {snapshots:,} snapshots"
    return [
        Screen("Home", among, client, {"/console/": ["Sign out"]}),
        Screen("first page", among, client, {namespace: _links(first)}),
        Screen("middle page", among, client, {f"{namespace}?{urlencode({'after': token})}": _links(middle)}),
        Screen("search", among, client, {f"{WAREHOUSE_PAGE}/search?q={wanted[-12:]}": _links([wanted])}),
        Screen("Overview", at, client, {table: [newest, rows]}),
        Screen("History", at, client, {f"{table}/history": [newest], f"{table}/history/chart": [f"{rows} at the end"]}),
        Screen("Formats", at, client, {f"{table}/formats": [newest, "Not converted yet"]}),
    ]


def _middle_token(server: Sandur, route: str, count: int) -> str:
    token, step = "", min(count // 2, MAX_PAGE)
    for _ in range(count // 2 // step):
        token = server.call("GET", route, params={"pageToken": token, "pageSize": step})["next-page-token"]
    return token


def _names_after(server: Sandur, route: str, token: str) -> list[str]:
    page = server.call("GET", route, params={"pageToken": token, "pageSize": loads.PAGE})
    return [item["name"] for item in page["items"]]


def _links(tables: list[str]) -> list[str]:
    return [f'/tables/{name}"' for name in tables]


def _session_cookie(server: Sandur) -> str:
    url = f"{server.url}/console/sign-in"
    client, _, secret = server.credential.partition(":")
    with requests.Session() as browser:
        token = html.unescape(re.findall(r'name="form-token" value="([^"]*)"', browser.get(url, timeout=60).text)[0])
        form = {"form-token": token, "client": client, "secret": secret}
        answer = browser.post(url, form, allow_redirects=False, timeout=60)
        check(answer.status_code == 303, f"Signing in answered {answer.status_code}")
        return "; ".join(f"{cookie.name}={cookie.value}" for cookie in browser.cookies)
