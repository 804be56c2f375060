"""The internet's name server, and a client for asking a sandbox's."""
import socket
import struct
import threading

from . import network

A, TXT, AAAA, HTTPS = 1, 16, 28, 65
NO_ERROR, MALFORMED, FAILURE, NO_SUCH_NAME = 0, 1, 2, 3


def query(name, kind=A):
    labels = name.encode().split(b".") if isinstance(name, str) else name
    question = b"".join(bytes([len(label)]) + label for label in labels if label)
    header = struct.pack(">6H", 0x1234, 0x0100, 1, 0, 0, 0)
    return header + question + struct.pack(">BHH", 0, kind, 1)


def read_answer(message):
    """The code, and the address if there is one."""
    flags, _, answers = struct.unpack(">3H", message[2:8])
    return flags & 15, socket.inet_ntoa(message[-4:]) if answers else None


class NameServer:
    """Any name is at PUBLIC unless `zone` has it: a list of addresses, or None for no answer."""

    def __init__(self, internet):
        self.reset()
        with network.inside(internet):
            self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((network.NAME_SERVER, 53))
        threading.Thread(target=self.serve, daemon=True).start()

    def reset(self):
        self.zone = {}
        self.asked = []
        self.ttl = 60

    def serve(self):
        while True:
            message, peer = self.socket.recvfrom(4096)
            reply = self.answer(message)
            if reply:
                self.socket.sendto(reply, peer)

    def answer(self, message):
        labels, end = [], 12
        while message[end]:
            labels.append(message[end + 1:end + 1 + message[end]].decode("latin-1").lower())
            end += 1 + message[end]
        name, (kind,) = ".".join(labels), struct.unpack(">H", message[end + 1:end + 3])
        self.asked.append(name)
        addresses = self.zone.get(name, [network.PUBLIC] if "." in name else [])
        if addresses is None:
            return None
        family = {A: socket.AF_INET, AAAA: socket.AF_INET6}.get(kind)
        records = [socket.inet_pton(family, address) for address in addresses
                   if family and (":" in address) == (kind == AAAA)]
        flags = 0x8180 | (NO_ERROR if addresses else NO_SUCH_NAME)
        return (message[:2] + struct.pack(">5H", flags, 1, len(records), 0, 0) + message[12:end + 5]
                + b"".join(struct.pack(">3HIH", 0xc00c, kind, 1, self.ttl, len(data)) + data
                           for data in records))
