"""One server that plays what a stored catalog signs in to: a remote catalog, and an empty store of each cloud.

It lets in only those who show the right secret, which is how a test knows that a sealed one was opened.
"""

import base64
import errno
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from harness.process import wait_until

# Stored catalogs hold this address sealed, so it can never change. Linux gives no port this low to other sockets.
ADDRESS = ("127.0.0.1", 28181)
URL = "http://{}:{}".format(*ADDRESS)
SECRET = "secret-of-the-peers"


def newest_metadata(table: Path) -> Path:
    return max(table.glob("metadata/*.metadata.json"))


class Peers:
    """Waits while another run has the address. `table` is the folder of the remote catalog's `old.remote`."""

    def __init__(self, table: Path) -> None:
        self._server = wait_until(_bind, f"{URL} to be free", 300)
        self._server.table = table
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    table: Path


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
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        token = {"access_token": "remote-token", "token_type": "bearer", "expires_in": 3600}
        self._answer(form.get("client_secret") == [SECRET], json.dumps(token))

    def do_GET(self) -> None:
        url, authorization = urlsplit(self.path), self.headers.get("Authorization", "")
        match url.path.strip("/").split("/"):
            case ["catalog", "v1", *route]:
                is_known = authorization == "Bearer remote-token" and self.headers["Realm"] == SECRET
                self._answer(is_known, json.dumps({} if route == ["config"] else self._table()))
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
