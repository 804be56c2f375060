"""Name servers that answer in part or late, and what sandboxes share of the resolver."""
import pytest

from lab import dns, wire
from lab.network import PRIVATE, PUBLIC, PUBLIC2, PUBLIC6, SILENT6
from lab.sandbox import wait_for

PRIVATE6 = "fd77::1"
# The name server's silence would end a lookup only after 6 s.
IMPATIENT = "allow: [a.test, api]\ntimeouts: {dns: 3s}"


@pytest.mark.parametrize("silent, winner", [(dns.AAAA, PUBLIC), (dns.A, PUBLIC6)])
def test_one_family_is_enough_when_the_other_never_answers(lab, silent, winner):
    lab.dns.zone["a.test"] = [PUBLIC, PUBLIC6]
    lab.dns.delays[silent] = None
    box = lab.sandbox(policy=IMPATIENT)
    assert [box.get("http://a.test/")[0].status for _ in range(2)] == [200, 200]
    log = box.stop()
    assert {seen.address for seen in lab.web.seen} == {winner} and log.one(protocol="resolver")


def test_search_domains_are_tried_though_aaaa_never_answers(lab):
    lab.dns.zone = {"api.corp.test": [], "api": [PUBLIC2]}
    lab.dns.delays[dns.AAAA] = None
    assert lab.sandbox(policy=IMPATIENT).get("http://api/")[0].status == 200
    assert lab.dns.asked == ["api.corp.test"] * 2 + ["api"] * 2


def test_a_late_answer_completes_the_cache(lab):
    lab.dns.zone["a.test"] = [PUBLIC, PUBLIC6]
    lab.dns.delays[dns.AAAA] = 0.3
    box = lab.sandbox("--allow", "a.test")
    wait_for(lambda: box.get("http://a.test/") and box.log().find(addresses=[PUBLIC6, PUBLIC]))
    assert lab.dns.asked == ["a.test"] * 2


@pytest.mark.parametrize("early", [SILENT6, PRIVATE6], ids=["unreachable", "refused"])
def test_a_late_answer_is_judged_and_used_if_the_early_one_is_of_no_use(lab, early):
    lab.dns.zone["a.test"] = [early, PRIVATE, PUBLIC]
    lab.dns.delays[dns.A] = 0.4
    box = lab.sandbox("--allow", "a.test")
    assert box.get("http://a.test/")[0].status == 200
    log = box.stop()
    assert [seen.address for seen in lab.web.seen] == [PUBLIC] and PRIVATE not in str(log)
    assert any(PUBLIC in record.get("addresses", [record.get("address")])
               for record in log.find(verdict="allow"))


def test_a_late_address_that_is_closed_is_never_dialled(lab):
    lab.dns.zone["a.test"] = [SILENT6, PRIVATE]
    lab.dns.delays[dns.A] = 0.2
    box = lab.sandbox(policy="allow: [a.test]\ntimeouts: {connect: 600ms}")
    assert box.get("http://a.test/")[0].status == 504 and not lab.web.connections
    assert lab.execute(f"curl -fsS http://{PRIVATE}/").status == 0


def test_a_parent_is_asked_for_a_late_address_if_it_cannot_reach_the_early_one(lab):
    asked = []

    def serve(connection):
        asked.append(wire.read_head(connection).line.split()[1])
        connection.sendall(wire.response(b"", "503 No IPv6" if "[" in asked[-1] else "200 OK"))

    port = lab.origin(serve).port
    lab.dns.zone["a.test"] = [PUBLIC6, PUBLIC]
    lab.dns.delays[dns.A] = 0.3
    box = lab.sandbox(policy=f"allow: [a.test]\nupstream: {{proxy: 'http://{PUBLIC2}:{port}'}}")
    head = wire.read_head(box.send(wire.request("a.test:443", "a.test", "CONNECT")
                                   + wire.client_hello(b"a.test")))
    assert head.status == 200
    wait_for(lambda: asked == [f"[{PUBLIC6}]:443", f"{PUBLIC}:443"])


def test_each_clients_look_up_is_its_own_and_is_logged_for_it(lab):
    server = lab.server("--listen", "127.0.0.1:3128", "--workers", "1", "--allow", "a.test")
    for source in "127.0.0.2", "127.0.0.3", "127.0.0.2":
        assert server.get("http://a.test/", source=source).status == 200
    assert [r["sandbox"] for r in server.stop().find(protocol="resolver")] == [
        "127.0.0.2", "127.0.0.3"]
    assert lab.dns.asked == ["a.test"] * 4


def test_clients_with_many_pending_look_ups_leave_room_for_another(lab):
    lab.dns.zone = {f"n{number}.ok.test": None for number in range(12 * 600)}
    names = iter(lab.dns.zone)
    server = lab.server("--listen", "127.0.0.1:3128", "--workers", "1",
                        policy="allow: [.ok.test]\ntimeouts: {dns: 100ms}")
    for client in range(12):  # each may have half of what the ones before it have left
        sent = [server.send(wire.request(f"http://{next(names)}/", "x"), f"127.0.0.{10 + client}")
                for _ in range((512 >> client) + 12)]
        lines = [wire.read_head(connection).line for connection in sent]
        for connection in sent:
            connection.close()
        assert client or any("too many lookups" in line for line in lines)
    assert server.reload("allow: [.ok.test]").status == 0
    assert server.get("http://quiet.ok.test/", source="127.0.0.2").status == 200
