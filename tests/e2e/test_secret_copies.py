"""A secret's value reaches the command in no variable and no argument."""
import json
import urllib.parse

import pytest

VALUE = "s3cr3t/t0ken+value"
LONGER = VALUE + "-and-more"
POLICY = """allow: [a.test]
secrets:
  - {name: GITHUB_TOKEN, from_env: GITHUB_TOKEN, hosts: [a.test]}
  - {name: LONGER, from_file: longer, hosts: [a.test]}
"""
COPIES = {"GH_TOKEN": VALUE, "TWICE": f"{VALUE},{VALUE}", "OTHER": LONGER, "NEAR": VALUE[:-1],
          "URL": f"https://x:{urllib.parse.quote(VALUE, safe='')}@a.test/a%20b"}
SCRIPT = """echo "$GITHUB_TOKEN $LONGER"; echo "$GH_TOKEN $TWICE $OTHER $NEAR $URL $1"
    curl -s -o /dev/null -H "Authorization: $GH_TOKEN" https://a.test/
    cat /proc/*/cmdline /proc/*/environ"""
COMMAND = ["sh", "-c", SCRIPT, "-", f"--token={VALUE}"]


def check(lab, result):
    placeholders, copies, rest = result.out.split("\n", 2)
    token, longer = placeholders.split()
    assert token.startswith("postern_") and longer.startswith("postern_")
    assert copies.split() == [token, f"{token},{token}", longer, VALUE[:-1],
                              f"https://x:{token}@a.test/a%20b", f"--token={token}"]
    assert "postern\0" in rest and VALUE not in rest + result.err
    assert "argument 4 holds the value of a secret" in result.err
    assert lab.web.seen[-1].headers["Authorization"] == VALUE


def test_run_gives_the_placeholder_for_every_copy(lab):
    lab.write("longer", LONGER + "\n")
    check(lab, lab.run(COMMAND, policy=POLICY, env={"GITHUB_TOKEN": VALUE, **COPIES}))


@pytest.fixture
def server(lab, real_root):
    lab.write("longer", LONGER + "\n")
    return lab.root_server(policy=POLICY, prefix=["env", f"GITHUB_TOKEN={VALUE}"])


def test_sandbox_exec_does_too_and_is_not_sent_the_value(lab, server):
    server.sandbox("create", "box")
    check(lab, server.attempt("exec", "box", "--", *COMMAND, env=COPIES))
    assert VALUE not in json.dumps(server.ask({"command": "env", "name": "box"}))
    assert "sha256" not in server.sandbox("env", "box", "--format", "json")


def test_a_secret_of_another_policy_is_hidden(lab, server):
    server.sandbox("create", "box", "--allow", "b.test")
    result = server.attempt("exec", "box", "--", "printenv", "GH_TOKEN", env=COPIES)
    assert result.out == "postern_hidden\n"


def container_process():
    return {"env": [f"{name}={value}" for name, value in {**COPIES, "SOURCE": VALUE}.items()],
            "args": ["tool", f"--token={VALUE}"], "capabilities": {}}


def check_container_process(process):
    variables = dict(item.split("=", 1) for item in process["env"])
    token = variables["GITHUB_TOKEN"]
    assert token.startswith("postern_") and "SOURCE" not in variables
    assert [variables[name] for name in ("GH_TOKEN", "NEAR", "URL")] == [
        token, VALUE[:-1], f"https://x:{token}@a.test/a%20b"]
    assert process["args"] == ["tool", f"--token={token}"] and VALUE not in json.dumps(process)


@pytest.fixture
def container_server(lab, real_root):
    lab.root_server(policy="secrets: [{name: GITHUB_TOKEN, from_env: SOURCE, hosts: [a.test]}]\n"
                    "allow: [a.test]", prefix=["env", f"SOURCE={VALUE}"])


def test_a_containers_variables_and_arguments_get_the_placeholder(lab, container_server):
    config = {"process": container_process(), "linux": {"namespaces": [{"type": "network"}]}}
    result = lab.execute("postern oci-hook", root=True, input=json.dumps(config))
    check_container_process(json.loads(result.out)["process"])


def test_so_do_those_of_a_later_process_in_the_container(lab, container_server):
    runc_exec = ["postern", "oci-runtime", "--runtime", "echo", "--", "exec"]
    lab.write("process.json", json.dumps(container_process()))
    assert lab.execute([*runc_exec, "--process", "process.json", "box"], root=True).status == 0
    check_container_process(json.loads((lab.home / "process.json").read_text()))
    result = lab.execute([*runc_exec, "--env", f"COPY={VALUE}", "box", "tool", VALUE], root=True)
    token = result.out.split()[-1]
    assert token.startswith("postern_")
    assert result.out == f"exec --env COPY={token} box tool {token}\n"


def test_a_parent_proxys_login_is_hidden(lab):
    policy = "upstream: {proxy: 'http://a.test:3128', auth: {from_env: LOGIN}}"
    result = lab.run(["printenv", "COPY"], policy=policy,
                     env={"LOGIN": "user:password", "COPY": "http://user:password@a.test"})
    assert result.out == "http://postern_hidden@a.test\n", result.err
