"""The settings in docs/engines.md, filled in for a server, so that what users paste is what is tested."""

import re

from harness.paths import CHECKOUT
from harness.process import unique_name
from harness.sandur import Sandur


def documented_block(heading: str, sandur: Sandur) -> str:
    """The first code block under a heading, for a new client that manages the warehouse but no connection."""
    page = (CHECKOUT / "docs/engines.md").read_text()
    found = re.search(rf"^## {heading}\n.*?^```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert found, f"docs/engines.md has no settings under {heading}"
    assert sandur.minio, "The documented settings are for object storage"
    name = unique_name("engine")
    sandur.call("POST", "/admin/v1/roles", {"name": name})
    sandur.call("POST", "/admin/v1/grants", {"role": name, "level": "manage", "warehouse": "default"})
    client = sandur.call("POST", "/admin/v1/clients", {"name": name, "roles": [name]})
    values = {
        "http://127.0.0.1:8181": sandur.url,
        "http://127.0.0.1:9000": sandur.minio.endpoint,
        "MY_ID": client["client-id"],
        "MY_SECRET": client["client-secret"],
        "S3_ACCESS_KEY": sandur.minio.access_key,
        "S3_SECRET_KEY": sandur.minio.secret_key,
    }
    return re.sub("|".join(map(re.escape, values)), lambda match: values[match[0]], found[1])


def documented_properties(heading: str, sandur: Sandur) -> dict[str, str]:
    return dict(line.split("=", 1) for line in documented_block(heading, sandur).splitlines())
