"""A tour of postern in the sealed lab. `./dev demo` runs it."""
import json
import sys
from typing import Any

from . import network
from .lab import CANARY_PORT, Lab

POLICY = """\
allow:
  - preset:pypi
  - https://docs.example.com/guide/**
"""

RAW = "bash -c 'head -n1 </dev/tcp/{}/" + str(CANARY_PORT) + "'"

# Each step has a title, the command, and whether it should succeed in the sandbox.
SCENES: list[tuple[str, str, bool]] = [
    ("pip installs from the index",
     "pip install --disable-pip-version-check --progress-bar off --target lib greeting", True),
    ("An allowed path", "curl -fsS https://docs.example.com/guide/start", True),
    ("A denied path on the same host", "curl -fsS https://docs.example.com/admin", False),
    ("A denied host", "curl -fsS https://evil.example.net/", False),
    ("Raw TCP to the internet", RAW.format(network.PUBLIC), False),
    ("Raw TCP to the host", RAW.format(network.HOST), False),
    ("Raw TCP to the host's gateway", RAW.format(network.GATEWAY), False),
]


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n== {text}")


def describe(record: dict[str, Any]) -> str:
    where = record.get("purl", f"{record['host']}:{record['port']}{record.get('path', '')}")
    what = record.get("method", record.get("protocol", ""))
    return (f"{record['verdict']:6}{record['event']:8}{what:4}{where:68} "
            f"{record.get('reason', record.get('rule'))}")


def play(lab: Lab, command: str, should_succeed: bool) -> bool:
    """Prints the command and its output. Returns whether the result is the expected one."""
    line = f"postern run --policy policy.yaml --audit audit.jsonl -- {command}"
    print(f"$ {line}")
    result = lab.execute(f"{line} 2>&1")
    print(f"{result.out}[exit status {result.status}]")
    if should_succeed:
        return bool(result.status == 0)
    unfenced = lab.execute(command)
    print(f"[without postern: exit status {unfenced.status}, {unfenced.out.strip()!r}]")
    return bool(result.status != 0 and unfenced.status == 0)


def tour(lab: Lab) -> int:
    lab.write("policy.yaml", POLICY)
    print("All of this runs as an ordinary user in a sealed lab, with its own DNS and origins.")
    heading("policy.yaml")
    print(POLICY, end="")
    surprises = 0
    for title, command, should_succeed in SCENES:
        heading(title)
        surprises += not play(lab, command, should_succeed)

    lines = (lab.home / "audit.jsonl").read_text().splitlines()
    decisions = [line for line in lines if "port" in json.loads(line)]
    heading("The decisions in audit.jsonl")
    for line in decisions:
        print(describe(json.loads(line)))
    heading("The last of them, as it is stored")
    print(decisions[-1])
    if surprises:
        print(f"\n{surprises} of the steps did not go as they should.")
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(tour(Lab()))
