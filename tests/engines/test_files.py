"""The file routes: one suite, on local disk, MinIO and Azurite."""

import base64
import random
import socket
from urllib.parse import quote, urlsplit

import pytest

from harness.process import wait_until
from harness.sandur import error_message

FILES = "/admin/v1/connections/files/files"
LIMIT = 24 << 20
LARGE = random.Random(1).randbytes(20 << 20)


class Files:
    def __init__(self, server):
        self.server = server

    def __call__(self, method, path, **options):
        return self.server.request(method, f"{FILES}/{path}", **options)

    def put(self, path, content=b"x", **options):
        answer = self("PUT", path, data=content, **options)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def pages(self, path="", **params):
        while True:
            answer = self("GET", f"{path}?list", params=params)
            assert answer.status_code == 200, answer.text
            yield answer.json()["files"]
            params["pageToken"] = answer.json()["next-page-token"]
            if params["pageToken"] is None:
                return

    def names(self, path="", **params):
        return [item["name"] + "/" * item["is-directory"] for page in self.pages(path, **params) for item in page]


@pytest.fixture(params=["disk", "minio", "azurite"])
def files(request, local_sandur, tmp_path):
    if request.param == "disk":
        (tmp_path / "files").mkdir()
        settings = {"url": (tmp_path / "files").as_uri()}
    elif request.param == "minio":
        minio = request.getfixturevalue("minio")
        settings = {"url": f"{minio.new_bucket()}/in", "s3": minio.connection_settings}
    else:
        azurite = request.getfixturevalue("azurite")
        settings = {
            "url": f"abfss://{azurite.new_container()}@{azurite.account}.dfs.core.windows.net/in",
            "azure": {"endpoint": azurite.endpoint, "account-key": azurite.account_key},
        }
    local_sandur.call("POST", "/admin/v1/connections", {"name": "files", "max-file-bytes": LIMIT, **settings})
    return Files(local_sandur)


def test_a_file_comes_back_whole_or_in_ranges_with_its_type_and_never_as_a_page(files):
    name = "a b/é+100%#?.html"
    files.put(quote(name), b"old")
    written = files.put(quote(name), b"<script>1</script>")
    assert (written["name"], written["size"], written["content-type"]) == (name, 18, "text/html")
    page = files("GET", quote(name))
    assert (page.content, page.headers["etag"]) == (b"<script>1</script>", written["etag"])
    assert (page.headers["content-disposition"], page.headers["x-content-type-options"]) == ("attachment", "nosniff")
    assert "sandbox" in page.headers["content-security-policy"]

    files.put("large", LARGE, headers={"content-type": "application/x-mine"})
    large = files("GET", "large", headers={"accept-encoding": "identity"})
    assert large.content == LARGE
    assert large.headers["content-type"] == "application/x-mine"
    for wanted, expected in [("5-9", LARGE[5:10]), ("-3", LARGE[-3:]), (f"{len(LARGE) - 2}-99999999", LARGE[-2:])]:
        part = files("GET", "large", headers={"range": f"bytes={wanted}"})
        assert (part.status_code, part.content) == (206, expected)
    assert part.headers["content-range"] == f"bytes {len(LARGE) - 2}-{len(LARGE) - 1}/{len(LARGE)}"
    assert files("GET", "large", headers={"range": f"bytes={len(LARGE)}-"}).status_code == 416

    files.put("empty", b"")
    assert (files("GET", "empty").status_code, files("GET", "empty").content) == (200, b"")
    files.put("decoded?encoding=base64", base64.b64encode(bytes(range(256))))
    assert files("GET", "decoded").content == bytes(range(256))
    assert files("GET", "absent").status_code == files("GET", "empty/below").status_code == 404


def start_upload(server, path, length, sent):
    address = urlsplit(server.url)
    connection = socket.create_connection((address.hostname, address.port))
    head = f"PUT {FILES}/{path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {length}"
    connection.sendall(head.encode() + b"\r\n\r\n" + sent)
    return connection


def test_a_failed_upload_leaves_the_old_file_and_no_part_of_the_new(files):
    files.put("f", b"old")
    assert "strict base64" in error_message(files("PUT", "f?encoding=base64", data=b"YWJj\n"))
    assert "max-file-bytes" in error_message(files("PUT", "f", data=b"x" * (LIMIT + 1)), [413])
    with start_upload(files.server, "f?timeout=1", 100, b"slow") as stalled:
        assert stalled.recv(12) == b"HTTP/1.1 503"
    start_upload(files.server, "new", len(LARGE), LARGE[: 10 << 20]).close()
    wait_until(lambda: "cut short" in files.server.log, "the server notices the cut")
    assert (files.names(), files("GET", "f").content) == (["f"], b"old")
    assert files.put("f", b"x" * LIMIT)["size"] == LIMIT


def test_an_upload_that_is_refused_unread_does_not_cost_the_next_request(local_sandur):
    for _ in range(100):
        assert Files(local_sandur)("PUT", "f", data=b"x" * 200_000).status_code == 404


def test_directories_are_made_listed_in_pages_and_deleted(files):
    for name in ["d/a-b", "d/a/x", "d/a/y/z", "d/b", "top"]:
        files.put(name)
    assert files.put("d/empty?directory") == files.put("d/empty?directory")
    assert files("PUT", "top?directory").status_code == 409
    everything = ["d/", "d/a/", "d/a/x", "d/a/y/", "d/a/y/z", "d/a-b", "d/b", "d/empty/", "top"]
    for size in (1, 2, 100):
        assert files.names(recursive="true", pageSize=size) == everything
        assert files.names("d", pageSize=size) == ["d/a/", "d/a-b", "d/b", "d/empty/"]
    assert files.names("d/empty") == []
    top = next(files.pages())[-1]
    assert (top["size"], top["etag"]) == (1, files("GET", "top").headers["etag"])
    assert top["last-modified"].endswith("Z")

    assert "not empty" in error_message(files("DELETE", "d/a"), [409])
    for path in ["d/empty", "d/a?recursive", "top"]:
        assert files("DELETE", path).status_code == 204
    assert files.names(recursive="true") == ["d/", "d/a-b", "d/b"]
    assert files("DELETE", "top").status_code == files("GET", "d/a?list").status_code == 404


def test_a_page_has_100_items_by_default_and_never_more_than_1240(local_sandur, tmp_path):
    (tmp_path / "files").mkdir()
    for number in range(1300):
        (tmp_path / "files" / str(number)).touch()
    local_sandur.call("POST", "/admin/v1/connections", {"name": "files", "url": (tmp_path / "files").as_uri()})
    files = Files(local_sandur)
    assert len(next(files.pages())) == 100
    assert [len(page) for page in files.pages(pageSize=5000)] == [1240, 60]
