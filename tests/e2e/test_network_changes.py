"""The host's addresses, routes and name servers change while postern runs.

postern runs in a namespace of its own here, behind a link to the lab's internet.
"""
import contextlib
import pathlib
import subprocess

import pytest

from lab import dns, network, wire
from lab.network import PRIVATE, PUBLIC, PUBLIC2, shell
from lab.sandbox import wait_for

FIRST, SECOND, ROUTER = "10.66.0.2", "10.66.1.2", "10.66.0.1"
VPN, VPN_ROUTER = "10.67.0.2", "10.67.0.1"


class Laptop:
    def __init__(self, lab):
        self.lab = lab
        self.holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec cat"],
                                       stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.holder.stdout.readline()
        self.namespace = open(f"/proc/{self.holder.pid}/ns/net")
        self.outside(f"""
            ip link add wifi-peer type veth peer name wifi netns {self.holder.pid}
            ip link add vpn-peer type veth peer name vpn netns {self.holder.pid}
            ip address add {ROUTER}/16 dev wifi-peer
            ip address add {VPN_ROUTER}/16 dev vpn-peer
            ip link set wifi-peer up; ip link set vpn-peer up""")
        self.shell("ip link set lo up; ip link set wifi up; ip link set vpn up")
        self.join(FIRST)

    def shell(self, script):
        with network.inside(self.namespace):
            shell(script)

    def outside(self, script):
        with network.inside(self.lab.internet):
            shell(script)

    def join(self, address):
        self.shell(f"""ip -4 address flush dev wifi
                       ip address add {address}/16 dev wifi
                       ip route add default via {ROUTER}""")

    def start_vpn(self):
        """As wg-quick does it: the old address and the main table stay."""
        self.shell(f"""ip address add {VPN}/16 dev vpn
                       ip route add default via {VPN_ROUTER} table 7
                       ip rule add table 7""")

    def cut_off(self, address):
        self.outside(f"ip route add blackhole {address}")

    def sandbox(self, *flags):
        with network.inside(self.namespace):
            return self.lab.sandbox(*flags)

    def close(self):
        self.outside("""ip link del wifi-peer; ip link del vpn-peer
                        ip route flush type blackhole""")
        self.namespace.close()
        self.holder.communicate()


@pytest.fixture
def laptop(lab):
    with contextlib.closing(Laptop(lab)) as made:
        yield made


@pytest.fixture
def origin(lab):
    """Answers with the address that the connection came from. /slow never ends."""
    def serve(connection):
        while line := wire.read_head(connection).line:
            listener.lines.append(line)
            if "/slow" not in line:
                connection.sendall(wire.response(connection.getpeername()[0][7:].encode()))

    listener = lab.origin(serve)
    listener.lines, listener.url = [], f"http://a.test:{listener.port}"
    listener.rules = ["--allow", f"a.test:{listener.port}", "--allow",
                      f"tcp://raw.test:{listener.port}"]
    return listener


def ask(connection):
    connection.sendall(wire.request("/", "raw.test"))
    return wire.read_response(connection)[1].decode()


def begin_slow_request(box, origin):
    connection = box.send(wire.request(f"{origin.url}/slow", "x", "POST"))
    wait_for(lambda: any("/slow" in line for line in origin.lines))
    return connection


def test_with_a_new_address_the_pool_is_emptied_and_what_is_under_way_ends(laptop, origin):
    box = laptop.sandbox(*origin.rules)
    tunnel, slow = box.tunnel("raw.test", origin.port), begin_slow_request(box, origin)
    assert ask(tunnel) == box.get(origin.url)[1].decode() == FIRST
    laptop.join(SECOND)
    assert box.get(origin.url, "POST")[1].decode() == SECOND
    assert "the host's network changed (the address" in wire.read_head(slow).line
    with pytest.raises(ConnectionResetError):
        tunnel.recv(1)
    assert len(box.stop().find(event="end", reason="network-changed")) == 2
    assert f"a connection to raw.test:{origin.port}: the host's network changed" in box.errors


def test_after_a_new_route_only_connections_that_no_longer_answer_end(laptop, origin):
    box = laptop.sandbox(*origin.rules)
    dead = begin_slow_request(box, origin)
    assert box.get(origin.url)[1].decode() == FIRST
    laptop.shell(f"""ip address add {SECOND}/16 dev wifi
                     ip route add {PUBLIC2} via {ROUTER} src {SECOND}
                     ip rule add from {SECOND} table main priority 1""")
    laptop.lab.dns.zone["raw.test"] = [PUBLIC2]
    alive = box.tunnel("raw.test", origin.port)
    assert ask(alive) == SECOND
    laptop.cut_off(FIRST)
    laptop.start_vpn()
    assert box.get(origin.url)[1].decode() == VPN
    assert "the origin no longer answers" in wire.read_head(dead).line
    assert ask(alive) == SECOND


def test_a_tunnel_outlasts_a_short_loss_of_its_address(laptop, origin):
    box = laptop.sandbox(*origin.rules)
    tunnel = box.tunnel("raw.test", origin.port)
    laptop.shell("ip -4 address flush dev wifi")
    assert box.get(origin.url)[0].status == 502
    laptop.join(FIRST)
    assert ask(tunnel) == FIRST
    wait_for(lambda: box.get(origin.url)[0].status == 200)


def test_a_look_up_and_a_connection_that_are_pending_start_over(laptop, origin):
    lab = laptop.lab
    lab.dns.zone = {"a.test": None}
    box = laptop.sandbox("--policy", lab.write("p.yaml", "timeouts: {dns: 1900ms}"), *origin.rules,
                         "--allow", f"{PUBLIC}:{origin.port}")
    resolving = box.send(wire.request(origin.url, "x"))
    wait_for(lambda: len(lab.dns.asked) == 2)
    lab.dns.zone = {}
    laptop.cut_off(FIRST)
    dialling = box.send(wire.request(f"http://{PUBLIC}:{origin.port}/", "x"))
    box.await_record(event="request", host=PUBLIC)
    laptop.join(SECOND)
    assert [wire.read_response(one)[1].decode() for one in (resolving, dialling)] == [SECOND] * 2


def test_containers_that_come_and_go_leave_the_pool_alone(laptop, origin):
    box = laptop.sandbox(*origin.rules)
    for number in range(4):
        assert box.get(origin.url)[0].status == 200
        laptop.shell(f"""ip link add one type veth peer name two
                         ip link set one up; ip link set two up
                         ip address add 172.20.{number}.1/24 dev one
                         ip route add 172.21.0.{number} dev one
                         ip route add default dev one table 9
                         ip rule add from 172.21.0.{number} table 9
                         sleep 0.06; ip link del one""")
    assert box.get(origin.url)[0].status == 200 and origin.connections == 1


def test_answers_of_the_old_network_are_forgotten(laptop):
    lab = laptop.lab
    box = laptop.sandbox("--allow", "a.test")
    assert box.get("http://a.test/")[0].status == 200
    lab.dns.zone["a.test"] = [PUBLIC2]
    laptop.start_vpn()
    wait_for(lambda: box.get("http://a.test/") and lab.web.seen[-1].address == PUBLIC2)


def rewrite(path, text):
    path.write_text(text)


def rename_over(path, text):
    path.with_name("new").write_text(text)
    path.with_name("new").rename(path)


def link_elsewhere(path, text):
    path.with_name("other").write_text(text)
    path.with_name("new").symlink_to("other")
    path.with_name("new").rename(path)


@pytest.fixture
def etc(lab):
    """Gives the lab an /etc in which resolv.conf and hosts can be replaced. Yields its path."""
    # Not in the test's home, which is removed with all that is mounted in it.
    real, copy = lab.root / "real-etc", lab.home / "etc"
    real.mkdir(exist_ok=True)
    copy.mkdir()
    for path in pathlib.Path("/etc").iterdir():
        if path.name in ("resolv.conf", "hosts"):
            (copy / path.name).write_bytes(path.read_bytes())
        else:
            (copy / path.name).symlink_to(real / path.name if not path.is_symlink()
                                          else path.parent / path.readlink())
    shell(f"mount --rbind /etc {real}; mount --bind {copy} /etc")
    yield copy
    shell(f"umount -l /etc; umount -l {real}")


@pytest.mark.parametrize("change", [rewrite, rename_over, link_elsewhere])
def test_a_new_name_server_gets_the_next_query_and_those_that_are_pending(lab, etc, change):
    new = dns.NameServer(lab.internet, PRIVATE)
    lab.listeners.append(new)
    new.zone = {"a.test": [PUBLIC2]}
    lab.dns.zone["b.test"] = None
    server = lab.server("--listen", "127.0.0.1:3128", "--workers", "1",
                        policy="allow: [a.test, b.test]\ntimeouts: {dns: 5s}")
    assert server.get("http://a.test/").status == 200
    pending = server.send(wire.request("http://b.test/", "x"))
    wait_for(lambda: "b.test" in lab.dns.asked)
    change(etc / "resolv.conf", f"nameserver {PRIVATE}\n")
    assert wire.read_head(pending).status == server.get("http://a.test/").status == 200
    assert [seen.address for seen in lab.web.seen] == [PUBLIC, PUBLIC, PUBLIC2]


def test_a_new_line_in_the_hosts_file_overrides_the_cache(lab, etc):
    server = lab.server("--listen", "127.0.0.1:3128", "--workers", "1", "--allow", "a.test")
    assert server.get("http://a.test/").status == 200
    rewrite(etc / "hosts", f"{PUBLIC2} a.test\n")
    wait_for(lambda: server.get("http://a.test/") and lab.web.seen[-1].address == PUBLIC2)
