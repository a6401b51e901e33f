"""Follows the console's links and submits its forms over plain HTTP, with a browser's cookies."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from html.parser import HTMLParser
from typing import Any
from urllib.parse import parse_qsl, urldefrag, urlencode, urljoin, urlsplit

import requests

Fields = list[tuple[str, str]]
# Filters and ways back combine without end, so this limits the addresses with one path and the same parameters.
ADDRESSES_PER_SHAPE = 3


@dataclass
class Form:
    """With the fields as the page shows them."""

    method: str
    action: str
    fields: Fields = field(default_factory=list)


@dataclass
class Visit:
    method: str
    url: str
    status: int
    html: str
    # Without the tags, which may cut a word in two.
    text: str
    links: list[str]
    forms: list[Form]


class _Parser(HTMLParser):
    """A form with several buttons counts as one form for each."""

    def __init__(self, base: str, typed: str) -> None:
        super().__init__()
        self.text: list[str] = []
        self.links: list[str] = []
        self.forms: list[Form] = []
        self._base = base
        self._typed = typed
        self._form: Form | None = None
        self._buttons: list[dict[str, str]] = []
        # The select or text area that is open. Its value is the last of the form's fields.
        self._open: str | None = None
        self._is_first_option = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        if tag in ("a", "sandur-fragment"):
            self.links.append(urldefrag(urljoin(self._base, given.get("href") or given.get("src", ""))).url)
        elif tag == "form":
            self._form = Form(given.get("method", "get").upper(), urljoin(self._base, given.get("action", "")))
            self._buttons = []
        elif self._form and "disabled" not in given:
            self._add_control(self._form.fields, tag, given)

    def _add_control(self, fields: Fields, tag: str, given: dict[str, str]) -> None:
        kind, value = given.get("type", ""), given.get("value", "")
        if tag == "button":
            if kind != "button":
                self._buttons.append(given)
        elif tag == "option" and self._open == "select":
            if self._is_first_option or "selected" in given:
                fields[-1] = (fields[-1][0], value)
            self._is_first_option = False
        elif "name" not in given:
            return
        elif tag in ("select", "textarea"):
            fields.append((given["name"], ""))
            self._open, self._is_first_option = tag, True
        elif kind in ("checkbox", "radio"):
            if "checked" in given:
                fields.append((given["name"], value or "on"))
        elif tag == "input":
            is_wanted = "required" in given or kind == "search"
            fields.append((given["name"], value or (self._typed if is_wanted else "")))

    def handle_data(self, data: str) -> None:
        self.text.append(data)
        if self._form and self._open == "textarea":
            self._form.fields[-1] = (self._form.fields[-1][0], data.removeprefix("\n"))

    def handle_endtag(self, tag: str) -> None:
        if tag == self._open:
            self._open = None
        if tag != "form" or not self._form:
            return
        for button in self._buttons or [{}]:
            own = [(button["name"], button.get("value", ""))] if "name" in button else []
            method = button.get("formmethod", self._form.method).upper()
            action = urljoin(self._base, button.get("formaction", self._form.action))
            self.forms.append(Form(method, action, self._form.fields + own))
        self._form = None


def _shape(url: str) -> tuple[str, frozenset[str]]:
    address = urlsplit(url)
    return address.path, frozenset(name for name, _ in parse_qsl(address.query))


class Crawler:
    """Stays below `root`, and never signs out. It types `typed` into search boxes and empty required fields."""

    def __init__(self, root: str, cookies: Iterable[Mapping[str, Any]], typed: str) -> None:
        self.root = root
        # Those with the method POST that a crawl has come upon.
        self.forms: list[Form] = []
        self._typed = typed
        self._seen: set[object] = set()
        self._shapes: Counter[object] = Counter()
        self._http = requests.Session()
        self._http.trust_env = False
        # So that two answers can be compared.
        self._http.headers["x-request-id"] = "crawler"
        for cookie in cookies:
            self._http.cookies.set(cookie["name"], cookie["value"], domain=cookie["domain"], path=cookie["path"])

    def open(self, url: str, method: str = "GET", fields: Fields | None = None) -> Visit:
        """A redirect's target is its only link."""
        assert url.startswith(self.root), f"{url} is outside the console"
        answer = self._http.request(method, url, data=fields, allow_redirects=False, timeout=60)
        parser = _Parser(self.root, self._typed)
        parser.feed(answer.text)
        links = [urljoin(url, answer.headers["location"])] if answer.is_redirect else parser.links
        assert not (answer.is_redirect and links[0].startswith(f"{self.root}sign-in")), f"{url} ended the session"
        return Visit(method, url, answer.status_code, answer.text, "".join(parser.text), links, parser.forms)

    def crawl(self, start: Visit) -> Iterator[Visit]:
        """`start`, and the pages not yet seen that links, fragments and filters lead to from there."""
        waiting = deque([start])
        while waiting:
            visit = waiting.popleft()
            yield visit
            urls = list(visit.links)
            for form in visit.forms:
                if form.method == "GET":
                    urls.append(f"{form.action.partition('?')[0]}?{urlencode(form.fields)}")
                elif self._is_new_form(form):
                    self.forms.append(form)
            waiting.extend(self.open(url) for url in urls if self._is_new_address(url))

    def submit(self, form: Form) -> Visit:
        return self.open(form.action, "POST", form.fields)

    def close(self) -> None:
        self._http.close()

    def _is_new_address(self, url: str) -> bool:
        if not url.startswith(self.root) or url in self._seen:
            return False
        self._seen.add(url)
        self._shapes[_shape(url)] += 1
        return self._shapes[_shape(url)] <= ADDRESSES_PER_SHAPE

    def _is_new_form(self, form: Form) -> bool:
        key = (_shape(form.action), tuple(pair for pair in form.fields if pair[0] != "form-token"))
        if form.action == f"{self.root}sign-out" or key in self._seen:
            return False
        self._seen.add(key)
        self._shapes["POST", _shape(form.action)] += 1
        return self._shapes["POST", _shape(form.action)] <= ADDRESSES_PER_SHAPE
