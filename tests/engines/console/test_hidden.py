"""A client with few grants learns no hidden name from any page, whichever screens there are."""

import re
import shutil
from contextlib import closing

import pytest

from harness.crawler import Crawler
from harness.paths import CHECKOUT
from harness.sandur import WAREHOUSE, table_path

# Each thing that the client must not learn of has a name of its own. The crawler searches for their common part.
THINGS = "warehouse namespace child table view delta dropped column connection import client role token key hook"
HIDDEN = [f"covert{thing}" for thing in THINGS.split()]
TYPED = "overt"
NO_SUCH_PAGE = "The console has no page at this address"
VARYING = re.compile(r'name="form-token" value="[^"]*"|<time .*?</time>')


def add_rows(server, table, column="id"):
    server.call("POST", f"{WAREHOUSE}/{table_path(table)}/rows", [{column: 1}])


def add_view(server, namespace, name):
    query = {"type": "sql", "dialect": "spark", "sql": "SELECT 1 AS id"}
    version = {"version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": []}
    schema = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": True}]}
    view = {"name": name, "schema": schema, "view-version": {**version, "representations": [query]}}
    server.call("POST", f"/v1/default/namespaces/{namespace}/views", view)


def fill_catalog(server, folder):
    """Returns the ids of hidden things."""

    def post(path, body):
        return server.call("POST", path if path.startswith("/") else f"/admin/v1/{path}", body)

    for levels in (["shared"], ["shared", "covertchild"], ["own"], ["covertnamespace"]):
        post("/v1/default/namespaces", {"namespace": levels})
    for table in ("shared.seen", "shared.coverttable", "shared.covertdropped", "own.notes"):
        add_rows(server, table)
    add_rows(server, "covertnamespace.t", "covertcolumn")
    add_view(server, "shared", "covertview")
    add_view(server, "own", "totals")
    server.call("DELETE", f"/v1/default/{table_path('shared.covertdropped')}")

    for table in ("orders", "covertdelta"):
        shutil.copytree(CHECKOUT / "examples/lake/orders", folder / "lake" / table)
    post("connections", {"name": "covertconnection", "url": f"file://{folder}", "read-only": False})
    post(f"{WAREHOUSE}/shortcuts", {"namespace": ["lake"], "location": f"file://{folder}/lake"})
    server.load("lake.orders")
    post("warehouses", {"name": "covertwarehouse", "location": f"file://{folder}/second"})
    post(f"{WAREHOUSE}/imports", {"name": "covertimport", "connection": "covertconnection"})

    post("roles", {"name": "covertrole"})
    post("grants", {"role": "covertrole", "level": "read", "warehouse": "default"})
    post("clients", {"name": "covertclient", "roles": ["covertrole"]})
    post("clients/covertclient/tokens", {"name": "coverttoken"})
    post("clients/covertclient/keys", {"name": "covertkey"})
    post("subscriptions", {"name": "coverthook", "url": f"{server.url}/hook", "types": ["sandur.mirror.stopped"]})

    schedule = post(f"{WAREHOUSE}/schedules", {"namespace": ["shared"], "every-seconds": 86400, "vacuum": {}})
    source, target = ({"namespace": ["shared"], "name": name} for name in ("seen", "coverttable"))
    comparison = post(f"{WAREHOUSE}/comparisons?wait=true", {"source": source, "target": target, "key": ["id"]})
    return [schedule["id"], comparison["id"]]


def add_neighbour(server):
    """Reads one table of each format, and manages one namespace. Returns its credential."""
    server.call("POST", "/admin/v1/roles", {"name": "neighbours"})
    for grant in (
        {"level": "read", "namespace": ["shared"], "table": "seen"},
        {"level": "read", "namespace": ["lake"], "table": "orders"},
        {"level": "manage", "namespace": ["own"]},
    ):
        server.call("POST", "/admin/v1/grants", {"role": "neighbours", "warehouse": "default", **grant})
    client = server.call("POST", "/admin/v1/clients", {"name": "neighbour", "roles": ["neighbours"]})
    return f"neighbour:{client['client-secret']}"


def names_in(visit, names):
    return {name for name in names if name in visit.html or name in visit.text}


def faults_of(visit, hidden):
    """A page may repeat what its own address says."""
    faults = [f"shows {name}" for name in names_in(visit, hidden) if name not in visit.url]
    if visit.status == 500 or NO_SUCH_PAGE in visit.text:
        faults.append(f"answers {visit.status}")
    return [f"{visit.method} {visit.url} {fault}" for fault in faults]


@pytest.fixture
def crawler_of(open_console):
    def signed_in(server, credential):
        console = open_console(server, credential)
        return closing(Crawler(console.url, console.page.context.cookies(), TYPED))

    return signed_in


def test_a_client_with_few_grants_sees_no_hidden_name_by_any_link_form_or_address(crawler_of, start_sandur, tmp_path):
    server = start_sandur("--allow-outbound=127.0.0.1")
    hidden = HIDDEN + fill_catalog(server, tmp_path)
    credential = add_neighbour(server)

    with crawler_of(server, server.credential) as admin:
        everything = list(admin.crawl(admin.open(admin.root)))
    faults = [fault for visit in everything for fault in faults_of(visit, [])]
    # Otherwise the client's crawl would prove nothing about a name.
    assert set().union(*(names_in(visit, hidden) for visit in everything)) == set(hidden)

    with crawler_of(server, credential) as client:
        shown = list(client.crawl(client.open(client.root)))
        opened = {visit.url.removeprefix(client.root) for visit in shown if visit.status == 200}
        assert {f"warehouses/default/{table_path(name)}" for name in ("shared.seen", "lake.orders")} <= opened
        assert "warehouses/default/namespaces/own/grants" in opened
        faults += [f"{visit.url} is offered, but not allowed" for visit in shown if visit.status == 403]

        for url in sorted({visit.url for visit in everything} - {visit.url for visit in shown}):
            visit = client.open(url)
            shown.append(visit)
            if "covert" not in url:
                continue
            absent = client.open(url.replace("covert", "absent"))
            pages = [VARYING.sub("", page.html).replace("covert", "absent") for page in (visit, absent)]
            if visit.status != absent.status or (visit.status >= 400 and pages[0] != pages[1]):
                faults.append(f"{url} is not answered like what doesn't exist")

        # Only those shown so far, since each new namespace has a form for another. The client may revoke its own
        # grant, so that comes last.
        forms = sorted(client.forms, key=lambda form: "/grants/revoke" in form.action)
        assert len(forms) >= 5
        for form in forms:
            shown += client.crawl(client.submit(form))

    faults += [fault for visit in shown for fault in faults_of(visit, hidden)]
    assert not faults, "\n".join(faults)
