"""`run` says at its end which of the policy's files have changed."""
import json
import re

import pytest

POLICY = "packages: {pypi: {lock: requirements.txt, advisories: osv}}\n"
ADVISORY = {"id": "X-1", "affected": [{"package": {"ecosystem": "PyPI", "name": "bad"},
                                       "versions": ["1.0"]}]}


def changes(result):
    return re.findall(r"warning: (?:\S*/)?(\S+ was .*) during the run", result.err)


@pytest.mark.parametrize("script, expected", [
    ("cat policy.yaml; touch policy.yaml other", []),
    ("echo 'allow: [b.test]' >>policy.yaml", ["policy.yaml was edited"]),
    ("cp -p policy.yaml old; tr p q <old >policy.yaml; touch -r old policy.yaml",
     ["policy.yaml was edited"]),
    ("sed -i s/pypi/npm/ policy.yaml", ["policy.yaml was replaced"]),
    ("mkfifo fifo; mv fifo policy.yaml", ["policy.yaml was replaced"]),
    ("rm policy.yaml; echo >>requirements.txt",
     ["policy.yaml was deleted", "requirements.txt was edited"]),
    ("echo {} >osv/x.json", ["osv was edited"])])
def test_a_change_is_reported_even_when_quiet(lab, script, expected):
    lab.execute("mkdir osv")
    lab.write("osv/x.json", json.dumps(ADVISORY))
    lab.write("requirements.txt", f"demo==1.0 --hash=sha256:{'0' * 64}\n")
    result = lab.run(f"{script}; exit 3", "--quiet", policy=POLICY)
    assert (result.status, changes(result)) == (3, expected), result.err


def test_it_is_reported_while_learning(lab):
    result = lab.run("echo >>policy.yaml", "--learn", "new.yaml", policy="allow: [a.test]\n")
    assert (result.status, changes(result)) == (0, ["policy.yaml was edited"])


def test_a_policy_from_a_pipe_is_not_read_again(lab):
    result = lab.execute(["bash", "-c", "postern run --policy <(echo 'allow: [a.test]') -- true"])
    assert (result.status, changes(result)) == (0, [])
