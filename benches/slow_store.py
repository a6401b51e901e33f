"""An S3 endpoint that waits 30 ms before each request, and prints a line for each.

A line has the method, the target, the request's round, and how many requests for data files are then waiting. A
request is in the round after the last one in which any has been answered, since it may have waited for that answer.

Usage: python -m benches.slow_store FOLDER MINIO_PORT

It serves the bucket `fixtures` from FOLDER, read-only and to anyone, since filling MinIO with their files would
take longer than the benchmarks. Requests for other buckets go on to MinIO unchanged.
"""

import asyncio
import os
import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import formatdate
from functools import lru_cache, partial
from html import escape
from itertools import islice
from pathlib import Path
from urllib.parse import parse_qsl, unquote

LATENCY_SECONDS = 0.03
BUCKET = "fixtures"

Answer = tuple[int, dict[str, str], bytes]


@lru_cache(maxsize=64)
def _sorted_names(folder: Path, _modified: int) -> list[str]:
    with os.scandir(folder) as entries:
        return sorted(entry.name + "/" * entry.is_dir() for entry in entries)


def _etag(status: os.stat_result) -> str:
    return f'"{status.st_mtime_ns:x}-{status.st_size:x}"'


class Bucket:
    def __init__(self, root: Path) -> None:
        self._root = root

    def answer(self, method: str, key: str, query: dict[str, str], headers: dict[str, str]) -> Answer:
        place = key or query.get("prefix", "")
        if method not in ("GET", "HEAD") or place.startswith("/") or ".." in place.split("/"):
            return 403, {}, b""
        return self._object(self._root / key, headers.get("range")) if key else self._listing(query)

    def _object(self, file: Path, wanted: str | None) -> Answer:
        if not file.is_file():
            return 404, {}, b""
        status = file.stat()
        headers = {"ETag": _etag(status), "Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        if not wanted:
            return 200, headers, file.read_bytes()
        first, last = wanted.removeprefix("bytes=").split("-")
        start = int(first) if first else max(status.st_size - int(last), 0)
        end = min(int(last) + 1, status.st_size) if first and last else status.st_size
        with file.open("rb") as opened:
            content = os.pread(opened.fileno(), end - start, start)
        return 206, {**headers, "Content-Range": f"bytes {start}-{end - 1}/{status.st_size}"}, content

    def _keys(self, prefix: str, after: str, *, deep: bool) -> Iterator[str]:
        parent = prefix[: prefix.rfind("/") + 1]
        folder = self._root / parent
        names = _sorted_names(folder, folder.stat().st_mtime_ns) if folder.is_dir() else []
        # The name before may be a folder that `after` lies in.
        start = max(bisect_right(names, after, key=lambda name: parent + name) - 1, 0)
        for key in (parent + name for name in names[start:] if (parent + name).startswith(prefix)):
            if deep and key.endswith("/"):
                yield from self._keys(key, after, deep=True)
            elif key > after:
                yield key

    def _listing(self, query: dict[str, str]) -> Answer:
        after, most = query.get("continuation-token") or query.get("start-after", ""), int(query.get("max-keys", 1000))
        keys = list(islice(self._keys(query.get("prefix", ""), after, deep=not query.get("delimiter")), most + 1))
        parts = [f"<IsTruncated>{str(len(keys) > most).lower()}</IsTruncated>"]
        if len(keys) > most:
            parts.append(f"<NextContinuationToken>{escape(keys[most - 1])}</NextContinuationToken>")
        for key in sorted(keys[:most], key=lambda key: key.endswith("/")):
            if key.endswith("/"):
                parts.append(f"<CommonPrefixes><Prefix>{escape(key)}</Prefix></CommonPrefixes>")
                continue
            status = (self._root / key).stat()
            modified = datetime.fromtimestamp(int(status.st_mtime), UTC).strftime("%Y-%m-%dT%H:%M:%S.000Z")
            facts = f"<Size>{status.st_size}</Size><LastModified>{modified}</LastModified><ETag>{_etag(status)}</ETag>"
            parts.append(f"<Contents><Key>{escape(key)}</Key>{facts}</Contents>")
        return 200, {}, f"<ListBucketResult>{''.join(parts)}</ListBucketResult>".encode()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with closing(sink), suppress(ConnectionError):
        while chunk := await source.read(2**20):
            sink.write(chunk)
            await sink.drain()


class Delay:
    def __init__(self) -> None:
        self._waiting = 0
        self._answered_round = 0

    async def hold(self, method: str, target: str) -> None:
        is_data = "/data/" in target
        self._waiting += is_data
        own_round = self._answered_round + 1
        print(method, target, own_round, self._waiting, flush=True)
        await asyncio.sleep(LATENCY_SECONDS)
        self._answered_round = max(self._answered_round, own_round)
        self._waiting -= is_data


async def _converse(
    bucket: Bucket, delay: Delay, minio_port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    upstream, relay = None, None
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            request, *lines = head.decode().strip().split("\r\n")
            method, target, _ = request.split(" ")
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            await delay.hold(method, target)
            path, _, query = target.partition("?")
            name, _, key = unquote(path[1:]).partition("/")
            if name == BUCKET:
                status, fields, content = bucket.answer(method, key, dict(parse_qsl(query)), headers)
                fields["Content-Length"] = str(len(content))
                text = "".join(f"{field}: {value}\r\n" for field, value in fields.items())
                writer.write(f"HTTP/1.1 {status} \r\n{text}\r\n".encode() + (content if method != "HEAD" else b""))
                continue
            if upstream is None:
                answers, upstream = await asyncio.open_connection("127.0.0.1", minio_port)
                relay = asyncio.create_task(_copy(answers, writer))
            upstream.write(head + body)
    except (asyncio.IncompleteReadError, ConnectionError):
        pass  # The client hung up.
    finally:
        writer.close()
        if upstream and relay:
            upstream.close()
            await relay


async def _serve(bucket: Bucket, minio_port: int) -> None:
    server = await asyncio.start_server(partial(_converse, bucket, Delay(), minio_port), "127.0.0.1", 0, backlog=1024)
    print(f"Listening on http://127.0.0.1:{server.sockets[0].getsockname()[1]} ", file=sys.stderr, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(Bucket(Path(sys.argv[1])), int(sys.argv[2])))
