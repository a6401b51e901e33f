"""Chromium, driven by Playwright. It can reach nothing but 127.0.0.1."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from playwright.sync_api import ConsoleMessage, Locator, Request, ViewportSize, expect, sync_playwright

from harness import paths
from harness.sandur import Sandur, table_path

WIDE: ViewportSize = {"width": 1360, "height": 860}
NARROW: ViewportSize = {"width": 360, "height": 740}
TIMEOUT_MS = 30_000
ARGUMENTS = [
    "--disable-background-networking",
    "--disable-gpu",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
RUN_AXE = """async (runOnly) => {
    // What the lesser rules find would be dropped below, so they aren't run.
    const lesser = axe._audit.rules.filter(({ impact }) => impact === "minor" || impact === "moderate");
    const rules = Object.fromEntries(lesser.map(({ id }) => [id, { enabled: false }]));
    const { violations } = await axe.run({ preload: false, resultTypes: ["violations"], rules, ...runOnly });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.map(({ html, failureSummary }) => `${id}: ${html} ${failureSummary}`));
}"""
OVERFLOW = "() => document.documentElement.scrollWidth - document.documentElement.clientWidth"


def namespace_page(name: str) -> str:
    """The page of `a.b` in the default warehouse, for `Console.open`."""
    return "warehouses/default/namespaces/" + "%1F".join(quote(level, safe="") for level in name.split("."))


def table_page(name: str) -> str:
    """The same for the table `a.b.t`."""
    return f"warehouses/default/{table_path(name)}"


class Chromium:
    def __init__(self) -> None:
        self._playwright = sync_playwright().start()
        self.browser = self._playwright.chromium.launch(executable_path=paths.cache() / "chromium", args=ARGUMENTS)
        self.axe = (paths.cache() / "browser/node_modules/axe-core/axe.min.js").read_text()
        expect.set_options(timeout=TIMEOUT_MS)

    def close(self) -> None:
        self.browser.close()
        self._playwright.stop()


class Console:
    """A window with cookies of its own, on one server's console. `page` is Playwright's.

    Closing it fails if a script failed, the content security policy was violated, or another host was asked.
    """

    def __init__(self, chromium: Chromium, server: Sandur) -> None:
        self.server = server
        self.url = f"{server.url}/console/"
        self._axe = chromium.axe
        self._faults: list[str] = []
        self._context = chromium.browser.new_context(
            viewport=WIDE,
            color_scheme="light",
            reduced_motion="reduce",
            permissions=["clipboard-read", "clipboard-write"],
        )
        self._context.set_default_timeout(TIMEOUT_MS)
        self._context.on("request", self._check_request)
        self.page = self._context.new_page()
        self.page.on("console", self._check_message)
        self.page.on("pageerror", lambda error: self._faults.append(f"A script failed: {error}"))

    def open(self, path: str = "") -> None:
        self.page.goto(self.url + path)

    def sign_in(self, credential: str) -> None:
        """Fills in the sign-in page, which must be open. `credential` is `client:secret`."""
        client, _, secret = credential.partition(":")
        self.page.get_by_label("Client id").fill(client)
        self.page.get_by_label("Secret").fill(secret)
        self.button("Sign in").click()

    def button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name: str) -> Locator:
        """One in the page's own content, and not in the sidebar or the breadcrumbs."""
        return self.main.get_by_role("link", name=name, exact=True)

    def row(self, name: str) -> Locator:
        """The row of a table whose first cell is `name`."""
        return self.main.get_by_role("row").filter(has=self.page.get_by_role("rowheader", name=name, exact=True))

    @property
    def main(self) -> Locator:
        return self.page.get_by_role("main")

    @property
    def heading(self) -> Locator:
        return self.page.get_by_role("heading", level=1)

    @property
    def notice(self) -> Locator:
        return self.main.locator(".notice")

    @property
    def error(self) -> Locator:
        return self.main.get_by_role("alert")

    def check(self, name: str, *, quick: bool = False) -> None:
        """Holds the page to axe in both themes, and to its window's width. Saves screenshots to SANDUR_SCREENSHOTS.

        `quick` keeps to the light theme and the wide window, for a page whose parts are checked fully on others.
        """
        page = self.page
        page.wait_for_load_state()
        page.evaluate(f"() => {{ if (!window.axe) {{ {self._axe}\n}} }}")
        self._check_look(f"{name}-light", {})
        if quick:
            return
        page.emulate_media(color_scheme="dark")
        self._check_look(f"{name}-dark", {"runOnly": ["color-contrast"]})
        page.emulate_media(color_scheme="light")
        page.set_viewport_size(NARROW)
        self._check_look(f"{name}-narrow", {"runOnly": ["scrollable-region-focusable", "button-name"]})
        page.set_viewport_size(WIDE)

    def close(self) -> None:
        self._context.close()
        assert not self._faults, "\n".join(self._faults)

    def _check_look(self, name: str, rules: dict[str, Any]) -> None:
        if folder := os.environ.get("SANDUR_SCREENSHOTS"):
            # Or the sticky bar is drawn in the middle of the page.
            self.page.evaluate("() => scrollTo(0, 0)")
            self.page.screenshot(path=Path(folder) / f"{name}.png", full_page=True, caret="initial")
        faults = self.page.evaluate(RUN_AXE, rules)
        assert faults == [], f"{name}: " + "\n".join(faults)
        overflow = self.page.evaluate(OVERFLOW)
        assert overflow <= 0, f"{name} is {overflow} pixels wider than its window"

    def _check_request(self, request: Request) -> None:
        address = urlsplit(request.url)
        if address.scheme not in ("data", "blob") and address.hostname != "127.0.0.1":
            self._faults.append(f"The page asked for {request.url}")

    def _check_message(self, message: ConsoleMessage) -> None:
        # Chromium reports a violation of the policy as an error, and also each status of 400 or more.
        is_status = message.text.startswith("Failed to load resource") and "/assets/" not in message.location["url"]
        if message.type == "error" and not is_status:
            self._faults.append(message.text)
