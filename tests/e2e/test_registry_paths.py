"""No spelling of a path, and no other port, gets a denied file from a real server."""
import base64
import hashlib
import json
import random
import socket

import pytest

from lab import archives, network, peers, wire
from lab.registries import sha256

HOST, PORT, OTHER_PORT = "repo.test", 8200, 8201
ORIGIN = f"http://{HOST}:{PORT}"

# The name in a rule, the file below the registry's base, and its purl.
FILES = {
    "pypi": ("{}", "packages/ab/{0}-1.0-py3-none-any.whl", "pkg:pypi/{}@1.0"),
    "npm": ("@acme/{}", "@acme/{0}/-/{0}-1.0.0.tgz", "pkg:npm/%40acme/{}@1.0.0"),
    "crates": ("{}", "crates/{}/1.0.0/download", "pkg:cargo/{}@1.0.0"),
    "go": ("example.com/{}", "example.com/{}/@v/v1.0.0.zip", "pkg:golang/example.com/{}@v1.0.0"),
    "maven": ("org.example:{}", "org/example/{0}/1.0/{0}-1.0.jar", "pkg:maven/org.example/{}@1.0"),
    "apt": ("{}", "pool/main/{}_1.0+b1_all.deb", "pkg:deb/debian/{}@1.0%2Bb1?arch=all"),
    "conda": ("{}", "main/noarch/{}-1.0-0.conda",
              "pkg:conda/{}@1.0?build=0&channel=main&subdir=noarch&type=conda"),
}
SLASHES = ["//", "///", "/./", "%2f", "/%2F", "/%2e/", "/x/../", "/x/%2E%2e/", "/x%2f..%2f", ";a/",
           "\\", "%5c", "%252f"]
ENDINGS = ["/", "//", "?a=b", "?", ";a", "%3fa", "/.", "/x/..", "%20", "."]


def spellings(path, count):
    """Each oddity at each place, and then seeded mixtures of them."""
    chance = random.Random(path)
    places = [place for place, letter in enumerate(path) if letter == "/"]
    found = [path, path.upper(), f"/other/..{path}", f"{path[:places[1]]}/..{path}"]
    found += [path + ending for ending in ENDINGS]
    found += [path[:place] + slash + path[place + 1:] for place in places for slash in SLASHES]

    def respell(letter):
        if letter == "/":
            return chance.choice(SLASHES[:9]) if chance.random() < 0.25 else letter
        return chance.choices([letter, f"%{ord(letter):02x}", letter.upper()], [90, 9, 0.5])[0]

    found += ["".join(map(respell, path)) + chance.choice(["", "", *ENDINGS[:4]])
              for _ in range(count)]
    return [spelling for spelling in found if spelling.startswith("/")]


def directly(target, method="GET", fields="", body=b"", port=PORT):
    with socket.create_connection((network.PUBLIC, port)) as connection:
        connection.sendall(wire.request(target, f"{HOST}:{port}", method, fields) + body)
        return wire.read_response(connection)


def check_spellings(box, evil, good, purl):
    """`evil` and `good` are a file's spellings and its content."""
    served = [target for target in evil[0] if directly(target)[1] == evil[1]]
    assert len(served) > 15, "the server itself takes many spellings"
    for target in evil[0]:
        head, body = box.get(ORIGIN + target)
        assert body != evil[1] and (head.status == 403 or target not in served), target
    passed = [target for target in good[0] if box.get(ORIGIN + target)[1] == good[1]]
    assert len(passed) > 15
    log = box.stop()
    assert [(record["purl"], record["sha256"])
            for record in log.find(event="package", verdict="allow")] == (
        [(purl.format("good"), sha256(good[1]))] * len(passed))
    assert purl.format("evil") in {record["purl"]
                                   for record in log.find(event="package", verdict="deny")}


def content_of(name):
    return f"the content of {name}".encode()


def write_site(lab, ecosystem):
    """Both packages' files under /m2/, and the index of the one that is allowed."""
    file, digest = FILES[ecosystem][1], sha256(content_of("good"))
    pages = {file.format(name): content_of(name) for name in ("evil", "good")}
    pages["simple/good/index.html"] = (
        f'<a href="../../{file.format("good")}#sha256={digest}">good</a>'.encode())
    pages["go/od/good"] = json.dumps({"vers": "1.0.0", "cksum": digest}).encode()
    pages["@acme/good.json"] = json.dumps({"versions": {"1.0.0": {}}}).encode()
    for path, content in pages.items():
        (lab.home / "site/m2" / path).parent.mkdir(parents=True, exist_ok=True)
        (lab.home / "site/m2" / path).write_bytes(content)
    return peers.nginx(lab, f"""listen {PORT}; listen {OTHER_PORT}; root {lab.home}/site;
        location = /m2/@acme/good {{ try_files $uri.json =404; }}""", PORT)


def policy(ecosystem, registry, **more):
    return json.dumps({"packages": {ecosystem: {
        "registry": registry, "deny": [FILES[ecosystem][0].format("evil")]}}, **more})


@pytest.mark.parametrize("ecosystem", FILES)
def test_no_spelling_gets_a_denied_file_from_nginx(lab, ecosystem):
    registry = f"{ORIGIN}/m2/{'simple/' if ecosystem == 'pypi' else ''}"
    with write_site(lab, ecosystem):
        box = lab.sandbox("--quiet", policy=policy(ecosystem, registry, allow=[f"{HOST}:{PORT}"]))
        evil, good = ((spellings(f"/m2/{FILES[ecosystem][1].format(name)}", 60), content_of(name))
                      for name in ("evil", "good"))
        check_spellings(box, evil, good, FILES[ecosystem][2])


def publish(name):
    manifest = {"name": name, "version": "1.0.0"}
    content = archives.npm_tarball(manifest)
    file = f"{name.rpartition('/')[2]}-1.0.0.tgz"
    dist = {"tarball": f"{ORIGIN}/{name}/-/{file}", "shasum": hashlib.sha1(content).hexdigest()}
    body = json.dumps({
        "name": name, "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**manifest, "dist": dist}},
        "_attachments": {file: {"data": base64.b64encode(content).decode()}}}).encode()
    head, _ = directly(f"/{name.replace('/', '%2f')}", "PUT",
                       f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n", body)
    assert head.status == 201
    return content


def routes_to(name):
    """The tarball's usual path, and the other routes that Verdaccio has or has had."""
    bare = name.rpartition("/")[2]
    file = f"{bare}-1.0.0.tgz"
    found = spellings(f"/{name}/-/{file}", 150)
    for route in (f"/{name}/-/{name}-1.0.0.tgz", f"/{name}/-/@acme/{file}", f"/{name}/-/x/{file}",
                  f"/{name}/{file}", f"/{name}/-/{file}/-rev/1", f"/-/{name}/-/{file}",
                  f"/@/{name}/-/{file}", f"/@{name}/-/{file}", f"/other/-/..%2f{name}%2f{file}",
                  f"/-/static/../../{name}/-/{file}", f"/{name}/-/{bare}-v1.0.0.tgz"):
        found += [route, f"{route}/", route.replace("@", "%40")]
    return found


@pytest.mark.heavy
def test_no_spelling_gets_a_denied_file_from_verdaccio(lab):
    with peers.verdaccio(lab, PORT):
        for scope, purl in ("", "pkg:npm/{}@1.0.0"), ("@acme/", FILES["npm"][2]):
            evil, good = ((routes_to(scope + name), publish(scope + name))
                          for name in ("evil", "good"))
            for rule in f"{scope}evil", f"{scope}evil@1.0.0":
                box = lab.sandbox("--quiet", policy=json.dumps({
                    "allow": [f"{HOST}:{PORT}"],
                    "packages": {"npm": {"registry": ORIGIN, "deny": [rule]}}}))
                check_spellings(box, evil, good, purl)


JAR = "/m2/" + FILES["maven"][1]


@pytest.mark.parametrize("opening", [{"mode": "observe"}, {"allow": [f"*:{OTHER_PORT}"]},
                                     {"allow": [f"{HOST}:{OTHER_PORT}"]}], ids=str)
def test_the_rules_hold_on_another_port_of_the_registrys_host(lab, opening):
    other = f"http://{HOST}:{OTHER_PORT}"
    with write_site(lab, "maven"):
        assert directly(JAR.format("evil"), port=OTHER_PORT)[1] == content_of("evil")
        box = lab.sandbox("--quiet", policy=policy("maven", f"{ORIGIN}/m2/", **opening))
        head, _ = box.get(other + JAR.format("evil"))
        assert head.status == 403 and "org.example:evil" in head.line
        assert "publishing is refused" in box.get(other + JAR.format("good"), "PUT")[0].line
        assert box.get(other + JAR.format("good"))[1] == content_of("good")
        assert box.get(f"{other}/elsewhere")[0].status == 404


def test_tls_on_another_port_is_inspected(lab, registries):
    evil = registries.publish("maven", "org.example:evil", "1.0")
    url = evil.url.replace(".org/", ".org:8443/")
    registries.put(url, evil.content)
    assert lab.execute(["curl", "-fso", "jar", url]).status == 0
    result = lab.run(["curl", "-s", url],
                     policy="{mode: observe, packages: {maven: {deny: ['org.example:evil']}}}")
    assert "denies it" in result.out and len(lab.web.seen) == 1


def test_another_service_on_the_host_works_if_a_rule_names_its_port(lab, registries):
    box = lab.sandbox("--quiet", policy=policy("npm", f"http://{HOST}/", allow=[f"{HOST}:8080"]))
    assert box.get(f"http://{HOST}:8080/login?next=a", "POST")[0].status == 200
    for ending in "", "/", ";a":
        url = f"http://{HOST}:8080/{FILES['npm'][1].format('evil')}{ending}"
        assert box.get(url)[0].status == 403
    assert [target for target in lab.web.targets if "tgz" in target or "?" in target] == [
        "/login?next=a"]


@pytest.mark.parametrize("more, warning", [
    ({"allow": ["*"]}, "under another name"), ({"mode": "observe"}, "under another name"),
    ({"allow": ["*.corp.test"]}, "under another name"),
    ({"allow": ["tcp://repo.corp.test:8080"]}, "on another port"),
    ({"allow": ["mirror.test"]}, "at its mirror"),
    ({"allow": ["a.test", "*.b.test", "repo.corp.test", "tcp://repo.corp.test:22"]}, None)])
def test_check_warns_of_a_way_round_the_package_rules(lab, more, warning):
    rules = {"registry": "https://repo.corp.test/m2/", "mirror": "https://mirror.test/m2/",
             "deny": ["a:b"]}
    lab.write("p", json.dumps({"packages": {"maven": rules}, **more}))
    result = lab.execute("postern check --policy p")
    assert result.status == 0
    assert f"the maven registry be reached {warning}" in result.err if warning else not result.err
