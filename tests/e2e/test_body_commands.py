"""Rules on queries and bodies in the commands: check, log, --learn, and the status pages."""
import gzip
import json
import shlex

import pytest
import yaml

from lab import network, wire

POLICY = """allow:
  - {host: api.test, paths: [/v1/chat], json: {/model: [small-*]}}
  - {host: api.test, paths: [/search], query: [q]}
  - {host: git.test, git: push, refs: [refs/heads/agent/**]}
limits: {body: 1000}
"""
CHAT, PUSH = "http://api.test/v1/chat", "http://git.test/r.git/git-receive-pack"
SMALL, LARGE = b'{"model": "small-1"}', b'{"model": "large"}'


def push(*refs):
    lines = [f"{'1' * 40} {'2' * 40} {ref}".encode() for ref in refs]
    return b"".join(b"%04x%s" % (len(line) + 4, line) for line in lines) + b"0000"


def post(box, url, body, *headers, method="POST"):
    fields = "".join(f"{header}\r\n" for header in headers)
    fields += f"Content-Length: {len(body)}\r\n" if body else ""
    with box.send(wire.request(url, "ignored.test", method, fields) + body) as connection:
        return wire.read_response(connection)[0]


def check(lab, *words, policy=POLICY, **options):
    lab.write("p.yaml", policy)
    return lab.execute(["postern", "check", "--policy", "p.yaml", *words], **options)


def test_check_agrees_with_the_proxy(lab):
    packed = gzip.compress(SMALL, mtime=ord("&"))  # read as a form, it has two parameters
    cases = [
        (None, "POST", CHAT, SMALL), ("no-rule", "POST", CHAT, LARGE), (None, "POST", CHAT, b""),
        (None, "POST", CHAT, packed, "Content-Encoding: gzip", "Content-Type: application/json"),
        ("unreadable-body", "POST", CHAT, packed, "Content-Encoding: gzip",
         "Content-Type: application/x-www-form-urlencoded"),
        ("unreadable-body", "POST", CHAT, packed),
        ("unreadable-body", "POST", CHAT, SMALL, "Content-Type: text/xml"),
        ("unreadable-body", "POST", CHAT, SMALL + b" " * 1000),
        ("unreadable-body", "GET", CHAT, b"", "Connection: Upgrade", "Upgrade: websocket"),
        (None, "POST", "http://api.test/search?q=1", b"unread"),
        ("no-rule", "GET", "http://api.test/search?key=1", b""),
        (None, "POST", PUSH, push("refs/heads/agent/a") + b"PACK" * 1000),
        ("no-rule", "POST", PUSH, push("refs/heads/agent/a", "refs/heads/main"))]
    box = lab.sandbox(policy=POLICY)
    for _, method, url, body, *headers in cases:
        post(box, url, body, *headers, method=method)
    records = box.stop().find(event="request")
    assert len(records) == len(cases)
    for (reason, method, url, body, *headers), record in zip(cases, records):
        result = check(lab, "--json", "--method", method, "--body", lab.write("body", body),
                       *(f"--header={header}" for header in headers), url)
        answer = json.loads(result.out)
        assert (result.status, answer.get("reason")) == (int(bool(reason)), reason), answer
        for key in "verdict", "reason", "matched":
            assert answer.get(key) == record.get(key), (answer, record)


def test_check_reads_standard_input_once_and_posts_it(lab):
    result = check(lab, "--body", "-", PUSH, PUSH, input=push("refs/heads/agent/a").decode())
    assert result.out.splitlines() == 2 * [
        f"allow {PUSH} by git.test (p.yaml:4) (matched ref:refs/heads/agent/a)"]


@pytest.mark.parametrize("words, error", [
    (["--body", "absent", CHAT], "read absent"), (["--body", "p.yaml"], "needs a URL"),
    (["--body", "p.yaml", "--replay", "log"], "takes no URL, --method, --header, --body")])
def test_check_refuses_a_body_that_it_cannot_use(lab, words, error):
    result = check(lab, *words)
    assert (result.status, result.out) == (2, "") and error in result.err


MCP, GRAPHQL = "http://api.test/mcp", "http://api.test/graphql"
ALL_KEYS = POLICY.replace("limits:", """\
  - {host: api.test, paths: [/mcp], mcp: {tools: [get]}}
  - {host: api.test, paths: [/graphql], graphql: {}}
  - {host: api.test, paths: [/both], query: [], json: {/tools/*/type: [function]}}
deny:
  - {host: git.test, git: push, delete: true}
  - {host: api.test, paths: [/mcp], mcp: {tools: [drop*]}}
limits:""").replace("1000", "100KB")


def call(*tools):
    return json.dumps([{"jsonrpc": "2.0", "method": "tools/call", "params": {"name": tool}}
                       for tool in tools]).encode()


def mutation(field):
    return json.dumps({"query": f"mutation {{ {field} }}"}).encode()


def make_log(lab, requests, *flags, policy=ALL_KEYS):
    box = lab.sandbox(*flags, policy=policy)
    for url, body in requests:
        post(box, url, body)
    box.stop()
    return str(box.audit_path)


def test_replay_judges_what_was_matched_and_guesses_nothing(lab):
    log = make_log(lab, [
        (MCP, call("get")), (MCP, call("put it")), (GRAPHQL, mutation("add")),
        (PUSH, push("refs/heads/agent/a")), (PUSH, push("refs/heads/main")), (CHAT, SMALL),
        (CHAT, b"{"), ("http://api.test/search?q=1", b""),
        (PUSH, push("refs/heads/agent/" + "a" * 100)),
        (PUSH, push(*(f"refs/heads/agent/{number}" for number in range(100))))])

    def changes(policy):
        lines = check(lab, "--replay", log, "--json", policy=policy).out.splitlines()
        return sorted((one["subject"].rpartition("/")[2], one.get("matched", "")[:22],
                       one["before"], one["after"]) for one in map(json.loads, lines))

    unknown = changes(ALL_KEYS)
    assert unknown == [("chat", "", "allow", "unknown"), ("chat", "", "deny", "unknown"),
                       ("git-receive-pack", "ref:refs/heads/agent/0", "allow", "unknown"),
                       ("git-receive-pack", "ref:refs/heads/agent/a", "allow", "unknown"),
                       ("search", "", "allow", "unknown")]
    changed = ALL_KEYS.replace("[get]", "['put it']").replace("agent/**", "main").replace(
        "graphql: {}", "graphql: {mutations: [add]}")
    assert changes(changed) == sorted(unknown + [
        ("mcp", "tool:get", "allow", "deny"), ("mcp", "tool:put%20it", "deny", "allow"),
        ("graphql", "mutation:add", "deny", "allow"),
        ("git-receive-pack", "ref:refs/heads/agent/a", "allow", "deny"),
        ("git-receive-pack", "ref:refs/heads/main", "deny", "allow")])
    result = check(lab, "--replay", log, policy=changed)
    assert result.status == 1 and f"POST {MCP} tool:get: no rule allows it" in result.out
    assert "2 newly refused, 3 newly allowed, 5 unknown" in result.out
    assert {change[2:] for change in changes("allow: [api.test, git.test]")} == {("deny", "allow")}


def test_replay_assumes_a_query_only_for_git_rules(lab):
    box = lab.sandbox("--allow", "git.test/**")
    box.get("http://git.test/r.git/info/refs?service=git-receive-pack")
    box.stop()
    for keys, summary in ("git: push, refs: refs/a", "allowed\n"), ("query: []", "1 unknown\n"):
        result = check(lab, "--replay", box.audit_path, policy=f"allow: {{host: git.test, {keys}}}")
        assert result.status == 0 and result.out.endswith(summary), result.out


def test_the_log_tells_refusals_apart(lab):
    log = make_log(lab, [(MCP, call("drop_a")), (MCP, call("drop_a")), (MCP, call("drop<b>\x1b")),
                         (CHAT, b'{"model": "xa"}'), (CHAT, b'{"model": "xb"}')])

    def shown(*words):
        return lab.execute(["postern", "log", *words, log]).out

    assert f"POST {MCP}  tool:drop_a  [deny-rule]" in shown("show")
    assert sorted((one.get("matched", one["why"][-3:]), one["count"])
                  for one in json.loads(shown("report", "--json"))["refusals"]) == [
        ("tool:drop<b>%1B", 1), ("tool:drop_a", 2), ("xa)", 1), ("xb)", 1)]
    assert "matched tool:drop_a\n" in shown("report")
    page = shown("report", "--html")
    assert "<code>tool:drop_a</code>" in page and "drop<b>" not in page


# Each of these needs a rule, and can have one.
NEW = [(MCP, call("put")), (GRAPHQL, mutation("add")), (CHAT, LARGE),
       (PUSH, push("refs/heads/x")), ("http://api.test/search?page=2", b""),
       ("http://api.test/both?a=1", b'{"tools": [{"type": "function"}]}'),
       *((f"http://api.test/other{number}", b"x") for number in range(9))]
# A rule for any of these, without conditions, would be a way round the policy.
SLY = [(MCP, b"{}"), (MCP, b"{"), (MCP, call("*")), (MCP + "/", call("any")),
       ("http://api.test/GraphQL", mutation("any")), ("http://api.test/%20", b"x"),
       (PUSH + "?a", push("refs/heads/any")), (CHAT, b" " * 100001)]
CLOSED = [(MCP, call("any")), (MCP + "/", call("any")), (GRAPHQL, mutation("any")),
          ("http://api.test/GraphQL", mutation("any")), (CHAT, b'{"model": "any"}'),
          (PUSH, push("refs/heads/any")), (PUSH + "?a", push("refs/heads/any")),
          ("http://api.test/search?any=1", b""),
          ("http://api.test/both?a=1", b'{"tools": [{"type": "any"}]}')]


def assert_opens_only_what_is_new(lab, policy):
    box = lab.sandbox(policy=policy)
    for requests, is_refused in (NEW, False), (CLOSED, True):
        for url, body in requests:
            assert ("proxy-status" in post(box, url, body).headers) == is_refused, (url, policy)
    box.stop()
    assert "warning" not in box.errors


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_suggestions_keep_the_conditions(lab, mode):
    log = make_log(lab, NEW + SLY, policy=f"{ALL_KEYS}mode: {mode}\n")
    suggested = json.loads(lab.execute(["postern", "log", "suggest", "--json", log]).out)
    assert len(suggested["allow"]) == len(NEW) and len(suggested["others"]) == len(SLY), suggested
    rules = "".join(f"  - {one['rule']}\n" for one in suggested["allow"])
    assert_opens_only_what_is_new(lab, ALL_KEYS.replace("deny:", rules + "deny:"))


def test_a_learned_policy_keeps_the_given_keys_and_passes_the_job(lab):
    script = "; ".join(
        f"curl -s -H Content-Type: --data-binary @{lab.write(f'body{number}', body)} '{url}'"
        for number, (url, body) in enumerate(NEW + SLY))
    result = lab.run(script, "--learn", "learned.yaml", policy=ALL_KEYS)
    assert "some requests that passed got no rule" in result.err
    learned = (lab.home / "learned.yaml").read_text()
    given, kept = yaml.safe_load(ALL_KEYS), yaml.safe_load(learned)
    assert kept["allow"][:len(given["allow"])] == given["allow"]
    assert (kept["deny"], kept["limits"]) == (given["deny"], given["limits"])
    assert_opens_only_what_is_new(lab, learned)


@pytest.mark.parametrize("flags, script", [
    ([], "curl -s --json @mutation https://api.github.com/graphql"),
    (["--allow", "{host: api.github.com, query: []}"], "curl -s https://github.com/a/b")])
def test_a_preset_is_learned_only_if_it_is_known_to_fit(lab, flags, script):
    lab.write("mutation", mutation("add"))
    lab.run(script, "--learn", "learned.yaml", *flags)
    learned = (lab.home / "learned.yaml").read_text()
    assert "preset:" not in learned
    assert not lab.run(script, policy=learned).log.find(verdict="deny")


def test_no_suggestion_drops_the_conditions_for_another_scheme_or_a_private_address(lab):
    lab.dns.zone["inner.test"] = [network.PRIVATE]
    policy = "allow: [{host: 'https://api.test/mcp', mcp: {}}, {host: inner.test, query: []}]"
    log = make_log(lab, [(MCP, call("a")), ("http://api.test/a", b""), ("http://inner.test/", b"")],
                   policy=policy)
    suggested = json.loads(lab.execute(["postern", "log", "suggest", "--json", log]).out)
    assert [one["rule"] for one in suggested["allow"]] == [
        '{host: "http://api.test/a", methods: ["POST"]}']
    assert "put allow_private: true in inner.test" in suggested["others"][1]["note"]


def test_the_status_page_has_the_keys(lab):
    box = lab.sandbox("--allow", "{host: a.test, git: push, refs: refs/a, delete: true}",
                      "--deny", "{host: a.test, json: {'/a: \"b': d, /c: [1]}}",
                      policy=ALL_KEYS)
    told = json.loads(box.get("http://postern.internal/policy.json")[1])
    assert yaml.safe_load(box.get("http://postern.internal/policy")[1]) == told
    given = yaml.safe_load(ALL_KEYS)
    for rule in given["allow"] + [
            {"host": "a.test", "git": "push", "refs": ["refs/a"], "delete": True}]:
        assert {**rule, "ports": ["80", "443"]} in told["allow"]
    assert told["deny"] == [{**given["deny"][0], "refs": ["**"]}, given["deny"][1],
                            {"host": "a.test", "json": {'/a: "b': ["d"], "/c": ["1"]}}]
    assert told["limits"] == [{"name": "body", "limit": 100000}]


def test_a_named_sandbox_is_granted_the_advised_rule(lab):
    server = lab.root_server(policy=ALL_KEYS)
    box = server.create("agent")
    advice = post(box, MCP, call("put")).line.partition("have the operator run: postern sandbox ")
    server.sandbox(*shlex.split(advice[2]))
    assert [post(box, MCP, call(tool)).status for tool in ("get", "put", "any")] == [200, 200, 403]
    server.sandbox("allow", "agent", "{host: api.test/mcp, mcp: {tools: ['*']}}")
    assert [post(box, MCP, call(tool)).status for tool in ("any", "drop")] == [200, 403]


@pytest.mark.parametrize("wide, narrow, warns", [
    ("host: a.test", "mcp: {}", True), ("host: 'https://.a.test'", "query: []", True),
    ("host: '*', methods: POST", "graphql: {}", True),
    ("host: a.test/v1/**", "paths: [/v1/*/x, /v1/y], json: {/a: b}", True),
    ("host: a.test, git: push", "git: push, refs: refs/a", True),
    ("host: a.test, git: fetch", "git: push, refs: refs/a", False),
    ("host: a.test, methods: GET", "mcp: {}", False), ("host: 'a.test:81'", "mcp: {}", False),
    ("host: a.test/v1/x", "paths: /v1/**, query: []", False), ("host: b.test", "mcp: {}", False),
    ("host: a.test, except_paths: /mcp", "paths: /mcp, mcp: {}", False),
    ("host: a.test", "mcp: {}, allow_private: true", False),
    ("host: a.test, query: q", "query: []", False)])
def test_a_wider_rule_that_makes_conditions_pointless_gets_a_warning(lab, wide, narrow, warns):
    result = check(lab, policy=f"allow:\n- {{host: a.test, {narrow}}}\n- {{{wide}}}")
    assert result.status == 0
    assert ("restricts nothing, because the rule at p.yaml:3" in result.err) == warns, result.err


def test_more_may_be_allowed_beside_a_preset(lab):
    assert check(lab, policy="allow: [preset:github, api.github.com]").err == ""
    assert check(lab, "--allow", "preset:github", policy="allow: [api.github.com]").err == ""


def test_a_tcp_rule_conflicts_with_the_keys(lab):
    result = check(lab, policy="allow: [{host: a.test, mcp: {}}, 'tcp://a.test:443']")
    assert result.status == 2
    assert "the conditions on the query or the body at p.yaml:1" in result.err
