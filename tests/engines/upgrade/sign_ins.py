"""Console sessions, the roles of a provider's people, and a gateway key that a client made for itself."""

import html
import re
from typing import Any
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from botocore.exceptions import ClientError

from harness.delta_readers import Endpoint
from harness.sandur import Sandur
from upgrade import peers
from upgrade.checks import Checks
from upgrade.recorder import ADMIN, Recorder
from upgrade.site import Site


def store_roles_of_people(recorder: Recorder) -> None:
    subject = {"issuer": peers.ISSUER, "subject": peers.PERSON["sub"]}
    roles: dict[str, dict[str, Any]] = {
        "sales": {"name": "by-claim", "claim-values": peers.PERSON["roles"]},
        "linked": {"name": "by-subject", "subjects": [subject]},
    }
    for namespace, role in roles.items():
        recorder.change("POST", f"{ADMIN}/roles", role)
        grant = {"role": role["name"], "level": "read", "warehouse": "default", "namespace": [namespace]}
        recorder.change("POST", f"{ADMIN}/grants", grant)


def check_roles_of_people(checks: Checks) -> None:
    token = checks.site.peers.access_token()
    statuses = [checks.load_status(table, token) for table in ("sales.orders", "linked.folder", "upkeep.tidy")]
    assert statuses == [200, 200, 404]


def store_console_sessions(recorder: Recorder) -> None:
    console = f"{recorder.server.url}/console"
    client, person = requests.Session(), requests.Session()
    secret = recorder.facts["analyst"]["secrets"]["lasting"]
    _submit(client, console, "sign-in", {"client": "analyst", "secret": secret})
    to_provider = _submit(person, console, "sign-in/provider", {}).headers["Refresh"].partition("url=")[2]
    [state] = parse_qs(urlsplit(to_provider).query)["state"]
    person.get(f"{console}/sign-in/callback", params={"state": state, "code": peers.SECRET}).raise_for_status()
    recorder.facts["cookies"] = {"analyst": client.cookies.get_dict(), peers.PERSON_NAME: person.cookies.get_dict()}


def _submit(browser: requests.Session, console: str, action: str, fields: dict[str, str]) -> requests.Response:
    token = re.findall(r'name="form-token" value="([^"]+)"', browser.get(f"{console}/sign-in").text)[0]
    origin = {"Origin": console.removesuffix("/console")}
    answer = browser.post(f"{console}/{action}", {"form-token": html.unescape(token), **fields}, headers=origin)
    answer.raise_for_status()
    return answer


def check_console_sessions(checks: Checks) -> None:
    """The provider has a new key by now, so the person's session goes on only by its refresh token."""
    for name, cookies in checks.facts["cookies"].items():
        page = requests.get(f"{checks.server.url}/console/", cookies=cookies, timeout=60)
        assert page.ok and "sign-in" not in page.url and name in page.text, page.text


def store_own_key(recorder: Recorder) -> None:
    recorder.change("POST", f"{ADMIN}/roles", {"name": "engineers"})
    for grant in ({"level": "manage", "warehouse": "default"}, {"level": "read", "connection": "disk"}):
        recorder.change("POST", f"{ADMIN}/grants", {"role": "engineers", **grant})
    recorder.change("POST", f"{ADMIN}/clients", {"name": "engineer", "roles": ["engineers"]})
    token = recorder.change("POST", f"{ADMIN}/clients/engineer/tokens", {"name": "laptop"})["token"]
    headers = {"Authorization": f"Bearer {token}"}
    key = recorder.server.call("POST", f"{ADMIN}/clients/engineer/keys", {"name": "own"}, headers=headers)
    recorder.facts["engineer"] = {"headers": headers, "key": key}


def engineers_gateway(site: Site, server: Sandur) -> Endpoint:
    key = site.facts["engineer"]["key"]
    return Endpoint(server.gateway_url, key["access-key-id"], key["secret-access-key"])


def check_own_key_ends_with_its_token(checks: Checks) -> None:
    gateway = engineers_gateway(checks.site, checks.server).boto()
    gateway.list_buckets()
    checks.server.call("DELETE", f"{ADMIN}/clients/engineer/tokens/laptop")
    with pytest.raises(ClientError, match="InvalidAccessKeyId"):
        gateway.list_buckets()
