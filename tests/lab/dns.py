"""The lab's name server, and functions that build DNS queries and parse answers."""
import contextlib
import socket
import struct
import threading

from . import network, origins, wire

A, PTR, MX, TXT, AAAA, SRV, HTTPS = 1, 12, 15, 16, 28, 33, 65
NO_ERROR, MALFORMED, FAILURE, NO_SUCH_NAME, REFUSED = 0, 1, 2, 3, 5
TRUNCATED = 0x0200


def encode(name):
    labels = name.encode().split(b".") if isinstance(name, str) else name
    return b"".join(bytes([len(label)]) + label for label in labels if label) + b"\0"


def query(name, kind=A):
    header = struct.pack(">6H", 0x1234, 0x0100, 1, 0, 0, 0)
    return header + encode(name) + struct.pack(">HH", kind, 1)


def read_answer(message):
    """Returns the response code, and the address if there is one."""
    flags, _, answers = struct.unpack(">3H", message[2:8])
    return flags & 15, socket.inet_ntoa(message[-4:]) if answers else None


class NameServer:
    """Resolves every name to PUBLIC, unless a test sets one of these dictionaries.

    `zone` maps a name to a list of addresses, or to None if queries for it get no reply.
    `records` maps (name, type) to record data. Such a reply also has an additional A record.
    `delays` maps a type to the seconds before the reply, or to None if there is no reply.
    """

    def __init__(self, internet, address=network.NAME_SERVER):
        self.reset()
        with network.inside(internet):
            self.socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.bind((address, 53))
        threading.Thread(target=self.serve, daemon=True).start()

    def reset(self):
        self.zone, self.records, self.delays = {}, {}, {}
        self.asked, self.messages = [], []
        self.ttl = 60

    def close(self):
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()

    def serve(self):
        with contextlib.suppress(OSError):
            while (received := self.socket.recvfrom(4096))[1]:
                message, peer = received
                reply, delay = self.answer(message, 512)
                if reply and delay:
                    threading.Timer(delay, self.send, [reply, peer]).start()
                elif reply:
                    self.send(reply, peer)

    def send(self, reply, peer):
        with contextlib.suppress(OSError):
            self.socket.sendto(reply, peer)

    def listen_on_tcp(self, internet):
        def serve(connection):
            while length := wire.read_exactly(connection, 2):
                message = wire.read_exactly(connection, int.from_bytes(length, "big"))
                reply, _ = self.answer(message, 65535)
                connection.sendall(struct.pack(">H", len(reply)) + reply)
        return origins.Listener(internet, serve, 53)

    def record(self, kind, data):
        return struct.pack(">3HIH", 0xc00c, kind, 1, self.ttl, len(data)) + data

    def answer(self, message, most):
        """Returns the reply, or None if there is none, and the seconds to wait before sending."""
        labels, end = [], 12
        while message[end]:
            labels.append(message[end + 1:end + 1 + message[end]].decode("latin-1").lower())
            end += 1 + message[end]
        name, (kind,) = ".".join(labels), struct.unpack(">H", message[end + 1:end + 3])
        self.asked.append(name)
        self.messages.append(message)
        addresses = self.zone.get(name, [network.PUBLIC] if "." in name else [])
        delay = self.delays.get(kind, 0)
        if addresses is None or delay is None:
            return None, 0
        family = {A: socket.AF_INET, AAAA: socket.AF_INET6}.get(kind)
        records = [self.record(kind, socket.inet_pton(family, address)) for address in addresses
                   if family and (":" in address) == (kind == AAAA)]
        records += [self.record(kind, data) for data in self.records.get((name, kind), [])]
        additional = ([self.record(A, socket.inet_aton(network.PUBLIC))]
                      if (name, kind) in self.records else [])
        flags = 0x8180 | (NO_ERROR if addresses else NO_SUCH_NAME)
        if end + 5 + sum(map(len, records + additional)) > most and not family:
            flags, records, additional = flags | TRUNCATED, [], []
        header = struct.pack(">5H", flags, 1, len(records), 0, len(additional))
        return message[:2] + header + message[12:end + 5] + b"".join(records + additional), delay
