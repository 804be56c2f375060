"""Sends a request through postern or Squid, and classifies the result so that they compare."""
import collections
import socket
import ssl

from . import wire

# For CONNECT, `path` is requested inside the tunnel. `name` is the SNI, if it differs from `host`.
Case = collections.namedtuple("Case", "method host port path fields source listener name",
                              defaults=("/", "", "127.0.0.1", 3128, None))

TRUSTING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TRUSTING.check_hostname, TRUSTING.verify_mode = False, ssl.CERT_NONE


def verdict(status):
    return {200: "passed", 403: "refused", 500: "failed", 502: "failed",
            503: "failed"}.get(status, status)


def go_through_tunnel(connection, case):
    name, way = case.name or case.host, "tunnelled"
    if case.port in (443, 8443):
        connection = TRUSTING.wrap_socket(connection, server_hostname=name.strip("[]").rstrip("."))
        way = "tunnelled" if b"lab root" in connection.getpeercert(True) else "bumped"
    with connection:
        connection.sendall(wire.request(case.path, f"{name}:{case.port}", "GET", case.fields))
        status = wire.read_head(connection).status
    return way if status == 200 else verdict(status) if status else "refused"


def outcome(case, accelerated=False):
    proxy = "::1" if ":" in case.source else "127.0.0.1"
    authority = f"{case.host}:{case.port}".removesuffix(":80" if case.method != "CONNECT" else "")
    target = (authority if case.method == "CONNECT" else case.path if accelerated
              else f"http://{authority}{case.path}")
    fields = case.fields + ("Content-Length: 0\r\n" if case.method in ("POST", "PUT") else "")
    with socket.create_connection((proxy, case.listener), 20, (case.source, 0)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(wire.request(target, authority, case.method, fields))
        try:
            status = wire.read_head(connection).status
            if case.method == "CONNECT" and status == 200:
                return go_through_tunnel(connection, case)
            return verdict(status) if status else "refused"
        except (ssl.SSLError, ConnectionError):
            return "refused"
