"""Clients that behave, and check every answer."""
import itertools
import random
import socket
import ssl
from collections.abc import Callable
from typing import NamedTuple

from lab import http2, wire
from lab.lab import Lab
from lab.server import PORT

from .gateway import PATIENCE, SOURCES
from .origins import HTTP2_PORT, LARGE, OPENED, PLAIN_PORT, SEALED, TLS_PORT

KINDS = ["plain", "tunnelled", "inspected", "HTTP/2"]
NAMES = 100  # that are inspected
UPLOAD = LARGE[:40000]


class WrongAnswer(Exception):
    """No fault excuses it."""


class Target(NamedTuple):
    kind: str
    host: str
    port: int


class Dialler:
    """Opens connections, and numbers the requests and tunnels."""

    def __init__(self, lab: Lab):
        roots = (lab.home / "state/ca.pem").read_text() + lab.authority.pem.decode()
        self.contexts = {name: ssl.create_default_context(cadata=roots)
                         for name in ("http/1.1", "h2")}
        for name, context in self.contexts.items():
            context.set_alpn_protocols([name])
        self.numbers = itertools.count()

    def path(self, deed: str) -> str:
        return f"/{deed}/{next(self.numbers)}"

    def target(self, kind: str, dice: random.Random) -> Target:
        if kind == "tunnelled":
            return Target(kind, f"n{next(self.numbers)}{SEALED}", TLS_PORT)
        host = f"n{dice.choice([0, dice.randrange(NAMES)])}{OPENED}"
        return Target(kind, host,
                      PLAIN_PORT if kind == "plain" else dice.choice([TLS_PORT, HTTP2_PORT]))

    def secure(self, connection: socket.socket, target: Target) -> socket.socket:
        if target.kind == "plain":
            return connection
        context = self.contexts["h2" if target.kind == "HTTP/2" else "http/1.1"]
        return context.wrap_socket(connection, server_hostname=target.host)

    def through(self, connection: socket.socket, target: Target) -> socket.socket:
        """Takes over a connection to the proxy, and returns one that is ready for requests."""
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if target.kind != "plain":
            connection.sendall(wire.request(f"{target.host}:{target.port}", target.host, "CONNECT"))
            head = connection.recv(4096)
            if not head.startswith(b"HTTP/1.1 200 "):
                connection.close()
                raise ConnectionError(f"CONNECT gave {head!r}")
        return self.secure(connection, target)

    def open(self, target: Target, source: str) -> socket.socket:
        return self.through(connect(source), target)


def connect(source: str) -> socket.socket:
    return socket.create_connection(("127.0.0.1", PORT), PATIENCE, (source, 0))


def request(target: Target, path: str, length: int = 0) -> bytes:
    """The head of a GET, or of a POST if there is a body."""
    authority = f"{target.host}:{target.port}"
    line = f"http://{authority}{path}" if target.kind == "plain" else path
    return bytes(wire.request(line, authority, "POST", f"Content-Length: {length}\r\n") if length
                 else wire.request(line, authority))


class Caller:
    """One connection, on which `ask` and `hear` take turns."""

    def __init__(self, dialler: Dialler, target: Target, connection: socket.socket):
        self.dialler, self.target, self.connection = dialler, target, connection
        self.peer = http2.Peer(connection) if target.kind == "HTTP/2" else None
        self.reader = connection.makefile("rb")
        self.awaited: list[tuple[str, int]] = []  # each path, and its stream

    def send(self, path: str, body: bytes = b"") -> None:
        stream = 0
        if self.peer:
            stream = self.peer.ask(path, f"{self.target.host}:{self.target.port}",
                                   "POST" if body else "GET", end=not body)
            self.with_peer(lambda peer: peer.send(stream, body, end=bool(body)))
        else:
            self.connection.sendall(request(self.target, path, len(body)) + body)
        self.awaited.append((path, stream))

    def ask(self, dice: random.Random, count: int = 1) -> None:
        """Several at once are streams, or a pipeline."""
        if dice.randrange(20) == 0:
            self.send(self.dialler.path("upload"), UPLOAD)
            return
        paths = [self.dialler.path("small" if dice.randrange(500) else "large")
                 for _ in range(count)]
        if self.peer:
            for path in paths:
                self.send(path)
        else:
            self.connection.sendall(b"".join(request(self.target, path) for path in paths))
            self.awaited += [(path, 0) for path in paths]

    def with_peer(self, step: Callable[[http2.Peer], object]) -> None:
        assert self.peer
        try:
            step(self.peer)
        except AssertionError as error:
            raise ConnectionError("the connection was closed") from error

    def read_stream(self, number: int) -> bytes:
        assert self.peer
        self.with_peer(lambda peer: peer.result(number))
        status, stream = self.peer.status(number), self.peer.result(number)
        del self.peer.streams[number]
        if status != 200 or not stream["ended"]:
            raise ConnectionError(f"a stream gave {status} {bytes(stream['body'][:200])!r}")
        return bytes(stream["body"])

    def read_response(self) -> bytes:
        status, length = self.reader.readline(), 0
        if not status.startswith(b"HTTP/1.1 200 "):
            raise ConnectionError(f"a request gave {status!r}")
        while (line := self.reader.readline()).endswith(b"\r\n") and line != b"\r\n":
            if line.lower().startswith(b"content-length:"):
                length = int(line.partition(b":")[2])
        body = self.reader.read(length)
        if line != b"\r\n" or len(body) < length:
            raise ConnectionError("a response was cut short")
        return body

    def hear(self) -> list[str]:
        """Returns the paths that were answered."""
        awaited, self.awaited = self.awaited, []
        for path, stream in awaited:
            body = self.read_stream(stream) if self.peer else self.read_response()
            if body != (LARGE if path.startswith("/large/") else path.encode()):
                raise WrongAnswer(f"{path} was answered with {body[:80]!r}")
        return [path for path, _ in awaited]

    def close(self) -> None:
        self.reader.close()
        self.connection.close()


def call(dialler: Dialler, kind: str, dice: random.Random) -> Caller:
    target = dialler.target(kind, dice)
    return Caller(dialler, target, dialler.open(target, dice.choice(SOURCES)))
