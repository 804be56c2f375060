"""An inspected origin that asks for a client certificate."""
import contextlib
import json
import re

import pytest

from lab import peers
from lab.lab import SYSTEM_BUNDLE

PORT = 8300
URL = f"https://mtls.test:{PORT}/"
BY_METHOD = {"allow": [{"host": f"mtls.test:{PORT}", "methods": ["GET", "POST"]}]}
NODE_SERVER = """
const fs = require("fs"), [pem, ca, port, maxVersion, verify] = process.argv.slice(1);
require("http2").createSecureServer(
    {key: fs.readFileSync(pem), cert: fs.readFileSync(pem), ca: fs.readFileSync(ca), maxVersion,
     requestCert: true, rejectUnauthorized: verify == "on", allowHTTP1: true},
    (request, response) => response.end("hello")).listen(port);
"""


def certificate(lab, name):
    lab.authority.context(name)
    return lab.authority.files[name, 7]


@contextlib.contextmanager
def origin(lab, server, verify="on"):
    """Node refuses in TLS, and nginx in HTTP."""
    pem = certificate(lab, "mtls.test")
    with peers.nginx(lab, f"""listen {PORT} ssl; ssl_certificate {pem}; ssl_certificate_key {pem};
            ssl_client_certificate {SYSTEM_BUNDLE}; ssl_verify_client {verify};
            location / {{ return 200 hello; }}""", PORT) if server == "nginx" else peers.running(
            lab, ["node", "-e", NODE_SERVER, pem, SYSTEM_BUNDLE, str(PORT), server, verify], PORT):
        yield f"curl -s --cert {certificate(lab, 'client.test')} {URL}"


each_server = pytest.mark.parametrize("server", ["TLSv1.2", "TLSv1.3", "nginx"])


@each_server
def test_the_advice_is_to_stop_inspecting_and_it_works(lab, server):
    with origin(lab, server) as curl:
        for more in "", " -d data":
            result = lab.run(curl + more, policy=json.dumps(BY_METHOD))
            assert "asks for a client certificate" in result.err
            assert re.search(r"stop inspecting this host: .*policy.yaml:1", result.err)
        if server != "nginx":
            assert result.log.one(event="end")["reason"] == "origin-tls"
            assert result.log.one(event="end")["advice"] == "stop-inspecting"
            assert "stop inspecting this host" in result.out
        rule, = re.findall(r"add --allow (\S+)", result.err)
        assert lab.run(curl, "--allow", rule, policy=json.dumps(BY_METHOD)).out == "hello"


@each_server
def test_an_optional_certificate_is_no_obstacle(lab, server):
    with origin(lab, server, "optional") as curl:
        result = lab.run(curl, policy=json.dumps(BY_METHOD))
    assert result.out == "hello" and "certificate" not in result.err


def test_every_cause_of_the_inspection_is_named(lab):
    with origin(lab, "TLSv1.3") as curl:
        result = lab.run(curl, env={"REAL": "the-real-value"}, policy=json.dumps({
            "allow": [f"mtls.test:{PORT}"], "deny": [{"host": "mtls.test", "paths": ["/admin"]}],
            "inspect": "all",
            "secrets": [{"name": "KEY", "from_env": "REAL", "hosts": ["mtls.test"]}]}))
        for cause in "inspect: all", "the secret KEY", "the denial of paths or methods":
            assert cause in result.out
        assert "--allow" not in result.out
        result = lab.run(f"{curl}-/ping", policy=f"packages: {{npm: {{registry: '{URL}'}}}}")
        assert "a mirror that asks for none" in result.out and "stop insp" not in result.out
