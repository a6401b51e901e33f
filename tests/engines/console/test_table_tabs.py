"""A table's own tabs, held to what readers get."""

import os
import re
import time
from contextlib import closing
from decimal import Decimal
from urllib.parse import quote

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from playwright.sync_api import expect

from console.orders import write_orders
from harness.browser import table_page
from harness.clients import DuckDb, pyiceberg_catalog, read_delta
from harness.process import unique_name
from harness.sandur import WAREHOUSE, table_path

DAY_SECONDS = 24 * 3600


def link(server, folder):
    name = f"{server.new_namespace()}.{folder.name}"
    server.connect(folder.parent, read_only=False)
    server.link(name, folder)
    return name


def spread_over_days(folder):
    commits = sorted((folder / "_delta_log").glob("*.json"))
    for age, commit in enumerate(reversed(commits)):
        seconds = int(time.time()) - age * DAY_SECONDS
        commit.write_text(re.sub(r'"timestamp":\d+', f'"timestamp":{seconds * 1000}', commit.read_text()))
        os.utime(commit, (seconds, seconds))


@pytest.fixture(scope="module")
def orders(console_sandur, tmp_path_factory):
    """The name and the folder of a linked Delta table, to which no test commits."""
    folder = tmp_path_factory.mktemp("lake") / "orders"
    write_orders(folder, days=9, rows_a_day=2000)
    spread_over_days(folder)
    return link(console_sandur, folder), folder


def state(console, table_format):
    return console.main.get_by_role("region", name=f"As {table_format}")


def value(within, label):
    return within.locator(f'dt:text-is("{label}") + dd')


def open_tab(console, label):
    console.page.get_by_role("navigation", name="Table").get_by_role("link", name=label).click()


def stored_log(server, name):
    return server.call("GET", f"{WAREHOUSE}/{table_path(name)}/conversion?wait=false")


def follow_job(console):
    expect(console.main).to_contain_text("Succeeded")
    console.link("Back").click()


def test_the_overview_shows_both_formats_and_converts_a_table_only_when_asked(console, orders):
    name, folder = orders
    source = DeltaTable(folder)
    console.open(table_page(name))
    expect(state(console, "Delta")).to_contain_text("Native")
    expect(value(state(console, "Delta"), "Version")).to_have_text(str(source.version()))
    expect(state(console, "Iceberg")).to_contain_text("Not converted yet")
    assert stored_log(console.server, name)["status"] == "pending"

    console.button("Convert now").click()
    follow_job(console)
    expect(state(console, "Iceberg")).to_contain_text("Up to date")
    expect(value(state(console, "Iceberg"), "From version")).to_have_text(str(source.version()))
    rows = pyiceberg_catalog(console.server).load_table(name).scan(selected_fields=("order_id",)).to_arrow().num_rows
    expect(value(console.main, "Rows")).to_have_text(f"{rows:,}")
    expect(value(console.main, "Data files")).to_have_text(str(len(source.file_uris())))
    expect(console.row("total")).to_contain_text("In euros")
    console.check("tabs-overview")


def test_a_commit_that_readers_are_refused_shows_at_once_and_is_mended(console, tmp_path):
    folder, server = tmp_path / "lake/payments", console.server
    write_deltalake(folder, pa.table({"id": [1], "payer": ["Ada"]}))
    name = link(server, folder)
    assert server.conversion(name)["status"] == "succeeded"
    before = set(folder.glob("*.parquet"))
    write_deltalake(folder, pa.table({"id": [2], "payer": ["Bo"]}), mode="append")
    [added] = set(folder.glob("*.parquet")) - before
    added.rename(tmp_path / "away")

    console.open(table_page(name))
    expect(state(console, "Iceberg")).to_contain_text("Refused")
    expect(console.main).to_contain_text(added.name)
    expect(console.main).to_contain_text("Restore it")
    expect(console.row("payer")).to_be_visible()
    console.check("tabs-overview-refused")
    open_tab(console, "Preview")
    expect(console.error).to_contain_text(f"{added.name} does not exist")

    (tmp_path / "away").rename(added)
    open_tab(console, "Formats")
    console.main.locator(".card-foot").get_by_role("button", name="Convert now").click()
    follow_job(console)
    expect(state(console, "Iceberg")).to_contain_text("Up to date")
    assert sorted(pyiceberg_catalog(server).load_table(name).scan().to_arrow()["id"].to_pylist()) == [1, 2]


def test_formats_has_the_repairs_that_a_rename_needs_though_the_snapshot_is_the_same(console):
    server, rows = console.server, pa.table({"id": [1, 2], "town": ["Vík", "Höfn"]})
    name = f"{server.new_namespace()}.sites"
    table = pyiceberg_catalog(server).create_table(name, rows.schema)
    table.append(rows)
    table.append(rows)
    assert server.conversion(name)["repairs"]["files"] == 0
    table.update_schema().rename_column("town", "city").commit()

    console.open(f"{table_page(name)}/formats")
    expect(state(console, "Delta")).to_contain_text("Up to date")
    expect(value(state(console, "Delta"), "From snapshot")).to_have_text(str(table.current_snapshot().snapshot_id))
    expect(value(state(console, "Delta"), "Repairs")).to_contain_text("2 files")
    expect(console.row("column-names")).to_contain_text("Footer only")

    mirror = server.call("PUT", f"{WAREHOUSE}/{table_path(name)}/mirror", {})
    console.page.reload()
    expect(value(state(console, "Delta"), "Mirror")).to_have_text("Following")
    expect(value(state(console, "Delta"), "Version")).to_have_text(str(DeltaTable(mirror["location"]).version()))
    console.check("tabs-formats")


def test_the_preview_has_exact_values_and_tells_null_from_any_text(console):
    columns = {
        "id": [2**63 - 1, -(2**53) - 1, 0, None],
        "note": ["NULL", "", "<b>a\0b</b>", None],
        "price": pa.array([Decimal("12345678901234567890.10"), None, Decimal(0), None], pa.decimal128(38, 2)),
        "share": pa.array([0.1, float("nan"), 1, None], pa.float32()),
        "point": [{"x": 2**53 + 1}, None, {"x": None}, None],
        **{f"reading_{n}": [n / 8, n, -n, None] for n in range(1, 16)},
    }
    rows, name = pa.table(columns), f"{console.server.new_namespace()}.readings"
    table = pyiceberg_catalog(console.server).create_table(name, rows.schema)
    console.open(f"{table_page(name)}/preview")
    expect(console.main).to_contain_text("No rows")

    table.append(rows)
    console.page.reload()
    expect(console.main).to_contain_text(f"All 4 rows of version {table.current_snapshot().snapshot_id}")
    assert [console.row(str(row)).get_by_role("cell").all_text_contents()[:5] for row in (1, 2, 3, 4)] == [
        ["9223372036854775807", "NULL", "12345678901234567890.10", "0.1", '{"x":9007199254740993}'],
        ["-9007199254740993", "marked empty", "marked NULL", "NaN", "marked NULL"],
        ["0", "<b>a␀b</b>", "0.00", "1.0", '{"x":null}'],
        ["marked NULL"] * 5,
    ]
    assert console.main.get_by_role("region", name="Rows").evaluate("rows => rows.scrollWidth > rows.clientWidth")
    console.check("tabs-preview")


def test_history_and_files_agree_with_deltalake(console, orders):
    name, folder = orders
    source = DeltaTable(folder)
    counts = [read_delta(folder, version).num_rows for version in range(source.version() + 1)]
    console.open(f"{table_page(name)}/history")
    summary = f"Rows over time: {counts[0]:,} at the start, {max(counts):,} at most, {counts[-1]:,} at the end"
    expect(console.main.get_by_role("img", name=summary).locator("circle")).to_have_count(len(counts))
    for commit in source.history():
        cells = console.row(str(commit["version"])).get_by_role("cell").all_text_contents()
        assert cells[1].startswith(commit["operation"]) and cells[5] == f"{counts[commit['version']]:,}"
    expect(console.row("1")).to_contain_text(f"+{counts[1] - counts[0]:,}")
    expect(console.link("Roll back to 1")).to_have_attribute("href", f"./{table_page(name)}/rollback?version=1")
    expect(console.link(f"Roll back to {source.version()}")).to_have_count(0)
    console.check("tabs-history")
    console.link("1").click()
    expect(console.main).to_contain_text("The first 100 rows of version 1")

    open_tab(console, "Files")
    sizes = pa.table(source.get_add_actions())["size_bytes"].to_pylist()
    smallest = sum(size < 64 * 1024 for size in sizes)
    expect(console.row("Under 64 KiB").get_by_role("cell").first).to_have_text(str(smallest))
    expect(console.main).to_contain_text(f"{len(sizes)} of {len(sizes)} files are under 16 MiB")
    expect(console.link("Optimize the table")).to_have_attribute("href", f"./{table_page(name)}/optimize")
    console.check("tabs-files")


def ids_from_python(snippet):
    defined = {}
    exec(snippet, defined)
    return pa.table(defined["rows"])["id"].to_pylist()


def ids_from_duckdb(snippet):
    with closing(DuckDb()) as duck:
        return duck.arrow(snippet)["id"].to_pylist()


SNIPPETS = [
    ("Iceberg", "PyIceberg", ids_from_python),
    ("Iceberg", "DuckDB", ids_from_duckdb),
    ("Delta", "deltalake", ids_from_python),
    ("Delta", "Polars", ids_from_python),
    ("Delta", "DuckDB", ids_from_duckdb),
]


def test_snippets_run_as_shown_whatever_the_tables_name(console):
    server, catalog, rows = console.server, pyiceberg_catalog(console.server), pa.table({"id": [7, 8]})
    namespace, table = (server.new_namespace(), "Süd west"), 'it\'s "q1" \\ `v2.0`'
    catalog.create_namespace(namespace)
    catalog.create_table((*namespace, table), rows.schema).append(rows)
    key = server.call("POST", "/admin/v1/clients/admin/keys", {"name": unique_name("key")})
    client, _, secret = server.credential.partition(":")
    values = {
        "MY_ID": client,
        "MY_SECRET": secret,
        "MY_KEY_ID": key["access-key-id"],
        "MY_KEY_SECRET": key["secret-access-key"],
    }
    path = quote("\x1f".join(namespace))
    console.open(f"warehouses/default/namespaces/{path}/tables/{quote(table)}/connect")
    console.check("tabs-connect")
    for table_format, engine, run in SNIPPETS:
        console.main.get_by_role("navigation", name=f"As {table_format}").get_by_role("link", name=engine).click()
        expect(console.main).to_contain_text(f"Read it as {table_format} with {engine}")
        shown = console.main.locator("pre code").text_content()
        assert run(re.sub(r"MY_\w+", lambda found: values[found[0]], shown)) == [7, 8], shown


def test_snippets_for_a_server_without_sign_in_run_with_nothing_filled_in(open_console, start_sandur):
    server, rows = start_sandur("--no-auth"), pa.table({"id": [7, 8]})
    name = f"{server.new_namespace()}.t"
    pyiceberg_catalog(server).create_table(name, rows.schema).append(rows)
    console = open_console(server)
    for engine, run in [("pyiceberg", ids_from_python), ("duckdb", ids_from_duckdb), ("deltalake", ids_from_python)]:
        console.open(f"{table_page(name)}/connect?engine={engine}")
        assert run(console.main.locator("pre code").text_content()) == [7, 8]
