"""One client floods a gateway that has 192 MiB, while another makes a request now and then."""
import functools
import gzip
import json
import multiprocessing
import multiprocessing.synchronize
import os
import statistics
import time
from collections.abc import Callable

from lab import floods, network, wire
from lab.lab import Lab
from lab.registries import NPM
from lab.sandbox import status_of

from .bodies import MB, SHAPES, filled
from .contenders import start_peer

MIB = 1 << 20
CAP, LOG_DISK, MAX_MS, SECONDS = 192 * MIB, 64 * MIB, 50, 10
FLOODED_PORT, QUIET_PORT = 9443, 9444
JUDGED = {"host": "a.test", "ports": [FLOODED_PORT], "paths": ["/judged"]}
POLICY = json.dumps({
    "allow": [{"host": "a.test", "ports": [80, 443, FLOODED_PORT, QUIET_PORT],
               "paths": ["/open/**"]}, JUDGED,
              {**JUDGED, "paths": ["/repo/**"], "git": "push", "refs": ["refs/**/agent/*"]}],
    "deny": [{**JUDGED, "json": {"/input": ["*secret*", "*private key*"]}}],
    "packages": {"npm": {"registry": NPM}}})
LARGE = 32 * MB


@functools.cache
def large_bodies() -> list[bytes]:
    """Each is the slowest input for some part of the reader."""
    keys = b"{" + b",".join(b'"%d":0' % number for number in range(99000)) + b"}"
    string = b'"' + b"t\\n" * (LARGE // 6) + b'"'
    return [SHAPES["chat"](LARGE), b"{}".center(LARGE), filled(string)(LARGE), filled(keys)(LARGE),
            filled(b"0.1")(LARGE // 8)]


@functools.cache
def bomb(coding: str) -> bytes:
    if coding == "gzip":
        return gzip.compress(b"a" * (4 * LARGE))
    # A frame with a 32 MiB window, whose blocks each repeat one byte 131,072 times (RFC 8878).
    return bytes.fromhex("28b52ffd0078") + b"\x02\x00\x10a" * 1000


def send_large_bodies(client: floods.Flooder) -> None:
    """One at a time, they all fit into the client's memory. Then they come at once."""
    fields = "Content-Type: application/json\r\n"
    statuses = [status for body in large_bodies()
                for status in client.bodies([body], "/judged", fields, FLOODED_PORT)]
    assert statuses == [200] * len(large_bodies()), statuses
    client.bodies(large_bodies(), "/judged", fields, FLOODED_PORT)


def send_bombs(client: floods.Flooder) -> None:
    for coding in "gzip", "zstd":
        fields = f"Content-Type: application/json\r\nContent-Encoding: {coding}\r\n"
        for count in 1, 30:
            statuses = client.bodies([bomb(coding)] * count, "/judged", fields, FLOODED_PORT)
            assert {403, 429} & set(statuses) and 200 not in statuses, statuses


def send_many_refs(client: floods.Flooder) -> None:
    line = b"0" * 40 + b" " + b"1" * 40 + " refs/é/agent/".encode() + b"agents"
    push = (b"%04x" % (len(line) + 4) + line) * 10000 + b"0000"
    assert 200 in client.bodies([push] * 30, "/repo/git-receive-pack", port=FLOODED_PORT)


Flood = Callable[[floods.Flooder], object]
FLOODS: dict[str, Flood] = {
    "none": lambda client: time.sleep(1),
    "refused streams": lambda client: client.refused_streams(),
    "reset streams": lambda client: client.refused_streams(reset=True),
    "unfinished heads": lambda client: client.unfinished_heads(),
    "unread downloads": lambda client: client.unread_downloads(port=FLOODED_PORT),
    "large indexes": lambda client: client.indexes(),
    "long paths": lambda client: client.long_paths(20000, f"https://a.test:{FLOODED_PORT}/open/"),
    "large bodies": send_large_bodies,
    "compression bombs": send_bombs,
    "many refs": send_many_refs,
}


def start_origin(lab: Lab, port: int) -> None:
    """Each client has an nginx of its own, so that only postern is shared."""
    lab.authority.context("a.test")
    certificate = lab.authority.files["a.test", 7]
    temporary = "".join(f"{kind}_temp_path {lab.home};"
                        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    with network.inside(lab.internet):
        start_peer(lab, "nginx -e stderr -c", f"""
            daemon off; master_process off; pid {lab.home}/{port}.pid;
            events {{ worker_connections 8000; }}
            http {{ access_log off; log_not_found off; keepalive_requests 100000000; {temporary}
                server {{ listen {port} ssl backlog=4096; root {lab.home};
                    location ~ ^/(open/small|judged|repo) {{ return 200 ok; }}
                    client_max_body_size 0;
                    location / {{ try_files /large =404; }}
                    ssl_certificate {certificate}; ssl_certificate_key {certificate}; }} }}""",
                   port)


def ask_now_and_then(roots: str, stop: multiprocessing.synchronize.Event,
                     results: "multiprocessing.Queue[list[float]]") -> None:
    """A new inspected connection each time. A failure counts as an endless wait."""
    client, waits = floods.Flooder("127.0.0.1", roots), []
    while not stop.wait(0.01):
        start = time.perf_counter()
        try:
            connection = client.secure("a.test", QUIET_PORT, "http/1.1")
            connection.sendall(wire.request("/open/small", f"a.test:{QUIET_PORT}"))
            is_served = connection.recv(4096).startswith(b"HTTP/1.1 200")
        except OSError:
            is_served = False
        waits.append((time.perf_counter() - start) * 1000 if is_served else float("inf"))
        client.close()
    results.put(waits)


def measure_flood(lab: Lab, name: str, flood: Flood) -> bool:
    (lab.home / "disk/log").unlink(missing_ok=True)
    server = lab.server("--audit", "disk/log", policy=POLICY, prefix=["prlimit", f"--data={CAP}"])
    roots, stop = lab.execute("postern ca --state state").out, multiprocessing.Event()
    results: "multiprocessing.Queue[list[float]]" = multiprocessing.Queue()
    neighbour = multiprocessing.Process(target=ask_now_and_then, args=(roots, stop, results),
                                        daemon=True)
    neighbour.start()
    client, end = floods.Flooder("127.0.0.2", roots), time.monotonic() + SECONDS
    while time.monotonic() < end:
        flood(client)
        time.sleep(1)
        client.close()
    stop.set()
    waits = sorted(results.get())
    neighbour.join()
    percentile, failures = waits[len(waits) * 99 // 100], waits.count(float("inf"))
    peak = int(status_of(server.proxy_pid)["VmHWM"].split()[0]) // 1024
    crashes = int(server.metrics()["postern_proxy_restarts_total"])
    server.finish()
    print(f"{name:18} {peak:8} {crashes:7} {os.path.getsize(lab.home / 'disk/log') // MIB:7} "
          f"{len(waits):8} {failures:6} {statistics.median(waits):9.1f} {percentile:6.1f}",
          flush=True)
    return not crashes and not failures and percentile < MAX_MS


def measure(lab: Lab) -> bool:
    document = floods.npm_document(100000)
    lab.web.site = lambda seen: (200, {"Content-Encoding": "gzip"}, document)
    lab.write("large", os.urandom(MIB))
    for port in FLOODED_PORT, QUIET_PORT:
        start_origin(lab, port)
    network.shell(f"mkdir {lab.home}/disk; "
                  f"mount -t tmpfs -o size={LOG_DISK},mode=777 disk {lab.home}/disk")
    print(f"target: no crash, no failure, and a 99th percentile under {MAX_MS} ms\n"
          "flood              peak MiB crashes log MiB requests failed median ms p99 ms")
    is_met = all([measure_flood(lab, name, flood) for name, flood in FLOODS.items()
                  if os.environ.get("WORKLOAD", "") in name])
    network.shell(f"umount {lab.home}/disk")
    return is_met
