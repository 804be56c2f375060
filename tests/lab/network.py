"""The lab's two network namespaces. The test process runs in the host's.

    host                                    internet
    HOST, HOST6 ----------- veth ---------- GATEWAY, GATEWAY6
    HOST_PUBLIC                             PUBLIC, PUBLIC2, PUBLIC6, PRIVATE, NAME_SERVER

postern must see some addresses as public, so those come from AS112, the ranges set aside to sink
stray traffic. No packet can leave the lab anyway.
"""
import contextlib
import ctypes
import os
import subprocess

HOST, HOST6, HOST_PUBLIC = "10.77.0.2", "fd77::2", "192.31.196.200"
GATEWAY, GATEWAY6 = "10.77.0.1", "fd77::1"
PUBLIC, PUBLIC2, PUBLIC6 = "192.31.196.10", "192.31.196.11", "2001:4:112::10"
PRIVATE, PRIVATE_RANGE = "10.88.0.10", "10.88.0.0/24"
NAME_SERVER = "10.88.0.53"
SILENT, SILENT6 = "192.31.196.99", "2001:4:112::99"  # packets to these get no reply

CLONE_NEWNET = 0x40000000
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
libc = ctypes.CDLL(None, use_errno=True)


def shell(script, **options):
    subprocess.run(["sh", "-ec", script], check=True, env={"PATH": PATH}, **options)


def call(function, *arguments):
    if function(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextlib.contextmanager
def inside(namespace):
    """Sockets and processes that this thread creates in the block belong to `namespace`."""
    with open("/proc/thread-self/ns/net") as home:
        call(libc.setns, namespace.fileno(), CLONE_NEWNET)
        try:
            yield
        finally:
            call(libc.setns, home.fileno(), CLONE_NEWNET)


def build():
    """Returns the internet's namespace, as an open file."""
    links_up = subprocess.check_output(["ip", "-o", "link", "show", "up"], env={"PATH": PATH})
    if "POSTERN_LAB" not in os.environ or links_up:
        raise SystemExit("this must run under tests/lab/enter; see ./dev")
    with open("/proc/thread-self/ns/net") as host, inside(host):
        call(libc.unshare, CLONE_NEWNET)
        internet = open("/proc/thread-self/ns/net")
        shell(f"""
            ip link set lo up
            ip link add downlink type veth peer name uplink netns 1
            ip address add {GATEWAY}/24 dev downlink
            ip address add {GATEWAY6}/64 dev downlink nodad
            for address in {PUBLIC} {PUBLIC2} {PUBLIC6} {PRIVATE} {NAME_SERVER}; do
                ip address add $address dev lo
            done
            ip link set downlink up""")
    shell(f"""
        ip link set lo up
        ip address add {HOST_PUBLIC} dev lo
        ip address add {HOST}/24 dev uplink
        ip address add {HOST6}/64 dev uplink nodad
        ip link set uplink up
        ip route add default via {GATEWAY}
        ip route add default via {GATEWAY6}""")
    return internet
