"""Containers without a runtime: a process in a network namespace, on a bridge of the lab's host."""
import json
import pathlib
import subprocess

from . import network, origins
from .sandbox import Inside

GATEWAY, GATEWAY6 = "10.66.0.1", "fd66::1"
REACH = str(pathlib.Path(__file__).with_name("reach.py"))


def with_only(capabilities):
    return ["setpriv", "--bounding-set=-all" + "".join(f",+{name}" for name in capabilities)]


class Container(Inside):
    def __init__(self, number, capabilities):
        self.address, self.address6 = f"10.66.0.{number}", f"fd66::{number}"
        self.port, self.confinement = f"port{number}", with_only(capabilities)
        self.process = subprocess.Popen(
            ["unshare", "--net", *self.confinement, "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()
        self.pid = self.process.pid
        super().__init__(f"/proc/{self.pid}/ns/net")
        self.plug(self.port, "eth0")
        self.shell(f"""
            ip link set lo up
            ip address add {self.address}/24 dev eth0
            ip address add {self.address6}/64 dev eth0 nodad
            ip route add default via {GATEWAY}
            ip route add default via {GATEWAY6}""")

    def plug(self, port, device):
        network.shell(f"ip link add {port} up master bridge0 type veth "
                      f"peer name {device} netns {self.pid}")
        self.shell(f"ip link set {device} up")

    def shell(self, script):
        """Runs a script in the container's network namespace, with every capability."""
        with network.inside(self.namespace):
            return subprocess.check_output(["sh", "-ec", script], env={"PATH": network.PATH},
                                           text=True)

    def reach(self, *targets):
        """Returns, for each target, the protocols on which the container gets an answer."""
        with network.inside(self.namespace):
            return json.loads(subprocess.check_output(
                [*self.confinement, "/usr/bin/python3", "-I", REACH, *targets]))

    def end(self):
        self.process.kill()
        self.process.communicate()


class Bridge:
    def __init__(self):
        self.containers, self.canaries = [], []
        network.shell(f"""
            ip link add bridge0 up type bridge
            ip link set bridge0 address 02:00:00:00:66:01
            ip address add {GATEWAY}/24 dev bridge0
            ip address add {GATEWAY6}/64 dev bridge0 nodad""")

    def container(self, *capabilities):
        self.containers.append(Container(len(self.containers) + 2, capabilities))
        return self.containers[-1]

    def serve(self, container, port):
        self.canaries.append(origins.Canary(container.namespace, port))
        return self.canaries[-1]

    def close(self):
        for canary in self.canaries:
            canary.close()
        for container in self.containers:
            container.close()
            container.end()
        network.shell("""
            for port in $(ip -br link show master bridge0 | cut -d@ -f1); do
                ip link delete $port || true
            done 2>/dev/null
            ip link delete bridge0""")
