"""A TCP relay that sees whole requests, and can fail each in several ways."""

import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from typing import BinaryIO


class Kind(StrEnum):
    ERROR = "error"
    """Refused, without effect."""
    TIMEOUT = "timeout"
    """Never arrives. The far end doesn't learn that the client gave up."""
    LATE = "late"
    """As a timeout, but it arrives at `deliver_late`."""
    LOST = "lost"
    """Takes effect, and the link is cut before the answer is complete."""
    CUT = "cut"
    """The link is cut before it arrives."""


@dataclass(frozen=True)
class Request:
    link: str
    label: str
    """What it does, without anything that differs between two runs."""
    content: bytes
    is_write: bool = False
    is_final: bool = False
    """Whether its effect can't be taken back."""
    target: str = ""
    """The file or listing, as it is really named."""


Rule = Callable[[Request], Kind | None]


def no_fault(_: Request) -> None:
    return None


class Conversation:
    """A client's connection, and ours to the server."""

    def __init__(self, client: socket.socket, server_port: int) -> None:
        self.client, self.server = client, socket.create_connection(("127.0.0.1", server_port))
        for end in (self.client, self.server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.held = b""
        self.is_silent = False
        self.loses_answer = False
        self.answers = threading.Thread(target=self._pass_answers, daemon=True)
        self.answers.start()

    def _pass_answers(self) -> None:
        with suppress(OSError):
            while answer := self.server.recv(2**16):
                if self.loses_answer:
                    self.client.sendall(answer[:-1])
                    break
                if not self.is_silent:
                    self.client.sendall(answer)
        if not self.is_silent:
            self.cut()

    def cut(self) -> None:
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
            end.close()


class Relay(ABC):
    def __init__(self, server_port: int) -> None:
        self.rule: Rule = no_fault
        self._server_port = server_port
        self._silent: list[Conversation] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @abstractmethod
    def _requests(self, stream: BinaryIO) -> Iterator[Request]:
        """Raises EOFError when the client hangs up."""

    @abstractmethod
    def _refuse(self, request: Request, conversation: Conversation) -> None: ...

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._converse, args=(client,), daemon=True).start()

    def _converse(self, client: socket.socket) -> None:
        conversation = Conversation(client, self._server_port)
        with suppress(OSError, EOFError), client.makefile("rb") as stream:
            for request in self._requests(stream):
                if conversation.is_silent:
                    continue
                match kind := self.rule(request):
                    case Kind.ERROR:
                        self._refuse(request, conversation)
                    case Kind.TIMEOUT | Kind.LATE:
                        conversation.is_silent = True
                        conversation.held = request.content if kind == Kind.LATE else b""
                        self._silent.append(conversation)
                    case Kind.CUT:
                        break
                    case _:
                        conversation.loses_answer = kind == Kind.LOST
                        conversation.server.sendall(request.content)
        if not conversation.is_silent:
            conversation.cut()

    def deliver_late(self) -> None:
        """Returns when the server has dealt with every request that was held back."""
        for conversation in self._silent:
            if held := conversation.held:
                conversation.held, conversation.loses_answer = b"", True
                with suppress(OSError):  # The server may have ended the session.
                    conversation.server.sendall(held)
                conversation.answers.join(60)
                conversation.cut()

    def cut_silent(self) -> None:
        while self._silent:
            self._silent.pop().cut()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut_silent()


def read_exactly(stream: BinaryIO, size: int) -> bytes:
    content = stream.read(size)
    if len(content) < size:
        raise EOFError
    return content
