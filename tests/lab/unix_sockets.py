"""Clients and servers on Unix sockets. Tests also run this file inside a sandbox.

There it reads lines of the form `VERB PATH`, and answers each with `ok` or the name of an errno.
"""
import ctypes
import errno
import os
import pathlib
import socket
import struct
import subprocess
import sys
import threading

LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_DUMPABLE = 4
DATAGRAM_VERBS = ("sendto", "sendmsg", "sendmmsg", "connect-datagram")


def serve(path, kind=socket.SOCK_STREAM):
    path = pathlib.Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    server = socket.socket(socket.AF_UNIX, kind | socket.SOCK_NONBLOCK)
    server.bind(str(path))
    if kind != socket.SOCK_DGRAM:
        server.listen(1000)
    path.chmod(0o777)
    return server


def open_socket(method, path):
    """Returns a stream socket on which only `method`, "bind" or "connect", has been called."""
    result = socket.socket(socket.AF_UNIX)
    getattr(result, method)(path)
    return result


def sendmmsg(client, paths):
    names = [ctypes.create_string_buffer(struct.pack("H", socket.AF_UNIX) + os.fsencode(path))
             for path in paths]
    messages = b"".join(struct.pack("PIPNPNi0PI0P", ctypes.addressof(name), len(name), *[0] * 6)
                        for name in names)
    if LIBC.sendmmsg(client.fileno(), messages, len(names), 0) < 0:
        raise OSError(ctypes.get_errno(), "sendmmsg")


def obey(verb, path, servers):
    kind = socket.SOCK_DGRAM if verb in DATAGRAM_VERBS else socket.SOCK_STREAM
    with socket.socket(socket.AF_UNIX, kind) as client:
        {"connect": lambda: client.connect(path),
         "connect-datagram": lambda: client.connect(path),
         "connect-by-descriptor": lambda: client.connect(
             f"/dev/fd/{os.open(os.path.dirname(path), os.O_PATH)}/{os.path.basename(path)}"),
         "sendto": lambda: client.sendto(b"x", path),
         "sendmsg": lambda: client.sendmsg([b"x"], [], 0, path),
         "sendmmsg": lambda: sendmmsg(client, path.split(",")),
         "serve": lambda: servers.append(serve(path)),
         "serve-datagrams": lambda: servers.append(serve(path, socket.SOCK_DGRAM)),
         "bind": lambda: servers.append(open_socket("bind", path)),
         "listen": lambda: servers[-1].listen(),
         "stay-connected": lambda: servers.append(open_socket("connect", path)),
         "close": lambda: servers.pop().close(),
         "chdir": lambda: os.chdir(path),
         "undumpable": lambda: LIBC.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)}[verb]()


def main():
    servers = []
    print("ok", flush=True)
    for line in sys.stdin:
        verb, _, path = line.rstrip("\n").partition(" ")
        try:
            obey(verb, path, servers)
            print("ok", flush=True)
        except OSError as error:
            print(errno.errorcode[error.errno], flush=True)


class Client:
    """Runs this file under the command `words`. Calling the object sends it one line."""

    def __init__(self, lab, words, root=False):
        program = lab.write("unix_sockets.py", pathlib.Path(__file__).read_text())
        self.errors = None
        self.process = subprocess.Popen(
            [*([] if root else lab.as_user), *map(str, words), "/usr/bin/python3", "-IS", program],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
            **lab.options())
        lab.sandboxes.append(self)
        assert self.process.stdout.readline() == "ok\n", self.finish()

    def __call__(self, verb, path=""):
        print(verb, path, file=self.process.stdin, flush=True)
        return self.process.stdout.readline().strip()

    def finish(self):
        """Returns what was written to standard error."""
        from .sandbox import check_for_faults
        if self.errors is None:
            self.errors = self.process.communicate(timeout=20)[1]
            check_for_faults(self.errors)
        return self.errors


if __name__ == "__main__":
    # A second thread makes the calls, so that the thread id differs from the process id.
    threading.Thread(target=main).start()
