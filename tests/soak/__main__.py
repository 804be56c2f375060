import argparse
import pathlib
import re
import resource
import sys
import time
from typing import NamedTuple

from lab.lab import Lab

from . import faults
from .evidence import Evidence, identify
from .gateway import Gateway, Usage
from .load import Load
from .origins import Origins

# Proxies are killed in the first round. The last proxy lives through the others, and its heap has
# its shape by the end of the round WARM.
ROUNDS, WARM = 5, 3
MAX_GROWTH = 1.1
# Each tunnel has a new name, so the cache of lookups is still filling.
LOOK_UP_KIB = 2
MAX_KEPT = 0.25  # of the memory at a peak
EXPECTED_ENDS = {"client-closed", "origin-closed", "bad-response", "timeout", "revoked"}


class Round(NamedTuple):
    connections: int
    peak: Usage
    proxy: Usage
    manager: Usage
    names: int  # that have been looked up so far


class Verdict:
    def __init__(self) -> None:
        self.misses = 0

    def hold(self, is_met: object, text: str) -> None:
        print("ok  " if is_met else "MISS", text, flush=True)
        self.misses += not is_met


def play(load: Load, requests: int, connections: int) -> list[Round]:
    rounds = []
    print("                            proxy at the peak   proxy at rest  manager at rest\n"
          "round  answered  connections       KiB    fds      KiB    fds       KiB    fds")
    for number in range(1, ROUNDS + 1):
        goal = requests * (number - 1) // (ROUNDS - 1)
        peak = load.play_round(goal, connections, kills=number == 1)
        rounds.append(Round(*peak, *load.gateway.rest(), len(set(load.gateway.lab.dns.asked))))
        print(f"{number:5} {len(load.answered):9} {peak[0]:12} ",
              *(f"{usage.kib:8} {usage.descriptors:6}" for usage in rounds[-1][1:4]), flush=True)
        if load.failures:
            break
    return rounds


def judge_usage(verdict: Verdict, rounds: list[Round], workers: int, is_sanitized: bool) -> None:
    lives = {"proxy": [one.proxy for one in rounds[WARM - 1:]],
             "manager": [one.manager for one in rounds]}
    for name, usages in lives.items():
        counts = sorted({usage.descriptors for usage in usages})
        spare = 2 * workers if name == "proxy" else 0  # a worker may or may not keep a pipe
        verdict.hold(counts[-1] - counts[0] <= spare,
                     f"descriptors of the {name} at rest: {counts}")
        first, last = usages[0].kib, usages[-1].kib
        names = rounds[-1].names - rounds[WARM - 1].names if name == "proxy" else 0
        most = round(first * MAX_GROWTH) + names * LOOK_UP_KIB
        if not is_sanitized:
            verdict.hold(last <= most, f"memory of the {name} at rest: from {first} to {last} KiB "
                                       f"(at most {most}, with {names} new lookups)")
    if is_sanitized:
        print("     memory is not judged, since a sanitizer has its own allocator")
        return
    kept = max(one.proxy.kib / one.peak.kib for one in rounds[1:])
    verdict.hold(kept <= MAX_KEPT,
                 f"memory kept after a peak: {kept:.0%} (at most {MAX_KEPT:.0%})")


def judge_processes(verdict: Verdict, gateway: Gateway) -> None:
    restarts = gateway.metric("proxy_restarts_total")
    verdict.hold(restarts == gateway.kills > 0, f"{restarts} restarts for {gateway.kills} kills")
    gateway.server.process.terminate()
    status = gateway.server.process.wait(60)
    usual = r"postern: (listening on|reloaded the|stopped;|the proxy died \(Killed\))"
    # A sandbox that was being opened at a kill is closed until the next proxy starts.
    errors = re.sub(r"(.* is closed: .*proxy.*\n)+(?=.*the proxy died)", "", gateway.server.errors)
    unusual = [line for line in errors.splitlines() if not re.match(usual, line)]
    verdict.hold(status == 0 and not unusual, "\n".join(
        [f"exit status {status}, and {len(unusual)} unexpected lines on standard error",
         *unusual[:400]]))


def judge_log(verdict: Verdict, load: Load) -> None:
    gateway = load.gateway
    evidence, seen = Evidence(gateway.logs()), list(load.origins.stop())
    unlogged = [request for request in seen if identify(*request) not in evidence.allowed]
    verdict.hold(not unlogged, f"the origins saw {len(seen)} requests, of which the log lacks "
                               f"{len(unlogged)} {unlogged[:5] or ''}")
    unseen = set(load.answered) - {path for _, path in seen}
    verdict.hold(not unseen, f"{len(unseen)} answered requests are unknown to the origins")
    verdict.hold(not evidence.unended and not evidence.events["lost"],
                 f"{len(evidence.unended)} decisions of the last proxy have no end, and "
                 f"{evidence.events['lost']} records tell of a loss")
    verdict.hold(evidence.torn_lines <= gateway.kills, f"{evidence.torn_lines} torn lines")
    verdict.hold(EXPECTED_ENDS <= evidence.ends.keys(), "the faults show in the log's ends: "
                 + ", ".join(f"{count} {reason}" for reason, count in evidence.ends.most_common()))
    head = re.findall(r"head is (\w+)", gateway.server.errors)
    result = gateway.lab.execute(["postern", "log", "verify", "--head", "".join(head),
                                  *map(str, gateway.logs())], root=True, timeout=1200)
    verdict.hold(result.status == 0,
                 f"log verify exits with {result.status}, over {evidence.events.total()} records "
                 f"in {len(gateway.logs())} files" + (f"\n{result}" if result.status else ""))


def main() -> int:
    parser = argparse.ArgumentParser("./dev soak", description="See docs/soak.md.")
    for name, default in ("requests", 1000000), ("connections", 5000), ("workers", 4), ("seed", 1):
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{default} by default")
    options = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    lab, verdict, start = Lab(), Verdict(), time.monotonic()
    if not lab.has_users:
        parser.error("it needs real root")
    origins = Origins(lab)
    gateway = Gateway(lab, origins, options.workers)
    if gateway.metric("client_connections_max") < options.connections * 1.25:
        parser.error(f"{most} descriptors are too few for {options.connections} connections")
    load = Load(gateway, origins, options.seed)
    try:
        rounds = play(load, options.requests, options.connections)
    except BaseException:
        print(gateway.server.errors[-8000:], *load.failures[:10], sep="\n", file=sys.stderr)
        raise

    print(f"In {time.monotonic() - start:.0f} s:", f"{gateway.reloads} reloads",
          *(f"{count} {what}" for what, count in load.counts.most_common()), sep="\n     ")
    verdict.hold(len(load.answered) >= options.requests and not load.failures, "\n".join(
        [f"{len(load.answered)} requests were answered rightly, and {len(load.failures)} failed "
         "without cause", *load.failures[:10]]))
    absent = [name for name in [*faults.NAMES.values(), "named sandboxes"] if not load.counts[name]]
    verdict.hold(not absent, f"{len(absent)} kinds of fault never happened {absent or ''}")
    fewest = min(one.connections for one in rounds)
    verdict.hold(fewest >= options.connections, f"{fewest} connections at once at the lowest peak")
    if len(rounds) == ROUNDS:
        is_sanitized = re.search(rb"__[at]san_init", pathlib.Path(lab.postern).read_bytes())
        judge_usage(verdict, rounds, options.workers, bool(is_sanitized))
    judge_processes(verdict, gateway)
    judge_log(verdict, load)
    return 1 if verdict.misses else 0


sys.exit(main())
