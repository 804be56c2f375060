"""Clients that try to exhaust a gateway's memory, CPU time or log. Each sends a fixed amount."""
import contextlib
import gzip
import json
import resource
import socket
import ssl
import struct

import hpack

from . import wire
from .registries import NPM

PORT = 3128
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def npm_document(versions):
    return gzip.compress(json.dumps({"name": "large", "versions": {
        f"1.{n}.0": {"version": f"1.{n}.0", "dist": {
            "tarball": f"{NPM}large/-/large-1.{n}.0.tgz", "shasum": f"{n:040x}"}}
        for n in range(versions)}}).encode(), 1)


class Flooder:
    """One client of a gateway. It does not reopen a connection that postern closes."""

    def __init__(self, source, roots):
        self.source, self.connections = source, []
        self.context = ssl.create_default_context(cadata=roots)
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def close(self):
        while self.connections:
            self.connections.pop().close()

    def send(self, data):
        self.connections.append(socket.create_connection(("127.0.0.1", PORT), 20, (self.source, 0)))
        self.connections[-1].sendall(data)
        return self.connections[-1]

    def secure(self, host, port, protocol):
        connection = self.send(wire.request(f"{host}:{port}", host, "CONNECT"))
        if wire.read_head(connection).status != 200:
            raise ConnectionRefusedError
        self.context.set_alpn_protocols([protocol])
        self.connections[-1] = self.context.wrap_socket(connection, server_hostname=host)
        return self.connections[-1]

    def unfinished_heads(self, count=4000):
        for _ in range(count):
            with contextlib.suppress(OSError):
                self.send(b"GET http://a.test/ HTTP/1.1\r\nX: " + b"a" * 60000)

    def streams(self, count, path, fields=(), port=443, window=0, reset=False):
        """Sends 100 requests on each connection, or 900 with `reset`, and reads no response."""
        encoder = hpack.Encoder()
        head = [(":method", "GET"), (":scheme", "https"), (":authority", f"a.test:{port}"),
                (":path", path), *fields]
        data = PREFACE + frame(4, 0, 0, struct.pack(">HI", 4, window))
        for number in range(1, 1800 if reset else 200, 2):
            data += frame(1, 5, number, encoder.encode(head, huffman=False))
            data += frame(3, 0, number, struct.pack(">I", 8)) if reset else b""
        for _ in range(count):
            with contextlib.suppress(OSError):
                self.secure("a.test", port, "h2").sendall(data)

    def refused_streams(self, count=60, reset=False):
        self.streams(count, "/denied", [("x", "a" * 3900)] * 15, reset=reset)

    def unread_downloads(self, count=35, port=443):
        self.streams(count, "/open/large", port=port)

    def indexes(self, count=60):
        host = NPM.split("/")[2]
        for number in range(count):
            with contextlib.suppress(OSError):
                self.secure(host, 443, "http/1.1").sendall(wire.request(f"/large{number}", host))

    def bodies(self, bodies, path, fields="", port=443):
        """Sends each on a connection of its own, and then returns the responses' status codes."""
        sent, statuses = [], []
        for body in bodies:
            with contextlib.suppress(OSError):
                sent.append(self.secure("a.test", port, "http/1.1"))
                sent[-1].sendall(wire.request(path, f"a.test:{port}", "POST",
                                              f"{fields}Content-Length: {len(body)}\r\n"))
                sent[-1].sendall(body)
        for connection in sent:
            with contextlib.suppress(OSError):
                statuses.append(wire.read_head(connection).status)
        return statuses

    def long_paths(self, count, url="http://a.test/open/"):
        """Sends requests with 7 kB paths, and returns their status codes."""
        connection, statuses = self.send(b""), []
        with connection.makefile("rb") as answers:
            for number in range(count):
                connection.sendall(wire.request(f"{url}{number:a<7000}", "a.test", "HEAD"))
                statuses.append(int(answers.readline().split()[1]))
                while answers.readline().strip():
                    pass
        return statuses
