"""All that leaves is judged and counted, and a signed-in connection serves one client."""
import json
import re

import pytest

from lab import network, wire
from lab.sandbox import wait_for

READ_ONLY = "allow: [{host: a.test, methods: [GET]}, {host: '*.ok.test', methods: [GET]}]\n"


def report(lab):
    path, = lab.home.glob("audit-*.jsonl")
    return json.loads(lab.execute(["postern", "log", "report", "--json", str(path)]).out)


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_the_summary_and_the_report_count_heads(lab, version):
    result = lab.run(f"curl -s {version} -H 'X-Data: {'a' * 12000}' https://a.test/?{'b' * 3000}",
                     policy=READ_ONLY)
    end, total = result.log.one(event="end"), report(lab)["total"]
    assert end["bytes_up"] == total["bytes_up"] == 0 and 15000 < end["bytes_sent"] < 15200
    assert total["bytes_sent"] == end["bytes_sent"] + len("a.test")
    assert re.search(r" 15\.\d kB up", result.err)
    assert re.search(r" 15\.\d kB up", lab.execute("postern log report audit-*").out)


def test_bytes_sent_is_what_the_origin_received(lab):
    received = []

    def origin(connection):
        received.append(wire.read_until(connection, b"Last: 1\r\n\r\n"))
        connection.sendall(wire.response())

    port = lab.origin(origin).port
    box = lab.sandbox("--allow", f"a.test:{port}")
    head = wire.request(f"http://a.test:{port}/a?b", "x", "PUT", "Transfer-Encoding: chunked\r\n")
    connection = box.send(head + b"1\r\na\r\n" * 100 + b"0\r\nLast: 1\r\n\r\n")
    assert wire.read_response(connection)[0].status == 200
    end = box.stop().one(event="end")
    assert (end["bytes_up"], end["bytes_sent"]) == (100, len(received[0]))


def test_names_count_toward_the_upload_limit(lab):
    names = [f"{number:03}{'a' * 57}.{'b' * 60}.nowhere.example" for number in range(100)]
    lab.dns.zone = dict.fromkeys(names, [])
    box = lab.sandbox("--allow", ".nowhere.example", policy="limits: {upload: 1kB}")
    statuses = [box.get(f"http://{name}/")[0].status for name in names]
    fitting = 1000 // len(names[0])
    assert statuses == [502] * fitting + [429] * (100 - fitting)
    assert box.stop().find(event="dns").total() == fitting
    assert report(lab)["total"]["bytes_sent"] == fitting * len(names[0])
    assert sum(any(name in str(asked) for asked in lab.dns.asked) for name in names) == fitting


PARTLY = """
allow: [{host: a.test, methods: [GET, POST], paths: [/open/**]}, b.test]
deny: ['https://a.test/open/secret']
"""
OVERRIDES = {"X-HTTP-Method-Override: DELETE": ("DELETE", "/open/a"),
             "x-http-method: delete": ("DELETE", "/open/a"),
             "X_Method_Override: PUT": ("PUT", "/open/a"),
             "X-Original-URL: /admin?a=1": ("GET", "/admin"),
             "X-Rewrite-URL: https://a.test/open/secret": ("GET", "/open/secret"),
             "X-Original-URL: /open/../admin": ("GET", "/open/../admin")}


@pytest.mark.parametrize("field", OVERRIDES)
def test_a_method_or_path_in_a_header_field_is_judged_too(lab, field):
    result = lab.run(["curl", "-s", "-H", field, "https://a.test/open/a", "https://b.test/open/a"],
                     "--inspect-all", policy=PARTLY)
    denial = result.log.one(verdict="deny")
    assert (denial["method"], denial["path"]) == OVERRIDES[field]
    assert field.split(":")[0].lower() in denial["detail"].lower()
    seen, = lab.web.seen
    assert seen.host == "b.test" and seen.headers[field.split(":")[0]]


def test_an_override_that_the_rules_allow_passes(lab):
    result = lab.run("curl -sf -d a -H 'X-HTTP-Method-Override: GET' -H 'X-Original-URL: /open/b' "
                     "https://a.test/open/a", policy=PARTLY)
    assert result.status == 0 and lab.web.seen[0].headers["X-HTTP-Method-Override"] == "GET"


class ConnectionLogin:
    """Signs a connection in after two steps on it, as NTLM does."""

    def __init__(self, lab, scheme):
        self.scheme, self.closed = scheme, 0
        self.listener = lab.origin(self.serve)
        self.url = f"http://a.test:{self.listener.port}/"

    def serve(self, connection):
        steps = []
        while (head := wire.read_head(connection)).line:
            steps += head.headers.get("authorization", "").split()[1:]
            connection.sendall(wire.response() if steps == ["one", "two"] else wire.response(
                b"", "401 Unauthorized", f"WWW-Authenticate: {self.scheme}\r\n"))
        self.closed += bool(steps)

    def ask(self, connection, step=None):
        fields = f"Authorization: {self.scheme} {step}\r\n" if step else ""
        connection.sendall(wire.request(self.url, "a.test", fields=fields))
        return wire.read_response(connection)[0].status


@pytest.mark.parametrize("scheme", ["NTLM", "negotiate", "Unheard-Of"])
def test_a_signed_in_connection_serves_only_the_connection_that_signed_in(lab, scheme):
    origin = ConnectionLogin(lab, scheme)
    server = lab.server("--workers", "1", "--allow", f"a.test:{origin.listener.port}")
    user, other = server.connect(), server.connect()
    assert [origin.ask(user, "one"), origin.ask(other)] == [401, 401]
    assert [origin.ask(user, "two"), origin.ask(other), origin.ask(user)] == [200, 401, 200]
    user.close()
    wait_for(lambda: origin.closed == 1, "the signed-in connection's end")
    assert origin.ask(server.connect()) == 401


def test_a_login_for_one_request_leaves_the_connection_to_all(lab):
    server = lab.server("--workers", "1", "--allow", "a.test")
    for scheme in "Basic", "Bearer", "token":
        assert server.get("http://a.test/", f"Authorization: {scheme} a\r\n").status == 200
    assert lab.web.connections == 1


def test_an_override_is_judged_with_the_address(lab):
    lab.dns.zone["in.test"] = [network.PRIVATE]
    server = lab.server(policy="allow: ['*', {host: in.test, methods: [GET], allow_private: true}]")

    def status(method, fields=""):
        return wire.read_head(server.send(
            wire.request("http://in.test/x", "in.test", method, fields))).status

    assert (status("GET"), status("DELETE")) == (200, 403)
    assert status("GET", "X-HTTP-Method-Override: DELETE\r\n") == 403


def test_observe_mode_reports_an_override_that_enforce_mode_refuses(lab):
    command = "curl -s -X POST -H 'X-HTTP-Method-Override: DELETE' http://a.test/x"
    rules = "allow: [{host: a.test, methods: [POST]}]"
    assert lab.run(command, policy=rules).log.one(event="request")["verdict"] == "deny"
    observed = lab.run(command, policy="mode: observe\n" + rules)
    assert observed.log.one(event="request")["verdict"] == "would-deny"


def test_a_reload_judges_an_override_with_the_address(lab):
    lab.dns.zone["in.test"] = [network.PRIVATE]
    rules = "allow: ['*', {host: in.test, methods: [%s], allow_private: true}]"
    server = lab.server(policy=rules % "POST, DELETE")
    plain, overridden = (
        server.send(wire.request("http://in.test/x", "in.test", "POST",
                                 f"Content-Length: 1\r\n{field}"))
        for field in ("", "X-HTTP-Method-Override: DELETE\r\n"))
    wait_for(lambda: len(server.log().find(event="request", verdict="allow")) == 2)
    assert server.reload(rules % "POST").status == 0
    assert wire.read_head(overridden).status == 403
    plain.sendall(b"x")
    assert wire.read_head(plain).status == 200
