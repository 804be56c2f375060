"""Under `follow`, postern fetches a redirect's target, which stays closed to the sandbox."""
import json
import threading
import urllib.parse

import pytest

from lab import wire
from lab.network import PRIVATE
from lab.registries import NPM

FILE = bytes(range(256)) * 8000
VALUE = "ghp_lab0123456789"
POLICY = """
allow:
  - {host: dl.test, follow: [cdn.test, '*.cdn.test', 'https://store.test/ours/**']}
"""


def via(target, origin="https://dl.test"):
    """A URL that redirects to `target`."""
    return f"{origin}/go?{urllib.parse.quote(target, safe='')}"


def site(seen):
    path, _, query = seen.target.partition("?")
    if path == "/go":
        return 302, {"Location": urllib.parse.unquote(query)}, b"moved"
    if seen.headers["Range"] == "bytes=10-19":
        return 206, {"Content-Range": f"bytes 10-19/{len(FILE)}"}, FILE[10:20]
    return 200, {"Set-Cookie": "a=1", "ETag": '"1"'}, FILE


@pytest.fixture(autouse=True)
def redirects(lab):
    lab.web.site = site


def get(lab, url, *flags, policy=POLICY):
    """The output has the status, and the target of a redirect."""
    return lab.run(["curl", "-s", "-o", "got", "-w", "%{http_code} %{redirect_url}", *flags, url],
                   policy=policy)


def hosts(lab):
    return [seen.host for seen in lab.web.seen]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_download_arrives_and_its_host_stays_closed(lab, version):
    url = via(via("https://a.cdn.test/file?sig=hidden", "https://cdn.test"))
    result = get(lab, url, version)
    assert result.out == "200 " and (lab.home / "got").read_bytes() == FILE
    assert lab.web.seen[-1].target == "/file?sig=hidden" and "hidden" not in json.dumps(result.log)
    first, *others = result.log.find(event="request", verdict="allow")
    assert "parent_id" not in first and "1 allowed" in result.err
    assert [(one["host"], one["parent_id"]) for one in others] == [
        ("cdn.test", first["id"]), ("a.cdn.test", first["id"])]
    ends = result.log.find(event="end")
    assert [(end["status"], end["bytes_down"], end.get("reason")) for end in ends] == [
        (302, 0, None), (302, 0, None), (200, len(FILE), None)]
    lab.web.reset()
    assert get(lab, "https://cdn.test/file", version).status != 0 and not lab.web.seen
    assert get(lab, url, version, "-L", policy="allow: [dl.test]").status != 0


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_range_head_and_plain_responses_work(lab, version):
    url = via("https://cdn.test/file")
    assert get(lab, url, version, "-r", "10-19").out == "206 "
    assert (lab.home / "got").read_bytes() == FILE[10:20]
    assert get(lab, url, version, "-I").out == "200 " and lab.web.seen[-1].method == "HEAD"
    head = (lab.home / "got").read_text().lower()
    assert f"content-length: {len(FILE)}" in head and "etag" in head and "set-cookie" not in head
    assert get(lab, "https://dl.test/file", version, "-I").out == "200 "
    assert "set-cookie" in (lab.home / "got").read_text().lower()


def test_no_credential_cookie_or_secret_goes_to_the_target(lab):
    policy = POLICY + "secrets: [{name: TOKEN, from_env: REAL, hosts: [dl.test, cdn.test]}]"
    lab.run(f'curl -s -o got -u "me:$TOKEN" -b a=1 -H "X-Own: 1" -H "Accept: $TOKEN" '
            f"'{via('https://cdn.test/file')}'", policy=policy, env={"REAL": VALUE})
    first, second = (seen.headers for seen in lab.web.seen)
    assert first["Accept"] == VALUE and first["Authorization"] and first["Cookie"]
    assert second["Accept"].startswith("postern_")
    assert {name.lower() for name in second} == {"host", "accept", "accept-encoding", "user-agent",
                                                 "via"}


def test_the_first_request_is_held_to_an_exclusive_secret(lab):
    policy = POLICY + "secrets: [{name: TOKEN, from_env: REAL, hosts: dl.test, exclusive: true}]"
    curl = f"curl -s -o got -w '%{{http_code}} ' '{via('https://cdn.test/file')}' -H X-Api-Key:"
    result = lab.run(f"{curl}$TOKEN; {curl}other", policy=policy, env={"REAL": VALUE})
    assert result.out == "200 403 " and hosts(lab) == ["dl.test", "cdn.test"]


@pytest.mark.parametrize("target", [
    "https://other.test/file", "https://cdn.test:8443/file", "https://store.test/theirs/file",
    "https://store.test/ours/..%2Ftheirs", "https://cdn.test@other.test/", "ftp://cdn.test/file"])
def test_an_unlisted_target_is_passed_to_the_client(lab, target):
    assert get(lab, via(target), "-D", "head").out.startswith("302 ") and hosts(lab) == ["dl.test"]
    assert f": {target}\n" in (lab.home / "head").read_text()
    assert (lab.home / "got").read_bytes() == b"moved"


def test_a_later_relative_redirect_is_made_whole(lab):
    policy = POLICY.replace("ours/**", "go")
    assert get(lab, via(via("/a", "https://store.test")), policy=policy).out == (
        "302 https://store.test/a")


@pytest.mark.parametrize("flags", [["-d", "a"], ["-X", "GET", "-d", "a"], ["-X", "DELETE"]])
def test_only_a_get_or_head_without_a_body_is_followed(lab, flags):
    assert get(lab, via("https://cdn.test/file"), *flags).out == "302 https://cdn.test/file"
    assert hosts(lab) == ["dl.test"]


def test_only_the_rules_own_requests_are_followed_whichever_rule_is_first(lab):
    policy = "allow: [{host: dl.test, methods: GET}, {host: dl.test/%s, follow: cdn.test}]"
    assert get(lab, via("https://cdn.test/a"), policy=policy % "go").out == "200 "
    assert get(lab, via("https://cdn.test/a"), policy=policy % "other").out.startswith("302")


@pytest.mark.parametrize("condition, status", [("query: ['*']", "200"), ("query: []", "302"),
                                               ("graphql: {}", "302")])
def test_a_rules_other_conditions_count(lab, condition, status):
    policy = f"allow: [dl.test/**, {{host: dl.test, {condition}, follow: cdn.test}}]"
    assert get(lab, via("https://cdn.test/a"), policy=policy).out[:3] == status


def test_the_client_follows_on_its_own_origin_where_it_may(lab):
    policy = "allow: [{host: dl.test, paths: [/go, /open], follow: dl.test}]"
    assert get(lab, via("/open"), policy=policy).out == "302 https://dl.test/open"
    assert get(lab, via("/closed"), "-u", "a:b", policy=policy).out == "200 "
    assert not lab.web.seen[-1].headers["Authorization"]


def test_deny_rules_and_address_checks_hold_for_each_target(lab):
    url = via(via("https://a.cdn.test/file", "https://cdn.test"))
    result = get(lab, url, policy=POLICY + "deny: [a.cdn.test/file]")
    assert result.out == "403 " and result.log.one(reason="deny-rule")["parent_id"]
    lab.dns.zone["a.cdn.test"] = [PRIVATE]
    result = get(lab, url)
    assert result.out == "403 " and result.log.one(reason="private-address")["parent_id"]
    assert "a.cdn.test" not in hosts(lab)
    assert f"--allow-address {PRIVATE}" in (lab.home / "got").read_text()
    suggested = lab.execute("postern log suggest --json audit-*.jsonl").out
    assert not json.loads(suggested)["allow"]
    assert get(lab, url, policy=POLICY + f"addresses: {{allow: {PRIVATE}}}").out == "200 "
    assert get(lab, url, policy=POLICY.replace("follow", "allow_private: true, follow")).out == (
        "200 ")


def test_there_is_no_downgrade_and_no_endless_chain(lab):
    assert get(lab, via("http://cdn.test/file")).out == "502 " and hosts(lab) == ["dl.test"]
    assert get(lab, via("http://cdn.test/file", "http://dl.test")).out == "200 "
    target = "https://cdn.test/file"
    for _ in range(4):
        target = via(target, "https://cdn.test")
    assert get(lab, via(target)).out == "200 "
    assert get(lab, via(via(target, "https://cdn.test"))).out == "502 "
    assert "more than five times" in (lab.home / "got").read_text()


def test_a_redirect_is_no_way_round_package_rules(lab, registries):
    release = registries.publish("npm", "greeting", "1.0.0")
    mirrored = release.url.replace("https://", "https://mirror.test/")
    registries.put("https://dl.test/a", (302, {"Location": release.url}, b""))
    registries.put("https://dl.test/b", (302, {"Location": mirrored}, b""))
    rules = {"allow": [{"host": "dl.test", "follow": ["npm.test", "mirror.test"]}]}
    assert get(lab, "https://dl.test/a", policy=json.dumps(rules)).out == "200 "
    rules["packages"] = {"npm": {"registry": NPM, "deny": ["greeting"],
                                 "mirror": "https://mirror.test/npm.test/"}}
    result = get(lab, "https://dl.test/a", "-L", policy=json.dumps(rules))
    assert result.out == "403 " and result.log.one(event="request", reason="package")
    assert get(lab, "https://dl.test/b", policy=json.dumps(rules)).out == f"302 {mirrored}"


@pytest.mark.parametrize("host, reason", [("cdn.test", None), ("other.test", "revoked")])
def test_a_response_streams_and_a_reload_judges_it_again(lab, host, reason):
    reloaded = threading.Event()

    def origin(connection):
        wire.read_head(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nfirst")
        reloaded.wait(60)
        connection.sendall(b"later")

    port = lab.origin(origin).port
    policy = f"allow: [{{host: dl.test, follow: '%s:{port}'}}]"
    server = lab.server(policy=policy % "cdn.test")
    connection = server.send(wire.request(via(f"http://cdn.test:{port}/", "http://dl.test"),
                                          "dl.test", fields="Connection: close\r\n"))
    wire.read_until(connection, b"first")
    assert server.reload(policy % host + "\n# changed").status == 0
    reloaded.set()
    assert wire.read_all(connection) == (b"" if reason else b"later")
    assert server.stop().end(event="request", host="cdn.test").get("reason") == reason


def test_check_a_replay_learning_and_the_status_page_know_of_it(lab):
    url = via("https://cdn.test/file")
    result = lab.run(f"curl -s -o got '{url}'; curl -s postern.internal/policy.json",
                     "--learn", "learned.yaml", policy=POLICY)
    entries = ["cdn.test", "*.cdn.test", "https://store.test/ours/**"]
    assert json.loads(result.out)["allow"] == [
        {"host": "dl.test", "ports": ["80", "443"], "follow": entries}]
    check = "postern check --policy learned.yaml "
    assert json.loads(lab.execute(check + "--json https://dl.test").out)["follow"] == (
        ", ".join(entries))
    assert "redirects to cdn.test" in lab.execute(check + "https://dl.test/a").out
    assert "redirects" not in lab.execute(check + "--method POST https://dl.test/a").out
    assert lab.execute(check + "https://cdn.test/file").status == 1
    assert " 0 newly refused, 0 newly allowed\n" in lab.execute(check + "--replay audit-*").out
    replay = lab.execute("postern check --allow dl.test --allow preset:npm --replay audit-*")
    assert replay.status == 1 and "GET https://cdn.test/file: no rule" in replay.out


@pytest.mark.parametrize("policy, status, words", [
    ("allow: [{host: a.test, follow: []}]", 2, "empty"),
    ("allow: [{host: a.test, follow: }]", 2, "empty"),
    ("allow: [{host: a.test, follow: 'b.*.test'}]", 2, "wildcard"),
    ("allow: [{host: a.test, follow: '*.com'}]", 2, "top-level"),
    ("allow: [{host: a.test, follow: 'tcp://b.test:1'}]", 2, "cannot lead to tcp"),
    ("allow: [{host: 'tcp://a.test:1', follow: b.test}]", 2, "needs requests"),
    ("allow: [{host: a.test, methods: POST, follow: b.test}]", 2, "only for GET and HEAD"),
    ("deny: [{host: a.test, follow: b.test}]", 2, "means nothing in a denial"),
    ("allow: ['tcp://a.test:443', {host: a.test, follow: b.test}]", 2, "could not be enforced"),
    ("allow: [{host: a.test, follow: '*.github.io'}]", 0, "anyone can get a name"),
    ("allow: [{host: a.test, follow: b.test}, .a.test]", 0, "allows the whole host")])
def test_a_policy_that_cannot_hold_is_pointed_out(lab, policy, status, words):
    result = lab.execute(["postern", "check", "--policy", lab.write("policy.yaml", policy)])
    assert result.status == status and words in result.err and "policy.yaml:1:" in result.err
