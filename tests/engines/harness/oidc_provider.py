"""The `oidc-provider` package, at which a person signs in with a browser."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness import paths
from harness.process import Process

CLIENT_ID = "sandur-console"
CLIENT_SECRET = "secret of the console: 100%"


class SignInProvider:
    """Its access tokens have the audience `sandur`, and each account's `roles`."""

    def __init__(self, folder: Path, port: int, redirect_uri: str, accounts: Mapping[str, Sequence[str]]) -> None:
        client = {
            "client_id": CLIENT_ID,
            "client_secret": CLIENT_SECRET,
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
        }
        arguments = [json.dumps(argument) for argument in (port, [client], accounts)]
        env = {"NODE_PATH": str(paths.cache() / "browser/node_modules")}
        self._process = Process(["node", Path(__file__).with_suffix(".cjs"), *arguments], folder, env)
        self._process.wait_for_output(r"(?m)^ready$")

    def close(self) -> None:
        self._process.kill()
