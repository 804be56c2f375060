"""What the gates for packages cost: on a huge document, and on a whole install."""
import gzip
import json
import random
import shutil
import statistics
import subprocess
import time

from lab import wire
from lab.lab import SYSTEM_BUNDLE, Lab
from lab.registries import NPM, Registries, days_ago
from lab.sandbox import status_of

POLICY = json.dumps({"allow": ["a.test"], "packages": {"npm": {"registry": NPM, "min_age": "7d"},
                                                       "pypi": {"min_age": "7d"}}})
MAX_MIB, MAX_STALL_MS, MAX_SLOWDOWN = 64, 100, 1.15
PACKAGES, ROUNDS = 200, 5


def huge_document() -> bytes:
    """Like the largest real ones: many versions, each with its own hashes and many dependencies."""
    chance = random.Random(1)
    needs = {f"dependency-{chance.randbytes(6).hex()}": "^1.0.0" for _ in range(250)}
    versions = {}
    for number in range(11000):
        needs[chance.choice(list(needs))] = f"^{chance.randrange(30)}.{chance.randrange(30)}.0"
        versions[f"1.{number}.0"] = {
            "version": f"1.{number}.0", "dependencies": dict(needs),
            "dist": {"tarball": f"{NPM}huge/-/huge-1.{number}.0.tgz",
                     "shasum": chance.randbytes(20).hex(),
                     "signature": chance.randbytes(450).hex()}}
    times = {version: days_ago(1 if version.endswith("99.0") else 99) for version in versions}
    return json.dumps({"name": "huge", "versions": versions, "time": times}).encode()


def measure_document(lab: Lab) -> bool:
    registries, document = Registries(lab.web), huge_document()
    registries.put(f"{NPM}huge", (200, {"Content-Encoding": "gzip"}, gzip.compress(document, 1)))
    registries.put("http://a.test/", b"hello")
    box, waits, began = lab.sandbox(policy=POLICY), [], time.perf_counter()
    other = box.proxy()
    with subprocess.Popen(["nsenter", f"--net={box.path}", "curl", "-sf", "--cacert", box.bundle,
                           "-x", f"127.0.0.1:{box.proxy_port}", "-o", lab.home / "huge",
                           f"{NPM}huge"]) as curl:
        while curl.poll() is None:
            start = time.perf_counter()
            other.sendall(wire.request("http://a.test/", "a.test"))
            assert wire.read_response(other)[1] == b"hello"
            waits.append((time.perf_counter() - start) * 1000)
            time.sleep(0.005)
    took = time.perf_counter() - began
    peak = int(status_of(box.proxy_pid)["VmHWM"].split()[0]) / 1024
    assert len(json.loads((lab.home / "huge").read_bytes())["versions"]) == 10890
    print(f"a document of {len(document) / 1e6:.0f} MB: {took:.1f} s, and a peak of {peak:.0f} MiB "
          f"(target: under {MAX_MIB})")
    print(f"{len(waits)} other requests meanwhile: median {statistics.median(waits):.1f} ms, "
          f"longest {max(waits):.0f} ms (target: under {MAX_STALL_MS})")
    return peak < MAX_MIB and max(waits) < MAX_STALL_MS


def measure_install(lab: Lab, ecosystem: str, command: str) -> bool:
    registries, names = Registries(lab.web), [f"package{n}" for n in range(PACKAGES)]
    for name in names:
        for minor in range(5):
            registries.publish(ecosystem, name, f"1.{minor}.0",
                               ballast=random.Random(1).randbytes(50000))
    script = f"cd work && {command} {' '.join(names)}"
    times: list[list[float]] = [[], []]
    trust = {"NODE_EXTRA_CA_CERTS": SYSTEM_BUNDLE, "PIP_CERT": SYSTEM_BUNDLE}
    for turn in range(2 * ROUNDS):
        shutil.rmtree(lab.home / "work", ignore_errors=True)
        lab.execute("mkdir work")
        lab.web.reset()
        start = time.perf_counter()
        result = lab.run(script, policy=POLICY) if turn % 2 else lab.execute(script, env=trust)
        times[turn % 2].append(time.perf_counter() - start)
        assert result.status == 0, result.err
    assert len(result.log.find(event="package", verdict="allow")) == PACKAGES
    looks = sum(seen.target.rstrip("/").rpartition("/")[2] in names for seen in lab.web.seen)
    without, within = (statistics.median(some) for some in times)
    print(f"{command.split()[0]}, {PACKAGES} packages: {without:.2f} s without, "
          f"{within:.2f} s with; {within / without:.2f} times as long "
          f"(target: at most {MAX_SLOWDOWN}); {looks} fetches of metadata (target: {PACKAGES})")
    return within <= MAX_SLOWDOWN * without and looks == PACKAGES


def measure(lab: Lab) -> bool:
    return all([
        measure_document(lab),
        measure_install(lab, "npm", f"npm install --registry {NPM} --prefix . --cache cache "
                                    "--no-audit --no-update-notifier"),
        measure_install(lab, "pypi", "pip install --disable-pip-version-check --no-cache-dir "
                                     "--target lib")])
