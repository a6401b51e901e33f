"""Saves the README's picture of the console. docs/testing.md says how to run it."""

import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from playwright.sync_api import expect

from console.orders import write_orders
from harness.browser import Chromium, Console, table_page
from harness.minio import Minio
from harness.paths import CHECKOUT
from harness.process import isolate_environment
from harness.sandur import WAREHOUSE, Sandur, table_path

PICTURE = CHECKOUT / "docs/console.png"
TABLE = "sales.orders"
LOCATION = "s3://lake/sales/orders"


def link_orders(server: Sandur, minio: Minio) -> None:
    minio.client.create_bucket(Bucket="lake")
    write_orders(LOCATION, days=30, rows_a_day=40_000, options=minio.deltalake_options)
    server.connect("s3://lake", read_only=False)
    server.link(TABLE, LOCATION)
    server.call("PUT", f"{WAREHOUSE}/{table_path(TABLE)}/mirror", {})


def main() -> None:
    isolate_environment()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sandur-screenshot-")))
        minio = cleanup.enter_context(closing(Minio(folder / "minio")))
        server = cleanup.enter_context(closing(Sandur(folder / "sandur", minio=minio)))
        link_orders(server, minio)
        chromium = cleanup.enter_context(closing(Chromium()))
        console = cleanup.enter_context(closing(Console(chromium, server)))
        console.open(table_page(TABLE))
        console.sign_in(server.credential)
        expect(console.page.get_by_role("region", name="As Iceberg")).to_contain_text("Up to date")
        console.page.wait_for_load_state()
        console.page.mouse.move(0, 0)
        console.page.screenshot(path=PICTURE)
    print(f"Saved {PICTURE}")


if __name__ == "__main__":
    main()
