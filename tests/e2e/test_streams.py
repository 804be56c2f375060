"""Bodies in motion: back-pressure, truncation, timeouts, and running out of descriptors."""
import contextlib
import hashlib
import os
import pathlib
import random
import resource
import socket
import ssl
import threading
import time

import pytest

from lab import wire
from lab.lab import CANARY_PORT
from lab.sandbox import wait_for

BLOCK = random.Random(1).randbytes(1 << 20)
BLOCKS = 96  # far more than the kernel's socket buffers hold
MODES = ["plain", "inspected", "tunnelled"]


def open_stream(lab, serve, mode, timeouts=""):
    """A sandbox, and a connection on which `serve` is the origin."""
    port = lab.origin(serve, tls=mode != "plain").port
    path = "/**" if mode == "inspected" else ""
    box = lab.sandbox(policy=f"allow: ['a.test:{port}{path}']\ntimeouts: {{{timeouts}}}")
    connection = box.tunnel("a.test", port)
    return box, connection if mode == "plain" else box.tls(connection, "a.test")


def send_blocks(connection, progress):
    for _ in range(BLOCKS):
        connection.sendall(BLOCK)
        progress.append(1)


def wait_until_stalled(progress):
    before = 0
    while not progress or len(progress) != before:
        before = len(progress)
        time.sleep(0.3)
    return before


def reads_all_blocks(connection):
    return all(wire.read_exactly(connection, len(BLOCK)) == BLOCK for _ in range(BLOCKS))


@pytest.mark.parametrize("mode", MODES)
def test_a_client_that_does_not_read_holds_the_origin_back(lab, mode):
    progress = []

    def serve(connection):
        wire.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (BLOCKS << 20))
        send_blocks(connection, progress)
        connection.recv(1)

    box, connection = open_stream(lab, serve, mode)
    connection.sendall(wire.request("/", "a.test"))
    assert wait_until_stalled(progress) < BLOCKS * 0.8
    assert wire.read_head(connection).status == 200 and reads_all_blocks(connection)
    assert box.stop().one(event="end")["bytes_down"] >= BLOCKS << 20


@pytest.mark.parametrize("mode", MODES)
def test_an_origin_that_does_not_read_holds_the_client_back(lab, mode):
    progress, go = [], threading.Event()

    def serve(connection):
        wire.read_head(connection)
        go.wait(60)
        connection.sendall(wire.response(b"whole" if reads_all_blocks(connection) else b"damaged"))

    box, connection = open_stream(lab, serve, mode)
    connection.sendall(wire.request("/", "a.test", "PUT", f"Content-Length: {BLOCKS << 20}\r\n"))
    sender = threading.Thread(target=send_blocks, args=[connection, progress])
    sender.start()
    stalled_at = wait_until_stalled(progress)
    go.set()
    sender.join()
    assert stalled_at < BLOCKS * 0.8 and wire.read_response(connection)[1] == b"whole"


def test_curl_uploads_in_chunks_through_inspection(lab):
    lab.write("data", BLOCK * 5)
    result = lab.run("curl -fsS -T - https://a.test/ <data", "--allow", "https://a.test/**")
    assert result.out == hashlib.sha256(BLOCK * 5).hexdigest()
    assert result.log.end(event="request")["bytes_up"] == 5 << 20


@pytest.mark.parametrize("mode", MODES)
def test_each_piece_is_passed_on_at_once_in_both_directions(lab, mode):
    def serve(connection):
        wire.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        while piece := connection.recv(99):
            connection.sendall(piece)

    _, connection = open_stream(lab, serve, mode)
    connection.sendall(wire.request("/", "a.test", "POST", "Transfer-Encoding: chunked\r\n"))
    assert wire.read_head(connection).status == 200
    for piece in b"1\r\na\r\n", b"2\r\nbc\r\n", b"0\r\n\r\n":
        connection.sendall(piece)
        assert wire.read_exactly(connection, len(piece)) == piece


def test_an_early_answer_arrives_during_an_upload(lab):
    def serve(connection):
        wire.read_head(connection)
        connection.sendall(wire.response(b"no", "413 Too Large"))

    box, connection = open_stream(lab, serve, "plain")
    connection.sendall(wire.request("/", "a.test", "PUT", "Content-Length: 99999999\r\n") + BLOCK)
    head, body = wire.read_response(connection)
    assert (head.status, head.headers["connection"], body) == (413, "close", b"no")
    assert box.stop().end(event="request")["detail"] == "it answered before the upload ended"


@pytest.mark.parametrize("mode", MODES)
def test_an_upload_goes_on_after_an_early_success(lab, mode):
    got = []

    def serve(connection):
        wire.read_head(connection)
        connection.sendall(wire.response(b"", "202 Accepted"))
        got.append(wire.read_exactly(connection, 9 << 20))

    _, connection = open_stream(lab, serve, mode)
    connection.sendall(wire.request("/", "a.test", "PUT", f"Content-Length: {9 << 20}\r\n"))
    assert wire.read_head(connection).status == 202
    connection.sendall(BLOCK * 9)
    assert wait_for(lambda: got) == [BLOCK * 9]


@pytest.mark.parametrize("sender", ["origin", "client"])
def test_a_peer_that_writes_to_a_closed_one_still_gets_all_that_it_had_sent(lab, sender):
    got = []

    def send(connection):
        connection.sendall(BLOCK[:300000])
        connection.close()

    def dawdle(connection):
        for _ in range(3):
            time.sleep(0.2)
            connection.sendall(b"ping")
        got.append(wire.read_all(connection))

    near, far = (dawdle, send) if sender == "origin" else (send, dawdle)
    port = lab.origin(far).port
    near(lab.sandbox("--allow", f"tcp://a.test:{port}").tunnel("a.test", port))
    assert wait_for(lambda: got) == [BLOCK[:300000]]


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("version", ["--http1.0", "--http1.1", "--http2"])
@pytest.mark.parametrize("cut", [b"Content-Length: 99\r\n\r\nhalf",
                                 b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
                                 b"Transfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\nzz\r\n"])
def test_curl_sees_a_response_cut_short(lab, scheme, version, cut):
    def serve(connection):
        wire.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n" + cut)

    url = f"{scheme}://a.test:{lab.origin(serve, tls=scheme == 'https').port}"
    result = lab.run(["curl", "-s", version, url], "--allow", f"{url}/**")
    assert result.status in (18, 56, 92)
    assert result.log.end(event="request")["reason"] in ("origin-closed", "bad-response")


@pytest.mark.parametrize("ending", ["close_notify", "no close_notify", "reset"])
def test_a_body_that_runs_to_the_close_ends_as_it_did_at_the_origin(lab, ending):
    def serve(connection):
        wire.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\n\r\nbody")
        go.wait(20)
        if ending == "close_notify":
            connection.unwrap()
        elif ending == "reset":
            wire.reset(connection)

    go = threading.Event()
    box, connection = open_stream(lab, serve, "inspected")
    connection.sendall(wire.request("/", "a.test"))
    assert wire.read_head(connection).status == 200 and connection.recv(9) == b"body"
    go.set()
    whole = ending == "close_notify"
    with contextlib.nullcontext() if whole else pytest.raises((ssl.SSLError, ConnectionError)):
        assert connection.recv(9) == b""
    assert box.stop().end(event="request").get("reason") == (None if whole else "origin-closed")


@pytest.mark.parametrize("leave", [socket.socket.close, wire.reset])
@pytest.mark.parametrize("fields", ["", "Transfer-Encoding: chunked\r\n"])
def test_the_origin_learns_that_the_client_has_left(lab, leave, fields):
    got = []

    def serve(connection):
        got.append(wire.read_head(connection))
        got.append(wire.read_all(connection))

    _, connection = open_stream(lab, serve, "plain")
    connection.sendall(wire.request("/", "a.test", "POST", fields))
    wait_for(lambda: got)
    leave(connection)
    assert wait_for(lambda: got[1:]) == [b""]


@pytest.mark.parametrize("mode, answer, timeout", [
    ("plain", b"", "response"), ("tunnelled", b"", "idle"),
    ("inspected", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", "idle")])
def test_the_log_names_the_timeout_that_fired(lab, mode, answer, timeout):
    def serve(connection):
        wire.read_head(connection)
        connection.sendall(answer)
        connection.recv(1)

    box, connection = open_stream(lab, serve, mode, f"{timeout}: 1s")
    connection.sendall(wire.request("/", "a.test"))
    end = box.await_record(event="end")
    assert (end["reason"], end["timeout"]) == ("timeout", timeout)
    assert timeout != "response" or wire.read_head(connection).status == 504


def test_a_head_has_a_deadline_however_it_drips(lab):
    box = lab.sandbox(policy="allow: [a.test]\ntimeouts: {request: 500ms, keepalive: 500ms}")
    connection = box.send(b"GET http://a.test/ HTTP/1.1\r\n")
    wait_for(lambda: connection.sendall(b"x") or box.log().find(timeout="request"))
    assert wire.read_head(connection).status == 408
    connection = box.send(wire.request("http://a.test/", "a.test"))
    assert wire.read_response(connection)[0].status == 200 and connection.recv(1) == b""


@pytest.mark.slow
def test_an_origin_may_be_silent_for_over_two_minutes(lab):
    def serve(connection):
        wire.read_head(connection)
        time.sleep(125)
        connection.sendall(wire.response(b"at last"))

    connections = [open_stream(lab, serve, mode)[1] for mode in MODES]
    for connection in connections:
        connection.settimeout(150)
        connection.sendall(wire.request("/", "a.test"))
    assert [wire.read_response(connection)[1] for connection in connections] == [b"at last"] * 3


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


def processor_seconds(pid):
    fields = pathlib.Path(f"/proc/{pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def test_the_proxy_neither_spins_nor_exits_without_descriptors(lab):
    box = lab.sandbox("--allow", "a.test")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def set_limit(soft):
        assert lab.execute(f"prlimit --pid {box.proxy_pid} --nofile={soft}:").status == 0

    set_limit(3)
    connection = box.send(wire.request("http://a.test/", "a.test"))
    before = processor_seconds(box.proxy_pid)
    time.sleep(1)
    assert processor_seconds(box.proxy_pid) - before < 0.2 and not lab.web.connections
    set_limit(limits[0])
    assert wire.read_head(connection).status == 200


def test_more_clients_than_descriptors_wait_their_turn(lab):
    lab.as_user[:0] = ["prlimit", "--nofile=128"]
    try:
        box = lab.sandbox("--allow", f"tcp://a.test:{CANARY_PORT}")
    finally:
        del lab.as_user[:2]
    connections = [box.captured("a.test", CANARY_PORT) for _ in range(200)]
    for connection in connections:
        assert wire.read_until(connection, b"\n") == b"canary\n"
        connection.close()


def test_many_connections_that_end_in_every_way_leave_nothing_open(lab, real_root):
    # This origin closes, or its connections would rightly stay in the pool.
    url = "http://a.test:%d" % lab.origin(lambda connection: (
        wire.read_until(connection, b"body"),
        connection.sendall(wire.response(fields="Connection: close\r\n")))).port
    box = lab.sandbox("--allow", url, "--allow", "a.test", "--allow", "https://b.test/**")
    idle = descriptors(box.proxy_pid)
    chance = random.Random(2)
    scripts = [wire.request(url, "a.test", "PUT", "Content-Length: 4\r\n") + b"body",
               *(wire.request(f"{name}:443", name, "CONNECT") + wire.client_hello(name.encode())
                 for name in ("a.test", "b.test"))]
    for _ in range(10):
        connections = [box.send(script[:chance.randrange(len(script) * 2)])
                       for script in chance.choices(scripts, k=40)]
        time.sleep(chance.random() / 50)
        for connection in connections:
            chance.choice([socket.socket.close, wire.reset])(connection)
    # What may stay is the spare pipe, and the resolver's socket.
    wait_for(lambda: descriptors(box.proxy_pid) <= idle + 3, "descriptors to be closed")
    assert box.stop().find(event="request", verdict="allow")
