"""`upstream`: a real Squid as the parent proxy, and a company's CA."""
import pytest

from lab import pki, wire
from lab.lab import CANARY_PORT
from lab.network import NAME_SERVER, PRIVATE, PUBLIC, SILENT6, inside
from lab.sandbox import wait_for
from lab.squid import Squid

CONFIG = """http_port 3129
auth_param basic program /usr/bin/sed -u s/^me.hunter2$/OK/;/^OK$/!s/.*/ERR/
acl known proxy_auth REQUIRED
acl closed dstdomain -n closed.test
http_access deny closed
http_access allow known
http_access deny all
dns_nameservers {server}
logformat short %rm %ru
access_log stdio:access.log short
"""
UPSTREAM = "upstream: {{proxy: 'http://{}:3129', auth: {{from_env: LOGIN}}, {}}}\n"
LOGIN = {"LOGIN": "me:hunter2"}


@pytest.fixture(scope="module")
def squid(whole_lab):
    with inside(whole_lab.internet):
        parent = Squid(whole_lab, "parent", CONFIG.format(server=NAME_SERVER), 3129, is_shared=True)
    yield parent.home / "access.log"
    parent.stop()


@pytest.fixture
def asked(squid):
    """Waits until Squid has logged that many requests in this test, and gives them."""
    def lines():
        return [line for line in squid.read_text().splitlines() if "error:" not in line]
    before = len(lines())
    return lambda count: wait_for(lambda: len(lines()) >= before + count) and sorted(
        lines()[before:])


CURL = ("curl -sS http://a.test/plain https://a.test/ https://in.test/x && "
        f"bash -c 'head -n1 </dev/tcp/a.test/{CANARY_PORT}'")
RULES = f"allow: [a.test, in.test/x, 'tcp://a.test:{CANARY_PORT}', '*']\n"
OUTPUT = "hello from a.test\n" * 2 + "hello from in.test\ncanary\n"


def test_by_default_the_parent_is_asked_for_the_checked_address(lab, asked):
    lab.dns.zone.update({"parent.test": [PRIVATE], "private.test": [PRIVATE]})
    result = lab.run(f"{CURL}; curl -so /dev/null -w %{{http_code}} https://private.test/",
                     policy=RULES + UPSTREAM.format("parent.test", ""), env=LOGIN)
    assert result.out == OUTPUT + "000", result.err
    assert asked(4) == [f"CONNECT {PUBLIC}:{CANARY_PORT}", *[f"CONNECT {PUBLIC}:443"] * 2,
                        "GET http://a.test/plain"]
    assert result.log.one(path="/plain", address=None)["parent"] == "parent.test"
    assert result.log.one(protocol="resolver", host="parent.test")
    assert result.log.one(reason="private-address")["host"] == "private.test"
    assert not any(seen.headers["Proxy-Authorization"] for seen in lab.web.seen)


def test_with_resolve_proxy_it_works_on_a_host_without_dns(lab, asked):
    lab.write("policy.yaml", RULES + UPSTREAM.format(PRIVATE, "resolve: proxy") + "inspect: all")
    lab.write("resolv.conf", "nameserver 127.0.0.9\n")
    result = lab.execute(
        ["unshare", "-m", "sh", "-c", 'mount --bind resolv.conf /etc/resolv.conf; exec "$@"', "-",
         *lab.as_user, "postern", "run", "--policy", "policy.yaml", "--", "sh", "-c", CURL],
        root=True, env=LOGIN)
    assert result.out == OUTPUT, result.err
    assert asked(4) == [f"CONNECT a.test:{CANARY_PORT}", "CONNECT a.test:443",
                        "CONNECT in.test:443", "GET http://a.test/plain"]


def test_direct_hosts_skip_the_parent_and_connections_through_it_are_reused(lab, asked):
    server = lab.server(policy=RULES + UPSTREAM.format(PRIVATE, "direct: [.corp.test]"), env=LOGIN)
    connection = server.connect()
    for host in "x.corp.test", "a.test", "a.test":
        connection.sendall(wire.request(f"https://{host}/", "x"))
        assert wire.read_response(connection)[0].status == 200
    assert lab.web.connections == 2 and "parent" not in server.stop().one(
        event="request", host="x.corp.test")
    assert asked(1) == [f"CONNECT {PUBLIC}:443"]


@pytest.mark.parametrize("url, login, address, complaint", [
    ("http://a.test/", "me:wrong", PRIVATE, "407, so check upstream.auth"),
    ("https://a.test/", "me:wrong", PRIVATE, "407, so check upstream.auth"),
    ("https://closed.test/", "me:hunter2", PRIVATE, "it answered 403"),
    ("https://a.test/", "me:hunter2", "127.0.0.1", "Connection refused")])
def test_a_parent_that_fails_gives_502_and_nothing_goes_round_it(lab, squid, url, login, address,
                                                                 complaint):
    box = lab.sandbox(policy=RULES + UPSTREAM.format(address, "resolve: proxy"),
                      env={"LOGIN": login})
    head, _ = box.get(url)
    assert head.status == 502 and complaint in head.line and not lab.web.connections
    assert box.stop().end(event="request")["reason"] == "parent-error"


def test_a_parents_interim_responses_are_passed_over(lab):
    def serve(connection):
        wire.read_head(connection)
        connection.sendall(b"HTTP/1.1 102 Wait\r\n\r\n" * 2 + b"HTTP/1.1 200 OK\r\n\r\nthrough")

    box = lab.sandbox("--allow", "tcp://a.test:7",
                      policy=f"upstream: {{proxy: 'http://{PUBLIC}:{lab.origin(serve).port}'}}")
    assert wire.read_all(box.tunnel("a.test", 7)) == b"through"


def test_the_parent_cannot_be_asked_to_echo_its_credentials(lab):
    box = lab.sandbox(policy=RULES + UPSTREAM.format(PRIVATE, ""), env=LOGIN)
    assert "could echo" in box.get("http://a.test/", "TRACE", "Max-Forwards: 1\r\n")[0].line


def test_the_next_address_is_tried_if_the_parent_cannot_reach_one(lab, squid):
    lab.dns.zone["a.test"] = [SILENT6, PUBLIC]
    box = lab.sandbox(policy=RULES + UPSTREAM.format(PRIVATE, ""), env=LOGIN)
    assert box.get("https://a.test/")[0].status == 200
    assert box.stop().end(event="request")["address"] == PUBLIC


@pytest.mark.parametrize("auth", ["from_env: LOGIN", "from_file: login"])
def test_the_parents_credentials_are_hidden_from_the_command(lab, auth):
    lab.write("login", "me:hunter2\n")
    script = "env; cat /proc/*/environ" if "env" in auth else "cat login"
    assert "hunter2" in lab.execute(script, env=LOGIN).out
    result = lab.run(script, policy=f"upstream: {{proxy: 'http://p.test', auth: {{{auth}}}}}",
                     env=LOGIN)
    assert "hunter2" not in result.out + result.err + str(result.log)


def test_a_company_ca_is_trusted_by_the_proxy_and_by_the_sandbox(lab):
    company = pki.Authority(lab.root, "company")
    lab.write("corp.pem", company.pem)

    def serve(connection):
        with company.context("a.test").wrap_socket(connection, server_side=True) as secure:
            wire.read_head(secure)
            secure.sendall(wire.response(fields="Connection: close\r\n"))

    url = f"https://a.test:{lab.origin(serve).port}"
    allow, trust = f"allow: ['{url}']\n", "upstream: {ca: corp.pem}\n"
    assert [lab.run(["curl", "-fs", url], policy=allow + more).status
            for more in ("", trust, trust + "inspect: all")] == [60, 0, 0]
    server = lab.server("--workers", "1", policy=allow)
    assert [server.reload(allow + more).status or server.get(url).status
            for more in ("", trust, "")] == [502, 200, 502]
