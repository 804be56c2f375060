"""`postern log packages`."""
import hashlib
import json
import re

from lab.log_builder import LogBuilder

PIP = "/usr/bin/python3 -m pip download -q --no-cache-dir --disable-pip-version-check greeting"


def packages(lab, builder, *flags, **options):
    result = lab.execute(["postern", "log", "packages", *flags, "-"], input=builder.take(),
                         **options)
    assert result.status == 0, result.err
    return result


def sample():
    builder = LogBuilder("build")
    for purl in ["pkg:pypi/requests@2.32.3", "pkg:npm/%40acme/left-pad@1.0.0%2Bbuild",
                 "pkg:maven/org.acme/core@1.2?type=pom", "pkg:golang/a.test/acme/tool@v1.0.0",
                 "pkg:deb/debian/curl@7.88?arch=amd64", "pkg:pypi/requests@2.32.3"]:
        builder.package(purl)
    builder.package("pkg:pypi/requests@2.32.3", sha256="ab" * 32)
    return builder.package("pkg:pypi/evil", verdict="deny", reason="package", detail="it is denied")


def test_the_table_has_each_file_once_and_the_refused_apart(lab):
    passed, refused = packages(lab, sample()).out.split("\n\n")
    assert [line.split()[:3] for line in passed.splitlines()[1:]] == [
        ["deb", "curl", "7.88"], ["golang", "a.test/acme/tool", "v1.0.0"],
        ["maven", "org.acme:core", "1.2"], ["npm", "@acme/left-pad", "1.0.0+build"],
        ["pypi", "requests", "2.32.3"], ["pypi", "requests", "2.32.3"]]
    assert len({line.index("build ", 35) for line in passed.splitlines()[1:4]}) == 1
    assert re.search(r"pypi +evil +- +build .* it is denied", refused)
    listed = json.loads(packages(lab, sample(), "--json").out)["packages"]
    assert sorted(item["count"] for item in listed if item["name"] == "requests") == [1, 2]


def test_the_sbom_is_cyclonedx_and_has_only_what_passed(lab):
    sbom = json.loads(packages(lab, sample(), "--cyclonedx").out)
    assert (sbom["bomFormat"], sbom["specVersion"], sbom["version"]) == ("CycloneDX", "1.5", 1)
    assert re.fullmatch(r"urn:uuid:[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-"
                        r"[0-9a-f]{12}", sbom["serialNumber"])
    components = sbom["components"]
    assert len({component["bom-ref"] for component in components}) == len(components) == 6
    npm, = (component for component in components if component["name"] == "left-pad")
    assert (npm["type"], npm["group"], npm["version"]) == ("library", "@acme", "1.0.0+build")
    assert npm["hashes"] == [{"alg": "SHA-256",
                              "content": hashlib.sha256(npm["purl"].encode()).hexdigest()}]
    assert sbom["compositions"] == [{"aggregate": "unknown",
                                     "assemblies": [sbom["metadata"]["component"]["bom-ref"]]}]


def tunnels():
    builder = LogBuilder()
    for host in ["pypi.org", "pypi.org", "npm.test", "channels.test", "a.test"]:
        builder.tunnel(host)
    return builder.tunnel("index.crates.io", "deny")


def test_it_says_which_registries_and_how_many_other_hosts_were_tunnelled(lab):
    out = packages(lab, tunnels()).out
    assert "The pypi registry at pypi.org:443 was tunnelled (2 connections)" in out
    assert "3 other tunnelled hosts could have served packages unseen: a.test:443, " in out
    assert "crates" not in out

    lab.write(".npmrc", "registry=https://npm.test/\n")
    lab.write("policy.yaml", "packages: {conda: {registry: 'https://channels.test/main'}}")
    result = packages(lab, tunnels(), "--policy", "policy.yaml", "--cyclonedx")
    sbom = json.loads(result.out)
    for text in ["npm registry at npm.test:443", "conda registry at channels.test:443",
                 "1 other tunnelled host could"]:
        assert text in result.err and text in json.dumps(sbom["metadata"]["properties"])
    assert (sbom["components"], sbom["compositions"][0]["aggregate"]) == ([], "incomplete")


def test_missing_records_make_the_list_incomplete(lab):
    builder = sample().add("lost", reason="overflow", count=3)
    builder.lines.append("torn\n")
    gaps = json.loads(packages(lab, builder, "--json").out)["gaps"]
    assert [gap["kind"] for gap in gaps] == ["lost-records", "skipped-lines"]


def test_a_name_cannot_bring_an_escape_code_in_its_purl(lab):
    out = packages(lab, LogBuilder().package("pkg:npm/a%1B[2J%0A%09b@1\x1b")).out
    assert re.fullmatch(r"([ -~]+\n){2}", out) and "a%1B[2J%0A%09b" in out


def listed_after_pip(lab, *flags):
    assert lab.execute(f"postern run {' '.join(flags)} -- {PIP}").status == 0
    return json.loads(lab.execute("postern log packages --json").out)


def test_what_pip_downloads_is_listed_with_its_hash(lab):
    listed = listed_after_pip(lab, "--allow preset:pypi")
    wheel, = lab.home.glob("*.whl")
    package, = listed["packages"]
    assert (package["purl"], package["sha256"], listed["gaps"]) == (
        "pkg:pypi/greeting@1.0", hashlib.sha256(wheel.read_bytes()).hexdigest(), [])


def test_pip_through_tunnels_is_reported_as_not_seen(lab):
    listed = listed_after_pip(lab, "--allow '*'")
    assert [gap["kind"] for gap in listed["gaps"]] == ["tunnelled-registry"] * 2


def test_files_that_are_inspected_but_not_judged_are_counted(lab):
    listed = listed_after_pip(lab, "--allow '*' --inspect-all")
    gap, = listed["gaps"]
    assert (listed["packages"], gap["kind"]) == ([], "unrecorded-files")
    assert gap["text"].endswith(": 1.")
