"""Warehouses, clients, roles, grants and subscriptions."""

import json
import threading
from datetime import datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow as pa
import pytest
import requests
from botocore.exceptions import ClientError
from playwright.sync_api import expect
from pyiceberg.exceptions import NoSuchTableError, OAuthError

from harness import manual
from harness.browser import namespace_page, table_page
from harness.clients import pyiceberg_catalog, read_delta
from harness.delta_readers import Endpoint
from harness.process import wait_until

ORDERS = pa.table({"id": [1, 2, 3]})
PODS = {"issuer": "https://kubernetes.default.svc", "subject": "system:serviceaccount:bi:reports"}


@pytest.fixture(scope="module")
def server(start_lasting_sandur):
    """With two tables in `sales`, and roles and clients that no test changes."""
    server = start_lasting_sandur("--allow-outbound=127.0.0.1")
    catalog = pyiceberg_catalog(server)
    catalog.create_namespace("sales")
    for table in ("orders", "salaries"):
        catalog.create_table(f"sales.{table}", ORDERS.schema).append(ORDERS)
    for role, level, place in (
        ("auditors", "read", {}),
        ("sales-pipeline", "write", {"namespace": ["sales"]}),
        ("sales-owners", "manage", {"namespace": ["sales"]}),
    ):
        server.call("POST", "/admin/v1/roles", {"name": role})
        server.call("POST", "/admin/v1/grants", {"role": role, "level": level, "warehouse": "default", **place})
    server.call("POST", "/admin/v1/clients", {"name": "airflow", "roles": ["auditors", "sales-pipeline"]})
    return server


@pytest.fixture
def admin(open_console, server):
    return open_console(server, server.credential)


def field(console, label):
    return console.main.get_by_label(label, exact=True)


def shown(console, label):
    return console.main.get_by_role("region", name=label, exact=True).inner_text()


def remove(console, what, name):
    console.link("Remove").click()
    console.page.get_by_label("to confirm").fill(name)
    console.check(f"admin-remove-{what}", quick=True)
    console.button(f"Remove {what}").click()
    expect(console.notice).to_have_text(f"Removed the {what} {name}")


def new_client(server, name, role):
    secret = server.call("POST", "/admin/v1/clients", {"name": name, "roles": [role]})["client-secret"]
    return f"{name}:{secret}"


def rows_for(server, credential, table):
    return pyiceberg_catalog(server, {"credential": credential}).load_table(table).scan().to_arrow()


def test_a_new_client_reads_exactly_what_its_new_role_was_granted_until_that_is_revoked(admin, server):
    admin.open("roles")
    admin.link("New role").click()
    field(admin, "Name").fill("analysts")
    field(admin, "Claim values").fill("/bi\n Data Analysts \n")
    field(admin, "Subjects").fill(PODS["subject"])
    admin.button("Create role").click()
    expect(admin.error).to_contain_text("Expected an issuer, a space and a subject")
    admin.check("admin-new-role-refused")
    field(admin, "Subjects").fill(f"{PODS['issuer']} {PODS['subject']}")
    admin.button("Create role").click()
    expect(admin.notice).to_have_text("Created the role analysts")
    role = {"name": "analysts", "claim-values": ["/bi", "Data Analysts"], "subjects": [PODS]}
    assert role in server.call("GET", "/admin/v1/roles")["roles"]

    admin.link("New grant").click()
    field(admin, "Part of a name").fill("s")
    admin.button("Find").click()
    admin.check("admin-grant-search", quick=True)
    admin.link("sales.orders").click()
    expect(field(admin, "Role")).to_have_value("analysts")
    admin.button("Give grant").click()
    expect(admin.row("analysts")).to_contain_text("Read")
    expect(admin.row("auditors")).to_contain_text("Inherited")
    admin.check("admin-table-grants")

    admin.open("clients")
    admin.link("New client").click()
    field(admin, "Name").fill("airflow")
    admin.main.get_by_role("checkbox", name="analysts").check()
    admin.button("Create client").click()
    expect(admin.error).to_contain_text("Client already exists")
    admin.check("admin-new-client-refused")
    field(admin, "Name").fill("notebooks")
    admin.button("Create client").click()
    secret = shown(admin, "Client secret")
    admin.link("Done").click()
    expect(admin.link("analysts")).to_be_visible()
    assert secret not in admin.page.content()

    credential = f"notebooks:{secret}"
    assert rows_for(server, credential, "sales.orders") == ORDERS
    assert pyiceberg_catalog(server, {"credential": credential}).list_tables("sales") == [("sales", "orders")]
    with pytest.raises(NoSuchTableError):
        rows_for(server, credential, "sales.salaries")

    admin.link("analysts").click()
    expect(admin.link("notebooks")).to_be_visible()
    admin.check("admin-role")
    admin.link("Edit").click()
    field(admin, "Claim values").fill("/finance")
    admin.check("admin-role-holders", quick=True)
    admin.button("Save").click()
    expect(admin.notice).to_have_text("Saved who holds analysts")
    assert {**role, "claim-values": ["/finance"]} in server.call("GET", "/admin/v1/roles")["roles"]

    admin.open("grants")
    admin.check("admin-grants")
    field(admin, "Role").select_option("analysts")
    admin.button("Filter").click()
    expect(admin.row("auditors")).to_have_count(0)
    admin.link("Revoke the grant of analysts on sales.orders").click()
    expect(admin.main).to_contain_text("This revokes the read grant on the table sales.orders")
    admin.check("admin-revoke-grant", quick=True)
    admin.button("Revoke grant").click()
    expect(admin.main).to_contain_text("No grants to show")
    with pytest.raises(NoSuchTableError):
        rows_for(server, credential, "sales.orders")

    admin.open("roles/analysts")
    remove(admin, "role", "analysts")
    admin.check("admin-roles")
    assert server.call("GET", "/admin/v1/clients/notebooks")["roles"] == []


def test_a_clients_key_token_secret_and_roles_work_until_they_are_ended(admin, server):
    first = new_client(server, "dashboards", "auditors")
    admin.open("clients")
    admin.check("admin-clients")
    admin.link("dashboards").click()

    admin.link("New key").click()
    field(admin, "Name").fill("power-bi")
    admin.check("admin-new-key", quick=True)
    admin.button("Create key").click()
    gateway = Endpoint(*(shown(admin, label) for label in ("Endpoint", "Access key id", "Secret access key")))
    admin.check("admin-key-secret")
    assert read_delta("s3://default/sales/orders", options=gateway.options)["id"] == ORDERS["id"]
    admin.link("Done").click()

    admin.link("New token").click()
    field(admin, "Name").fill("grafana")
    admin.check("admin-new-token", quick=True)
    field(admin, "Lifetime").fill("90")
    admin.button("Create token").click()
    bearer = {"Authorization": f"Bearer {shown(admin, 'Token')}"}
    assert requests.get(f"{server.url}/admin/v1/me", headers=bearer, timeout=60).json()["name"] == "dashboards"
    admin.link("Done").click()
    expect(admin.row("power-bi")).to_contain_text(gateway.key)
    admin.check("admin-client")
    [token] = server.call("GET", "/admin/v1/clients/dashboards/tokens")["tokens"]
    lifetime = datetime.fromisoformat(token["expires-at"]) - datetime.fromisoformat(token["created-at"])
    assert round(lifetime / timedelta(hours=1)) == 90 * 24

    for what, name in (("token", "grafana"), ("key", "power-bi")):
        admin.link(f"Revoke the {what} {name}").click()
        admin.check(f"admin-revoke-{what}", quick=True)
        admin.button(f"Revoke {what}").click()
        expect(admin.notice).to_have_text(f"Revoked the {what} {name}")
    assert requests.get(f"{server.url}/admin/v1/me", headers=bearer, timeout=60).status_code == 401
    with pytest.raises(ClientError, match="revoked"):
        gateway.boto().list_buckets()

    def rotate(overlap):
        admin.link("Rotate secret").click()
        admin.check("admin-rotate-secret", quick=True)
        field(admin, "Overlap").fill(overlap)
        admin.button("Rotate secret").click()
        secret = shown(admin, "Client secret")
        admin.link("Done").click()
        return f"dashboards:{secret}"

    rotate("1")
    assert rows_for(server, first, "sales.orders") == ORDERS
    last = rotate("")
    with pytest.raises(OAuthError):
        rows_for(server, first, "sales.orders")
    assert rows_for(server, last, "sales.orders") == ORDERS

    admin.link("Edit roles").click()
    expect(admin.main.get_by_role("checkbox", name="auditors")).to_be_checked()
    admin.check("admin-client-roles", quick=True)
    admin.main.get_by_role("checkbox", name="auditors").uncheck()
    admin.button("Save roles").click()
    expect(admin.main).to_contain_text("It has no role")
    with pytest.raises(NoSuchTableError):
        rows_for(server, last, "sales.orders")

    remove(admin, "client", "dashboards")
    with pytest.raises(OAuthError):
        rows_for(server, last, "sales.orders")


def test_whoever_manages_a_namespace_gives_grants_in_it_and_makes_their_own_keys(open_console, server):
    server.call("POST", "/admin/v1/roles", {"name": "payroll"})
    reader = new_client(server, "payslips", "payroll")
    owner = open_console(server, new_client(server, "maria", "sales-owners"))
    owner.open(f"{namespace_page('sales')}/grants")
    expect(owner.row("sales-pipeline")).to_contain_text("Write")
    expect(owner.row("auditors")).to_have_count(0)
    owner.check("admin-namespace-grants", quick=True)

    owner.open(f"{table_page('sales.salaries')}/grants")
    field(owner, "Role").fill("payrol")
    owner.button("Give grant").click()
    expect(owner.error).to_contain_text("Role does not exist: payrol")
    field(owner, "Role").fill("payroll")
    owner.button("Give grant").click()
    expect(owner.row("payroll")).to_contain_text("sales.salaries")
    assert rows_for(server, reader, "sales.salaries") == ORDERS

    owner.open("clients/maria")
    expect(owner.link("Rotate secret")).to_have_count(0)
    owner.check("admin-own-keys", quick=True)
    owner.link("New key").click()
    field(owner, "Name").fill("laptop")
    owner.button("Create key").click()
    key_id = shown(owner, "Access key id")
    assert [key["access-key-id"] for key in server.call("GET", "/admin/v1/clients/maria/keys")["keys"]] == [key_id]


def test_editing_changes_nothing_that_the_form_has_no_field_for(admin, server):
    server.call("POST", "/admin/v1/roles", {"name": "odd", "claim-values": ["two\nlines"]})
    admin.open("roles/odd/holders")
    expect(admin.error).to_contain_text("this form would lose")
    server.call("DELETE", "/admin/v1/roles/odd")

    spec = {"types": ["sandur.table.co*"], "warehouse": "planned", "namespace": ["a.b", " c"], "table": "t "}
    server.call("POST", "/admin/v1/subscriptions", {"name": "archive", "url": f"{server.url}/old", **spec})
    admin.open("subscriptions/archive/edit")
    admin.check("admin-edit-subscription", quick=True)
    field(admin, "URL").fill(f"{server.url}/new")
    admin.button("Save").click()
    expect(admin.notice).to_have_text("Saved archive")
    saved = server.call("GET", "/admin/v1/subscriptions/archive")
    assert saved == {**saved, **spec, "url": f"{server.url}/new"}


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.end_headers()


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as listener:
        listener.received, listener.status = [], 410
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        yield listener
        listener.shutdown()


def test_a_stopped_subscription_is_started_again_and_signs_with_the_secret_that_was_shown(admin, server, receiver):
    catalog, route = pyiceberg_catalog(server), "/admin/v1/subscriptions/refresh-reports"
    table = catalog.create_table(f"{server.new_namespace()}.t", ORDERS.schema)
    admin.open("subscriptions")
    admin.link("New subscription").click()
    field(admin, "Name").fill("refresh-reports")
    field(admin, "URL").fill(f"http://127.0.0.1:{receiver.server_port}/hook")
    field(admin, "sandur.table.committed").check()
    field(admin, "Warehouse").select_option("default")
    field(admin, "Namespace").fill(table.name()[0])
    admin.check("admin-new-subscription")
    admin.button("Create subscription").click()
    secret = shown(admin, "Signing secret")

    catalog.create_table((table.name()[0], "other"), ORDERS.schema)
    table.append(ORDERS)
    wait_until(lambda: server.call("GET", route)["status"] == "stopped", "the receiver's refusal")
    admin.open("subscriptions")
    expect(admin.row("refresh-reports")).to_contain_text("StoppedThe receiver answered 410")
    admin.check("admin-subscriptions")
    admin.link("refresh-reports").click()
    expect(admin.button("Start again")).to_be_visible()
    admin.check("admin-subscription-stopped")

    receiver.status = 204
    admin.button("Start again").click()
    expect(admin.main).to_contain_text("Active")
    wait_until(lambda: len(receiver.received) == 2, "the event to come again")
    defined = {}
    exec(manual.block("docs/events.md#check-the-signature").text, defined)
    for headers, body in receiver.received:
        assert defined["is_from_sandur"](secret, headers, body)
        event = json.loads(body)
        assert event["type"] == "sandur.table.committed"
        assert event["data"]["version"] == str(table.current_snapshot().snapshot_id)

    remove(admin, "subscription", "refresh-reports")
    assert server.request("GET", route).status_code == 404


def test_a_warehouse_is_created_on_a_connection_and_removed_once_it_is_empty(admin, server, tmp_path):
    connection = server.connect(tmp_path, read_only=False)
    admin.link("New warehouse").click()
    field(admin, "Connection").select_option(connection)
    field(admin, "Name").fill("Finance")
    admin.button("Create warehouse").click()
    expect(admin.error).to_contain_text("valid bucket name")
    admin.check("admin-new-warehouse", quick=True)
    field(admin, "Name").fill("finance")
    admin.button("Create warehouse").click()
    expect(admin.notice).to_have_text("Created the warehouse finance")

    catalog = pyiceberg_catalog(server, {"warehouse": "finance"})
    catalog.create_namespace("books")
    assert catalog.create_table("books.t", ORDERS.schema).location().startswith(f"file://{tmp_path}/finance/")

    admin.open(f"connections/{connection}/grants")
    field(admin, "Role").select_option("sales-pipeline")
    admin.main.get_by_role("radio", name="Write").check()
    admin.button("Give grant").click()
    expect(admin.row("sales-pipeline")).to_be_visible()
    admin.check("admin-connection-grants", quick=True)
    [grant] = server.call("GET", f"/admin/v1/grants?connection={connection}")["grants"]
    assert (grant["role"], grant["level"]) == ("sales-pipeline", "write")

    admin.open("warehouses")
    admin.link("Settings of finance").click()
    expect(admin.link(connection)).to_be_visible()
    admin.check("admin-warehouse-settings")
    admin.link("Remove").click()
    admin.page.get_by_label("to confirm").fill("finance")
    admin.button("Remove warehouse").click()
    expect(admin.error).to_contain_text("is not empty")
    admin.check("admin-remove-warehouse-refused")

    catalog.drop_table("books.t")
    catalog.drop_namespace("books")
    admin.page.get_by_label("to confirm").fill("finance")
    admin.button("Remove warehouse").click()
    expect(admin.notice).to_have_text("Removed the warehouse finance")
    assert server.request("GET", "/admin/v1/warehouses/finance").status_code == 404
