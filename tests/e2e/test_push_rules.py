"""`refs` and `delete`, and Git LFS under `git`, with real git and git-lfs."""
import gzip
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil

import pytest

from lab import http2, packages, wire
from lab.prerequisites import require
from lab.sandbox import wait_for

NUMBERS = itertools.count()
AGENT = "refs/heads/agent/**"
GIT = "git -c user.name=a -c user.email=a@a.test"
ZERO, ONE = "0" * 40, "1" * 40


def rule(**keys):
    return {"host": "code.test", "git": "push", **keys}


def policy(*allow, **keys):
    return json.dumps({"allow": allow, **keys})


def advice_in(text):
    return shlex.split(re.search(r"^postern: .*to allow it, add (.*)", text, re.M)[1])


class Repository:
    """A repository on the lab's server, and a clone of it in `work` with one more commit."""

    def __init__(self, lab):
        self.lab, self.name = lab, f"pushed{next(NUMBERS)}"
        packages.git(lab.root / "git", self.name)
        self.url = f"https://code.test/git/{self.name}"
        assert lab.execute(f"git clone -q {self.url} work && cd work && "
                           f"{GIT} commit -qm second --allow-empty && "
                           "git push -q origin HEAD:refs/heads/old HEAD:refs/heads/agent/old"
                           ).status == 0

    def refs(self):
        return set(re.findall(r"refs/\S+", self.lab.execute(f"git ls-remote {self.url}").out))

    def push(self, specs, *flags, **options):
        return self.lab.run(f"git -C work push origin {specs}", *flags, **options)


@pytest.fixture
def repository(lab):
    return Repository(lab)


def packet(text):
    return f"{len(text) + 4:04x}{text}".encode()


def commands(*refs, capabilities="report-status"):
    return b"".join(packet(f"{ZERO} {ONE} {ref}" + f"\0{capabilities}" * (not number))
                    for number, ref in enumerate(refs)) + b"0000"


def post(box, body, fields="", length=None):
    return box.send(wire.request("http://code.test/x/git-receive-pack", "code.test", "POST",
                                 f"{fields}Content-Length: {length or len(body)}\r\n") + body)


def test_a_listed_ref_is_pushed_and_logged(repository):
    result = repository.push("HEAD:refs/heads/agent/a/b", policy=policy(rule(refs=[AGENT])))
    assert result.status == 0 and "refs/heads/agent/a/b" in repository.refs()
    assert result.log.one(method="POST")["matched"] == "ref:refs/heads/agent/a/b"


def test_another_ref_is_refused_in_gits_own_output_and_the_advice_works(lab, repository):
    rules, specs = policy(rule(refs=[AGENT])), "HEAD:refs/heads/agent/a HEAD:refs/tags/v1"
    before = repository.refs()
    lab.web.reset()
    result = repository.push(specs, policy=rules)
    assert result.status == 1 and [seen.method for seen in lab.web.seen] == ["GET"]
    assert re.search(r"! \[remote rejected\] .* -> v1 \(.*it updates refs/tags/v1\)", result.err)
    assert re.search(r"^remote: postern refused .*to allow it", result.err, re.M)
    assert repository.refs() == before
    record = result.log.one(verdict="deny")
    assert (record["reason"], record["detail"]) == ("no-rule", "it updates refs/tags/v1")

    flags = advice_in(result.err)
    assert repository.push("HEAD:refs/tags/v2", *flags, policy=rules).status == 1
    assert repository.push(specs, *flags, policy=rules).status == 0
    assert repository.refs() - before == {"refs/heads/agent/a", "refs/tags/v1"}


def test_advice_for_another_repository_keeps_the_refs(repository):
    rules = policy(rule(paths=["/git/other/**"], refs=[AGENT]))
    flags = advice_in(repository.push("HEAD:refs/heads/agent/a", policy=rules).err)
    assert repository.push("HEAD:refs/heads/agent/a", *flags, policy=rules).status == 0
    assert repository.push("HEAD:refs/heads/x", *flags, policy=rules).status == 1


def test_a_deletion_needs_its_own_key(repository):
    refused = repository.push(":agent/old", policy=policy(rule(refs=[AGENT])))
    assert refused.status == 1 and "it deletes refs/heads/agent/old" in refused.err
    assert "delete: true" in advice_in(refused.err)[1]
    deleting = policy(rule(refs=[AGENT], delete=True))
    assert repository.push(":old", policy=deleting).status == 1
    assert repository.push(":agent/old", policy=deleting).status == 0
    assert repository.push(":old", policy=policy(rule(delete=False))).status == 1
    assert repository.push(":old", policy=policy(rule())).status == 0


def test_a_denial_stops_only_its_refs(repository):
    rules = policy("code.test", deny=[rule(refs=["refs/heads/release"]),
                                      rule(refs=["refs/heads/agent/*"], delete=True)])
    for spec, status in (("HEAD:refs/heads/Release", 1), ("HEAD:refs/heads/agent/new", 0),
                         (":agent/old", 1), (":old", 0)):
        result = repository.push(spec, policy=rules)
        assert result.status == status and ("a deny rule matches" in result.err) == bool(status)


def test_observe_mode_passes_the_push_and_advises_its_refs(repository):
    result = repository.push("HEAD:refs/heads/x", policy=policy(rule(refs=[AGENT]), mode="observe"))
    assert result.status == 0 and "refs/heads/x" in repository.refs()
    assert 'refs: ["refs/heads/x"]' in result.log.one(verdict="would-deny")["advice_argument"]


def test_a_shallow_clone_pushes(lab, repository):
    result = lab.run(f"git clone -q --depth 1 -b old {repository.url} shallow && cd shallow && "
                     f"{GIT} commit -qm x --allow-empty && git push origin HEAD:agent/shallow",
                     policy=policy(rule(refs=[AGENT])))
    assert result.status == 0 and b"shallow " in lab.web.seen[-1].body


def test_a_pack_larger_than_every_limit_is_streamed_or_refused_in_words(lab, repository):
    lab.write("work/large", os.urandom(12 << 20))
    lab.execute("cd work && git config core.compression 0 && "
                f"git add large && {GIT} commit -qm large")
    rules = policy(rule(refs=[AGENT]), limits={"body": "10kB", "memory": "4MB"})
    refused = repository.push("HEAD:refs/heads/large", policy=rules)
    assert "[remote rejected]" in refused.err and "RPC failed" not in refused.err
    assert repository.push("HEAD:refs/heads/agent/large", policy=rules).status == 0
    assert "refs/heads/agent/large" in repository.refs()


def test_git_is_set_to_http1_and_keeps_the_users_own_settings(lab):
    own = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "a.b", "GIT_CONFIG_VALUE_0": "c"}
    show = "git config a.b; git config http.version"
    assert lab.run(show, policy=policy(rule()), env=own).out == "c\nHTTP/1.1\n"
    assert lab.run(show, "--allow", "code.test", env=own).out == "c\n"


def test_git_pushes_over_http2(lab, repository):
    push = "GIT_TRACE_CURL=1 git -c http.version=HTTP/2 -C work push origin HEAD:refs/heads/"
    for ref, status in ("x", 1), ("agent/x", 0):
        result = lab.run(push + ref, policy=policy(rule(refs=[AGENT])))
        assert "git-receive-pack HTTP/2" in result.err and result.status == status
        assert ("[remote rejected]" in result.err) == bool(status)


def test_a_large_pack_over_http2_is_streamed_or_discarded(lab):
    box = lab.sandbox(policy=policy(rule(refs=[AGENT]), limits={"body": "10kB"}))
    peer = http2.Peer(box.tls(box.tunnel("code.test", 443), "code.test", ["h2"]))
    for ref, passes in ("refs/heads/x", False), ("refs/heads/agent/x", True):
        body = commands(ref) + bytes(3 << 20)
        number = peer.ask("/x/git-receive-pack", "code.test", "POST", end=False)
        peer.send(number, body, end=True)
        assert (f"ng {ref}".encode() in peer.result(number)["body"]) != passes
    assert [seen.body for seen in lab.web.seen] == [body]


def test_the_commands_leave_before_the_pack_has_ended(lab):
    arrived = []
    port = lab.origin(lambda connection: arrived.append(wire.read_until(connection, b"PACK"))).port
    box = lab.sandbox(policy=policy(rule(host=f"code.test:{port}", refs=[AGENT])))
    box.send(wire.request(f"http://code.test:{port}/x/git-receive-pack", "code.test", "POST",
                          "Content-Length: 1000000\r\n") + commands("refs/heads/agent/a") + b"PACK")
    wait_for(lambda: arrived)
    assert b"refs/heads/agent/a" in arrived[0]


def test_compressed_commands_are_read(lab):
    box = lab.sandbox(policy=policy(rule(refs=[AGENT])))
    for ref, passes in ("refs/heads/agent/a", True), ("refs/heads/main", False):
        body = gzip.compress(commands(ref) + b"PACK")
        _, answer = wire.read_response(post(box, body, "Content-Encoding: gzip\r\n"))
        assert (answer == hashlib.sha256(body).hexdigest().encode()) == passes
        assert (f"ng {ref} postern refused".encode() in answer) != passes


@pytest.mark.parametrize("body", [
    commands("refs/heads/agent/../main"), commands("refs/heads/agent/a b"), commands("HEAD"),
    commands("refs/heads/agent/a")[:-4], b"0001" + commands("refs/heads/main"), b"PACK" * 9,
    packet("push-cert\0report-status") + commands("refs/heads/main"),
    packet(f"{ZERO} {ONE} refs/heads/agent/a\n{ZERO} {ONE} refs/heads/main") + b"0000",
    commands(*(f"refs/heads/agent/{number}" for number in range(10001))),
], ids=range(9))
def test_malformed_commands_are_refused(lab, body):
    box = lab.sandbox(policy=policy(rule(refs=[AGENT])))
    head, answer = wire.read_response(post(box, body))
    assert head.status == 403 and b"reason: unreadable-body" in answer and not lab.web.seen
    assert wire.read_head(post(lab.sandbox(policy=policy(rule())), body)).status == 200


def test_another_spelling_of_the_path_does_not_get_round_a_denial(lab):
    box = lab.sandbox(policy=policy("code.test", deny=[rule(refs=["refs/heads/main"])]))
    body = commands("refs/heads/main", capabilities="")
    for path in "/x/git-receive-pack/", "/x/GIT-receive-pack", "/x/git-receive-%70ack", \
            "/x/git-receive-%2570ack", "/x/git-receive-pack?a":
        assert wire.read_head(box.send(wire.request(
            f"http://code.test{path}", "code.test", "POST",
            f"Content-Length: {len(body)}\r\n") + body)).status == 403
    assert not lab.web.seen


@pytest.fixture
def lfs(lab, repository):
    """An LFS server beside the repository, and a commit in `work` with a file for it."""
    require(shutil.which("git-lfs"), "needs git-lfs")
    objects = {}

    def site(seen):
        path, _, query = seen.target.partition("?")
        base, _, rest = path.partition("/info/lfs/")
        if rest == "objects/batch":
            batch = json.loads(seen.body)
            for item in batch["objects"]:
                item["actions"] = {batch["operation"]: {
                    "href": f"https://code.test{base}/info/lfs/objects/{item['oid']}"}}
            return 200, {"Content-Type": "application/vnd.git-lfs+json"}, json.dumps(batch).encode()
        if rest.startswith("objects/"):
            return 200, {}, objects.setdefault(rest, seen.body) * (seen.method == "GET")
        return (404, {}, b"") if rest else lab.web.git(seen, path.removeprefix("/git"), query)

    lab.web.site = site
    lab.write("work/model.bin", "weights")
    assert lab.execute("git lfs install && cd work && git lfs install && git lfs track '*.bin' && "
                       f"git add . && {GIT} commit -qm model").status == 0
    return objects


@pytest.mark.parametrize("rules", [
    lambda paths: policy(rule(git="fetch", paths=paths)),
    lambda paths: policy("code.test", deny=[rule(paths=paths)])], ids=["allow", "deny"])
def test_fetch_permits_lfs_downloads_and_no_upload(lab, repository, lfs, rules):
    paths = [f"/git/{repository.name}/**"]
    refused = lab.run("git -C work -c lfs.locksverify=false lfs push origin HEAD",
                      policy=rules(paths))
    assert refused.status != 0 and not lfs
    assert refused.log.find(verdict="deny")[0]["matched"] == "lfs:upload"

    pushed = repository.push("HEAD:refs/heads/agent/lfs",
                             policy=policy(rule(paths=paths, refs=[AGENT])))
    assert pushed.status == 0 and list(lfs.values()) == [b"weights"]
    assert not pushed.log.find(verdict="deny")
    cloned = lab.run(f"git clone -q -b agent/lfs {repository.url} copy && cat copy/model.bin",
                     policy=rules(paths))
    assert cloned.out == "weights" and cloned.log.find(matched="lfs:download")
    put = f"curl -s -T copy/README {repository.url}.git/info/lfs/objects/{'a' * 64}"
    assert "postern refused" in lab.run(put, policy=rules(paths)).out and len(lfs) == 1


@pytest.mark.parametrize("body", ['{"operation": "download", "Operation": "upload"}', "{}",
                                  '{"operation": "UPLOAD"}', '{"operation": ["download"]}'])
def test_a_batch_without_one_operation_is_refused(lab, body):
    result = lab.run(["curl", "-s", "--json", body, "https://code.test/a/info/lfs/objects/batch"],
                     policy=policy(rule(git="fetch")))
    assert result.log.one(event="request")["reason"] == "unreadable-body" and not lab.web.seen
