"""What 1,000 idle sandboxes cost one server, each with a policy of its own."""
import pathlib
import statistics
import time

from lab.lab import Lab

COUNT, SAMPLE = 1000, 20
MAX_KIB, MAX_SLOWDOWN = 100, 2


def proportional_kib(pids: list[int]) -> int:
    return sum(int(line.split()[1]) for pid in pids
               for line in pathlib.Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
               if line.startswith("Pss:"))


def measure(lab: Lab) -> bool:
    server = lab.root_server()
    pids = [server.process.pid, server.proxy_pid]
    before, times = proportional_kib(pids), []
    for number in range(COUNT):
        start = time.perf_counter()
        answer = server.ask({"command": "create", "name": f"box{number}",
                             "policy": {"allow": ["preset:pypi", f"host{number}.test"]}})
        times.append((time.perf_counter() - start) * 1000)
        assert answer["ok"], answer
    each = (proportional_kib(pids) - before) / COUNT
    assert server.inside("/run/netns/box999").get("http://host999.test/")[0].status == 200
    first, last = statistics.median(times[:SAMPLE]), statistics.median(times[-SAMPLE:])
    print(f"memory of each: {each:.1f} KiB (target: at most {MAX_KIB})")
    print(f"creating the first {SAMPLE}: {first:.1f} ms; the last: {last:.1f} ms; "
          f"{last / first:.2f} times as long (target: at most {MAX_SLOWDOWN})")
    return each <= MAX_KIB and last <= MAX_SLOWDOWN * first
