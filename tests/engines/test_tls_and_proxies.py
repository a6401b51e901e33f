"""The server with a certificate of its own, and behind a proxy that shows it under a path."""

import http.client
import shutil
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pyarrow as pa
import pytest
import requests
from pyiceberg.catalog.rest import RestCatalog

from harness import paths
from harness.clients import pyiceberg_catalog
from harness.paths import CHECKOUT
from harness.process import wait_until
from harness.rows import assert_same_rows
from harness.sandur import WAREHOUSE, table_path

ROWS = pa.table({"id": [1, 2, 3]})
PREFIX = "/lake/catalog"


def certificate(folder, name):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


def test_clients_reach_the_catalog_and_the_gateway_over_tls_only(start_sandur, tmp_path, monkeypatch):
    cert, key = certificate(tmp_path, "ours")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(cert))
    server = start_sandur(
        f"--tls-cert={cert}",
        f"--tls-key={key}",
        "--gateway-listen=127.0.0.1:0",
        f"--mount=lake={CHECKOUT}/examples/lake",
    )
    assert server.url.startswith("https://") and server.gateway_url.startswith("https://")
    table = pyiceberg_catalog(server).create_table(f"{server.new_namespace()}.t", ROWS.schema)
    table.append(ROWS)
    assert_same_rows(table.scan().to_arrow(), ROWS)

    made = server.call("POST", "/admin/v1/clients/admin/keys", {"name": "reader"})
    keys = {"aws_access_key_id": made["access-key-id"], "aws_secret_access_key": made["secret-access-key"]}
    gateway = boto3.client("s3", endpoint_url=server.gateway_url, region_name="us-east-1", verify=str(cert), **keys)
    commit = "lake/orders/_delta_log/00000000000000000000.json"
    served = gateway.get_object(Bucket="default", Key=commit)["Body"].read()
    assert served == (CHECKOUT / "examples" / commit).read_bytes()

    with pytest.raises(requests.ConnectionError):
        requests.get(f"http://127.0.0.1:{server.port}/health", timeout=60)


def test_a_renewed_certificate_is_picked_up_but_half_of_one_is_not(start_sandur, tmp_path):
    (cert, key), (new_cert, new_key) = certificate(tmp_path, "old"), certificate(tmp_path, "new")
    server, old = start_sandur(f"--tls-cert={cert}", f"--tls-key={key}", "--client-timeout-seconds=2"), cert.read_text()

    def shown():
        return ssl.get_server_certificate(("127.0.0.1", server.port))

    # As an editor on Windows saves it.
    cert.write_bytes(b"\xef\xbb\xbf" + new_cert.read_bytes().replace(b"\n", b"\r\n"))
    wait_until(lambda: shown() == old and "keeping the certificate in use" in server.log, "the mismatch to be seen")
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as silent:
        shutil.copy(new_key, key)
        wait_until(lambda: shown() == new_cert.read_text(), "the new certificate")
        assert silent.recv(1) == b""


@pytest.mark.parametrize("joint", [b"", b"\n\xef\xbb\xbf"], ids=["no newline", "byte order mark"])
def test_a_chain_joined_from_two_files_is_sent_whole(start_sandur, tmp_path, joint):
    (cert, key), (issuer, _) = certificate(tmp_path, "ours"), certificate(tmp_path, "issuer")
    parts = [cert.read_text().strip(), issuer.read_text().strip()]
    cert.write_bytes(joint.join(part.encode() for part in parts))
    server = start_sandur(f"--tls-cert={cert}", f"--tls-key={key}")
    command = ["openssl", "s_client", "-showcerts", "-connect", f"127.0.0.1:{server.port}"]
    shown = subprocess.run(command, input="", capture_output=True, text=True, timeout=60).stdout
    assert [part in shown for part in parts] == [True, True], shown


def test_settings_that_cannot_work_stop_the_start_and_show_no_key(tmp_path):
    (cert, key), (_, other_key) = certificate(tmp_path, "ours"), certificate(tmp_path, "other")
    for flags, cause in [
        ([f"--tls-cert={cert}"], "--tls-key"),
        ([f"--tls-cert={cert}", f"--tls-key={tmp_path}/none"], "Cannot read"),
        ([f"--tls-cert={key}", f"--tls-key={key}"], "--tls-cert: expected certificates"),
        ([f"--tls-cert={cert}", f"--tls-key={cert}"], "--tls-key: expected a private key"),
        (
            [f"--tls-cert={cert}", f"--tls-key={other_key}"],
            "don't make a usable pair. The key must be that of the first",
        ),
        (["--path-prefix=/v1/x"], "routes of its own under /v1"),
        (["--path-prefix=https://example/catalog"], "expected a path"),
    ]:
        command = [paths.binary(), "serve", "--listen=127.0.0.1:0", *flags]
        ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        assert ended.returncode and cause in ended.stderr, ended.stderr
        assert key.read_text().splitlines()[1] not in ended.stderr


def proxy_to(port, *, strips):
    """Passes on what lies under PREFIX, and nothing else."""

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            upstream = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            upstream.request(self.command, self.path.removeprefix(PREFIX * strips), body, dict(self.headers))
            answer = upstream.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())
            return upstream.close()

        do_GET = do_POST = do_HEAD = relay

    return ThreadingHTTPServer(("127.0.0.1", 0), Relay)


@pytest.mark.parametrize("strips", [True, False])
def test_every_url_that_the_server_hands_out_works_behind_a_proxy(start_sandur, minio, one_pyiceberg_worker, strips):
    server = start_sandur(f"--path-prefix={PREFIX}/", minio=minio)
    assert requests.get(f"http://127.0.0.1:{server.port}/ready", timeout=60).ok
    assert requests.get(f"http://127.0.0.1:{server.port}{PREFIX}x/ready", timeout=60).status_code == 404
    with proxy_to(server.port, strips=strips) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        origin = f"http://127.0.0.1:{proxy.server_port}"
        server.url, name = origin + PREFIX, f"{server.new_namespace()}.t"
        # With no keys of its own, PyIceberg has each request to storage signed at the URL that it was given.
        properties = {"credential": server.credential, "header.X-Iceberg-Access-Delegation": "remote-signing"}
        properties["oauth2-server-uri"] = f"{server.url}/v1/oauth/tokens"
        catalog = RestCatalog("sandur", uri=server.url, **properties)
        catalog.create_table(name, ROWS.schema).append(ROWS)
        assert_same_rows(catalog.load_table(name).scan().to_arrow(), ROWS)

        job = server.request("POST", f"{WAREHOUSE}/{table_path(name)}/optimize").headers["Location"]
        assert requests.get(origin + job, headers={"Authorization": f"Bearer {server.token}"}, timeout=60).ok
        proxy.shutdown()
