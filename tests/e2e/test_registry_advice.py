"""No advice, suggestion or learned policy opens a registry outside its package rules."""
import json
import re
import shutil

import pytest

from lab.installers import TOOLS, reach_tools
from lab.ledger import Ledger
from lab.network import PRIVATE
from lab.registries import NPM

ALIAS = "https://alias.test/"
RULE = f"preset:npm={ALIAS}"
LISTED = json.dumps({"packages": {"npm": {"registry": NPM, "deny": ["evil"]}}})
ADD = ("""echo '{"license": "MIT"}' >package.json; rm -rf node_modules yarn.lock .cache; """
       "yarn --non-interactive add")


@pytest.fixture
def env(lab, registries):
    """The real yarn, whose default is here alias.test: another name for the lab's registry."""
    if not (TOOLS / "js/node_modules/yarn").exists():
        pytest.skip("yarn is not installed; ./dev deps does that")
    shutil.copytree(TOOLS / "js/node_modules/yarn", lab.home / "yarn")
    script = lab.home / "yarn/lib/cli.js"
    script.write_text(re.sub(r"(YARN_REGISTRY = ')[^']+", rf"\1{ALIAS[:-1]}", script.read_text()))
    lab.write(".yarnrc", "disable-self-update-check true\n")
    for name in "good", "evil":
        registries.publish("npm", name, "1.0.0")
    lab.web.site = lambda seen: registries.respond(seen._replace(host="npm.test"))
    return {"PATH": f"{lab.home}/yarn/bin:{reach_tools(lab)}"}


def assert_package_rules_hold(lab, env, *flags, policy):
    lab.web.reset()
    result = lab.run(f"""{ADD} good >&2 || exit
        curl -s {ALIAS}evil/-/evil-1.0.0.tgz; curl -s -X PUT {ALIAS}good""",
                     *flags, policy=policy, env=env)
    assert result.status == 0, result.err
    assert "the rule evil (" in result.out and "publishing is refused" in result.out
    assert result.log.one(event="package", verdict="allow")["purl"] == "pkg:npm/good@1.0.0"
    assert not [seen for seen in lab.web.seen if seen.method == "PUT" or ".tgz" in seen.target
                and "evil" in seen.target]


def rules_in(text):
    return re.findall(r'^  - "?(.*?)"?(?:  +#.*)?$', text, re.M)


def test_yarns_default_registry_is_under_the_package_rules(lab, registries, env):
    assert lab.execute(f"{ADD} evil", env=env).status == 0
    assert lab.web.seen[0].host == "alias.test"
    lab.write(".npmrc", f"@acme:registry={NPM}\n")  # the lab's index has its files there
    assert_package_rules_hold(lab, env, policy="packages: {npm: {deny: [evil]}}")


def test_yarns_default_stays_closed_if_npm_is_set_to_another(lab, env):
    lab.write(".npmrc", f"registry={NPM}\n")
    assert lab.execute(f"postern check --allow preset:npm {ALIAS}good", env=env).status == 1


def test_all_advice_adds_it_as_a_registry_and_works(lab, env):
    result = lab.run(f"curl -s {ALIAS}good; env -i getent ahostsv4 alias.test; "
                     "curl -s http://postern.internal/denials", policy=LISTED, env=env)
    others = [lab.execute(f"postern {words}", env=env).out for words in (
        f"check --policy policy.yaml {ALIAS}good", "log report audit-*", "log suggest audit-*")]
    for text in result.out, result.err, *others[:2]:
        assert set(re.findall(r'add --allow ([^\s"]+)', text)) == {RULE}, text
    assert rules_in(others[2]) == [RULE]
    assert_package_rules_hold(lab, env, "--allow", RULE, policy=LISTED)


def test_learning_adds_it_as_a_registry(lab, env):
    result = lab.run(f"{ADD} good && curl -X PUT {ALIAS}good", "--learn", "learned.yaml",
                     policy=LISTED, env=env)
    learned = (lab.home / "learned.yaml").read_text()
    assert result.status == 0 and rules_in(learned) == [RULE], learned
    assert_package_rules_hold(lab, env, policy=learned)


@pytest.mark.parametrize("flags, grants", [
    ([], [("preset:npm", NPM), (RULE, ALIAS)]), (["--allow", "a.test"], [(RULE, ALIAS)])])
def test_a_grant_keeps_the_servers_allowlist(lab, registries, real_root, flags, grants):
    releases = [registries.publish("npm", name, "1.0.0") for name in ("good", "evil")]
    lab.web.site = lambda seen: registries.respond(seen._replace(host="npm.test"))
    keeper = lab.keeper(policy=json.dumps(
        {"packages": {"npm": {"registry": NPM, "allow": ["good"]}}}))
    box = keeper.create("agent", *flags)
    for rule, base in grants:
        assert lab.execute(["postern", "sandbox", "allow", "agent", rule], root=True).status == 0
        assert [box.get(release.url.replace(NPM, base))[0].status
                for release in releases] == [200, 403]


@pytest.mark.parametrize("ecosystem, url, rule", [
    ("npm", "http://a.test/js/@acme/evil/-/evil-1.0.0.tgz", "http://a.test/js/"),
    ("npm", "https://own.test:8443/base/evil", "https://own.test:8443/base/"),
    ("pypi", "http://a.test/root/simple/evil/", "http://a.test/root/simple/"),
    ("pypi", "https://files.pythonhosted.org/a/evil-1.0.tar.gz", "https://pypi.org/simple/"),
    ("crates", "https://static.crates.io/crates/evil/1.0.0/download", "https://index.crates.io/"),
    ("go", "http://a.test/go/example.com/evil/@v/v1.0.0.zip", "http://a.test/go/"),
    ("maven", "http://a.test/base/org/evil/1/evil-1.jar", "http://a.test/base/"),
    ("maven", "http://a.test/maven2/org/evil/1/evil-1.jar", "http://a.test/maven2/"),
    ("apt", "http://a.test/linux/pool/main/evil_1_all.deb", "http://a.test/linux/"),
    ("conda", "http://a.test/main/noarch/evil-1-0.conda", "http://a.test/main/")])
def test_a_registry_is_recognised_by_the_request(lab, ecosystem, url, rule):
    denied = {"go": "example.com/evil", "maven": "org:evil"}.get(ecosystem, "evil")
    lab.write("p", json.dumps({"packages": {ecosystem: {
        "registry": "https://own.test/base/",
        "deny": [denied, *["@acme/evil"] * (ecosystem == "npm")]}}}))
    rule = f"preset:{ecosystem}={rule}"
    assert lab.execute(f"postern check --policy p {url}").out.endswith(f"add --allow {rule}\n")
    after = lab.execute(f"postern check --policy p --allow {rule} {url} "
                        f"{url.replace('evil', 'good')}").out.splitlines()
    assert "[package]" in after[0] and after[1].startswith("allow ")


def test_a_registry_at_a_private_address_is_suggested_as_a_registry(lab, registries):
    lab.dns.zone["inner.test"] = [PRIVATE]
    url = "http://inner.test/evil/-/evil-1.0.0.tgz"
    lab.run(["curl", "-s", url], "--allow", "*", policy=LISTED)
    rule, = rules_in(lab.execute("postern log suggest audit-*").out)
    assert "the rule evil (" in lab.run(["curl", "-s", url], "--allow", rule, policy=LISTED).out


def test_where_no_rule_can_be_made_none_is_suggested(lab):
    result = lab.run("""curl -s https://mirror.test/m2/a
        curl -s http://repo.test/repository/all/org/evil/1/evil-1.jar""", policy=json.dumps(
        {"packages": {"maven": {"registry": "https://repo.test/repository/central/",
                                "mirror": "https://mirror.test/m2/"}}}))
    suggested = lab.execute("postern log suggest audit-*").out
    assert not rules_in(suggested)
    for text in result.err, suggested:
        assert "ask the registry" in text and "allow its root as" in text and "--allow" not in text


def test_a_connection_is_judged_by_its_name_or_comes_with_a_caution(lab):
    result = lab.run("curl -s https://yarn.corp.test/; curl -s https://a.test/; "
                     "curl -s https://pypi.org/simple/", policy=LISTED)
    assert re.findall(r"add --allow (\S+)", result.err) == [
        "preset:npm=https://yarn.corp.test/", "a.test", "preset:pypi"]
    assert "if it is a package registry" in result.err
    assert re.search(r"- a.test +#.*if it is a package registry",
                     lab.execute("postern log suggest audit-*").out)


def test_a_path_or_a_log_cannot_put_words_into_the_advice(lab):
    lab.write("p", LISTED)
    out = lab.execute(["postern", "check", "--policy", "p", "http://a.test/$(id)/a/-/a-1.tgz"]).out
    assert "$" not in out.partition("to allow it")[2]
    ledger = Ledger().request("a.test", verdict="deny", detail=(
        "it seems to be a package registry, whose rule is preset:npm=https://a.test/, '*'"))
    assert "*" not in lab.execute("postern log suggest -", input=ledger.take()).out
