"""Simulates a virtual machine with a network namespace whose frames are copied to a tap."""
import fcntl
import os
import select
import struct
import threading

from . import network
from .sandbox import Inside

TUNSETIFF, IFF_TAP, IFF_NO_PI = 0x400454CA, 0x0002, 0x1000


def open_tap(name):
    descriptor = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(descriptor, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TAP | IFF_NO_PI))
    return descriptor


class TapGuest(Inside):
    def __init__(self, sandbox):
        with network.inside(sandbox.namespace):
            self.taps = [open_tap("tap0")]
            network.call(network.libc.unshare, network.CLONE_NEWNET)
            super().__init__("/proc/thread-self/ns/net")
            self.taps.append(open_tap("eth0"))
            network.shell("""
                ip address add 192.0.0.2/30 dev eth0
                ip link set eth0 up
                ip route add default via 192.0.0.1""")
        self.is_open = True
        self.copier = threading.Thread(target=self.copy_frames, daemon=True)
        self.copier.start()

    def copy_frames(self):
        other = dict(zip(self.taps, reversed(self.taps)))
        while self.is_open:
            for tap in select.select(self.taps, [], [], 0.05)[0]:
                try:
                    os.write(other[tap], os.read(tap, 65536))
                except OSError:  # the sandbox was removed, and its device with it
                    return

    def close(self):
        self.is_open = False
        self.copier.join()
        super().close()
        for tap in self.taps:
            os.close(tap)
