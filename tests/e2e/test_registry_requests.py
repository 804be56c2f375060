"""postern builds each request to a registry, and sends only what the protocol needs."""
import gzip
import json

import pytest

from lab import peers, wire
from lab.registries import APT, CONDA, MIRROR_LOGIN, NPM, PYPI_JSON, as_json, sha256

PORT = 8200
ORIGIN = f"http://repo.test:{PORT}"
ADDRESSES = {"npm": NPM, "apt": APT, "conda": CONDA}
NAMES = {"go": "example.com/greeting", "maven": "org.example:greeting"}
OWN_FIELDS = {"Host", "User-Agent", "Accept", "Accept-Encoding", "Via"}
STOWAWAYS = "X-Data: " + "leak" * 3000 + "\r\n" + "".join(f"{name}: leak\r\n" for name in (
    "User-Agent", "Accept", "Accept-Encoding", "Cookie", "Range", "If-Range", "If-None-Match",
    "If-Modified-Since", "Content-Type", "Cache-Control", "Referer", "Via"))
DATE = "Sun, 06 Nov 1994 08:49:37 GMT"


def gate(lab, ecosystem, more=None, **rules):
    address = {"registry": ADDRESSES[ecosystem]} if ecosystem in ADDRESSES else {}
    return lab.sandbox("--quiet", env={"LOGIN": MIRROR_LOGIN}, policy=json.dumps(
        {"packages": {ecosystem: {**address, **rules}}, **(more or {})}))


def post(box, url, fields, body):
    return wire.read_response(box.send(
        wire.request(url, "npm.test", "POST", f"{fields}Content-Length: {len(body)}\r\n") + body))


def assert_nothing_leaked(lab, *further_fields):
    assert lab.web.seen
    for seen in lab.web.seen:
        assert set(seen.headers) <= OWN_FIELDS | set(further_fields)
        assert "leak" not in seen.target + str(seen.headers)


@pytest.mark.parametrize("ecosystem", ["pypi", "npm", "crates", "go", "maven", "apt", "conda"])
def test_a_file_request_carries_no_field_or_query_of_the_clients(lab, registries, ecosystem):
    release = registries.publish(ecosystem, NAMES.get(ecosystem, "greeting"),
                                 "v1.0.0" if ecosystem == "go" else "1.0.0")
    assert gate(lab, ecosystem).get(f"{release.url}?leak", fields=STOWAWAYS)[1] == release.content
    assert_nothing_leaked(lab)


def test_a_host_that_is_no_registry_gets_them(lab):
    lab.sandbox("--allow", "a.test").get("https://a.test/?leak", fields=STOWAWAYS)
    assert lab.web.targets == ["/?leak"] and len(lab.web.seen[0].headers["X-Data"]) == 12000


@pytest.mark.parametrize("mirror", [
    {}, {"mirror": {"url": "https://mirror.test/npm.test/", "token": {"from_env": "LOGIN"}}}])
def test_nor_does_any_other_request_a_redirect_or_one_to_a_mirror(lab, registries, mirror):
    release = registries.publish("npm", "greeting", "1.0.0")
    for url in release.url, f"{NPM}-/ping":
        registries.put(url, (302, {"Location": "https://cdn.test/a"}, b""))
    registries.put("https://cdn.test/a", release.content)
    box = gate(lab, "npm", **mirror)
    for url in release.url, f"{NPM}greeting", f"{NPM}-/ping":
        assert box.get(f"{url}?leak", fields=STOWAWAYS)[0].status == 200
    assert_nothing_leaked(lab, *["Authorization"] * len(mirror))


def test_an_index_can_be_revalidated_and_resumed(lab, registries):
    box = gate(lab, "apt")
    fields = {"If-None-Match": 'W/"5-a"', "If-Modified-Since": DATE, "Range": "bytes=10-",
              "If-Range": DATE, "Cache-Control": "max-age=0"}
    box.get(f"{APT}Packages", fields="".join(f"{k}: {v}\r\n" for k, v in fields.items()))
    assert {name: lab.web.seen[0].headers[name] for name in fields} == fields
    box.get(f"{APT}Packages",
            fields=f'If-None-Match: "{"a" * 200}"\r\nRange: bytes=10-\r\nIf-Range: leak\r\n')
    assert set(lab.web.seen[1].headers) == OWN_FIELDS


def test_credentials_paths_and_searches_are_bounded(lab, registries):
    box = gate(lab, "npm")
    box.get(f"{NPM}-/v1/search?leak=1&size=20&text=a%20b&text=leak",
            fields="Authorization: Bearer a\r\nPrivate-Token: b\r\n")
    seen, = lab.web.seen
    assert seen.target == "/-/v1/search?text=a%20b&size=20"
    assert (seen.headers["Authorization"], seen.headers["Private-Token"]) == ("Bearer a", "b")
    for path, fields, words in [
            ("greeting", f"Authorization: {'a' * 12000}\r\n", "up to 8 KiB"),
            ("greeting", f"Job-Token: {'a' * 3000}\r\n" * 4, "up to 8 KiB"),
            (f"-/v1/search?text={'a' * 300}", "", "up to 256 bytes"),
            ("a/" * 600, "", "longer than 1024 bytes")]:
        head, _ = box.get(NPM + path, fields=fields)
        assert head.status == 403 and words in head.line
    assert len(lab.web.seen) == 1


def test_a_secret_reaches_its_registry_in_any_field(lab, registries):
    result = lab.run(f'curl -s -H "X-Api-Key: $KEY" -H "X-Data: leak" {NPM}-/ping',
                     env={"REAL": "the-real-value"}, policy=json.dumps({
                         "packages": {"npm": {"registry": NPM}},
                         "secrets": [{"name": "KEY", "from_env": "REAL", "hosts": ["npm.test"]}]}))
    assert lab.web.seen[0].headers["X-Api-Key"] == "the-real-value", result.err
    assert_nothing_leaked(lab, "X-Api-Key", "x-api-key")


def test_an_audit_keeps_its_body_and_its_coding(lab, registries):
    body = gzip.compress(b'{"greeting": ["1.0.0"]}')
    head, _ = post(gate(lab, "npm"), f"{NPM}-/npm/v1/security/advisories/bulk?leak",
                   f"{STOWAWAYS}Content-Encoding: gzip\r\n", body)
    seen, = lab.web.seen
    assert (head.status, seen.body, seen.headers["Content-Encoding"]) == (200, body, "gzip")
    assert_nothing_leaked(lab, "Content-Type", "Content-Encoding", "Content-Length")


def test_a_query_that_the_registry_itself_gives_is_sent(lab, registries):
    def signed(content):
        return lambda seen: content if seen.target.endswith("?sig=1") else (403, {}, b"")

    url = "https://files.pythonhosted.org/packages/a-1.0-py3-none-any.whl"
    registries.put("https://pypi.org/simple/a/", as_json(
        {"files": [{"url": f"{url}?sig=1", "hashes": {"sha256": sha256(b"wheel")}}]}, PYPI_JSON))
    registries.put(url, signed(b"wheel"))
    registries.put(f"{url}.metadata", signed(b"metadata"))
    box = gate(lab, "pypi", deny=["other"])
    assert box.get(f"{url}?leak")[1] == b"wheel" and box.get(f"{url}.metadata")[1] == b"metadata"

    jar = registries.publish("maven", "org.example:a", "1.0")
    registries.put(jar.url, lambda seen: jar.content if "?sig=1" in seen.target else (
        302, {"Location": f"{jar.url}?sig=1"}, b""))
    assert gate(lab, "maven").get(jar.url)[1] == jar.content
    assert_nothing_leaked(lab)


@pytest.mark.parametrize("path", ["org/example/good/maven-metadata.xml",
                                  "org/example/good/1.0/good-1.0.pom"])
def test_a_signed_redirect_on_the_registrys_own_host_keeps_its_query(lab, path):
    with peers.nginx(lab, f"""listen {PORT};
            location /org/ {{ return 302 /blobs/1?sig=ok; }}
            location /blobs/ {{ if ($arg_sig != ok) {{ return 403; }} return 200 content; }}""",
                     PORT):
        result = lab.run(["curl", "-sL", f"{ORIGIN}/{path}"],
                         policy=json.dumps({"packages": {"maven": {"registry": ORIGIN}}}))
    assert result.out == "content"


def test_a_mirrors_files_are_not_sent_to_a_second_index(lab, registries):
    registries.put("https://copy.test/simple/inhouse/", (
        200, {"Content-Type": "text/html"}, b'<a href="/f/inhouse-1.0-py3-none-any.whl">x</a>'))
    rules = json.dumps({"packages": {"pypi": {"registry": "https://corp.test/simple/",
                                              "mirror": "https://copy.test/simple/"}}})
    for flags in ([], ["--allow", "preset:pypi=https://other.test/simple/"],
                  ["--allow", "preset:pypi=https://pypi.org/simple/"]):
        result = lab.run("curl -s https://corp.test/simple/inhouse/", *flags, policy=rules)
        assert "https://corp.test/simple/inhouse/inhouse-1.0" in result.out, (flags, result.out)


def test_an_index_on_another_port_comes_from_that_port(lab, registries):
    for port in "", ":8080":
        registries.put(f"http://a.test{port}/npm/good", (
            200, {"Content-Type": "application/json"},
            json.dumps({"name": "good", "description": f"at{port}", "versions": {}}).encode()))
    result = lab.run("curl -s http://a.test:8080/npm/good", "--allow", "a.test:8080",
                     policy='{packages: {npm: {registry: "http://a.test/npm/", deny: [evil]}}}')
    assert [record["port"] for record in result.log.find(event="request")] == [8080], result.out


def test_the_log_says_which_versions_an_index_hides(lab, registries):
    registries.put(f"{NPM}good", as_json({"name": "good", "versions": {
        version: {"name": "good", "version": version, "dist": {
            "tarball": f"{NPM}good/-/good-{version}.tgz"}} for version in ("1.0.0", "2.0.0")}}))
    result = lab.run(["curl", "-s", f"{NPM}good"], policy=json.dumps(
        {"packages": {"npm": {"registry": NPM, "deny": ["good@2.0.0"]}}}))
    assert list(json.loads(result.out)["versions"]) == ["1.0.0"]
    detail = result.log.end(event="request")["detail"]
    assert "hid 1 version" in detail and "good@2.0.0" in detail
