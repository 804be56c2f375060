"""CONNECT and captured connections: what they may carry, and that every name on them agrees."""
import os
import signal
import socket
import ssl
import time

import pytest

from lab import dns, origins, pki, wire
from lab.lab import CANARY_PORT
from lab.network import PRIVATE, PUBLIC, PUBLIC6

ALERT, HANDSHAKE = b"\x15", b"\x16"
either_way_in = pytest.mark.parametrize("way_in", ["tunnel", "captured"])


def get(connection, path="/", host="a.test"):
    connection.sendall(wire.request(path, host))
    return wire.read_response(connection)[0].status


@either_way_in
@pytest.mark.parametrize("flags, issuer, event", [
    (["--allow", "a.test"], "lab root", "tunnel"),
    (["--allow", "a.test", "--allow", "https://a.test/x"], "lab root", "tunnel"),
    (["--allow", "a.test", "--deny", "b.test/x"], "lab root", "tunnel"),
    (["--allow", "a.test", "--deny", "a.test/x"], "postern run", "request"),
    (["--allow", "{host: a.test, methods: GET}"], "postern run", "request"),
    (["--allow", "a.test", "--inspect-all"], "postern run", "request")])
def test_tls_is_inspected_only_when_a_rule_needs_it(lab, way_in, flags, issuer, event):
    box = lab.sandbox(*flags)
    secure = box.tls(getattr(box, way_in)("a.test", 443), "a.test")
    assert secure.getpeercert()["issuer"][-1][0][1].startswith(issuer) and get(secure) == 200
    record = box.stop().one(verdict="allow", port=443)
    assert (record["event"], record["address"]) == (event, PUBLIC)


@pytest.mark.parametrize("host", [PUBLIC, PUBLIC6, "a" * 60 + ".under_score.test"])
def test_certificates_suit_addresses_and_long_names(lab, host):
    authority = f"[{host}]" if ":" in host else host
    box = lab.sandbox("--allow", authority, "--inspect-all")
    assert get(box.tls(box.tunnel(authority, 443), host), host=authority) == 200


def test_each_run_has_a_ca_of_its_own_whose_key_is_in_no_file(lab):
    first, second = (lab.run("cat /run/postern/ca.pem; grep -rls PRIVATE /run .", "--inspect-all")
                     for _ in range(2))
    assert first.out.endswith("-----END CERTIFICATE-----\n") and first.out != second.out


SPELLINGS = ["bad.test", "BAD.test.", "[bad.test]", "bad.test%00.ok.test", "ok.test@bad.test",
             "bad.test\0.ok.test", "bad.test.."]


def test_no_spelling_of_a_denied_name_gets_in_by_any_way(lab):
    box = lab.sandbox("--allow", "*", "--deny", "bad.test")
    for name in SPELLINGS:
        assert box.get(f"http://{name}/")[0].status in (400, 403)
        connection = box.send(wire.request(f"{name}:443", "ok.test", "CONNECT"))
        assert wire.read_head(connection).status in (400, 403)
        for way_in in box.tunnel, box.captured:
            assert get(way_in("ok.test", 80), host=name) in (400, 403)
            connection = way_in("ok.test", 443)
            connection.sendall(wire.client_hello(name.encode()))
            assert wire.read_all(connection)[:1] in (ALERT, b"")
        assert box.ask_dns(dns.query(name))[0] == dns.NO_SUCH_NAME
    assert box.stop().find(verdict="deny").total() == 7 * len(SPELLINGS)
    assert not lab.web.connections and set(lab.dns.asked) == {"ok.test"}


def test_an_allowed_name_passes_in_any_case_and_reaches_the_origin_in_normal_form(lab):
    box = lab.sandbox("--allow", "bücher.test")
    assert box.get("http://XN--BCHER-KVA.test./")[0].status == 200
    assert get(box.tunnel("XN--bcher-kva.test", 80), host="xn--bcher-kva.TEST.:80") == 200
    assert [seen.host for seen in lab.web.seen] == ["xn--bcher-kva.test", "xn--bcher-kva.test:80"]


@either_way_in
@pytest.mark.parametrize("name", [b"b.test", None])
def test_tls_must_ask_for_the_name_that_was_connected_to(lab, way_in, name):
    box = lab.sandbox("--allow", "a.test", "--allow", "b.test")
    connection = getattr(box, way_in)("a.test", 443)
    connection.sendall(wire.client_hello(name))
    assert wire.read_all(connection)[:1] == ALERT and not lab.web.connections
    assert box.stop().one(event="tunnel")["reason"] == "name-mismatch"


@either_way_in
@pytest.mark.parametrize("port", [80, 443])
@pytest.mark.parametrize("target, host", [("/", "b.test"), ("/", "a.test:8080"),
                                          ("http://b.test/", "a.test")])
def test_every_request_in_a_tunnel_must_be_for_its_name(lab, way_in, port, target, host):
    box = lab.sandbox("--allow", "*", "--allow", "a.test:8080", "--inspect-all")
    connection = getattr(box, way_in)("a.test", port)
    if port == 443:
        connection = box.tls(connection, "a.test")
    assert (get(connection), get(connection, target, host)) == (200, 403)
    assert len(lab.web.seen) == 1
    assert box.stop().one(verdict="deny")["reason"] == "name-mismatch"


@pytest.mark.parametrize("name, first_byte", [(b"a.test", HANDSHAKE), (b"b.test", ALERT)])
def test_a_hello_gets_the_same_verdict_however_it_is_split(lab, name, first_byte):
    box = lab.sandbox("--allow", "a.test")
    hello = wire.client_hello(name)
    ways = [[hello[:at], hello[at:]] for at in (1, 3, 5, 6, 9, hello.index(name) + 2, -1)]
    ways += [[wire.in_records(hello, size)] for size in (16, 100)]
    for pieces in ways:
        connection = box.tunnel("a.test", 443)
        for piece in pieces:
            connection.sendall(piece)
            time.sleep(0.01)
        assert connection.recv(1) == first_byte


def test_bytes_that_come_with_the_connect_are_kept(lab):
    box = lab.sandbox("--allow", "a.test", "--allow", "https://b.test/**")
    for name in "a.test", "b.test":
        connection = box.send(wire.request(f"{name}:443", name, "CONNECT")
                              + wire.client_hello(name.encode()))
        assert wire.read_head(connection).raw == b"HTTP/1.1 200 Connection established\r\n\r\n"
        assert connection.recv(1) == HANDSHAKE


def test_nothing_after_a_refused_connect_is_read(lab):
    box = lab.sandbox("--allow", "a.test")
    connection = box.send(wire.request("bad.test:443", "bad.test", "CONNECT")
                          + wire.request("http://a.test/", "a.test"))
    assert wire.read_response(connection)[0].line.endswith("add --allow bad.test")
    assert wire.read_all(connection) == b"" and not lab.web.connections and not lab.dns.asked


@either_way_in
@pytest.mark.parametrize("opening", [b"SSH-2.0-OpenSSH_9.2\r\n", b"\0\0\0\x08\x04\xd2\x16\x2f", b"",
                                     b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x16\x03\x01\0\1\2"])
def test_other_protocols_need_a_tcp_rule(lab, way_in, opening):
    box = lab.sandbox(policy=f"allow: [a.test:{CANARY_PORT}, 'tcp://b.test:{CANARY_PORT}']\n"
                             "timeouts: {request: 500ms}")
    connection = getattr(box, way_in)("a.test", CANARY_PORT)
    connection.sendall(opening)
    assert wire.read_all(connection) == b"" and not lab.canary.connections
    connection = getattr(box, way_in)("b.test", CANARY_PORT)
    assert wire.read_until(connection, b"\n") == origins.Canary.GREETING
    connection.sendall(opening)
    assert wire.read_exactly(connection, len(opening)) == opening
    assert box.stop().one(event="tunnel", host="a.test")["reason"] == "not-http"
    assert f"add --allow tcp://a.test:{CANARY_PORT}" in box.errors


@either_way_in
def test_plain_http_in_a_tunnel_is_judged_as_http(lab, way_in):
    box = lab.sandbox("--allow", "http://a.test/open/**", "--allow", "https://a.test:8080")
    connection = getattr(box, way_in)("a.test", 80)
    assert (get(connection, "/open/x"), get(connection, "/closed")) == (200, 403)
    assert get(getattr(box, way_in)("a.test", 8080), host="a.test:8080") == 403
    assert lab.web.targets == ["/open/x"]


def test_a_captured_connection_to_another_hosts_port_is_refused_in_its_protocol(lab):
    box = lab.sandbox("--allow", "a.test", "--allow", "b.test:8080")
    assert get(box.captured("a.test", 8080), host="a.test:8080") == 403
    with pytest.raises(ssl.SSLError, match="ACCESS_DENIED"):
        box.tls(box.captured("a.test", 8080), "a.test")
    assert wire.read_all(box.captured("a.test", 8080)) == b""
    assert len(box.stop().find(verdict="deny", port=8080)) == 3 and not lab.web.connections


@either_way_in
def test_a_connection_that_asks_for_nothing_is_logged_and_goes_nowhere(lab, way_in):
    box = lab.sandbox("--allow", "a.test")
    getattr(box, way_in)("a.test", 443).close()
    assert box.await_record(event="tunnel")["reason"] == "no-request" and not lab.web.connections


@pytest.mark.parametrize("fault, complaint", [
    ("unknown", "unable to get local issuer"), ("expired", "has expired"),
    ("other name", "hostname mismatch"), ("common name", "hostname mismatch"),
    ("not TLS", "wrong version")])
def test_an_inspected_origin_must_prove_its_name(lab, fault, complaint):
    got = []
    authority = pki.Authority(lab.root, "other") if fault == "unknown" else lab.authority
    context = authority.context("z.test" if fault == "other name" else "a.test",
                                -1 if fault == "expired" else 1, fault == "common name")

    def serve(connection):
        if fault == "not TLS":
            connection.sendall(wire.response())
            wire.read_all(connection)
        else:
            got.append(context.wrap_socket(connection, server_side=True).recv(99))

    port = lab.origin(serve).port
    box = lab.sandbox("--allow", f"https://a.test:{port}/**")
    secure = box.tls(box.tunnel("a.test", port), "a.test")
    secure.sendall(wire.request("/", f"a.test:{port}"))
    head = wire.read_head(secure)
    assert head.status == 502 and complaint in head.line and not got
    assert box.stop().end(event="request")["reason"] == "origin-tls"


def test_ssl_cert_file_chooses_the_roots_and_is_read_before_the_command_can_change_it(lab):
    other = pki.Authority(lab.root, "other")
    lab.write("roots.pem", other.pem)
    lab.write("lab.pem", lab.authority.pem)
    script = "cp lab.pem roots.pem; curl -so /dev/null -w '%{http_code}' https://a.test/"
    assert [lab.run(script, "--allow", "https://a.test/**", env={"SSL_CERT_FILE": "roots.pem"}).out
            for _ in range(2)] == ["502", "200"]


def test_an_https_url_at_the_proxy_door_is_fetched_over_verified_tls(lab):
    assert lab.sandbox("--allow", "a.test").get("https://a.test/")[0].status == 200
    assert lab.web.seen[0].tls


@either_way_in
def test_a_half_closed_tunnel_still_gets_its_whole_answer(lab, way_in):
    origin = lab.origin(lambda connection: connection.sendall(wire.read_all(connection) * 100000))
    box = lab.sandbox("--allow", f"tcp://a.test:{origin.port}")
    connection = getattr(box, way_in)("a.test", origin.port)
    connection.sendall(b"0123456789")
    connection.shutdown(socket.SHUT_WR)
    assert wire.read_all(connection) == b"0123456789" * 100000
    end = box.stop().end(event="tunnel")
    assert (end["bytes_up"], end["bytes_down"]) == (10, 1000000) and "reason" not in end


@pytest.mark.parametrize("ended", [False, True])
def test_urgent_data_neither_stalls_nor_cuts_a_tunnel(lab, ended):
    box = lab.sandbox("--allow", f"tcp://a.test:{CANARY_PORT}")
    connection = box.tunnel("a.test", CANARY_PORT)
    wire.read_until(connection, b"\n")
    os.kill(box.proxy_pid, signal.SIGSTOP)
    connection.send(b"a!", socket.MSG_OOB)
    connection.send(b"b")
    if ended:
        connection.shutdown(socket.SHUT_WR)
    os.kill(box.proxy_pid, signal.SIGCONT)
    assert wire.read_exactly(connection, 2) == b"ab"


@either_way_in
@pytest.mark.parametrize("wider, scheme, port", [("*", "http", 80), ("tcp://*:443", "https", 443)])
def test_a_wider_rule_that_the_address_fails_takes_nothing_away(lab, way_in, wider, scheme, port):
    lab.dns.zone["a.test"] = [PRIVATE]
    box = lab.sandbox("--allow", wider,
                      "--allow", f"{{host: '{scheme}://a.test', allow_private: true}}")
    connection = getattr(box, way_in)("a.test", port)
    assert get(box.tls(connection, "a.test") if port == 443 else connection) == 200


def test_a_raw_connection_is_denied_by_a_path_rule_on_its_address(lab):
    box = lab.sandbox("--allow", f"tcp://a.test:{CANARY_PORT}", "--deny", f"{PUBLIC}/x/**")
    connection = box.captured("a.test", CANARY_PORT)
    connection.sendall(b"SSH-2.0-x\r\n")
    assert wire.read_all(connection) == b"" and not lab.canary.connections
    assert box.stop().one(event="tunnel")["reason"] == "deny-rule"


def test_a_reset_passes_through_a_tunnel_as_a_reset(lab):
    origin = lab.origin(lambda connection: (connection.recv(1), wire.reset(connection)))
    box = lab.sandbox("--allow", f"tcp://a.test:{origin.port}")
    connection = box.tunnel("a.test", origin.port)
    connection.send(b"x")
    with pytest.raises(ConnectionResetError):
        connection.recv(1)
    assert box.stop().end(event="tunnel")["reason"] == "origin-closed"


PATHS = {
    "/files": 200, "/files/a?../..": 200, "/files/@scope%2fname": 200, "/%66iles/a": 200,
    "/files/a;v=1": 200, "/files/100%25": 200, "/files/a..b": 200,
    "/filesx": 403, "/FILES/a": 403, "/files%2fa": 403,
    "/files/../x": 403, "/files/%2e%2e/x": 403, "/files/%252e%252e/x": 403, "/files/..;/x": 403,
    "/files/./a": 403, "/files/..%2fx": 403, "/files/a\\b": 403, "/files/a%00": 403,
    "/files/secret": 403, "/files/SECRET/a": 403, "/files//secret": 403, "/files/secret;a/b": 403,
    "/files/secret%2fa": 403, "/files/%2573ecret": 403, "/files/secret.git/info/refs": 403,
}


def test_paths_are_judged_as_check_says_and_forwarded_unchanged(lab):
    flags = ["--allow", "https://a.test/files/**", "--deny", "https://a.test/files/secret/**"]
    box = lab.sandbox(*flags)
    secure = box.tls(box.tunnel("a.test", 443), "a.test")
    assert {path: get(secure, path) for path in PATHS} == PATHS
    assert lab.web.targets == [path for path, status in PATHS.items() if status == 200]
    checked = lab.execute(["postern", "check", *flags, *(f"https://a.test{p}" for p in PATHS)])
    assert [line.split()[0] for line in checked.out.splitlines()] == [
        record["verdict"] for record in box.stop().find(event="request")]
    assert box.log().one(path="/files/..;/x")["detail"] == "it has a dot segment"


def test_a_wide_range_of_ports_still_opens_no_other(lab):
    result = lab.run("for port in 8080 2222; do curl -sf --noproxy '*' a.test:$port; done",
                     "--allow", "{host: a.test, ports: [3000-65535]}", timeout=20)
    assert result.out == "hello from a.test:8080\n" and not lab.canary.connections
    assert result.log.one(port=2222)["verdict"] == "deny"
