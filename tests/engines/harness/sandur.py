"""The server under test."""

import base64
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests

from harness import paths
from harness.minio import Minio
from harness.process import Process, unique_name

ADMIN_SECRET = "secret-of-the-engine-tests"
WAREHOUSE = "/admin/v1/warehouses/default"
CONVERSION_TIMEOUT_SECONDS = 300
# The `env` of a server on which linking starts a conversion, as it does by default.
CONVERT_ON_LINK = {"SANDUR_NO_CONVERT_ON_LINK": None}


def table_path(name: str) -> str:
    """`a.b.t` as the part of a route that follows the warehouse."""
    *namespace, table = (quote(level, safe="") for level in name.split("."))
    return f"namespaces/{'%1F'.join(namespace)}/tables/{table}"


class Sandur:
    """A started `sandur serve`. With `minio`, its warehouse is a new bucket there.

    A value of None in `env` leaves out a variable that is set by default. `wrapper` is a command that ends by
    executing its arguments.
    """

    def __init__(
        self,
        folder: Path,
        *arguments: str,
        data_dir: Path | None = None,
        database_url: str | None = None,
        minio: Minio | None = None,
        env: Mapping[str, str | None] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        self.data_dir = data_dir or folder / "data"
        self.minio = minio
        self.warehouse = f"{minio.new_bucket()}/warehouse" if minio else None
        self.credential = f"admin:{ADMIN_SECRET}"
        self.wrapper = wrapper
        self.port = 0
        self._folder = folder
        self._runs: list[Process] = []
        self._replicas: list[Sandur] = []
        self._token: str | None = None
        self._http = requests.Session()
        self._arguments = list(arguments)
        if database_url:
            self._arguments += ["--database-url", database_url]
        if self.warehouse:
            self._arguments += ["--warehouse", self.warehouse]
        self._env: dict[str, str | None] = {
            "SANDUR_ADMIN_SECRET": ADMIN_SECRET,
            "SANDUR_SECRET_KEY": base64.b64encode(secrets.token_bytes(32)).decode(),
            # Tests count requests and snapshots, which work in the background would change.
            "SANDUR_NO_CONVERT_ON_LINK": "true",
            "SANDUR_HEALTH_INTERVAL_SECONDS": "0",
            **(minio.environment if minio else {}),
            **(env or {}),
        }
        self.start()

    def start(self) -> None:
        """Starts the server, on its former port if it had one, so that clients can carry on."""
        options = ["--listen", f"127.0.0.1:{self.port}", "--data-dir", str(self.data_dir), *self._arguments]
        env = {name: value for name, value in self._env.items() if value is not None}
        command: list[str | Path] = [*self.wrapper, paths.binary(), "serve", *options]
        self._runs.append(Process(command, self._folder / f"run-{len(self._runs)}", env))
        listening = self.process.wait_for_output(r"Sandur is listening on (https?://127\.0\.0\.1:(\d+)\S*)\s")
        self.url, self.port = listening[1], int(listening[2])

    def stop(self) -> None:
        status = self.process.stop()
        assert status == 0, f"Sandur shut down with status {status}"

    def kill(self) -> None:
        self.process.kill()

    def restart(self) -> None:
        self.stop()
        self.start()

    def replica(self, *arguments: str) -> "Sandur":
        """Another server with the same database, warehouse and keys, and an empty data folder."""
        assert "--database-url" in self._arguments, "Replicas need Postgres"
        replica = Sandur(self._folder / unique_name("replica"), *self._arguments, *arguments, env=self._env)
        replica.minio, replica.warehouse = self.minio, self.warehouse
        self._replicas.append(replica)
        return replica

    def close(self) -> None:
        for server in (self, *self._replicas):
            server.kill()
        assert "panicked at" not in self.log, self.log[-5000:]

    @property
    def process(self) -> Process:
        return self._runs[-1]

    @property
    def gateway_url(self) -> str:
        return self.process.wait_for_output(r"The gateway for Delta readers is on (\S+)\s")[1]

    @property
    def log(self) -> str:
        """What this server and its replicas have logged, over all their starts."""
        return "".join([run.stderr for run in self._runs] + [replica.log for replica in self._replicas])

    @property
    def token(self) -> str:
        if self._token is None:
            client, _, secret = self.credential.partition(":")
            form = {"grant_type": "client_credentials", "client_id": client, "client_secret": secret}
            answer = self._http.post(f"{self.url}/v1/oauth/tokens", form, timeout=60)
            assert answer.ok, answer.text
            self._token = str(answer.json()["access_token"])
        return self._token

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> requests.Response:
        """Sends a request as `admin`. `options` are those of `requests`."""
        headers = {"Authorization": f"Bearer {self.token}", **options.pop("headers", {})}
        return self._http.request(method, self.url + path, json=body, headers=headers, timeout=120, **options)

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        """Sends a request that must succeed, and returns the answer's JSON."""
        answer = self.request(method, path, body, **options)
        assert answer.ok, f"{method} {path} answered {answer.status_code}: {answer.text}"
        return answer.json() if answer.content else None

    def new_namespace(self) -> str:
        name = unique_name("ns")
        self.call("POST", "/v1/default/namespaces", {"namespace": [name]})
        return name

    def connect(self, location: Path | str, *, read_only: bool = True) -> str:
        """Makes a connection to a local folder or to a URL on this server's MinIO, and returns its name."""
        body: dict[str, Any] = {"name": unique_name("connection"), "url": _url(location), "read-only": read_only}
        if body["url"].startswith("s3://"):
            assert self.minio, "This server was started without MinIO"
            body["s3"] = self.minio.connection_settings
        self.call("POST", "/admin/v1/connections", body)
        return str(body["name"])

    def link(self, name: str, location: Path | str, options: Mapping[str, Any] | None = None) -> None:
        """Makes the shortcut `namespace.table`."""
        *namespace, table = name.split(".")
        body = {"namespace": namespace, "name": table, "location": _url(location), "options": options or {}}
        self.call("POST", f"{WAREHOUSE}/shortcuts", body)

    def load(self, name: str) -> Any:
        return self._once_converted(f"/v1/default/{table_path(name)}")

    def conversion(self, name: str) -> Any:
        return self._once_converted(f"{WAREHOUSE}/{table_path(name)}/conversion")

    def _once_converted(self, path: str) -> Any:
        """Asks again while the answer says that the conversion is still running."""
        deadline = time.monotonic() + CONVERSION_TIMEOUT_SECONDS
        while True:
            answer = self.request("GET", path)
            if not _is_converting(answer) or time.monotonic() > deadline:
                assert answer.ok, f"GET {path} answered {answer.status_code}: {answer.text}"
                return answer.json()
            time.sleep(int(answer.headers.get("Retry-After", 1)))


def error_message(answer: requests.Response, statuses: Sequence[int] = (400,)) -> str:
    """The message of a refusal, which must come in Iceberg's error envelope."""
    assert answer.status_code in statuses, f"{answer.status_code}: {answer.text}"
    error = answer.json()["error"]
    assert error["code"] == answer.status_code
    return str(error["message"])


def _is_converting(answer: requests.Response) -> bool:
    if answer.ok:
        return bool(answer.json().get("status") == "running")
    return answer.status_code == 503 and "conversion-running" in answer.text


def _url(location: Path | str) -> str:
    return f"file://{location}" if isinstance(location, Path) else location
