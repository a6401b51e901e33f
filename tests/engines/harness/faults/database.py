"""The relay in front of Postgres."""

from collections.abc import Iterator
from typing import BinaryIO
from urllib.parse import urlsplit

from harness.faults.relay import Conversation, Relay, Request, read_exactly

# The labels of what isn't a statement.
CONNECT, PREPARE, PING = "(connect)", "(prepare)", "(ping)"
# What a statement starts with that stores its event too. Its label is that of the change.
WITH_EVENT = "WITH changed AS ("
# What the statement starts with that moves the pointers of a batch of commits.
SWAP_POINTERS = "WITH swaps AS"

# Postgres itself makes the error, so that the transaction is left as after a real one.
FAILURE = b"DO $$ BEGIN RAISE io_error; END $$\0"


class FaultyDatabase(Relay):
    def __init__(self, url: str) -> None:
        port = urlsplit(url).port
        assert port, url
        super().__init__(port)
        self.url = url.replace(f":{port}/", f":{self.port}/") + "?sslmode=disable"

    def _requests(self, stream: BinaryIO) -> Iterator[Request]:
        yield Request("database", CONNECT, _counted(stream))
        prepared: dict[bytes, str] = {}
        in_transaction, label, content = False, PING, b""
        while True:
            kind, message = read_exactly(stream, 1), _counted(stream)
            content += kind + message
            fields = message[4:].split(b"\0")
            match kind:
                case b"P":
                    prepared[fields[0]], label = fields[1].decode(), PREPARE
                case b"B":
                    label = prepared[fields[1]].removeprefix(WITH_EVENT)
                case b"Q":
                    label = fields[0].decode()
                case b"p" | b"X":
                    label = CONNECT
            # The client waits for an answer after a sync, a simple query or a password, and ends with X.
            if kind in b"SQpX":
                changes_rows = label.startswith(("INSERT", "UPDATE", "DELETE", SWAP_POINTERS))
                is_final = label == "COMMIT" or (changes_rows and not in_transaction)
                yield Request("database", " ".join(label.split()), content, changes_rows or is_final, is_final)
                in_transaction = label == "BEGIN" or (in_transaction and label not in ("COMMIT", "ROLLBACK"))
                label, content = PING, b""

    def _refuse(self, request: Request, conversation: Conversation) -> None:
        conversation.server.sendall(b"Q" + (len(FAILURE) + 4).to_bytes(4) + FAILURE)


def _counted(stream: BinaryIO) -> bytes:
    """A message that starts with its length."""
    length = read_exactly(stream, 4)
    return length + read_exactly(stream, int.from_bytes(length) - 4)
