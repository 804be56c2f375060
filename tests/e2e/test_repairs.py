"""Responses that are malformed but have one meaning, and HTTP/2 frames on closed streams."""
import struct

import hpack
import pytest

from lab import http2, wire

OK = b"HTTP/1.1 200 OK\r\nDate: then\r\n"
CHUNKED, LENGTH = b"Transfer-Encoding: chunked\r\n", b"Content-Length: 2\r\n"
CHUNKS = b"\r\n2\r\nhi\r\n0\r\n\r\n"
VIA = b"Via: 1.1 postern\r\n"
AS_CHUNKS, AS_LENGTH = OK + CHUNKED + VIA + CHUNKS, OK + LENGTH + VIA + b"\r\nhi"

# What the origin sends, and what the client gets.
REPAIRS = {
    "chunked twice": (OK + CHUNKED * 2 + CHUNKS, AS_CHUNKS),
    "chunked twice in a list": (OK + b"Transfer-Encoding: chunked, Chunked\r\n" + CHUNKS,
                                AS_CHUNKS),
    "a length, then chunked": (OK + b"Content-Length: 1\r\n" + CHUNKED + CHUNKS, AS_CHUNKS),
    "chunked, then a length": (OK + CHUNKED + b"Content-Length: 99\r\n" + CHUNKS, AS_CHUNKS),
    "one length twice": (OK + LENGTH * 2 + b"\r\nhi", AS_LENGTH),
    "one length twice in a list": (OK + b"Content-Length: 2, 2\r\n\r\nhi", AS_LENGTH),
    "bare LF": ((OK + LENGTH + b"\r\nhi").replace(b"\r", b""), AS_LENGTH),
    "bare LF at the end": (OK + LENGTH + b"\nhi", AS_LENGTH),
    "bare LF in chunks": (OK + CHUNKED + b"\r\n2\nhi\n0\n\n", AS_CHUNKS),
    "bare LF in an interim response": (b"HTTP/1.1 103 Hints\n\n" + OK + LENGTH + b"\r\nhi",
                                       b"HTTP/1.1 103 Hints\r\n" + VIA + b"\r\n" + AS_LENGTH),
    "a folded field": (OK + b"A: b \r\n\t c\r\n Content-Length: 9\r\n" + LENGTH + b"\r\nhi",
                       OK + b"A: b c Content-Length: 9\r\n" + LENGTH + VIA + b"\r\nhi"),
    "a folded trailer": (OK + CHUNKED + CHUNKS[:-2] + b"A: b\r\n c\r\n\r\n",
                         AS_CHUNKS[:-2] + b"A: b c\r\n\r\n"),
}


def repeating_origin(lab, response):
    def serve(connection):
        while wire.read_head(connection).line:
            connection.sendall(response)
    return lab.origin(serve)


def test_a_response_is_repaired_and_its_connection_is_not_reused(lab):
    cases = {**REPAIRS, "sound": (OK + CHUNKED + CHUNKS, AS_CHUNKS)}
    origins = {name: repeating_origin(lab, sent) for name, (sent, _) in cases.items()}
    box = lab.sandbox(*(f"--allow=a.test:{origin.port}" for origin in origins.values()))
    client = box.proxy()
    for name, (_, relayed) in cases.items():
        url = f"http://a.test:{origins[name].port}/"
        for _ in range(2):
            client.sendall(wire.request(url, "a.test"))
            assert wire.read_exactly(client, len(relayed)) == relayed, name
        assert origins[name].connections == (1 if name == "sound" else 2), name
        assert lab.execute(["curl", "-sS", url]).out == "hi", f"curl alone: {name}"
    assert not [end for end in box.stop().find(event="end") if "reason" in end]


DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, CONTINUATION = 0, 1, 3, 4, 6, 7, 9
END_STREAM, END_HEADERS = 1, 4
PROTOCOL_ERROR, STREAM_CLOSED, CANCEL = 1, 5, 8
FIELDS = hpack.Encoder().encode([hpack.NeverIndexedHeaderTuple(*field) for field in (
    (":method", "GET"), (":scheme", "https"), (":path", "/"), (":authority", "a.test"))])


def frame(kind, flags, payload=b"", stream=1):
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


def read_frame(connection):
    first, flags, _ = struct.unpack(">IBI", wire.read_exactly(connection, 9))
    return first & 255, flags, wire.read_exactly(connection, first >> 8)


def error_after(connection, was_reset, late_frame):
    """Closes a stream and sends a frame on it. Returns the error code, or None if it is ignored."""
    connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(SETTINGS, 0, stream=0))
    if was_reset:
        connection.sendall(frame(HEADERS, END_HEADERS, FIELDS)
                           + frame(RST_STREAM, 0, struct.pack(">I", CANCEL)))
    else:
        connection.sendall(frame(HEADERS, END_HEADERS | END_STREAM, FIELDS))
        while read_frame(connection)[:2] != (DATA, END_STREAM):
            pass
    connection.sendall(late_frame + frame(PING, 0, bytes(8), stream=0))
    while True:
        kind, _, payload = read_frame(connection)
        if kind in (PING, GOAWAY):
            return struct.unpack(">I", payload[4:8])[0] if kind == GOAWAY else None


@pytest.mark.parametrize("was_reset", [False, True], ids=["ended", "reset"])
def test_a_frame_on_a_closed_stream_is_an_error_or_is_discarded(lab, was_reset):
    # From 1.65 on, nghttp2 forgets closed streams and discards their frames, as RFC 9113 permits.
    closed = STREAM_CLOSED if http2.nghttp2_version(lab.postern) < (1, 65) else None
    box = lab.sandbox("--allow", "https://a.test/")
    for late_frame, code in [(frame(DATA, END_STREAM, b"late"), closed),
                             (frame(HEADERS, END_HEADERS | END_STREAM, FIELDS), closed),
                             (frame(CONTINUATION, END_HEADERS, FIELDS), PROTOCOL_ERROR)]:
        connection = box.tls(box.tunnel("a.test", 443), "a.test", ["h2"])
        assert error_after(connection, was_reset, late_frame) == code
    assert box.stop().find(event="request").total() == 3


def test_an_origin_that_speaks_another_protocol_fails_at_once(lab):
    def serve(connection):
        connection.sendall(b"SSH-2.0-OpenSSH\n")
        wire.read_all(connection)

    port = lab.origin(serve).port
    head, body = lab.sandbox("--allow", f"a.test:{port}").get(f"http://a.test:{port}/")
    assert head.status == 502 and b"the status line is not HTTP/1.1" in body
