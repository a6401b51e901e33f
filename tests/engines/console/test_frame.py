"""What every screen relies on: the theme, the narrow layout, fragments, jobs, and the harness's own checks."""

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from harness.browser import NARROW, Console, table_page
from harness.clients import pyiceberg_catalog
from harness.sandur import WAREHOUSE, table_path

ADD_HTML = "(main, html) => main.insertAdjacentHTML('beforeend', html)"
KEY_IN_DATA_FOLDER = {"SANDUR_SECRET_KEY": None}


def test_the_theme_is_kept_a_narrow_window_has_a_menu_and_fragments_load_or_show_their_error(console):
    page = console.page
    console.button("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")

    for table in ("orders", "none"):
        console.main.evaluate(ADD_HTML, f'<sandur-fragment src="./{table_page(f"lake.{table}")}"></sandur-fragment>')
    expect(console.row("order_id")).to_be_visible()
    expect(console.error).to_contain_text("Table does not exist")

    page.set_viewport_size(NARROW)
    search = page.get_by_role("link", name="Search")
    expect(search).to_be_hidden()
    console.button("Menu").click()
    search.click()
    expect(page).to_have_title("Search · default · Sandur")


def test_a_jobs_page_follows_it_to_its_result_and_another_is_cancelled(open_console, start_sandur):
    server = start_sandur("--no-background-work", env=KEY_IN_DATA_FOLDER)
    name, rows = f"{server.new_namespace()}.t", pa.table({"id": range(1500)})
    table = pyiceberg_catalog(server).create_table(name, rows.schema)
    table.append(rows)
    cancelled = server.call("POST", f"{WAREHOUSE}/{table_path(name)}/optimize")["id"]
    followed = server.call("POST", f"{WAREHOUSE}/{table_path(name)}/fingerprint", {})["id"]
    console = open_console(server, server.credential)

    console.open(f"jobs/{cancelled}")
    console.check("job-queued")
    console.button("Cancel job").click()
    expect(console.main).to_contain_text("Cancelled")
    assert server.call("GET", f"/admin/v1/jobs/{cancelled}")["status"] == "cancelled"

    console.open(f"jobs/{followed}")
    expect(console.main).to_contain_text("Queued")
    # This one runs jobs.
    start_sandur(data_dir=server.data_dir, env=KEY_IN_DATA_FOLDER)
    expect(console.page.locator("#announcer")).to_have_text("Succeeded")
    expect(console.main).to_contain_text("1,500")
    expect(console.main).to_contain_text(str(table.current_snapshot().snapshot_id))
    console.check("job-succeeded")


def test_the_harness_fails_a_page_that_breaks_the_policy_or_that_axe_faults(chromium, console_sandur):
    console = Console(chromium, console_sandur)
    console.open("sign-in")
    console.main.evaluate(ADD_HTML, '<button style="color: red"></button>')
    with pytest.raises(AssertionError, match="button-name"):
        console.check("faulty")
    with pytest.raises(AssertionError, match="Content Security Policy"):
        console.close()
