"""What postern fetches for a client is logged under the client's request, and counts once."""
import json

import pytest

from lab.network import PRIVATE
from lab.registries import MIRROR_LOGIN, NPM
from lab.sandbox import wait_for

MIRROR = {"url": "https://mirror.test/npm.test/", "token": {"from_env": "LOGIN"}}
FILE = "/greeting/-/greeting-1.0.0.tgz"


def policy(**rules):
    return json.dumps({"packages": {"npm": {"registry": NPM, **rules}}})


def download(lab, url, **rules):
    return lab.run(["curl", "-s", "-o", "got", "-w", "%{http_code}", url], policy=policy(**rules),
                   env={"LOGIN": MIRROR_LOGIN})


def split(log):
    """The record of the client's request, and those of its sub-requests."""
    parent = log.one(event="request", parent_id=None)
    children = [record for record in log.find(event="request") if record is not parent]
    assert {record["parent_id"] for record in children} <= {parent["id"]}
    for record in log.find(event="request", verdict="allow"):
        assert log.one(event="end", id=record["id"]).get("parent_id") == record.get("parent_id")
    return parent, children


def test_an_index_that_is_fetched_as_asked_has_one_pair_of_records(lab, registries):
    registries.publish("npm", "greeting", "1.0.0")
    log = download(lab, f"{NPM}greeting").log
    parent, children = split(log)
    assert not children and parent["address"] and log.one(event="end")["bytes_down"]


def test_a_files_index_and_redirect_are_its_subrequests(lab, registries):
    release = registries.publish("npm", "greeting", "1.0.0")
    registries.put(release.url, (302, {"Location": "https://cdn.test/a"}, b""))
    registries.put("https://cdn.test/a", (200, {}, release.content))
    parent, children = split(download(lab, release.url).log)
    assert (lab.home / "got").read_bytes() == release.content
    assert (parent["host"], parent["path"]) == ("npm.test", FILE)
    assert [(record["path"], record["detail"]) for record in children] == [
        ("/greeting", f"for npm.test{FILE}"), ("/a", "a redirect from npm.test")]


def test_with_a_mirror_the_clients_url_is_logged_and_not_looked_up(lab, registries):
    release = registries.publish("npm", "greeting", "1.0.0")
    result = download(lab, release.url, mirror=MIRROR)
    parent, children = split(result.log)
    assert (parent["host"], parent["path"], parent["verdict"]) == ("npm.test", FILE, "allow")
    assert [record["host"] for record in children] == ["mirror.test"] * 2
    assert "address" not in parent and "npm.test" not in lab.dns.asked
    end = result.log.one(event="end", id=parent["id"])
    assert (end["status"], end["bytes_down"], end.get("reason")) == (200, 0, None)
    assert "1 allowed" in result.err


def test_a_refused_file_is_the_parent_of_its_index(lab, registries):
    release = registries.publish("npm", "greeting", "1.0.0", 1)
    result = download(lab, release.url, min_age="7d")
    parent, children = split(result.log)
    assert (result.out, parent["reason"], len(children)) == ("403", "package", 1)


@pytest.mark.parametrize("addresses, status, reason", [([], "502", "dns-error"),
                                                       ([PRIVATE], "403", "private-address")])
def test_a_request_fails_with_its_subrequest(lab, registries, addresses, status, reason):
    release = registries.publish("npm", "greeting", "1.0.0")
    registries.put(release.url, (302, {"Location": "https://cdn.test/a"}, b""))
    lab.dns.zone["cdn.test"] = addresses
    result = download(lab, release.url, mirror=MIRROR)
    parent, _ = split(result.log)
    assert result.out == status and result.err.count("cdn.test/a") == 1
    assert result.log.one(event="end", id=parent["id"])["reason"] == reason


@pytest.mark.parametrize("index", [(500, {}, b""), (200, {}, b"{")])
def test_a_denied_file_is_logged_as_denied_when_its_index_fails(lab, registries, index):
    release = registries.publish("npm", "greeting", "1.0.0")
    registries.put(f"{NPM}greeting", index)
    result = download(lab, release.url, deny=["greeting@1.0.0"])
    record = result.log.one(event="request", path=FILE)
    assert (record["verdict"], record["reason"]) == ("deny", "package") and result.out != "200"


def test_a_failure_after_a_redirect_is_in_the_metrics(lab, registries):
    release = registries.publish("npm", "greeting", "1.0.0")
    registries.put(release.url, (302, {"Location": "https://cdn.test/a"}, b""))
    lab.dns.zone["cdn.test"] = []
    server = lab.server(policy=policy())
    lab.write("ca.pem", lab.execute("postern ca --state state").out)
    lab.execute(f"curl -s --cacert ca.pem -x 127.0.0.1:3128 {release.url}")
    wait_for(lambda: server.metrics().get('postern_ends_total{reason="dns-error"}') == 1)


def test_a_report_counts_a_download_once_and_metrics_count_each_record(lab, registries):
    release = registries.publish("npm", "greeting", "1.0.0")
    server = lab.server(policy=policy(mirror=MIRROR), prefix=["env", f"LOGIN={MIRROR_LOGIN}"])
    lab.write("ca.pem", lab.execute("postern ca --state state").out)
    assert lab.execute(f"curl -sf -o got --cacert ca.pem -x 127.0.0.1:3128 {release.url}"
                       ).status == 0
    metrics = server.metrics()
    assert sum(count for name, count in metrics.items() if 'event="request"' in name) == 3
    server.stop()
    assert len(server.log().find(event="request")) == 3
    report = lab.execute(f"postern log report {server.audit_path}").out
    assert "\n1 allowed, 0 refused" in report, report
