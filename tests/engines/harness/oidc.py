"""A mock OpenID Connect provider."""

from pathlib import Path

import requests

from harness import paths
from harness.process import Process


class OidcProvider:
    def __init__(self, folder: Path) -> None:
        program = paths.cache() / "node/node_modules/.bin/oauth2-mock-server"
        self._process = Process([program, "-a", "127.0.0.1", "-p", "0"], folder)
        self.issuer = self._process.wait_for_output(r"issuer is (\S+)\n")[1]

    def token(self, **form: str) -> str:
        """An access token. `aud` sets its audience; it has a subject only with `grant_type="password"`."""
        answer = requests.post(f"{self.issuer}/token", {"grant_type": "client_credentials", **form}, timeout=30)
        answer.raise_for_status()
        return str(answer.json()["access_token"])

    def close(self) -> None:
        self._process.kill()
