"""What reading a million records costs, and that memory does not grow with their number."""
import pathlib
import tempfile
import time

from lab.lab import Lab
from lab.log_builder import LogBuilder

COUNT = 1000000
MAX_SECONDS, MAX_MIB, MAX_GROWTH = 5, 32, 1.25
COMMANDS = ["log show", "log show --json", "log verify", "log report", "log report --html",
            "log packages", "log suggest", "check --allow '*' --replay"]


def write_log(path: pathlib.Path, count: int) -> None:
    """Requests and tunnels to 2,000 hosts; a tenth are refused, and some are packages."""
    builder = LogBuilder(pace=0.05)
    with path.open("w") as file:
        for number in range(count):
            host = f"host{number % 2000}.test"
            if number % 10 == 0:
                builder.tunnel(host, "deny")
            elif number % 10 == 1:
                builder.package(f"pkg:pypi/package{number % 10000}@1.0")
            elif number % 10 == 2:
                builder.tunnel(host, rule="policy.yaml:3", address="192.175.48.1", down=number)
            else:
                builder.request(host, f"/v1/items/{number}", rule="policy.yaml:2",
                                address="192.175.48.1", down=number)
            file.write(builder.take())
            if builder.seq >= count:
                break


def cost(lab: Lab, command: str, path: pathlib.Path) -> tuple[float, float]:
    """Seconds, and the peak of memory in MiB. A child of Python's would count Python's too."""
    start = time.perf_counter()
    result = lab.execute(f"/usr/bin/time -f %M postern {command} {path} >/dev/null", root=True)
    assert result.status == 0, result.err
    return time.perf_counter() - start, int(result.err.split()[-1]) / 1024


def measure(lab: Lab) -> bool:
    is_met = True
    with tempfile.TemporaryDirectory() as directory:
        small, large = pathlib.Path(directory, "small"), pathlib.Path(directory, "large")
        write_log(small, COUNT // 10)
        write_log(large, COUNT)
        print(f"{COUNT} records, {large.stat().st_size / 1e6:.0f} MB (targets: at most "
              f"{MAX_SECONDS} s and {MAX_MIB} MiB, and {MAX_GROWTH} times the memory for a tenth)")
        for command in COMMANDS:
            seconds, memory = cost(lab, command, large)
            growth = memory / cost(lab, command, small)[1]
            print(f"{command}: {seconds:.1f} s, {memory:.1f} MiB, {growth:.2f} times")
            is_met &= seconds <= MAX_SECONDS and memory <= MAX_MIB and growth <= MAX_GROWTH
    return is_met
