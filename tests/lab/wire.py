"""Builds and reads raw HTTP/1.1 and TLS messages, for tests that check the exact bytes."""
import collections
import contextlib
import socket
import ssl
import struct

Message = collections.namedtuple("Message", "line status headers raw")


def read_until(connection, marker):
    data = b""
    while not data.endswith(marker) and (byte := connection.recv(1)):
        data += byte
    return data


def read_exactly(connection, count):
    data = bytearray()
    while len(data) < count and (more := connection.recv(min(count - len(data), 1 << 20))):
        data += more
    return bytes(data)


def read_all(connection):
    """Reads until the peer closes or resets the connection."""
    data = bytearray()
    with contextlib.suppress(ConnectionError):
        while more := connection.recv(1 << 20):
            data += more
    return bytes(data)


def read_head(connection):
    """Reads the head of a request or a response. Header names are returned in lower case."""
    raw = read_until(connection, b"\r\n\r\n")
    line, *fields = raw.decode("latin-1").split("\r\n")
    headers = {name.lower(): value for name, _, value in (f.partition(": ") for f in fields if f)}
    return Message(line, int(line.split()[1]) if line.startswith("HTTP/") else None, headers, raw)


def read_response(connection):
    """Reads a head, and as much body as its Content-Length says."""
    head = read_head(connection)
    return head, read_exactly(connection, int(head.headers.get("content-length", 0)))


def request(target, host, method="GET", fields=""):
    return f"{method} {target} HTTP/1.1\r\nHost: {host}\r\n{fields}\r\n".encode("latin-1")


def response(body=b"ok", status="200 OK", fields=""):
    return f"HTTP/1.1 {status}\r\n{fields}Content-Length: {len(body)}\r\n\r\n".encode() + body


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def client_hello(name):
    """Returns a real ClientHello in one record. `name` may be any bytes, or None."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    outgoing = ssl.MemoryBIO()
    stand_in = b"q" * len(name) if name else None
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=stand_in).do_handshake()
    return outgoing.read().replace(stand_in, name) if name else outgoing.read()


def in_records(hello, size):
    """Splits a ClientHello into TLS records of `size` bytes."""
    pieces = [hello[start:start + size] for start in range(5, len(hello), size)]
    return b"".join(hello[:3] + struct.pack(">H", len(piece)) + piece for piece in pieces)
