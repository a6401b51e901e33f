"""The relay in front of MinIO."""

import re
from collections.abc import Iterator
from typing import BinaryIO
from urllib.parse import unquote

from harness.faults.relay import Conversation, Relay, Request, read_exactly

RANDOM_PART = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{10,}")


class FaultyStore(Relay):
    @property
    def endpoint(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def _requests(self, stream: BinaryIO) -> Iterator[Request]:
        while True:
            head = b""
            while not head.endswith(b"\r\n\r\n"):
                head += stream.readline() or read_exactly(stream, 1)
            start, *lines = head.decode().strip().split("\r\n")
            method, target, _ = start.split(" ")
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            body = read_exactly(stream, int(headers.get("content-length", 0)))
            if target.endswith("?delete"):
                method = "DELETE"
            yield Request(
                "store",
                f"{method} {RANDOM_PART.sub('*', unquote(target))}",
                head + body,
                is_write=method not in ("GET", "HEAD"),
                is_final=method == "DELETE" or (method == "PUT" and "if-none-match" in headers),
                target=target,
            )

    def _refuse(self, request: Request, conversation: Conversation) -> None:
        conversation.client.sendall(b"HTTP/1.1 500 Internal Server Error\r\nContent-Length: 0\r\n\r\n")
