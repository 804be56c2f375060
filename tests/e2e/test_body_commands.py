"""Rules on queries and bodies in the commands: check, log, --learn, and the status pages."""
import gzip
import json

import pytest

from lab import wire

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
    cases = [
        (None, "POST", CHAT, SMALL), ("no-rule", "POST", CHAT, LARGE), (None, "POST", CHAT, b""),
        (None, "POST", CHAT, gzip.compress(SMALL), "Content-Encoding: gzip"),
        ("unreadable-body", "POST", CHAT, gzip.compress(SMALL)),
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
