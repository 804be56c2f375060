"""The CA's key is in the signer's memory and nowhere else, and handshakes wait for the signer."""
import os
import pathlib
import re
import signal
import ssl
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lab.sandbox import children_of, status_of, wait_for

LARGEST_MAPPING = 128 << 20  # only a sanitizer's shadow memory and reserved space are larger


def signer_of(owner):
    pid, = (pid for pid in children_of(owner.process.pid)
            if status_of(pid)["Name"] == "postern-signer")
    return pid


def writable_memory(pid):
    """Yields the content of each mapping that a key could have been written to."""
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in pathlib.Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(number, 16) for number in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start < LARGEST_MAPPING:
                yield os.pread(memory.fileno(), end - start, start)


def forms_of(number):
    """As DER has it, and as OpenSSL's BIGNUM has it."""
    return [number.to_bytes(32, "big"), number.to_bytes(32, "little")]


def holders(owner, forms):
    """The names of the manager and its children that have one of these in memory."""
    return [status_of(pid)["Name"] for pid in [owner.process.pid, *children_of(owner.process.pid)]
            if any(form in part for part in writable_memory(pid) for form in forms)]


def fetch(lab, authority, host="a.test"):
    return lab.execute(f"curl -sS -x 127.0.0.1:3128 --cacert {authority} https://{host}/").out


@pytest.mark.parametrize("squid_files", [None, "own/ca.pem tls-key=own/ca.key", "both.pem"])
def test_under_serve_only_the_signer_has_the_key(lab, real_root, squid_files):
    folder = "own" if squid_files else "state"
    if squid_files:
        certificate = lab.execute("postern ca --state own").out
        lab.write("both.pem", (lab.home / "own/ca.key").read_text() + certificate)
        server = lab.server("--squid-conf", lab.write("conf", f"""
            http_port 3128 ssl-bump tls-cert={squid_files}
            http_access allow all
            ssl_bump bump all"""))
    else:
        server = lab.server("--allow", "a.test", "--inspect-all")
    pem = (lab.home / folder / "ca.key").read_bytes()
    key = serialization.load_pem_private_key(pem, None)
    forms = [*forms_of(key.private_numbers().private_value), pem.splitlines()[1]]

    def check():
        assert fetch(lab, f"{folder}/ca.pem") == "hello from a.test\n"
        assert holders(server, forms) == ["postern-signer"]

    check()
    assert lab.execute("postern reload --control control.sock").status == 0
    check()
    os.kill(server.proxy_pid, signal.SIGKILL)
    wait_for(lambda: "starting another" in server.errors)
    check()


def find_private_number(pid, public_key):
    """Tries each aligned piece of memory that looks random as the BIGNUM of the private key."""
    for part in writable_memory(pid):
        # A key has such a run of bytes unless four or more of its bytes are zero.
        for run in re.finditer(rb"[^\0]{8,}", part):
            for offset in range(max(run.start() - 24, 0) & ~15, run.end(), 16):
                piece = part[offset:offset + 32]
                number = int.from_bytes(piece, "little")
                if len(set(piece)) > 20 and not piece.isascii() and number >> 224 < 0xffffffff:
                    key = ec.derive_private_key(number, ec.SECP256R1())
                    if key.public_key().public_numbers() == public_key.public_numbers():
                        return number
    pytest.fail("the signer does not have the key")


def test_under_run_only_the_signer_has_the_key(lab, real_root):
    box = lab.sandbox("--allow", "a.test", "--inspect-all")
    box.tls(box.tunnel("a.test", 443), "a.test")
    certificates = [x509.load_der_x509_certificate(der) for der in box.context.get_ca_certs(True)]
    own, = (one for one in certificates if "postern run" in one.subject.rfc4514_string())
    number = find_private_number(signer_of(box), own.public_key())
    assert holders(box, forms_of(number)) == ["postern-signer"]


def start_handshake(server, host, source="127.0.0.1"):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(server.lab.home / "state/ca.pem")
    connection = context.wrap_socket(server.tunnel(host, 443, source=source), server_hostname=host,
                                     do_handshake_on_connect=False)
    server.sockets.append(connection)
    connection.setblocking(False)
    with pytest.raises(ssl.SSLWantReadError):
        connection.do_handshake()
    connection.settimeout(20)
    return connection


def test_handshakes_wait_for_the_signer_and_share_a_certificate(lab):
    server = lab.server("--allow", "a.test", "--inspect-all", "--workers", "1")
    os.kill(signer_of(server), signal.SIGSTOP)
    leaving, *waiting = (start_handshake(server, "a.test") for _ in range(10))
    leaving.close()
    assert server.get("http://a.test/").status == 200
    os.kill(signer_of(server), signal.SIGCONT)
    for connection in waiting:
        connection.do_handshake()
    assert len({connection.getpeercert()["serialNumber"] for connection in waiting}) == 1
    assert server.finish() == 0


def test_one_clients_many_names_do_not_hold_up_anothers(lab):
    server = lab.server("--allow", ".a.test", "--inspect-all", "--workers", "1")
    os.kill(signer_of(server), signal.SIGSTOP)
    many = [start_handshake(server, f"n{number}.a.test") for number in range(60)]
    other = start_handshake(server, "a.test", source="127.0.0.2")
    time.sleep(0.2)  # for the proxy to read the last ClientHello
    # A client that hangs up is logged when its certificate has come, which shows the order.
    for connection in *many, other:
        connection.close()
    os.kill(signer_of(server), signal.SIGCONT)
    wait_for(lambda: len(server.log().find(reason="client-tls")) == 61)
    hosts = [record["host"] for record in server.log().find(reason="client-tls")]
    assert hosts.index("a.test") < 30


def test_a_signer_that_has_died_is_replaced(lab):
    server = lab.server("--allow", "a.test", "--inspect-all")
    os.kill(signer_of(server), signal.SIGKILL)
    assert fetch(lab, "state/ca.pem") == ""
    assert fetch(lab, "state/ca.pem") == "hello from a.test\n"
    assert "lost its signer" in server.errors


def test_the_signer_is_confined(lab):
    signer = signer_of(lab.server())
    wait_for(lambda: status_of(signer)["Seccomp"] == "2")
    assert lab.execute(f"cat /proc/{signer}/maps").status != 0


def test_a_reload_cannot_change_the_certificate_of_a_squid_conf(lab):
    for state in "own", "other":
        lab.execute(f"postern ca --state {state}")
    lab.server("--squid-conf", lab.write("conf", """
        http_port 3128 ssl-bump tls-cert=own/ca.pem tls-key=own/ca.key
        ssl_bump bump all"""))
    for name in "ca.pem", "ca.key":
        os.rename(lab.home / "other" / name, lab.home / "own" / name)
    assert "takes a restart" in lab.execute("postern reload --control control.sock").err
    os.unlink(lab.home / "own/ca.key")
    assert "cannot read own/ca.key" in lab.execute("postern squid -k parse -f conf").err
