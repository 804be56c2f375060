"""The proxy, `check` and `check --replay` give the same verdict and reason, for seeded policies."""
import collections
import contextlib
import json
import random
import ssl
import urllib.parse

import pytest

from lab import audit, wire
from lab.network import PRIVATE, PRIVATE_RANGE, PUBLIC, PUBLIC2
from lab.registries import MIRROR_LOGIN, NPM

Request = collections.namedtuple("Request", "method url mark")

SEEDS, REQUESTS = range(10), 30
LOGIN = {"LOGIN": MIRROR_LOGIN}
MIRROR = {"url": "https://mirror.test/npm.test/", "token": {"from_env": "LOGIN"}}
ADDRESSES = {"c.test": PUBLIC2, "inner.a.test": PRIVATE, PUBLIC2: PUBLIC2}
HOSTS = ["a.test", "x.a.test", "b.test", *ADDRESSES]
HOST_PATTERNS = [*HOSTS, "*.a.test", ".a.test", "*"]
ORIGINS = ["http://{}", "https://{}", "https://{}", "http://{}:8080", "https://{}:8443"]
PATH_PATTERNS = ["/open/**", "/open/*", "/*/secret/**", "/simple/**", "/repo/**"]
METHODS = ["GET", "GET", "POST", "DELETE"]
# Each request has a mark of its own in its path, by which its record is found.
PATHS = ["/open/{}", "/open/secret/{}", "/closed/{}", "/open//secret/{}", "/open/%73ecret/{}",
         "/open/../{}", "/OPEN/{}", "/repo/{}/info/refs?service=git-upload-pack",
         "/repo/{}/git-upload-pack", "/repo/{}/git-receive-pack"]
SPECIAL_URLS = ["https://pypi.org/simple/good-{}/", "https://pypi.org/simple/evil-{}/",
                "https://pypi.org/simple/./good-{}/", "https://pypi.org//simple/%65vil-{}/",
                "https://pypi.org/simple/../{}", NPM + "good-{}", NPM + "evil-{}",
                NPM + "evil-{0}/-/evil-{0}-1.0.0.tgz", NPM + "-/unknown/{}",
                "http://postern.internal/{}", "https://postern.internal/{}"]


def make_rule(rng, allows):
    rule = {"host": rng.choice(HOST_PATTERNS)}
    if rng.random() < 0.1:
        return f"tcp://{rng.choice(HOSTS)}:8443"
    if rng.random() < 0.5:
        rule["ports"] = rng.choice([[443], [80, 8080], ["80-8443"], ["80-8443"]])
    kind = rng.choice(["host", "host", "paths", "except_paths", "methods", "both", "git"])
    if kind in ("paths", "except_paths", "both"):
        rule["paths" if kind == "both" else kind] = rng.sample(PATH_PATTERNS, 2)
    if kind in ("methods", "both"):
        rule["methods"] = [rng.choice(METHODS)]
    if kind == "git":
        rule["git"] = rng.choice(["fetch", "push"])
    if allows and rng.random() < 0.2:
        rule["allow_private"] = True
    return rule


def make_policy(rng):
    policy = {"allow": [make_rule(rng, True) for _ in range(rng.randint(3, 7))],
              "deny": [make_rule(rng, False) for _ in range(rng.randint(0, 2))]}
    npm = {"registry": NPM, "deny": ["evil-*"], **rng.choice([{}, {"mirror": MIRROR}])}
    for key, chance, value in [
            ("mode", 0.3, "observe"), ("inspect", 0.2, "all"),
            ("addresses", 0.5, rng.choice([{"allow": [PRIVATE_RANGE]}, {"deny": [PUBLIC2]}])),
            ("packages", 0.7, {"pypi": {"deny": ["evil-*"]}, "npm": npm})]:
        if rng.random() < chance:
            policy[key] = value
    return json.dumps(policy)


def make_valid_policy(lab, rng):
    """A tcp:// rule and a path rule for one host and port contradict each other."""
    for _ in range(20):
        policy = make_policy(rng)
        result = lab.execute(["postern", "check", "--policy", lab.write("policy.yaml", policy)])
        if result.status == 0:
            return policy
    pytest.fail(result.err)


def make_request(rng, mark):
    url = (rng.choice(SPECIAL_URLS) if rng.random() < 0.3 else
           rng.choice(ORIGINS).format(rng.choice(HOSTS)) + rng.choice(PATHS))
    return Request(rng.choice(METHODS), url.format(mark), mark)


def host_and_port(request):
    url = urllib.parse.urlsplit(request.url)
    return url.hostname, url.port or {"http": 80, "https": 443}[url.scheme]


def send(server, context, request):
    """As a client does: https:// through CONNECT, and http:// as a whole URL."""
    host, port = host_and_port(request)
    authority = urllib.parse.urlsplit(request.url).netloc
    target = request.url
    with contextlib.ExitStack() as stack:
        connection = stack.enter_context(server.connect())
        if request.url.startswith("https:"):
            connection.sendall(wire.request(f"{host}:{port}", host, "CONNECT"))
            if wire.read_head(connection).status != 200:
                return
            try:
                connection = stack.enter_context(
                    context.wrap_socket(connection, server_hostname=host))
            except (ssl.SSLError, ConnectionError):
                return
            target = request.url.partition(authority)[2]
        connection.sendall(wire.request(target, authority, request.method))
        wire.read_response(connection)


def outcome(record, key="verdict"):
    return record[key], record.get("reason")


def ask_proxy(log, request):
    host, port = host_and_port(request)
    records = [record for record in log.find(host=host, port=port)
               if record["event"] in ("request", "page") and "parent_id" not in record
               and request.mark in record["path"]]
    records = records or [record for record in log.find(event="request", host="mirror.test")
                          if request.mark in record["path"]]
    outcomes = {outcome(record)
                for record in records or log.find(event="tunnel", host=host, port=port)}
    assert len(outcomes) == 1, f"{request}\n{log}"
    return outcomes.pop()


def ask_check(lab, requests):
    groups, outcomes = collections.defaultdict(list), {}
    for request in requests:
        groups[request.method, ADDRESSES.get(host_and_port(request)[0], PUBLIC)].append(request)
    for (method, address), group in groups.items():
        out = lab.execute(["postern", "check", "--policy", "policy.yaml", "--json", "--method",
                           method, "--address", address, *(each.url for each in group)]).out
        outcomes.update(zip(group, (outcome(json.loads(line)) for line in out.splitlines())))
    return outcomes


def replay(lab, records):
    result = lab.execute("postern check --policy policy.yaml --json --replay -",
                         input="".join(json.dumps(record) + "\n" for record in records))
    assert result.status in (0, 1), result.err
    return [json.loads(line) for line in result.out.splitlines()]


def count_outcomes(records, key):
    counts = collections.Counter()
    for record in records:
        counts[outcome(record, key)] += record.get("count", 1)
    return counts


def compare_with_replay(lab, log):
    # No rule can change the refusal of a malformed request, or of postern's own name.
    records = [record for record in log if record["event"] in ("request", "tunnel")
               and record["host"] != "postern.internal"]
    assert replay(lab, records) == []
    # A replay shows only changes, so it is given each record with a wrong verdict.
    wrong = [{**record, "verdict": "allow" if record["verdict"] == "would-deny" else "would-deny"}
             for record in records]
    assert count_outcomes(replay(lab, wrong), "after") == count_outcomes(records, "verdict")


def compare(lab, seed):
    rng = random.Random(seed)
    policy = make_valid_policy(lab, rng)
    requests = [make_request(rng, f"s{seed}r{number}z") for number in range(REQUESTS)]
    server = lab.server(policy=policy, env=LOGIN)
    context = ssl.create_default_context(
        cadata=lab.execute("postern ca --state state").out + lab.authority.pem.decode())
    context.check_hostname = False
    for request in requests:
        send(server, context, request)
    log = server.stop()
    server.audit_path.unlink()

    by_proxy = {request: ask_proxy(log, request) for request in requests}
    assert ask_check(lab, requests) == by_proxy, policy
    compare_with_replay(lab, log)
    reached = " ".join(lab.web.targets)
    for request, (verdict, _) in by_proxy.items():
        is_sent = verdict != "deny" and "postern.internal" not in request.url
        assert (request.mark in reached) == is_sent, (policy, request)
    return by_proxy.values()


def test_the_proxy_check_and_replay_agree(lab, registries):
    lab.dns.zone.update({name: [address] for name, address in ADDRESSES.items()})
    outcomes = {each for seed in SEEDS for each in compare(lab, seed)}
    assert outcomes >= {("allow", None), ("would-deny", "no-rule"), *(
        ("deny", reason) for reason in ["no-rule", "deny-rule", "ambiguous-path", "package",
                                        "private-address", "denied-address"])}
    assert any(seen.host == "mirror.test" for seen in lab.web.seen)


def test_a_registrys_path_is_judged_in_its_normal_form(lab, registries):
    registries.publish("pypi", "requests", "1.0")
    url, policy = "https://pypi.org/simple/./requests/", "packages: {pypi: {deny: [evil]}}"
    result = lab.run(["curl", "-sf", "--path-as-is", url], policy=policy)
    assert result.status == 0 and "requests-1.0" in result.out
    assert lab.execute(["postern", "check", "--policy", "policy.yaml", url]).status == 0


def as_released(log):
    """The released format has no parent_id, and no record of a URL that a mirror served."""
    return audit.Log({key: value for key, value in record.items() if key != "parent_id"}
                     for record in log if record.get("host") != "npm.test")


@pytest.mark.parametrize("convert", [audit.Log, as_released])
def test_a_replay_refuses_a_package_that_came_from_a_mirror(lab, registries, convert):
    def policy(*denied):
        return json.dumps({"packages": {"npm": {"registry": NPM, "mirror": MIRROR,
                                                "deny": ["other", *denied]}}})

    release = registries.publish("npm", "greeting", "1.0.0")
    result = lab.run(["curl", "-sf", "-o", "got", release.url], policy=policy(), env=LOGIN)
    assert result.status == 0
    log = convert(result.log)
    assert replay(lab, log) == []
    lab.write("policy.yaml", policy("greeting"))
    change, = replay(lab, log)
    assert (change["before"], change["after"], change["reason"]) == ("allow", "deny", "package")
    assert "greeting" in change["subject"] and change["count"] == 1
