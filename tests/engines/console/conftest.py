"""Fixtures of the console's tests. docs/testing.md lists them."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from harness.browser import Chromium, Console
from harness.paths import CHECKOUT
from harness.sandur import Sandur


# Not for the whole run: while Playwright is started, its event loop counts as running in this thread.
@pytest.fixture(scope="package")
def chromium() -> Iterator[Chromium]:
    with closing(Chromium()) as browser:
        yield browser


@pytest.fixture(scope="session")
def console_sandur(start_lasting_sandur: Callable[..., Sandur]) -> Sandur:
    """One server on SQLite, with examples/lake as `lake`. Tests keep to namespaces of their own."""
    return start_lasting_sandur(f"--mount=lake={CHECKOUT}/examples/lake")


@pytest.fixture
def open_console(chromium: Chromium) -> Iterator[Callable[..., Console]]:
    """Opens a window on a server's console, signed in with `credential` if that is given."""
    with ExitStack() as cleanup:

        def open_window(server: Sandur, credential: str | None = None) -> Console:
            console = cleanup.enter_context(closing(Console(chromium, server)))
            if credential:
                console.open("sign-in?next=warehouses")
                console.sign_in(credential)
                expect(console.heading).to_have_text("Warehouses")
            return console

        yield open_window


@pytest.fixture
def console(open_console: Callable[..., Console], console_sandur: Sandur) -> Console:
    """A window on `console_sandur`, signed in as `admin`."""
    return open_console(console_sandur, console_sandur.credential)
