"""A container gets its placeholders before its sandbox exists, and they work all the same."""
import json

VALUE = "a long enough value"


def test_a_container_can_use_its_own_policys_secrets_and_no_others(lab):
    lab.write("token.txt", VALUE)
    lab.write("own.yaml", "allow: [example.com]\n"
                          "secrets: [{name: TOKEN, from_file: token.txt, hosts: [example.com]}]")
    lab.root_server(policy="allow: [example.com]")

    def run(flags, key):
        lab.do("rm -f config.json; runc spec")
        config = json.loads((lab.home / "config.json").read_text())
        config["process"].update(terminal=False, args=[
            "sh", "-c", f'echo {key}; curl -ksS -H "X-Key: {key}" https://example.com/'])
        lab.write("config.json", json.dumps(config))
        return lab.do(f"postern oci-runtime {flags} -- run job").split()[0]

    placeholder = run("--policy own.yaml", "$TOKEN")
    assert placeholder.startswith("postern_")
    run("", placeholder)
    assert [seen.headers["X-Key"] for seen in lab.web.seen] == [VALUE, placeholder]
