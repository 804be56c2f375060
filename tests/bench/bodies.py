"""What it costs to judge a body, against the same inspected request under a rule without `json`."""
import dataclasses
import json
import os
import socket
import ssl
import statistics
import threading
import time
from collections.abc import Callable

from lab import json_bodies, wire
from lab.lab import Lab

from .contenders import HOST, Contender, Daemon

MB = 1000 * 1000
ROUNDS = int(os.environ.get("ROUNDS", 5))
MAX_ADDED_MS, MAX_GROWTH, MAX_EVENT_DELAY_MS, MAX_ELSEWHERE = 5, 1.5, 0.5, 1.1
POINTERS = {"/model": ["small-*"], "/tools/*/type": ["function"]}
EVENT = b"data: {}\n\n"


def chat(size: int) -> bytes:
    return json_bodies.encode(json_bodies.chat(size - 2000))


def filled(item: bytes) -> Callable[[int], bytes]:
    return lambda size: (b'{"model":"small-1","input":[' +
                         b",".join([item] * ((size - 30) // (len(item) + 1))) + b"]}")


SHAPES = {"chat": chat, "small objects": filled(b'{"id":12,"ok":true,"tags":["a","b"]}'),
          "single digits": filled(b"1")}


class Origin:
    """Reads a whole body, and answers with an event. It ends the response only when told to."""

    def __init__(self, lab: Lab):
        self.port = lab.origin(self.serve, tls=True).port
        self.sent_at, self.may_end = 0.0, threading.Semaphore(0)

    def serve(self, connection: ssl.SSLSocket) -> None:
        room = memoryview(bytearray(32 * MB))
        with connection.makefile("rb") as stream:
            while stream.readline():
                for line in iter(stream.readline, b"\r\n"):
                    if line.lower().startswith(b"content-length:"):
                        length = int(line.split(b":")[1])
                stream.readinto(room[:length])
                self.sent_at = time.perf_counter()
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n"
                                   b"Transfer-Encoding: chunked\r\n\r\na\r\n" + EVENT + b"\r\n")
                self.may_end.acquire()
                connection.sendall(b"0\r\n\r\n")


@dataclasses.dataclass
class Cost:
    """In milliseconds."""
    wait: float  # from the request's first byte to the first event
    cpu: float
    event: float  # from when the origin sent the first event


class Route:
    """A server with one worker, and an inspected connection through it."""

    def __init__(self, lab: Lab, origin: Origin, port: int, keys: dict[str, object],
                 others: list[dict[str, object]]):
        rule: dict[str, object] = {"host": HOST, "ports": origin.port, "methods": "POST", **keys}
        policy = lab.write(f"{port}.yaml", json.dumps({"allow": [rule, *others]}))
        daemon = Daemon(lab, [*lab.as_user, lab.postern, "serve", "--policy", policy, "--workers",
                              "1", "--listen", f"127.0.0.1:{port}", "--state", str(port),
                              "--control", f"{port}.sock"], port)
        self.origin, self.port = origin, port
        self.server = Contender("postern", [daemon.process.pid], {})
        self.context = ssl.create_default_context(
            cadata=lab.execute(f"postern ca --state {port}").out)

    def connect(self) -> ssl.SSLSocket:
        connection = socket.create_connection(("127.0.0.1", self.port), 60)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(wire.request(f"{HOST}:{self.origin.port}", HOST, "CONNECT"))
        assert wire.read_head(connection).status == 200
        return self.context.wrap_socket(connection, server_hostname=HOST)

    def ask(self, connection: ssl.SSLSocket, request: bytes) -> tuple[float, float]:
        start, response = time.perf_counter(), b""
        connection.sendall(request)
        while EVENT not in response:
            response += (more := connection.recv(4096))
            assert more and response.startswith(b"HTTP/1.1 200"), response
        end = time.perf_counter()
        delay = end - self.origin.sent_at
        self.origin.may_end.release()
        while not response.endswith(b"0\r\n\r\n"):
            response += (more := connection.recv(4096))
            assert more, response
        return (end - start) * 1000, delay * 1000

    def measure(self, body: bytes, count: int) -> Cost:
        fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        request = wire.request("/v1/messages", f"{HOST}:{self.origin.port}", "POST", fields) + body
        with self.connect() as connection:
            self.ask(connection, request)
            before = self.server.cpu_seconds()
            waits, delays = zip(*[self.ask(connection, request) for _ in range(count)])
            cpu = (self.server.cpu_seconds() - before) * 1000 / count
        return Cost(statistics.median(waits), cpu, statistics.median(delays))


def compare(routes: list[Route], body: bytes, count: int) -> list[Cost]:
    """The routes take turns, also at going first. Returns the medians of each one's rounds."""
    rounds: dict[Route, list[Cost]] = {route: [] for route in routes}
    for number in range(ROUNDS):
        for route in routes[::-1] if number % 2 else routes:
            rounds[route].append(route.measure(body, count))
    return [Cost(statistics.median(cost.wait for cost in costs),
                 statistics.median(cost.cpu for cost in costs),
                 statistics.median(cost.event for cost in costs)) for costs in rounds.values()]


def measure_shape(routes: list[Route], name: str) -> bool:
    is_met, first = True, 0.0
    for megabytes in 1, 4, 32:
        plain, judged = compare(routes, SHAPES[name](megabytes * MB), max(2, 32 // megabytes))
        first = first or judged.cpu
        growth = judged.cpu / megabytes / first
        print(f"{name:14} {megabytes:3} {plain.wait:9.1f} {judged.wait - plain.wait:8.1f} "
              f"{plain.cpu:8.1f} {judged.cpu - plain.cpu:9.1f} {growth:6.2f} {plain.event:9.2f} "
              f"{judged.event - plain.event:8.2f}", flush=True)
        is_met &= growth <= MAX_GROWTH
        if megabytes == 1:
            is_met &= (max(judged.wait - plain.wait, judged.cpu - plain.cpu) <= MAX_ADDED_MS and
                       judged.event - plain.event <= MAX_EVENT_DELAY_MS)
    return is_met


def measure_elsewhere(routes: list[Route], size: int, count: int) -> bool:
    plain, beside = compare(routes, chat(size), count)
    print(f"{size // 1000:4} kB: {beside.cpu:.3f} ms of CPU against {plain.cpu:.3f}, "
          f"{beside.cpu / plain.cpu:.2f} times", flush=True)
    return beside.cpu <= MAX_ELSEWHERE * plain.cpu


def measure(lab: Lab) -> bool:
    origin = Origin(lab)
    routes = [Route(lab, origin, 3001, {}, []), Route(lab, origin, 3002, {"json": POINTERS}, [])]
    print(f"targets: at 1 MB, at most {MAX_ADDED_MS} ms added to the request and "
          f"{MAX_EVENT_DELAY_MS} to the first event; growth of CPU per MB at most {MAX_GROWTH}\n"
          "body            MB  plain ms    added   CPU ms     added growth  event ms    added")
    results = [measure_shape(routes, name) for name in SHAPES
               if os.environ.get("WORKLOAD", "") in name]
    print(f"target: with body rules for 100 other hosts, at most {MAX_ELSEWHERE} times the CPU")
    others: list[dict[str, object]] = [{"host": f"api{number}.test", "json": POINTERS}
                                       for number in range(100)]
    routes = [Route(lab, origin, 3003, {}, []), Route(lab, origin, 3004, {}, others)]
    results += [measure_elsewhere(routes, size, count)
                for size, count in ((2000, 2000), (MB, 100))]
    return all(results)
