"""Uploading a file into a table."""

import gzip
import io
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import expect

from harness.clients import pyiceberg_catalog, read_delta
from harness.sandur import WAREHOUSE, table_path

PRICES = (
    "id;name;price;day\r\n007;Café;1.234,50;31.01.2024\r\n008;<b>Crème</b>;3,5;01.02.2024\r\n009;;12;29.02.2024\r\n"
)
# The server gets the next request, and the page no answer.
LOSE_AN_ANSWER = """() => {
    const send = window.fetch;
    window.fetch = async (...request) => {
        window.fetch = send;
        await send(...request);
        throw new TypeError("The answer was lost");
    };
}"""


def choose_file(console, name, content):
    expect(console.button("Preview")).to_be_enabled()
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    console.page.get_by_label("File", exact=True).set_input_files(file)


def test_a_csv_in_another_encoding_makes_a_delta_table_whose_rows_are_then_replaced(console):
    page, server, namespace = console.page, console.server, console.server.new_namespace()
    summary = f"{WAREHOUSE}/{table_path(f'{namespace}.prices')}"
    console.open(f"warehouses/default/upload?namespace={namespace}")
    choose_file(console, "prices.csv.gz", gzip.compress(PRICES.encode("windows-1252")))
    page.get_by_role("radio", name="Create it as Delta").check()
    console.button("Preview").click()
    expect(console.error).to_contain_text("not UTF-8")

    console.main.locator("summary", has_text="CSV").click()
    page.get_by_label("Encoding").fill("windows-1252")
    console.check("link-upload-refused")
    console.main.locator("summary", has_text="CSV").click()
    console.button("Preview").click()
    expect(console.main.locator("thead code")).to_have_text(["string", "string", "double", "date"])
    expect(console.main.get_by_role("cell", name="<b>Crème</b>")).to_be_visible()
    console.check("link-upload-preview")
    assert server.request("GET", summary).status_code == 404

    console.button("Upload").dblclick()
    expect(console.notice).to_have_text(f"Added 3 rows to {namespace}.prices")
    location = server.call("GET", summary)["location"]
    assert read_delta(location).sort_by("id").to_pydict() == {
        "id": ["007", "008", "009"],
        "name": ["Café", "<b>Crème</b>", None],
        "price": [1234.5, 3.5, 12],
        "day": [date(2024, 1, 31), date(2024, 2, 1), date(2024, 2, 29)],
    }

    console.open(f"warehouses/default/upload?namespace={namespace}&table=prices")
    choose_file(console, "new.json", '[{"id": "010", "name": "抹茶"}]'.encode("utf-16"))
    console.button("Preview").click()
    expect(console.main).to_contain_text("This adds 1 row to the Delta table")
    page.get_by_role("radio", name="Replace its rows").check()
    expect(console.button("Upload")).to_have_count(0)
    console.button("Preview").click()
    expect(console.main).to_contain_text("This removes the 3 rows")
    page.get_by_label("to confirm").fill("price")
    console.button("Replace rows").click()
    expect(console.error).to_contain_text("Type prices to confirm")
    assert read_delta(location).num_rows == 3
    console.check("link-upload-replace")
    page.get_by_label("to confirm").fill("prices")
    console.button("Replace rows").click()
    expect(console.notice).to_have_text(f"Replaced the rows of {namespace}.prices with 1 row")
    assert read_delta(location).to_pylist() == [{"id": "010", "name": "抹茶", "price": None, "day": None}]


def test_parquet_keeps_every_digit_and_a_retry_after_a_lost_answer_adds_no_rows(console):
    page, namespace = console.page, console.server.new_namespace()
    amount = Decimal("12345678901234567890.123456789")
    rows = pa.table({"id": [2**53 + 1], "amount": [amount], "points": [[{"x": 1.5}]]})
    parquet = io.BytesIO()
    pq.write_table(rows, parquet)
    console.open("warehouses/default/upload")
    choose_file(console, "readings.parquet", parquet.getvalue())
    page.get_by_label("Namespace", exact=True).fill(namespace)
    console.button("Preview").click()
    expect(console.main.get_by_role("cell")).to_have_text(["9007199254740993", str(amount), '[{"x":1.5}]'])
    expect(console.main.locator("thead code").last).to_have_text("list<struct<x: double>>")

    page.evaluate(LOSE_AN_ANSWER)
    console.button("Upload").click()
    expect(console.error).to_contain_text("may have been written")
    console.button("Preview").click()
    expect(console.main).to_contain_text("This adds 1 row to the Iceberg table")
    console.button("Upload").click()
    expect(console.notice).to_contain_text("already, from an earlier try")
    table = pyiceberg_catalog(console.server).load_table((namespace, "readings"))
    assert table.scan().to_arrow().to_pylist() == rows.to_pylist()
