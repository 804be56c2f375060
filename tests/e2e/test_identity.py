"""Who a client of a shared listener is, and the limits that each sandbox or client is held to."""
import base64
import contextlib
import socket
import subprocess
import time

import pytest

from lab import wire
from lab.lab import CANARY_PORT
from lab.network import PRIVATE
from lab.sandbox import wait_for
from lab.server import PORT

POLICY = """allow: [shared.test]
deny: [never.test]
clients:
  - {name: ci, auth: {from_env: CI_LOGIN}, policy: ci.yaml}
  - {name: both, from: 127.0.2.0/24, auth: {from_file: login}}
  - {name: office, from: [127.0.1.0/24]}
"""
RAW = f"tcp://ci.test:{CANARY_PORT}"


def login(text):
    return f"Proxy-Authorization: Basic {base64.b64encode(text.encode()).decode()}\r\n"


CI = login("ci:hunter2")


@pytest.fixture
def server(lab):
    lab.write("ci.yaml", f"allow: [ci.test, never.test, https://in.test/x, '{RAW}',\n"
                         "        {host: private.test, allow_private: true}]")
    lab.write("login", "both:swordfish\n")
    return lab.server("--workers", "2", policy=POLICY, env={"CI_LOGIN": "ci:hunter2"})


def test_the_source_or_the_credentials_choose_the_policy(lab, server):
    cases = [("127.0.0.1", CI, "ci.test", 200, "ci"), ("127.0.0.1", CI, "shared.test", 403, "ci"),
             ("127.0.0.1", CI, "never.test", 403, "ci"),
             ("127.0.1.7", "", "shared.test", 200, "office"),
             ("127.0.1.7", "", "ci.test", 403, "office"), ("127.0.1.7", CI, "ci.test", 200, "ci"),
             ("127.0.2.1", login("both:swordfish"), "shared.test", 200, "both"),
             ("127.0.3.1", login("both:swordfish"), "shared.test", 407, "127.0.3.1"),
             ("127.0.0.1", login("ci:hunter"), "ci.test", 407, "127.0.0.1"),
             ("127.0.0.1", "Proxy-Authorization: Basic !\r\n", "ci.test", 407, "127.0.0.1"),
             ("127.0.0.1", "", "shared.test", 407, "127.0.0.1")]
    for number, (source, fields, host, status, _) in enumerate(cases):
        head = server.get(f"http://{host}/{number}", fields, source)
        assert (head.status, "proxy-authenticate" in head.headers) == (status, status == 407)
    log = server.stop()
    assert [log.one(path=f"/{number}")["sandbox"] for number in range(len(cases))] == [
        case[-1] for case in cases]
    assert not any(seen.headers["Proxy-Authorization"] for seen in lab.web.seen)
    assert not any(secret in server.audit_path.read_text() + server.errors
                   for secret in ("hunter", "swordfish", CI.split()[-1]))


def test_curl_logs_in_when_it_is_challenged(lab, server):
    result = lab.execute(f"curl -sS -x 127.0.0.1:{PORT} --proxy-anyauth -U ci:hunter2 "
                         "https://ci.test/")
    assert result.out == "hello from ci.test\n", result.err


def test_credentials_hold_for_one_request_or_for_a_whole_tunnel(lab, server):
    connection = server.send(wire.request("http://ci.test/", "x", "GET", CI)
                             + wire.request("http://ci.test/", "x"))
    assert [wire.read_response(connection)[0].status for _ in range(2)] == [200, 407]
    secure = server.tls(server.tunnel("in.test", 443, CI), "in.test")
    secure.sendall(wire.request("/x", "in.test"))
    assert wire.read_head(secure).status == 200


def test_a_source_that_no_client_has_is_refused(lab):
    server = lab.server(policy="allow: ['*']\nclients: [{name: a, from: 127.0.1.0/24}]")
    assert server.get("http://a.test/").status == 403 and not lab.dns.asked
    assert server.stop().one(event="request")["reason"] == "unknown-client"


def test_one_client_never_gets_anothers_pooled_connection(lab, server):
    lab.dns.zone["private.test"] = [PRIVATE]
    assert server.reload(POLICY.replace("shared.test", "private.test")).status == 0
    connection = server.send(wire.request("http://private.test/", "x", "GET", CI)
                             + wire.request("http://private.test/", "x"), "127.0.1.1")
    assert [wire.read_response(connection)[0].status for _ in range(2)] == [200, 403]


def test_a_reload_that_takes_a_clients_identity_away_closes_its_tunnels(lab, server):
    raw = server.tunnel("ci.test", CANARY_PORT, CI)
    inspected = server.tls(server.tunnel("in.test", 443, CI), "in.test")
    assert server.reload(POLICY + "  - {name: new, from: 10.0.0.0/8}").status == 0
    raw.sendall(b"alive\n")
    assert wire.read_until(raw, b"alive\n") == b"canary\nalive\n"
    assert server.reload(POLICY.replace("from_env: CI_LOGIN", "from_file: login")).status == 0
    inspected.sendall(wire.request("/x", "in.test"))
    assert wire.read_all(raw) == b"" and wire.read_head(inspected).status == 403


def test_check_judges_for_a_client_and_needs_no_secret(lab, server):
    assert [lab.execute(f"postern check --policy policy.yaml {flags} http://ci.test/").status
            for flags in ("", "--client ci")] == [1, 0]
    assert "CI_LOGIN is not set" in lab.execute("postern serve --policy policy.yaml").err
    result = lab.execute("postern run --policy policy.yaml -- true", env={"CI_LOGIN": "a:b"})
    assert result.status == 125 and "is for postern serve" in result.err


@pytest.fixture(params=["run", "serve"])
def limited(request, lab):
    """Starts either with the given limits."""
    def start(limits, *rules):
        flags = [word for rule in ("a.test", *rules) for word in ("--allow", rule)]
        launch = lab.sandbox if request.param == "run" else lab.server
        return launch(*flags, policy=f"limits: {{{limits}}}")
    return start


def status(gate, url="http://a.test/", method="GET", fields="", body=b""):
    with gate.send(wire.request(url, "x", method, fields) + body) as connection:
        return wire.read_head(connection).status


def test_connections_are_limited(lab, limited):
    gate = limited("connections: 5", f"tcp://a.test:{CANARY_PORT}")
    held = [gate.tunnel("a.test", CANARY_PORT) for _ in range(5)]
    head = wire.read_head(gate.send(wire.request("http://a.test/", "x")))
    assert head.status == 429 and "limits.connections is 5" in head.line
    for connection in held:
        connection.close()
    wait_for(lambda: status(gate) == 200)


def test_requests_are_limited_by_the_second(lab, limited):
    gate = limited("requests_per_second: 5")
    began = time.monotonic()
    statuses = [status(gate) for _ in range(60)]
    assert statuses[:5] == [200] * 5 and set(statuses) == {200, 429}
    assert len(lab.web.seen) <= 6 + 5 * (time.monotonic() - began)
    wait_for(lambda: status(gate) == 200)


def test_an_upload_that_cannot_fit_is_refused_and_heads_count_too(lab, limited):
    gate = limited("upload: 10kB")
    assert status(gate, method="PUT", fields="Content-Length: 10001\r\n") == 429
    assert [status(gate, fields=f"X: {'x' * 4000}\r\n") for _ in range(3)] + [status(gate)] == [
        200, 200, 429, 429]
    assert len(lab.web.seen) == 2


@pytest.mark.parametrize("scheme", ["http", "tcp"])
@pytest.mark.parametrize("direction", ["upload", "download"])
def test_no_more_bytes_pass_than_the_limit(lab, limited, scheme, direction):
    got = []
    flood = (b"1000\r\n" + bytes(4096) + b"\r\n") * 1000

    def serve(connection):
        wire.read_head(connection)
        if direction == "download":
            connection.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + flood)
        got.append(wire.read_all(connection))

    port = lab.origin(serve).port
    gate = limited(f"{direction}: 1MB", f"{scheme}://a.test:{port}")
    connection = gate.tunnel("a.test", port)
    with contextlib.suppress(ConnectionError):
        connection.sendall(wire.request("/", "a.test", "PUT", "Transfer-Encoding: chunked\r\n")
                           + (flood if direction == "upload" else b"0\r\n\r\n"))
    answer = wire.read_all(connection)
    passed = wait_for(lambda: got)[0] if direction == "upload" else answer
    assert 0 < passed.count(0) <= 1000000 and status(gate) == 429
    assert gate.stop().one(event="end")["reason"] == "limit"


def test_each_client_has_its_own_limits(lab):
    server = lab.server("--allow", "a.test", policy="limits: {download: 20B}")
    assert [server.get("http://a.test/", source=f"127.0.0.{n}").status for n in (1, 1, 1, 2)] == [
        200, 200, 429, 200]


def test_a_client_with_thousands_of_stalled_connections_does_not_starve_another(lab):
    server = lab.server("--allow", "a.test", prefix=["prlimit", "--nofile=600"])
    for _ in range(900):
        with contextlib.suppress(ConnectionError):
            server.send(b"GET http://a.test/ HT", "127.0.0.2")
    with socket.create_connection(("127.0.0.1", PORT), 10) as other:
        other.sendall(wire.request("http://a.test/", "x"))
        assert wire.read_head(other).status == 200
    assert server.stop().find(sandbox="127.0.0.2", reason="limit").total() > 700


def test_a_client_whose_look_ups_hang_does_not_starve_another(lab):
    lab.dns.zone = {f"n{number}.slow.test": None for number in range(1100)}
    server = lab.server("--allow", "*", "--workers", "1")
    for name in lab.dns.zone:
        server.send(wire.request(f"http://{name}/", "x"), "127.0.0.2").close()
    wait_for(lambda: len(server.log().find(event="dns")) == 1100)
    assert server.get("http://a.test/").status == 200


@pytest.mark.slow
def test_a_client_whose_tunnels_stall_does_not_use_up_the_descriptors(lab):
    server = lab.server("--allow", "a.test", "--allow", RAW, "--workers", "1",
                        prefix=["prlimit", "--nofile=400"])
    with contextlib.suppress(ConnectionError):
        for _ in range(200):
            connection = server.tunnel("ci.test", CANARY_PORT, source="127.0.0.2")
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            connection.settimeout(0.02)
            with contextlib.suppress(TimeoutError):
                while True:
                    connection.sendall(bytes(1 << 20))
    assert server.get("http://a.test/").status == server.page("/healthz")[0] == 200
    for connection in server.sockets:
        connection.close()
    wait_for(lambda: server.metrics()["postern_client_connections"] == 0)


@pytest.mark.parametrize("sources", [["127.0.0.1"], [f"127.0.9.{n}" for n in range(1, 21)]],
                         ids=["a neighbour", "strangers"])
def test_silent_connections_do_not_keep_out_a_client_that_logs_in(lab, sources):
    server = lab.server(policy="allow: [a.test]\nlimits: {connections: 10}\n"
                               "clients: [{name: ci, auth: {from_env: CI_LOGIN}}]",
                        env={"CI_LOGIN": "ci:hunter2"}, prefix=["prlimit", "--nofile=600"])
    for number in range(400):
        with contextlib.suppress(ConnectionError):
            server.connect(sources[number % len(sources)])
    assert server.get("http://a.test/", CI).status == 200


def test_connections_follow_their_client_to_a_new_name(lab):
    rules = f"allow: [a.test, '{RAW}']\n"
    server = lab.server(policy=rules)
    raw, kept_alive = server.tunnel("ci.test", CANARY_PORT), server.connect()
    for more in "clients: [{name: ci, from: 127.0.0.0/8}]", "":
        assert server.reload(rules + more).status == 0
        raw.sendall(b"alive\n")
        kept_alive.sendall(wire.request("http://a.test/", "x"))
        assert wire.read_until(raw, b"alive\n") and wire.read_response(kept_alive)[0].status == 200
    assert [record["sandbox"] for record in server.stop().find(event="request")] == [
        "ci", "127.0.0.1"]


def test_a_client_that_floods_from_thousands_of_connections_does_not_starve_another(lab):
    server = lab.server("--allow", "a.test", "--workers", "1")
    flood = subprocess.Popen(["/usr/bin/python3", "-c", f"""
import contextlib, resource, socket, time
resource.setrlimit(resource.RLIMIT_NOFILE, (3100, 3100))
peers = [socket.create_connection(("127.0.0.1", {PORT}), 20, ("127.0.0.2", 0)) for _ in range(3000)]
print(flush=True)
deadline = time.monotonic() + 30
while time.monotonic() < deadline:
    for peer in peers:
        with contextlib.suppress(OSError):
            peer.send({wire.request("http://bad.test/", "x", "HEAD")} * 20)
            peer.recv(1 << 16)"""], stdout=subprocess.PIPE)
    try:
        assert flood.stdout.readline()
        assert [server.get("http://a.test/").status for _ in range(50)] == [200] * 50
        assert flood.poll() is None
    finally:
        flood.kill()
        flood.wait()
    assert server.stop().find(sandbox="127.0.0.2", verdict="deny")
