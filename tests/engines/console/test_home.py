"""Home and its remedies, activity, jobs, the audit log, one's own access, and the buttons of the browse pages."""

import re

import pyarrow as pa
from deltalake import write_deltalake
from playwright.sync_api import expect

from harness.browser import namespace_page
from harness.clients import pyiceberg_catalog
from harness.process import wait_until
from harness.sandur import WAREHOUSE, table_path

ROWS = pa.table({"id": [1, 2, 3]})
KEY_IN_DATA_FOLDER = {"SANDUR_SECRET_KEY": None}


def problem(console, table):
    return console.main.locator(".problem").filter(has_text=table)


def test_an_empty_catalog_gets_first_steps_and_damage_shows_with_no_reader(open_console, start_sandur, tmp_path):
    server, lake = start_sandur("--health-interval-seconds=1"), tmp_path / "lake"
    console = open_console(server, server.credential)
    console.page.get_by_role("link", name="Home", exact=True).click()
    expect(console.link("Link a table or a folder")).to_have_attribute("href", "./warehouses/default/link")
    console.check("home-first-steps")

    def tables(field):
        return [item[field] for item in server.call("GET", f"{WAREHOUSE}/namespaces/lake")["items"]]

    for name in ("customers", "orders", "orders"):
        write_deltalake(lake / name, ROWS, mode="append")
    server.connect(lake)
    server.call("POST", f"{WAREHOUSE}/shortcuts", {"namespace": ["lake"], "location": f"file://{lake}"})
    wait_until(lambda: tables("conversion") == ["succeeded"] * 2, "the conversions")
    wait_until(lambda: server.call("GET", "/admin/v1/health")["checked-at"], "a complete check")
    console.open()
    expect(console.main).to_contain_text("Nothing needs attention")
    expect(console.main).not_to_contain_text("First steps")

    commit = lake / "orders/_delta_log/00000000000000000001.json"
    commit.write_bytes(commit.read_bytes()[:-20])
    wait_until(lambda: server.call("GET", "/admin/v1/health")["tables"], "the damage to be found")
    console.open()
    expect(problem(console, "lake.orders").first).to_contain_text("damaged-commit")
    expect(problem(console, "lake.customers")).to_have_count(0)


def test_a_table_that_lost_a_file_is_mended_by_its_button_once_the_file_is_back(open_console, start_sandur, tmp_path):
    lake = tmp_path / "lake"
    for name in ("customers", "orders", "payments"):
        write_deltalake(lake / name, ROWS)
    server = start_sandur(f"--mount=lake={lake}")
    catalog, console = pyiceberg_catalog(server), open_console(server, server.credential)
    catalog.create_namespace("sales")
    catalog.create_table("sales.targets", ROWS.schema).append(ROWS)
    server.load("lake.orders")
    [file] = (lake / "payments").glob("*.parquet")
    file.rename(tmp_path / "lost")
    assert server.request("GET", f"/v1/default/{table_path('lake.payments')}").status_code == 400

    console.open(namespace_page("lake"))
    expect(console.row("customers")).to_contain_text("Not converted yet")
    expect(console.row("orders")).to_contain_text("Ready as Iceberg")
    expect(console.row("payments")).to_contain_text("Failed as Iceberg")
    console.main.get_by_text("More", exact=True).click()
    expect(console.link("Options")).to_have_attribute("href", f"./{namespace_page('lake')}/options")
    console.check("home-browse")

    console.open()
    expect(problem(console, "lake.payments")).to_contain_text(f"{file.name} is part of the table but does not exist")
    expect(console.main).to_contain_text("Sandur could not convert lake.payments")
    console.check("home-problems")
    console.button("Convert again").click()
    expect(console.main).to_contain_text("could not be converted")

    (tmp_path / "lost").rename(file)
    console.link("Back").click()
    console.button("Convert again").click()
    expect(console.page.locator("[data-announce]")).to_have_text("Succeeded")
    expect(console.main).to_contain_text("Table lake.payments")
    console.link("Back").click()
    expect(console.main).to_contain_text("Sandur can convert lake.payments again")
    expect(console.main.locator(".problem")).to_have_count(0)
    assert catalog.load_table("lake.payments").scan().to_arrow()["id"].to_pylist() == [1, 2, 3]


def test_home_follows_running_jobs_and_their_list_is_filtered(open_console, start_sandur):
    server = start_sandur("--no-background-work", env=KEY_IN_DATA_FOLDER)
    catalog, console = pyiceberg_catalog(server), open_console(server, server.credential)
    catalog.create_namespace("sales")
    for name in ("orders", "returns"):
        catalog.create_table(f"sales.{name}", ROWS.schema).append(ROWS)
    orders, returns = (f"{WAREHOUSE}/{table_path(f'sales.{name}')}" for name in ("orders", "returns"))
    server.call("POST", f"{orders}/optimize")
    server.call("POST", f"{returns}/vacuum", {"dry-run": True})
    server.call("DELETE", f"/admin/v1/jobs/{server.call('POST', f'{orders}/fingerprint', {})['id']}")

    console.open()
    expect(console.main.locator(".running-jobs > li")).to_have_count(2)
    console.check("home-running-jobs")
    # This one runs jobs.
    start_sandur(data_dir=server.data_dir, env=KEY_IN_DATA_FOLDER)
    expect(console.main).to_contain_text("No job is running or queued")

    console.link("All jobs").click()
    expect(console.row("Vacuum")).to_contain_text("Table sales.returns, as a dry run")
    expect(console.row("Fingerprint")).to_contain_text("Cancelled")
    console.check("home-jobs")
    console.page.get_by_label("Status").select_option("Succeeded")
    console.main.get_by_text("More filters").click()
    for label, value in {"Warehouse": "default", "Namespace": "sales", "Table": "orders"}.items():
        console.main.get_by_label(label, exact=True).fill(value)
    console.button("Filter").click()
    expect(console.main.get_by_role("rowheader")).to_have_text(["Optimize"])
    console.link("Optimize").click()
    expect(console.heading).to_have_text("Optimize job")
    console.link("sales.orders").click()
    expect(console.heading).to_have_text("orders")


def test_what_a_client_did_shows_in_activity_and_audit_and_it_sees_its_own_grants(console, open_console):
    server, page, name = console.server, console.page, "outreach"
    catalog = pyiceberg_catalog(server)
    catalog.create_namespace(name)
    catalog.create_table(f"{name}.leads", ROWS.schema)
    catalog.rename_table(f"{name}.leads", f"{name}.contacts")
    server.call("POST", "/admin/v1/roles", {"name": "campaigners"})
    secret = server.call("POST", "/admin/v1/clients", {"name": "crm-sync", "roles": ["campaigners"]})["client-secret"]
    for level, on in [("read", {}), ("write", {"table": "contacts"})]:
        grant = {"role": "campaigners", "level": level, "warehouse": "default", "namespace": [name], **on}
        server.call("POST", "/admin/v1/grants", grant)
    table = pyiceberg_catalog(server, {"credential": f"crm-sync:{secret}"}).load_table(f"{name}.contacts")
    table.append(ROWS)

    client = open_console(server, f"crm-sync:{secret}")
    sidebar = client.page.get_by_role("navigation", name="Main")
    offered = ["Home", "Browse", "Search", "Activity", "Warehouses", "Connections", "Jobs"]
    expect(sidebar.get_by_role("link")).to_have_text(offered)
    client.page.get_by_role("link", name="crm-sync").click()
    expect(client.row(f"{name}.contacts")).to_contain_text(re.compile(r"Write\s*campaigners"))
    client.check("home-me")
    client.open("audit")
    expect(client.error).to_contain_text("Only an administrator")
    client.open(f"{namespace_page(name)}/drop")
    client.page.get_by_label("to confirm").fill(name)
    client.button("Drop namespace").click()
    expect(client.error).to_contain_text("has no manage grant")

    console.open(namespace_page(name))
    console.main.get_by_text("More", exact=True).click()
    console.link("Activity").click()
    lines = console.main.locator(".timeline .sentence")
    sentences = [
        f"crm-sync committed to {name}.contacts",
        f"admin renamed the table leads to {name}.contacts",
        f"admin created the table {name}.leads",
        f"admin created the namespace {name}",
    ]
    expect(lines).to_have_text(sentences)
    expect(console.main).to_contain_text(f"Version {table.current_snapshot().snapshot_id}")
    console.check("home-activity")
    page.get_by_label("Show").select_option("Commits")
    console.button("Filter").click()
    expect(lines).to_have_text(sentences[:1])

    console.open(f"audit?warehouse=default&namespace={name}")
    denied = console.main.get_by_role("row").filter(has_text="Denied")
    denied.get_by_text("Delete", exact=True).click()
    expect(denied.get_by_text(f"DELETE /v1/default/namespaces/{name}")).to_be_visible()
    console.check("home-audit")
    page.get_by_label("Actor", exact=True).fill("crm-sync")
    page.get_by_label("Table", exact=True).fill("contacts")
    page.get_by_label("From (UTC)").fill("2020-01-01T00:00")
    console.button("Filter").click()
    query = f"actor=crm-sync&warehouse=default&namespace={name}&table=contacts"
    records = server.call("GET", f"/admin/v1/audit?{query}")["records"]
    assert "change" in [record["kind"] for record in records]
    expect(console.main.get_by_role("rowheader")).to_have_count(len(records))
    page.get_by_label("Until (UTC)").fill("2020-01-02T00:00")
    console.button("Filter").click()
    expect(console.main).to_contain_text("No records match")


def test_a_view_is_renamed_and_dropped(console):
    catalog, name = pyiceberg_catalog(console.server), console.server.new_namespace()
    query = {"type": "sql", "dialect": "spark", "sql": "SELECT 1 AS one"}
    version = {"version-id": 1, "schema-id": 0, "timestamp-ms": 1, "summary": {}, "default-namespace": [name]}
    schema = {"type": "struct", "fields": [{"id": 1, "name": "one", "type": "int", "required": True}]}
    view = {"name": "draft", "schema": schema, "view-version": {**version, "representations": [query]}}
    console.server.call("POST", f"/v1/default/namespaces/{name}/views", view)

    console.open(f"{namespace_page(name)}/views/draft")
    console.main.get_by_text("Actions").click()
    console.link("Rename").click()
    console.page.get_by_label("New name").fill("totals")
    console.check("home-rename-view")
    console.button("Rename view").click()
    expect(console.heading).to_have_text("totals")
    assert catalog.list_views(name) == [(name, "totals")]

    console.main.get_by_text("Actions").click()
    console.link("Drop").click()
    console.page.get_by_label("to confirm").fill("totals")
    console.check("home-drop-view")
    console.button("Drop view").click()
    expect(console.notice).to_have_text(f"Dropped {name}.totals")
    assert catalog.list_views(name) == []
