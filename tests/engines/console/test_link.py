"""Linking a table or a folder of tables."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from playwright.sync_api import expect

from harness.clients import pyiceberg_catalog
from harness.process import unique_name
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, table_path

ORDERS = pa.table({"id": [1, 2, 3], "item": ["pump", "valve", "hose"], "note": ["rush", None, "gift"]})


@pytest.fixture
def lake(tmp_path):
    for table in ("customers", "sales/orders", "sales/returns"):
        write_deltalake(tmp_path / "lake" / table, ORDERS)
    return tmp_path / "lake"


def rows_of(server, name):
    return pyiceberg_catalog(server).load_table(name).scan().to_arrow()


def test_a_table_is_picked_from_a_new_connection_and_linked_only_as_it_was_checked(console, lake):
    page, server, connection = console.page, console.server, unique_name("lake")
    namespace = server.new_namespace()
    console.open(f"warehouses/default/link?namespace={namespace}")
    expect(console.button("Link")).to_have_count(0)
    console.main.locator("summary", has_text="In the other format").click()
    page.get_by_label("Columns to leave out").fill("notes")
    console.button("Browse").click()

    console.link("New connection").click()
    console.link("Local disk").click()
    expect(page.get_by_label("Endpoint", exact=True)).to_have_count(0)
    page.get_by_label("Name", exact=True).fill(connection)
    page.get_by_label("Location", exact=True).fill(str(lake))
    console.button("Save connection").click()
    expect(console.row("customers")).to_contain_text("Delta")
    console.check("link-folders")
    console.link("sales").click()
    console.link("Choose orders").click()

    expect(page.get_by_label("Location", exact=True)).to_have_value(f"file://{lake}/sales/orders")
    page.get_by_label("Location", exact=True).press("Enter")
    expect(console.row("orders")).to_contain_text("The table has no column notes")
    console.check("link-refused")

    page.get_by_label("Columns to leave out").fill("note")
    console.button("Link anyway").click()
    expect(console.main).to_contain_text("Nothing was linked")
    expect(console.row("orders")).to_contain_text("Exact")
    assert server.request("GET", f"{WAREHOUSE}/{table_path(f'{namespace}.orders')}").status_code == 404

    console.button("Link").dblclick()
    expect(console.notice).to_have_text(f"Linked {namespace}.orders")
    assert_same_rows(rows_of(server, f"{namespace}.orders"), ORDERS.drop_columns("note"))


def test_a_typed_folder_becomes_a_namespace_after_a_refusal(console, lake):
    page, server, namespace = console.page, console.server, unique_name("followed")
    server.connect(lake)
    console.open("warehouses/default/link")
    page.get_by_label("Location", exact=True).fill(str(lake))
    page.get_by_label("In namespace").fill(namespace)
    console.button("Check").click()
    expect(console.error).to_contain_text("found a folder of tables")

    page.get_by_role("radio", name="A folder of tables").check()
    console.button("Check").click()
    expect(console.main.get_by_role("rowheader")).to_have_text(["customers", "sales/orders", "sales/returns"])
    console.check("link-checked-folder")
    console.button("Link").click()
    expect(console.notice).to_have_text(f"Linked {namespace}.lake")
    assert_same_rows(rows_of(server, f"{namespace}.lake.sales.returns"), ORDERS)
