"""The same configuration and the same requests, through a real Squid and through postern."""
import collections
import itertools
import random
import socket

import pytest

from lab import dify, network, wire
from lab.network import HOST, PRIVATE, PUBLIC, PUBLIC2, PUBLIC6
from lab.outcomes import Case, outcome
from lab.sandbox import wait_for
from lab.squid import Squid

pytestmark = pytest.mark.slow

ZONE = {"inner.test": [PRIVATE], "api": [PRIVATE], "agent_backend": [PRIVATE], "sandbox": [PRIVATE],
        "two.test": [PUBLIC2], "six.test": [PUBLIC6], "mixed.test": [PUBLIC, PRIVATE],
        "nowhere.test": [], "parent.test": [PUBLIC2]}
NAMES = ["a.test", "A.Test.", "www.a.test", "deep.www.a.test", "nota.test", "b.example",
         "marketplace.dify.ai", "api", "agent_backend", "inner.test", "two.test", "six.test",
         "nowhere.test"]
HOSTS = [*NAMES, PUBLIC, PRIVATE, f"[{PUBLIC6}]"]
PATHS = ["/", "/files/x", "/FILES/x", "/files", "/%66iles/x", "/agent-stub/config", "/index.html",
         "/a/b.exe", "/a/b.EXE?x=1", "/find?q=%73ecret", "/a%20b", "/a//b;c"]
FIELDS = ["", "", "User-Agent: curl/8\r\n", "User-Agent: Good Bot\r\n", "X-Team: red\r\n",
          "x-team: blue\r\nX-Team: RED\r\n"]
SOURCES = ["127.0.0.1", "127.0.0.9", "127.1.2.3", HOST, "::1"]
PARENT_PORT = 3200


def make_cases(chance, count, listeners=(3128,), hosts=HOSTS):
    for _ in range(count):
        method = chance.choice(["GET", "GET", "HEAD", "POST", "DELETE", "CONNECT", "CONNECT"])
        port = chance.choice([443, 443, 8443, 80, 25] if method == "CONNECT"
                             else [80, 80, 8080, 25])
        yield Case(method, chance.choice(hosts), port, chance.choice(PATHS), chance.choice(FIELDS),
                   chance.choice(SOURCES), chance.choice(listeners))


@pytest.fixture
def compare(lab):
    """Gives how often each outcome came up. Where it went, and what arrived there, count too."""
    lab.write("ca.pem",
              lab.execute("postern ca --state ca >/dev/null; cat ca/ca.pem ca/ca.key").out)

    def observe(case, bumps):
        lab.web.seen.clear()
        result = outcome(case, case.listener == 8194)
        arrived = [(seen.method, seen.target, "parent" in seen.headers.get("Via", ""))
                   for seen in lab.web.seen if "squid-internal" not in seen.target]
        # On a bumping port Squid says 200 first, so a refusal and a failure look alike.
        return "refused" if bumps and result == "failed" else result, arrived

    def run(files, cases):
        cases, lab.dns.zone = list(cases), ZONE
        for name, text in files.items():
            (lab.home / name).parent.mkdir(exist_ok=True)
            lab.write(name, text.replace("@", f"{lab.home}/"))
        bumps = "ssl-bump" in files["squid.conf"]
        squid = Squid(lab, "rival", f"include {lab.home}/squid.conf\naccess_log none\n", 3128,
                      has_peer=any("cache_peer " in text for text in files.values()))
        try:
            wait_for(lambda: all(map(squid.is_listening, {case.listener for case in cases})))
            expected = [observe(case, bumps) for case in cases]
        finally:
            squid.stop()
        server = lab.server("--squid-conf", "squid.conf")
        actual = [observe(case, bumps) for case in cases]
        server.stop()
        differences = [f"{case}: Squid {theirs}, postern {ours}"
                       for case, theirs, ours in zip(cases, expected, actual) if theirs != ours]
        assert not differences, "\n".join([files["squid.conf"], *differences[:8]])
        return collections.Counter(result for result, _ in actual)

    return run


@pytest.mark.parametrize("main, private", [
    (dify.SSRF, ""), (dify.SSRF, dify.allowing(PRIVATE, "")), (dify.AGENT, ""),
    (dify.AGENT, dify.allowing("", ".inner.test api"))], ids=range(4))
def test_difys_proxies(lab, compare, main, private):
    cases = make_cases(random.Random(1), 200, hosts=[*HOSTS, "127.0.0.1", f"[::ffff:{PRIVATE}]"]
                       + ["mixed.test"] * (not private))
    seen = compare(dify.files(lab.home, main, private=private), cases)
    assert seen["passed"] > 20 and seen["refused"] > 20 and seen["tunnelled"] > 3


def test_difys_reverse_proxy(lab, compare):
    cases = [Case(method, host, port, path, listener=8194) for method in ("GET", "POST")
             for host,
             port in (("sandbox", 8194), ("localhost", 8194), ("a.test", 25), (PUBLIC, 80))
             for path in PATHS]
    assert compare(dify.files(lab.home, dify.SSRF, dify.REVERSE), cases) == {
        "passed": 72, "refused": 24}


BUMPING = "http_port 3128 ssl-bump tls-cert=@ca.pem generate-host-certificates=on\n"
WRITTEN = {
    "no rules": {"squid.conf": "http_port 3128\n"},
    "a negated allowlist in files": {
        "squid.conf": "\r\n".join([
            "# Grüße", 'acl Listed-Names dstdomain api \\', "  # skipped", '\t  "@names.txt"',
            "acl literal dstdom_regex ^[0-9.]+$ ^\\[", "include @rules.d/*.conf", "http_port 3128",
            ""]),
        "names.txt": "# ünïcode\r\n\r\n.A.test  # and all below\r\n  two.test\r\nnowhere.test",
        "rules.d/1.conf": "http_access deny literal\n", "rules.d/3.off": "http_access allow all\n",
        "rules.d/2.conf": "http_access deny !listed-names\nhttp_access allow localhost\n"
                          "acl localhost src 127.1.0.0/255.255.0.0\n"},
    "the opposite of the last line": {"squid.conf": """http_port 3128
        acl programs urlpath_regex -i \\.exe(\\?|$) +i ^/FILES
        acl searches url_regex ^http://[^/]*/find\\?q=secret "@spaced.txt"
        acl writes method post PUT DELETE
        http_access deny programs
        http_access deny searches
        http_access deny writes to_localhost
        http_access deny writes !localhost
        """, "spaced.txt": "a b$\n"},
    "groups and fields": {"squid.conf": f"""http_port 3128
        acl red req_header X-Team -i (^|,.)red$
        acl bot browser ^Good.Bot$
        acl near dst -n {PRIVATE} {PUBLIC}-{PUBLIC2}
        acl web proto HTTP
        acl known any-of red bot
        acl pair all-of known web
        acl pair all-of near !web
        http_access allow pair
        http_access deny all
        """},
    "peek and splice": {"squid.conf": BUMPING + """
        acl names ssl::server_name "@names.txt"
        acl first at_step SslBump1
        http_access allow CONNECT
        ssl_bump peek first
        ssl_bump splice names
        ssl_bump terminate all
        """, "names.txt": ".a.test\nsix.test\n"},
    "a second peek": {"squid.conf": BUMPING + """
        acl names ssl::server_name_regex ^www
        acl second at_step SslBump2
        http_access allow all
        ssl_bump terminate second names
        ssl_bump peek all
        """},
    "bump": {"squid.conf": BUMPING + """
        acl names ssl::server_name .a.test
        acl first at_step SslBump1
        acl files url_regex ^https://[^/]+/files/
        acl secure proto HTTPS
        acl trusted src 127.0.0.9
        http_access allow CONNECT
        http_access allow files secure
        ssl_bump splice trusted
        ssl_bump peek first
        ssl_bump bump names
        """},
    "stare": {"squid.conf": BUMPING + """
        acl inner dst 10.0.0.0/8
        acl listed dstdomain two.test
        http_access deny inner
        http_access allow all
        ssl_bump terminate listed
        ssl_bump stare all
        """},
}


@pytest.mark.parametrize("name", WRITTEN)
def test_written_configurations(compare, name):
    files, chance = WRITTEN[name], random.Random(name)
    cases = list(make_cases(chance, 150))
    if "ssl-bump" in files["squid.conf"]:
        # Squid cannot bump or stare at a name that has no certificate, as an address has none.
        cases = [case._replace(method="CONNECT", port=443,
                               host=chance.choice(NAMES[2:7] + NAMES[9:]))
                 for case in cases]
    if name == "peek and splice":
        cases += [Case("CONNECT", host, 443, name=announced) for host, announced
                  in itertools.permutations(["a.test", "b.example", PUBLIC], 2)]
    seen = compare(files, cases)
    assert seen["refused"] > 10 and (name == "no rules" or seen["refused"] < 140)


@pytest.mark.parametrize("routing", [
    "", "never_direct allow all", "prefer_direct on", "nonhierarchical_direct off",
    "always_direct allow inner\nnever_direct allow all", "never_direct deny names",
    "cache_peer_access up deny names\nnonhierarchical_direct off"])
def test_a_parent(lab, compare, routing):
    lab.dns.zone = ZONE
    with network.inside(lab.internet):
        parent = Squid(lab, "parent", f"""http_port {PARENT_PORT}
            auth_param basic program /usr/bin/sed -u s/^me.a:b$/OK/;/^OK$/!s/.*/ERR/
            acl known proxy_auth REQUIRED
            acl shut port 8443
            http_access deny shut
            http_access allow known
            access_log none""", PARENT_PORT)
    try:
        cases = [case for case in make_cases(random.Random(routing), 80) if case.port in (80, 443)
                 and case.host != "nowhere.test"]
        seen = compare({"squid.conf": f"""http_port 3128
            acl names dstdomain .a.test
            acl inner dst 10.0.0.0/8
            cache_peer parent.test parent {PARENT_PORT} 0 no-query no-digest no-netdb-exchange \\
                default name=up login=me:a%3Ab
            http_access allow all
            minimum_direct_rtt 0
            minimum_direct_hops 0
            {routing}
            """}, cases)
    finally:
        parent.stop()
    assert seen["passed"] > 10 and seen["tunnelled"] > 3


# The values of one type never overlap: of two that do, Squid drops one.
VALUES = {
    "src": ["127.0.0.1", "127.0.0.2-127.0.0.20", "127.1.0.0/16", "10.0.0.0/255.0.0.0", "::1"],
    "dst": [PUBLIC, f"{PUBLIC2}/32", "10.88.0.0/24", "2001:4:112::/48", "172.16.0.0/12"],
    "port": ["25", "80", "443", "1025-8080", "8443"],
    "localport": ["3128", "3129-3130"],
    "method": ["GET", "HEAD", "POST", "CONNECT", "DELETE"],
    "proto": ["HTTP", "HTTPS", "FTP"],
    "dstdomain": [".a.test", "nota.test", ".example", "api", "Agent_Backend", ".dify.ai",
                  "inner.test", "nowhere.test", PUBLIC],
    "dstdom_regex": ["^www\\.", "A\\.TEST$", "^(api|two)", "[[:digit:]]{3}", "_", "^[^.]{3}$", ":"],
    "url_regex": ["^http://a", ":8080/", ":443$", "files", "secret$", "\\<test/$", "^[^/]*$"],
    "urlpath_regex": ["^/files/", "^/$", "\\.exe$", "\\?", "^/a.b$", "(stub|index)", "//", "^$"],
    "req_header X-Team": ["^red$", "blue", "RED"],
    "req_header User-Agent": ["^curl/", "bot", "."],
}


def make_config(chance):
    lines, names = ["http_port 3128", "http_port 3129"], ["all", "localhost", "CONNECT", "manager"]

    def terms(most):
        return " ".join(chance.choice(["", "", "!"]) + name
                        for name in chance.sample(names[chance.random() > 0.1:],
                                                  chance.randint(1, min(most, len(names) - 1))))

    for number in range(chance.randint(4, 10)):
        kind = chance.choice([*VALUES, "any-of", "all-of"])
        if kind in VALUES:
            flags = ["", "-i "] if "regex" in kind or "header" in kind else [""]
            flags += ["-n "] * (kind in ("dst", "dstdomain", "dstdom_regex"))
            values, flag = chance.sample(VALUES[kind], 2), chance.choice(flags)
            groups = chance.choice([[values[0]], values, [" ".join(values)]])
            lines += [f"acl n{number} {kind} {flag}{group}" for group in groups]
        else:
            lines += [f"acl n{number} {kind} {terms(3)}" for _ in range(chance.randint(1, 2))]
        names.append(f"n{number}")
    lines += [f"http_access {chance.choice(['allow', 'deny'])} {terms(2)}"
              for _ in range(chance.randint(1, 7))]
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("first", range(0, 60, 10))
def test_random_configurations(compare, first):
    seen = collections.Counter()
    for seed in range(first, first + 10):
        chance = random.Random(seed)
        seen += compare({"squid.conf": make_config(chance)}, make_cases(chance, 100, (3128, 3129)))
    assert seen.total() == 1000 and min(seen[kind] for kind in ("passed", "refused")) > 100


def test_the_fields_that_reach_an_origin(lab):
    def arriving(start, directives):
        lab.web.reset()
        path = lab.write("squid.conf", f"http_port 3128\nhttp_access allow all\n{directives}\n")
        stop = start(path)
        for fields in ("", "X-Forwarded-For: 10.1.1.1\r\nx-forwarded-for: b\r\n"):
            outcome(Case("GET", "a.test", 80, fields=fields))
        stop()
        return [(", ".join(seen.headers.get_all("X-Forwarded-For", [])), "Via" in seen.headers)
                for seen in lab.web.seen]

    for directives in ("", "via off", *(f"forwarded_for {word}" for word in
                                        ("off", "transparent", "truncate", "delete"))):
        assert (arriving(lambda path: lab.server("--squid-conf", path).stop, directives) ==
                arriving(lambda path: Squid(lab, "rival", f"include {path}\naccess_log none",
                                            3128).stop, directives)), directives


def ask(target, host="a.test", method="GET", fields="", listener=3128):
    return listener, wire.request(target, host, method, fields)


@pytest.fixture
def agree(lab):
    """For exact bytes. Gives each status with what arrived: method, Host, path and Upgrade."""
    def observe(listener, request):
        lab.web.seen.clear()
        with socket.create_connection(("127.0.0.1", listener), 20) as connection:
            connection.sendall(request)
            status = wire.read_head(connection).status
        return " ".join([str(status), *(
            f"{seen.method} {seen.headers['Host']}{seen.target} {seen.headers.get('Upgrade', '')}"
            for seen in lab.web.seen)]).strip()

    def run(config, *requests):
        lab.dns.zone = ZONE
        path = lab.write("squid.conf", f"http_port 3128\n{config}\nhttp_access allow all\n")
        squid = Squid(lab, "rival", f"include {path}\naccess_log none\n", 3128,
                      has_peer="cache_peer " in config)
        expected = [observe(*request) for request in requests]
        squid.stop()
        server = lab.server("--squid-conf", path)
        assert [observe(*request) for request in requests] == expected
        server.stop()
        return expected

    return run


def test_host_is_judged_as_it_is_sent(agree):
    assert agree("acl host req_header Host ^a\\.test(:443)?$\nhttp_access deny host",
                 ask("http://a.test/", "b.example"), ask("http://A.test.:80/", "A.test.:80"),
                 ask("a.test:443", "b.example", "CONNECT"), ask("http://b.example/"),
                 ask("http://b.example/", "b.example:80"), ask("http://a.test:8080/"),
                 ask("b.example:443", method="CONNECT")) == [
        "403", "403", "403", "200 GET b.example/", "200 GET b.example/", "200 GET a.test:8080/",
        "200"]


ORIGIN = f"cache_peer {PUBLIC} parent 80 0 no-query no-digest no-netdb-exchange originserver"


@pytest.mark.parametrize("option, expected", [
    ("no-vhost", ["403", "403", "200 GET a.test/x"]),
    ("vhost", ["200 GET b.example/admin", "200 GET c.example/admin", "200 GET b.example:81/x"])])
def test_the_site_of_an_accelerator(agree, option, expected):
    assert agree(f"""http_port 8194 accel {option} defaultsite=a.test
        {ORIGIN}
        acl admin url_regex ^http://a.test/admin
        http_access deny admin""", *(
        ask(target, "c.example", listener=8194)
        for target in ("http://b.example/admin", "/admin", "http://b.example:81/x"))) == expected


@pytest.mark.parametrize("lines, upgraded", [
    ([], ""), (["websocket allow a"], "a"), (["websocket deny a"], ""), (["OTHER allow all"], "ab"),
    (["websocket deny a", "websocket allow all"], "b"),
    (["OTHER allow all", "websocket allow a"], "a")], ids=range(6))
def test_upgrades_are_stripped_unless_allowed(agree, lines, upgraded):
    config = "".join(f"\nhttp_upgrade_request_protocols {line}" for line in lines)
    assert agree("acl a dstdomain a.test" + config, *(
        ask(f"http://{name}.test/", fields="Connection: Upgrade\r\nUpgrade: websocket\r\n")
        for name in "ab")) == [f"200 GET {name}.test/" + " websocket" * (name in upgraded)
                               for name in "ab"]


@pytest.mark.parametrize("pattern", ["empty/*.conf", "missing/*.conf", "missing.conf"])
def test_an_include_must_match_a_file(lab, pattern):
    lab.execute("mkdir empty")
    config = f"http_port 3128\ninclude {lab.home}/{pattern}\n"
    with pytest.raises(AssertionError, match="Unable to find configuration file"):
        Squid(lab, "rival", config, 3128)
    result = lab.execute(["postern", "serve", "--squid-conf", lab.write("squid.conf", config)])
    assert result.status == 2 and "squid.conf:2: " in result.err and pattern in result.err


@pytest.mark.parametrize("rule", ["never_direct allow post", "http_access deny post",
                                  "always_direct allow !post\nnever_direct allow all"])
def test_a_known_method_is_read_in_any_case(agree, rule):
    """The parent is the lab's web server, which shows that it was asked for a whole URL."""
    parent = f"cache_peer {PUBLIC} parent 80 0 no-query no-digest no-netdb-exchange default"
    post, lower, get = agree(f"{parent}\nprefer_direct on\nacl post method POST\n{rule}", *(
        ask("http://a.test/", method=method, fields="Content-Length: 0\r\n")
        for method in ("POST", "post", "get")))
    assert post == lower and get == "200 GET a.test/"
    assert post == "403" if "deny" in rule else post.endswith("http://a.test/")


def test_a_mapped_value_is_its_ipv4_address(agree):
    assert agree(f"acl inner dst ::ffff:{PRIVATE}\nhttp_access deny inner", *(
        ask(f"http://{host}/") for host in ("inner.test", PRIVATE, f"[::ffff:{PRIVATE}]", "a.test")
    )) == ["403", "403", "403", "200 GET a.test/"]


@pytest.mark.parametrize("size", ["2 KB", "2048 bytes", "2048"])
def test_the_sizes_of_heads_are_limited(lab, agree, size):
    def padded(make, length):
        return make("X: " + "a" * (length - len(make("X: \r\n"))) + "\r\n")

    def answer(connection):
        length = int(wire.read_head(connection).line.split()[1][1:])
        connection.sendall(padded(
            lambda field: wire.response(b"", fields=f"Connection: close\r\n{field}"), length))

    port = lab.origin(answer).port
    assert agree(
        f"request_header_max_size {size}\nreply_header_max_size 3 KB",
        *((3128, padded(lambda field: ask("http://a.test/", fields=field)[1], length))
          for length in (2047, 2048)),
        *(ask(f"http://a.test:{port}/{length}") for length in (3071, 3072))) == [
        "200 GET a.test/", "431", "200", "502"]


def test_purge_and_the_manager_in_any_spelling(agree):
    assert agree("http_access deny manager", ask("http://a.test/", method="PURGE"),
                 ask("http://a.test/", method="purge"), ask("http://a.test/%73quid-internal-mgr/x"),
                 ask("http://a.test/squid-internal-mgr%2fx"),
                 ask("http://a.test/x/squid-internal-mgr/")) == [
        *["403"] * 4, "200 GET a.test/x/squid-internal-mgr/"]
