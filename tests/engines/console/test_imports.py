"""The import wizard and an import's pages, with a second Sandur as the remote catalog."""

import pyarrow as pa
from deltalake import write_deltalake
from playwright.sync_api import expect

from harness.clients import pyiceberg_catalog
from harness.rows import assert_same_rows
from harness.sandur import ADMIN_SECRET, WAREHOUSE

IMPORTS = "warehouses/default/imports"
KEY_IN_DATA_FOLDER = {"SANDUR_SECRET_KEY": None}
ORDERS = pa.table(
    {
        "order_id": range(2**53, 2**53 + 1500),
        "customer": [f"customer {number % 40}" for number in range(1500)],
        "card": ["4111"] * 1500,
    }
)
VISITS = pa.table({"visit_id": [1, 2, 3], "page": ["/", "/cart", None]})


def box(console, name):
    return console.main.get_by_role("checkbox", name=name, exact=True)


def field(console, label):
    return console.main.get_by_label(label, exact=True)


def choose(console, label):
    console.main.get_by_role("radio", name=label).check()


def expect_step(console, label):
    expect(console.main.locator("[aria-current=step]")).to_contain_text(label)


def expect_status(console, status):
    expect(console.main.locator("[data-announce]")).to_have_text(status)


def act(console, action):
    console.main.get_by_text("Actions", exact=True).click()
    console.link(action).click()


def rows_of(catalog, name):
    return catalog.load_table(name).scan().to_arrow()


def test_a_catalogs_tables_are_picked_reviewed_imported_and_kept_current(open_console, start_sandur):
    theirs, ours = start_sandur(), start_sandur("--allow-outbound=127.0.0.1")
    old, new = pyiceberg_catalog(theirs), pyiceberg_catalog(ours)
    for namespace in ("sales", "sales.emea", "sales.emea.north", "web"):
        old.create_namespace(namespace)
    orders = old.create_table("sales.orders", ORDERS.schema)
    orders.append(ORDERS)
    for name in ("sales.emea.north.returns", "web.visits"):
        old.create_table(name, VISITS.schema).append(VISITS)
    old.create_table("sales.emea.drafts", VISITS.schema)
    schema = {"type": "struct", "fields": [{"id": 1, "name": "id", "type": "long", "required": False}]}
    for number in range(100):
        theirs.call("POST", "/v1/default/namespaces/web/tables", {"name": f"day_{number:03}", "schema": schema})
    connection = ours.connect(theirs.data_dir / "warehouse")
    console = open_console(ours, ours.credential)
    page = console.page

    console.open(IMPORTS)
    expect(console.main).to_contain_text("No imports yet")
    console.link("New import").click()
    expect_step(console, "Connection")
    choose(console, connection)
    console.check("imports-connection")
    console.button("Test and continue").click()
    expect(console.notice).to_contain_text(f"{connection} works")

    for label, text in {"Name": "old", "Catalog URL": theirs.url, "Client id": "admin"}.items():
        field(console, label).fill(text)
    field(console, "Client secret").fill("mistyped-secret")
    console.check("imports-source")
    console.button("Save and continue").click()
    expect(console.error).to_contain_text("Cannot use the catalog")
    expect(field(console, "Catalog URL")).to_have_value(theirs.url)
    assert "mistyped-secret" not in page.content()
    field(console, "Client secret").fill(ADMIN_SECRET)
    console.button("Save and continue").click()

    expect_step(console, "Tables")
    expect(console.button("Review")).to_be_disabled()
    console.link("web").click()
    box(console, "day_000").check()
    console.link("Next page").click()
    box(console, "visits").check()
    console.link("First page").click()
    expect(box(console, "day_000")).to_be_checked()
    box(console, "All tables on this page").check()
    expect(console.main).to_contain_text("101 picked")
    box(console, "All tables on this page").uncheck()
    console.link("Catalog").click()
    console.link("sales").click()
    box(console, "orders").check()
    box(console, "emea").check()
    page.reload()
    expect(box(console, "orders")).to_be_checked()
    console.check("imports-pick")
    console.link("emea").click()
    expect(box(console, "drafts")).to_be_checked()
    expect(box(console, "drafts")).to_be_disabled()
    console.button("Review").click()

    expect(console.row("drafts")).to_contain_text("Write to it first")
    figures = console.row("orders").get_by_role("cell")
    expect(figures.nth(1)).to_contain_text(str(orders.current_snapshot().snapshot_id))
    expect(figures.nth(2)).to_have_text("1")
    size = int(orders.current_snapshot().summary["total-files-size"])
    expect(figures.nth(3).get_by_title(f"{size:,} bytes")).to_be_visible()
    expect(figures.nth(4)).to_have_text("1,500")
    figures.nth(5).locator("summary").click()
    expect(figures.nth(5).get_by_role("listitem")).to_have_text(["order_id long", "customer string", "card string"])
    expect(console.button("Import")).to_have_count(0)
    console.check("imports-review-refused")
    console.button("Review without them").click()
    expect(console.button("Import")).to_be_enabled()

    earlier_review = page.url
    console.button("Options of sales.orders").click()
    field(console, "Columns to leave out").fill("card")
    console.check("imports-options")
    console.button("Apply").click()
    expect(console.button("Import")).to_be_disabled()
    console.button("Review again").click()
    expect(console.row("orders").get_by_role("listitem", include_hidden=True)).to_have_count(2)
    current_review = page.url
    page.goto(earlier_review)
    expect(console.button("Import")).to_be_disabled()
    page.goto(current_review)
    console.check("imports-review")
    console.button("Import").click()
    expect_status(console, "Succeeded")
    console.check("imports-succeeded")
    assert_same_rows(rows_of(new, "sales.orders"), ORDERS.drop_columns("card"))
    assert_same_rows(rows_of(new, "sales.emea.north.returns"), VISITS)
    assert_same_rows(rows_of(new, "web.visits"), VISITS)
    assert new.list_tables("web") == [("web", "visits")]

    console.link("Go to the import").click()
    act(console, "Schedule refreshes")
    choose(console, "On a schedule")
    field(console, "Every").fill("6")
    console.check("imports-schedule")
    console.button("Save").click()
    expect(console.notice).to_have_text("old is refreshed every 6 hours")
    console.check("imports-import")
    act(console, "Edit settings")
    expect(field(console, "Client secret")).to_have_value("")
    assert ADMIN_SECRET not in page.content()
    choose(console, "Strict")
    console.check("imports-settings")
    console.button("Save").click()
    expect(console.notice).to_have_text("Saved old")
    saved = ours.call("GET", f"{WAREHOUSE}/imports/old")
    assert (saved["limits"], saved["schedule"]) == ("strict", {"every-seconds": 6 * 3600})

    box(console, "web.visits").check()
    console.button("Detach").click()
    expect(console.heading).to_have_text("Detach tables")
    console.check("imports-detach", quick=True)
    console.button("Detach").click()
    expect(console.notice).to_have_text("Detached web.visits")
    orders.append(ORDERS)
    old.load_table("web.visits").append(VISITS)
    console.button("Refresh now").click()
    expect(console.row("sales.orders")).to_contain_text("Replaced")
    assert_same_rows(rows_of(new, "sales.orders"), pa.concat_tables([ORDERS] * 2).drop_columns("card"))
    assert_same_rows(rows_of(new, "web.visits"), VISITS)

    new.load_table("sales.emea.north.returns").append(VISITS)
    console.link("Go to the import").click()
    box(console, "sales.emea.north.returns").check()
    console.button("Remove").click()
    expect(console.main).to_contain_text("its rows: 6.")
    console.check("imports-remove")
    console.main.get_by_label("to confirm").fill("returns")
    console.button("Remove").click()
    expect(console.error).to_contain_text("Nothing was changed")
    assert new.table_exists("sales.emea.north.returns")
    console.main.get_by_label("to confirm").fill("sales.emea.north.returns")
    console.button("Remove").click()
    expect(console.notice).to_contain_text("Removed")
    assert not new.table_exists("sales.emea.north.returns")

    console.open(IMPORTS)
    console.check("imports-list")
    console.link("old").click()
    act(console, "Delete import")
    console.main.get_by_label("to confirm").fill("old")
    console.check("imports-delete", quick=True)
    console.button("Delete import").click()
    expect(console.notice).to_have_text("Deleted import old")
    assert ours.call("GET", f"{WAREHOUSE}/imports")["imports"] == []
    assert rows_of(new, "sales.orders").num_rows == 3000


def test_one_table_is_linked_and_another_registered_where_they_lie(open_console, start_sandur):
    theirs, ours = start_sandur(), start_sandur("--allow-outbound=127.0.0.1")
    old, new = pyiceberg_catalog(theirs), pyiceberg_catalog(ours)
    old.create_namespace("web")
    for name in ("linked", "registered"):
        old.create_table(f"web.{name}", VISITS.schema).append(VISITS)
    connection = ours.connect(theirs.data_dir / "warehouse", read_only=False)
    sign_in = {"type": "oauth2", "client-id": "admin", "client-secret": ADMIN_SECRET}
    source = {"name": "old", "connection": connection, "catalog": {"url": theirs.url, "sign-in": sign_in}}
    ours.call("POST", f"{WAREHOUSE}/imports", source)
    console = open_console(ours, ours.credential)

    def review(name, mode):
        console.open(f"{IMPORTS}/old/pick")
        console.link("web").click()
        box(console, name).check()
        console.main.locator(f"[name=mode][value={mode}]").check()
        console.button("Review").click()
        expect_step(console, "Review")

    review("linked", "link")
    console.button("Import").click()
    expect_status(console, "Succeeded")
    review("registered", "register")
    console.button("Import").click()
    expect(console.main.locator("input:invalid")).to_have_count(1)
    assert not new.table_exists("web.registered")
    box(console, "I have stopped every writer and clean-up job in the old catalog").check()
    console.button("Import").click()
    expect_status(console, "Succeeded")

    old.load_table("web.linked").append(VISITS)
    new.load_table("web.registered").append(VISITS)
    for name in ("web.linked", "web.registered"):
        assert new.load_table(name).location() == old.load_table(name).location()
        assert_same_rows(rows_of(new, name), pa.concat_tables([VISITS] * 2))


def test_folders_are_picked_and_a_cancelled_import_keeps_its_picks(open_console, start_sandur, tmp_path):
    lake = tmp_path / "lake"
    write_deltalake(lake / "shop/orders", ORDERS)
    write_deltalake(lake / "archive/orders", ORDERS.slice(0, 7))
    server = start_sandur("--no-background-work", env=KEY_IN_DATA_FOLDER)
    connection = server.connect(lake)
    console = open_console(server, server.credential)

    # As on the way back from adding a connection.
    console.open(f"warehouses/default/new-import?connection={connection}")
    console.button("Test and continue").click()
    field(console, "Name").fill("lake")
    choose(console, "Folders")
    expect(field(console, "Catalog URL")).to_be_hidden()
    console.button("Save and continue").click()
    field(console, "Or pick by path").fill("archive/orders/")
    console.button("Pick").click()
    console.link("archive").click()
    expect(box(console, "orders")).to_be_checked()
    console.link(connection).click()
    console.link("shop").click()
    expect(console.row("orders")).to_contain_text("Delta")
    box(console, "orders").check()
    console.button("Review").click()
    field(console, "Into namespace").fill("gold.shop")
    console.button("Import").click()
    expect(console.error).to_contain_text("Two tables would be called gold.shop.orders")
    expect(field(console, "Into namespace")).to_have_value("gold.shop")

    console.link("Change the picks").click()
    console.button("Options of archive/orders").click()
    field(console, "Name in this catalog").fill("old_orders")
    console.button("Apply").click()
    console.check("imports-pick-folders")

    def review_and_import():
        console.button("Review").click()
        field(console, "Into namespace").fill("gold.shop")
        console.button("Import").click()
        expect_status(console, "Queued")

    review_and_import()
    console.check("imports-progress")
    console.button("Cancel").click()
    expect_status(console, "Cancelled")
    catalog = pyiceberg_catalog(server)
    assert not catalog.namespace_exists("gold")

    console.link("Back to the picks").click()
    review_and_import()
    # This one runs jobs.
    start_sandur(data_dir=server.data_dir, env=KEY_IN_DATA_FOLDER)
    expect_status(console, "Succeeded")
    assert_same_rows(rows_of(catalog, "gold.shop.orders"), ORDERS)
    assert_same_rows(rows_of(catalog, "gold.shop.old_orders"), ORDERS.slice(0, 7))

    console.open(f"{IMPORTS}/lake/pick?in=shop")
    expect(console.row("orders")).to_contain_text("Imported")
    expect(box(console, "orders")).to_be_enabled()
    expect(box(console, "orders")).not_to_be_checked()
