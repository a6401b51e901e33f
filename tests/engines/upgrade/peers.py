"""One server that plays what a stored catalog signs in to: remote catalogs, an OIDC provider, the receiver of
webhooks, and an empty store of each cloud.

It lets in only those who show the right secret, which is how a test knows that a sealed one was opened.
"""

import base64
import errno
import json
import threading
import time
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness.process import wait_until

# Stored catalogs hold this address sealed, so it can never change. Linux gives no port this low to other sockets.
ADDRESS = ("127.0.0.1", 28181)
URL = "http://{}:{}".format(*ADDRESS)
SECRET = "secret-of-the-peers"
ISSUER = f"{URL}/oidc"
OIDC_FLAGS = [f"--oidc-issuer={ISSUER}", "--oidc-audience=sandur", "--oidc-client-id=console"]
PERSON_NAME = "kari.nordmann"
PERSON = {"sub": "person-1", "preferred_username": PERSON_NAME, "roles": ["/Data Engineers"]}


def newest_metadata(table: Path) -> Path:
    return max(table.glob("metadata/*.metadata.json"))


class Peers:
    """Waits while another run has the address. `table` is the folder of the remote catalog's `old.remote`."""

    def __init__(self, table: Path) -> None:
        self._server = wait_until(_bind, f"{URL} to be free", 300)
        self._server.table = table
        # The headers and body of each webhook that was accepted.
        self.deliveries: list[tuple[Message, str]] = []
        self._server.deliveries = self.deliveries
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def access_token(self) -> str:
        return self._server.access_token()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    table: Path
    deliveries: list[tuple[Message, str]]

    @cached_property
    def key(self) -> rsa.RSAPrivateKey:
        return rsa.generate_private_key(65537, 2048)

    def access_token(self) -> str:
        claims = {**PERSON, "iss": ISSUER, "aud": "sandur", "exp": int(time.time()) + 3600}
        signed = ".".join(_base64(json.dumps(part).encode()) for part in ({"alg": "RS256", "kid": "1"}, claims))
        return f"{signed}.{_base64(self.key.sign(signed.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def _bind() -> _Server | None:
    try:
        return _Server(ADDRESS, _Handler)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
        return None


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        form, token = parse_qs(body), {"token_type": "bearer", "expires_in": 3600}
        match self.path.strip("/").split("/"):
            case ["hook", status]:
                if status == "200":
                    self.server.deliveries.append((self.headers, body))
                self.send_response(int(status))
                self.send_header("Retry-After", "3600")
                self.send_header("Content-Length", "0")
                self.end_headers()
            case ["oidc", "token"]:
                tokens = {**token, "access_token": self.server.access_token(), "refresh_token": SECRET}
                self._answer([SECRET] in (form.get("code"), form.get("refresh_token")), json.dumps(tokens))
            case _:
                self._answer(
                    form.get("client_secret") == [SECRET], json.dumps({**token, "access_token": "remote-token"})
                )

    def do_GET(self) -> None:
        url, authorization = urlsplit(self.path), self.headers.get("Authorization", "")
        match url.path.strip("/").split("/"):
            case ["catalog", "v1", *route]:
                is_known = authorization == "Bearer remote-token" and self.headers["Realm"] == SECRET
                self._answer(is_known, json.dumps({} if route == ["config"] else self._table()))
            case ["signed", "v1", *route]:
                is_known = self.headers["x-amz-security-token"] == SECRET
                self._answer(is_known, json.dumps({} if route == ["config"] else self._table()))
            case ["oidc", ".well-known", "openid-configuration"]:
                endpoints = {"authorization_endpoint": f"{ISSUER}/authorize", "token_endpoint": f"{ISSUER}/token"}
                self._answer(True, json.dumps({"issuer": ISSUER, "jwks_uri": f"{ISSUER}/keys", **endpoints}))
            case ["oidc", "keys"]:
                modulus = _base64(self.server.key.public_key().public_numbers().n.to_bytes(256))
                self._answer(True, json.dumps({"keys": [{"kty": "RSA", "kid": "1", "n": modulus, "e": "AQAB"}]}))
            case ["s3-bucket"]:
                self._answer(self.headers["x-amz-security-token"] == SECRET, "<ListBucketResult/>")
            case ["account", "container"]:
                listing = "<EnumerationResults><Blobs/></EnumerationResults>"
                self._answer(parse_qs(url.query).get("sig") == [SECRET], listing)
            case [bucket] if bucket.replace("%2D", "-") == "gcs-bucket":
                claims = json.loads(base64.urlsafe_b64decode(authorization.split(".")[1] + "=="))
                self._answer(claims["sub"] == f"{SECRET}@example.com", "<ListBucketResult/>")
            case _:
                self.send_error(404)

    def _table(self) -> dict[str, Any]:
        file = newest_metadata(self.server.table)
        return {"metadata-location": file.as_uri(), "metadata": json.loads(file.read_text())}

    def _answer(self, is_known: bool, text: str) -> None:
        body = text.encode() if is_known else b""
        self.send_response(200 if is_known else 403)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        pass
