"""Warehouses, namespaces, tables, views and search."""

import pyarrow as pa
import pytest
from playwright.sync_api import expect
from pyiceberg.transforms import DayTransform

from harness.browser import namespace_page, table_page
from harness.clients import pyiceberg_catalog

AWKWARD = '<img src=x> "50%" a/b?#' + "long" * 40
EVENTS = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False, metadata={"doc": "Assigned by the device"}),
        ("at", pa.timestamp("us", "UTC")),
        ("points", pa.list_(pa.struct([("x", pa.float64()), ("y", pa.float64())]))),
    ]
)


@pytest.fixture(scope="module")
def sales(console_sandur):
    """A namespace with a namespace, two tables and a view."""
    catalog, name = pyiceberg_catalog(console_sandur), "browsed"
    catalog.create_namespace(name, {"owner": "data-platform"})
    catalog.create_namespace((name, "archive"))
    with catalog.create_table(f"{name}.events", EVENTS, properties={"comment": "From devices"}).update_spec() as spec:
        spec.add_field("at", DayTransform())
    catalog.create_table((name, AWKWARD), pa.schema([(AWKWARD, pa.string())]))
    query = {"type": "sql", "dialect": "spark", "sql": "SELECT count(*) AS total\nFROM events"}
    version = {"version-id": 1, "schema-id": 0, "timestamp-ms": 1769850000000, "summary": {}}
    view = {
        "name": "totals",
        "schema": {"type": "struct", "fields": [{"id": 1, "name": "total", "type": "long", "required": True}]},
        "view-version": {**version, "default-namespace": [name], "representations": [query]},
    }
    console_sandur.call("POST", f"/v1/default/namespaces/{name}/views", view)
    return name


def test_links_lead_from_the_warehouses_to_each_tables_columns_and_a_views_sql(console, sales):
    page, breadcrumbs = console.page, console.page.get_by_role("navigation", name="Breadcrumbs")
    console.check("warehouses")
    console.link("default").click()
    expect(console.row("lake")).to_contain_text("Linked")
    console.check("warehouse")

    console.link(sales).click()
    expect(console.row("events")).to_contain_text("IcebergManaged")
    expect(console.link("archive")).to_be_visible()
    console.check("namespace")

    console.link("events").click()
    expect(console.row("id")).to_contain_text("Not null")
    expect(console.row("points.element.x")).to_contain_text("double")
    expect(console.main).to_contain_text("day(at)")
    console.check("table-iceberg")

    breadcrumbs.get_by_role("link", name=sales).click()
    console.link(AWKWARD).click()
    expect(console.heading).to_have_text(AWKWARD)
    console.check("table-awkward-name")

    breadcrumbs.get_by_role("link", name=sales).click()
    console.link("totals").click()
    expect(console.row("total")).to_contain_text("long")
    console.check("view")
    console.button("Copy SQL for spark").click()
    expect(page.locator("#announcer")).to_have_text("Copied")
    assert page.evaluate("() => navigator.clipboard.readText()") == "SELECT count(*) AS total\nFROM events"

    console.open(table_page("lake.orders"))
    expect(console.row("total")).to_contain_text("decimal(10,2)")
    console.check("table-delta")
    console.open(table_page("lake.none"))
    expect(console.error).to_contain_text("Table does not exist: lake.none")
    console.check("error")


def test_a_namespace_is_created_after_a_refusal_and_dropped_after_a_confirmation(console):
    page, catalog, parent = console.page, pyiceberg_catalog(console.server), console.server.new_namespace()
    console.open(namespace_page(parent))
    console.check("namespace-empty")
    console.link("New namespace").click()
    page.get_by_label("Name", exact=True).fill("_delta_log")
    page.get_by_label("Comment").fill("Für Europa")
    console.button("Create namespace").click()
    expect(console.error).to_contain_text("can't be named")
    console.check("new-namespace-refused")

    page.get_by_label("Name", exact=True).fill("eu")
    console.button("Create namespace").dblclick()
    expect(console.notice).to_have_text(f"Created {parent}.eu")
    assert catalog.load_namespace_properties((parent, "eu"))["comment"] == "Für Europa"

    console.main.get_by_text("More", exact=True).click()
    console.link("Drop").click()
    page.get_by_label("to confirm").fill("us")
    console.button("Drop namespace").click()
    expect(console.error).to_contain_text("Type eu to confirm")
    expect(page.get_by_label("to confirm")).to_be_focused()
    console.check("drop-namespace")
    page.get_by_label("to confirm").fill("eu")
    console.button("Drop namespace").click()
    expect(console.notice).to_have_text(f"Dropped {parent}.eu")
    assert catalog.list_namespaces(parent) == []


def test_the_keyboard_alone_skips_to_the_content_switches_warehouse_and_searches(console):
    page, keyboard = console.page, console.page.keyboard

    def tab_to(target):
        expect(target).to_be_visible()
        page.wait_for_load_state()
        for _ in range(60):
            keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                assert target.evaluate("element => getComputedStyle(element).outlineStyle") == "solid"
                return
        raise AssertionError(f"Tab never reaches {target}")

    tab_to(page.get_by_role("link", name="Skip to content"))
    keyboard.press("Enter")
    expect(console.main).to_be_focused()

    console.open("warehouses")
    tab_to(page.locator(".switcher summary"))
    keyboard.press("Enter")
    expect(page.get_by_role("link", name="All warehouses")).to_be_visible()
    keyboard.press("Escape")
    expect(page.get_by_role("link", name="All warehouses")).to_be_hidden()

    tab_to(page.get_by_role("searchbox"))
    keyboard.type("lake.ord")
    keyboard.press("Enter")
    expect(console.row("orders")).to_contain_text("Delta")
    tab_to(console.link("orders"))
    console.check("search")
    keyboard.press("Enter")
    expect(console.heading).to_have_text("orders")
    tab_to(page.get_by_role("region", name="Columns"))
