"""No client of a gateway can take its memory or its log from another."""
import collections
import contextlib
import json
import os
import socket
import ssl
import threading
import time

import pytest

from lab import audit, dns, floods, http2, network, wire
from lab.registries import NPM
from lab.sandbox import status_of, wait_for

pytestmark = pytest.mark.unsanitized

MIB = 1 << 20
FLOODER = "127.0.0.2"
AT_LIMIT = "limits.memory is {}, and refusals begin at three quarters of that"


def policy(**limits):
    return json.dumps({"allow": [{"host": "a.test", "paths": ["/open/**"]}, "b.test"],
                       "packages": {"npm": {"registry": NPM}}, "limits": limits})


@pytest.fixture
def flooder(lab):
    made = []

    def make(source=FLOODER):
        made.append(floods.Flooder(source, lab.execute("postern ca --state state").out))
        return made[-1]

    yield make
    for one in made:
        one.close()


def peak(server):
    return int(status_of(server.proxy_pid)["VmHWM"].split()[0]) * 1024


def serve_large_things(lab):
    document = floods.npm_document(20000)
    lab.web.site = lambda seen: (200, {}, bytes(MIB)) if seen.target == "/open/large" else (
        200, {"Content-Encoding": "gzip"}, document)


FLOODS = {"unfinished heads": lambda client: client.unfinished_heads(800),
          "refused streams": lambda client: client.refused_streams(10),
          "unread downloads": lambda client: client.unread_downloads(3)}


@pytest.mark.parametrize("flood", FLOODS.values(), ids=FLOODS)
def test_a_flood_stays_within_its_limit(lab, flooder, is_sanitized, flood):
    serve_large_things(lab)
    # With a heap for each worker, the peak would depend on how the connections are spread.
    server = lab.server(policy=policy(memory="8MiB"), env={"MALLOC_ARENA_MAX": "1"})
    before = peak(server)
    flood(flooder())
    wait_for(lambda: server.log().find(reason="limit", detail=AT_LIMIT.format("8 MiB")))
    assert server.get("http://b.test/").status == 200
    assert is_sanitized or peak(server) - before < 20 * MIB  # TLS's start-up takes 8
    assert {record["sandbox"] for record in server.log().find(reason="limit")} == {FLOODER}
    assert server.metrics()["postern_proxy_restarts_total"] == 0


def test_streams_that_are_reset_are_freed_as_they_come(lab, flooder, is_sanitized):
    server = lab.server(policy=policy())
    before = peak(server)
    flooder().refused_streams(1, reset=True)
    wait_for(lambda: server.log().find(event="request").total() == 900)
    assert is_sanitized or peak(server) - before < 22 * MIB  # their heads have 52


def test_a_client_over_its_limit_is_told_so_and_recovers(lab, flooder):
    server, client = lab.server(policy=policy(memory="4MB")), flooder()
    client.unfinished_heads(50)
    wait_for(lambda: server.metrics()["postern_memory_bytes"] > 3e6)
    head = server.get("http://b.test/", source=FLOODER)
    assert head.status == 429 and AT_LIMIT.format("4.0 MB") in head.line
    client.close()
    wait_for(lambda: server.metrics()["postern_memory_bytes"] < 1e6)
    assert server.get("http://b.test/", source=FLOODER).status == 200


def test_the_largest_connections_are_closed_in_words(lab, flooder):
    server, client = lab.server("--workers", "1", policy=policy(memory="4MB")), flooder()
    small = server.tunnel("b.test", 80, source=FLOODER)
    heavy = http2.Peer(client.secure("a.test", 443, "h2"))
    numbers = [heavy.ask("/open/", end=False, method="PUT", fields=[("x", "a" * 3000)] * 10)
               for _ in range(15)]
    wait_for(lambda: server.metrics()["postern_memory_bytes"] > 1e6)
    client.unfinished_heads(60)
    assert "limits.memory" in wait_for(
        lambda: server.log().find(event="request", reason="limit"))[0]["detail"]
    assert {heavy.status(number) for number in numbers} == {429}
    client.close()
    wait_for(lambda: server.metrics()["postern_memory_bytes"] < 1e6)
    small.sendall(wire.request("/", "b.test"))
    assert wire.read_head(small).status == 200


def test_many_clients_share_half_of_the_process_limit(lab, flooder, is_sanitized):
    if is_sanitized:
        pytest.skip("ASan maps more than any limit")
    server = lab.server("--workers", "2", policy=policy(), prefix=["prlimit", f"--data={96 * MIB}"])
    for number in range(2, 10):
        flooder(f"127.0.0.{number}").unfinished_heads(400)
        assert server.get("http://b.test/").status == 200
    metrics = server.metrics()
    assert 24 * MIB < metrics["postern_memory_bytes"] < metrics["postern_memory_bytes_max"]
    assert metrics["postern_memory_bytes_max"] == 48 * MIB
    assert metrics["postern_proxy_restarts_total"] == 0
    assert server.log().find(reason="memory-share", sandbox="127.0.0.2")


def test_the_default_limit_needs_no_setting(lab, flooder):
    server = lab.server(policy=policy())
    flooder().refused_streams(30)
    wait_for(lambda: server.log().find(detail=AT_LIMIT.format("128 MiB")))


def test_indexes_are_read_in_turn_when_memory_is_short(lab, is_sanitized):
    serve_large_things(lab)
    server = lab.server("--workers", "1", policy=policy(memory="48MiB"))
    before = peak(server)
    lab.write("ca.pem", lab.execute("postern ca --state state").out)
    result = lab.execute("curl -s -Z --parallel-immediate --cacert ca.pem -x 127.0.0.1:3128 "
                         f"-w '%{{http_code}} ' -o '#1.json' '{NPM}large[1-16]'")
    assert result.out == "200 " * 16
    assert len(json.loads((lab.home / "16.json").read_text())["versions"]) == 20000
    assert is_sanitized or peak(server) - before < 64 * MIB


def test_names_leave_memory_for_connections(lab):
    box = lab.sandbox("--allow", ".ok.test", "--quiet", policy="limits: {memory: 4MB}")
    codes = [box.ask_dns(dns.query(f"n{number}.{('a' * 60 + '.') * 3}ok.test"))[0]
             for number in range(2500)]
    assert codes[0] == dns.NO_ERROR and codes[-1] == dns.FAILURE
    assert box.get("http://a.ok.test/")[0].status == 200


def test_all_charges_are_given_back(lab, flooder):
    serve_large_things(lab)
    server, client = lab.server(policy=policy(memory="16MiB")), flooder()
    for flood in FLOODS.values():
        flood(client)
    client.close()
    assert server.reload(policy()).status == 0
    wait_for(lambda: server.metrics()["postern_memory_bytes"] < 20000)


def test_the_memory_limit_has_a_floor(lab):
    result = lab.execute(["postern", "check", "--policy", lab.write("p", policy(memory="1MB"))])
    assert result.status == 2 and "at least 4MB" in result.err


@pytest.fixture
def small_disk(lab):
    disk = lab.home / "disk"
    disk.mkdir()
    network.shell(f"mount -t tmpfs -o size=4m,mode=777 disk {disk}")
    yield disk
    network.shell(f"umount -l {disk}")


@pytest.mark.parametrize("url, passed", [("http://a.test/open/", 200), ("http://c.test/", 403)])
@pytest.mark.slow
def test_a_client_cannot_fill_the_disk_of_the_log(lab, flooder, small_disk, url, passed):
    server = lab.server("--audit", "disk/log", policy=policy())
    (small_disk / "ballast").write_bytes(bytes(3 * MIB))
    client = flooder()
    statuses = client.long_paths(1500, url)
    assert statuses[0] == passed and statuses[-1] == (429 if passed == 200 else 403)
    head = server.get("http://b.test/", source=FLOODER)
    assert head.status == 429 and "rotate the audit log" in head.line
    assert server.get("http://b.test/").status == 200
    assert audit.parse((small_disk / "log").read_bytes()).one(reason="log-share", count=None)
    assert (small_disk / "log").stat().st_size < 0.7 * MIB

    os.rename(small_disk / "log", small_disk / "log.1")
    assert server.reload(policy()).status == 0
    time.sleep(0.3)  # a measurement of the disk holds for a quarter of a second
    assert server.get("http://b.test/", source=FLOODER).status == 200
    assert server.finish() == 0
    log = audit.parse((small_disk / "log.1").read_bytes() + (small_disk / "log").read_bytes())
    assert log.find(event="request", host=url.split("/")[2]).total() + log.find(
        event="request", host=None).total() >= 1500


@pytest.mark.parametrize("host", ["a.test", "gone.test", "denied.test"])
@pytest.mark.slow
def test_a_client_cannot_fill_the_queue_of_a_slow_log(lab, flooder, host):
    """a.test is the control. gone.test is allowed too, and has no address."""
    lab.dns.zone["gone.test"] = []
    os.mkfifo(lab.home / "log", 0o666)
    lab.give_to_user(lab.home / "log")
    reader, is_slow, lines = os.open(lab.home / "log", os.O_RDWR), [True], bytearray()

    def read():
        while b'"event":"stop"' not in lines[-2000:]:
            lines.extend(os.read(reader, 65536))
            time.sleep(0.1 if is_slow[0] else 0)

    threading.Thread(target=read, daemon=True).start()
    server = lab.server("--audit", "log", "--workers", "1",
                        policy="allow: ['*']\ndeny: [denied.test]")
    client = flooder()
    connection = client.send(b"")

    def flood():
        with contextlib.suppress(OSError), connection.makefile("rb") as answers:
            for number in range(12000):
                time.sleep(0.001 if host == "denied.test" else 0)
                connection.sendall(wire.request(f"http://{host}/{number:a<7000}", host, "HEAD"))
                while answers.readline().strip():
                    pass

    threading.Thread(target=flood, daemon=True).start()
    deadline, neighbours = time.monotonic() + 8, []
    while time.monotonic() < deadline:
        neighbours.append(server.send(wire.request("http://b.test/", "b.test")))
        time.sleep(0.1)
    queued = server.metrics()["postern_memory_bytes"]
    is_slow[0] = False
    connection.shutdown(socket.SHUT_RDWR)
    answers = collections.Counter(wire.read_head(one).status for one in neighbours)
    assert set(answers) == {200} and queued < 4 * MIB


def test_many_slow_downloads_in_tunnels_are_slowed_and_not_cut(lab, flooder):
    body = bytes(4 * MIB)

    def serve(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 256 * 1024)
        connection.recv(1)
        connection.sendall(body)

    port = lab.origin(serve).port
    lab.server("--workers", "1", policy=json.dumps(
        {"allow": [f"tcp://b.test:{port}"], "limits": {"memory": "16MiB"}}))
    client = flooder()
    for _ in range(300):
        connection = socket.socket()
        client.connections.append(connection)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 32768)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        connection.settimeout(20)
        connection.connect(("127.0.0.1", 3128))
        connection.sendall(wire.request(f"b.test:{port}", "b.test", "CONNECT"))
        assert wire.read_head(connection).status == 200
    live = set(client.connections)
    for connection in client.connections:
        connection.sendall(b"x")
    for _ in range(25):
        for connection in list(live):
            try:
                assert connection.recv(32768)
            except ConnectionError:
                live.discard(connection)
        time.sleep(0.05)
    assert len(live) == 300


def test_tls_that_is_refused_for_memory_is_not_told_that_access_is_denied(lab, flooder):
    server, client = lab.server("--workers", "1", policy=policy(memory="4MB")), flooder()
    tunnel = server.tunnel("a.test", 443, source=FLOODER)
    client.unfinished_heads(50)
    wait_for(lambda: server.metrics()["postern_memory_bytes"] > 3e6)
    with pytest.raises(ssl.SSLError, match="INTERNAL_ERROR"):
        ssl.create_default_context().wrap_socket(tunnel, server_hostname="a.test")
