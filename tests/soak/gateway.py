"""The server under test: its policy, what is done to it, and what it uses."""
import json
import os
import pathlib
import signal
import time
from typing import NamedTuple

from lab.lab import Lab
from lab.sandbox import status_of, wait_for

from .origins import HTTP2_PORT, OPENED, PLAIN_PORT, SEALED, TLS_PORT, Origins

# No one client may have more than half of the connections, so the load comes from several.
SOURCES = [f"127.0.1.{number}" for number in range(1, 9)]
HASTY_SOURCE = "127.0.2.1"  # its timeouts are short, so that stalls end
FICKLE = "fickle" + OPENED  # every other reload denies it
PATIENCE = 120  # seconds
SETTLING_TIME = 3  # seconds, within which the proxy gives back what it has freed


class Usage(NamedTuple):
    kib: int
    descriptors: int


def usage_of(pid: int) -> Usage:
    return Usage(int(status_of(pid)["RssAnon"].split()[0]), len(os.listdir(f"/proc/{pid}/fd")))


class Gateway:
    def __init__(self, lab: Lab, origins: Origins, workers: int):
        ports = [PLAIN_PORT, TLS_PORT, HTTP2_PORT, origins.faulty_port, origins.faulty_tls_port]
        self.lab = lab
        self.rules = {"allow": [{"host": "*" + SEALED, "ports": ports},
                                {"host": "*" + OPENED, "ports": ports, "paths": ["/*/*"]}]}
        self.reloads = self.kills = self.rotations = 0
        self.sandbox_policy = lab.write("sandbox.yaml", json.dumps(self.rules))
        lab.write("hasty.yaml", json.dumps({**self.rules, "timeouts": dict.fromkeys(
            ["request", "response", "idle", "keepalive"], "1s")}))
        self.server = lab.root_server("--workers", str(workers), policy=self.policy())

    def policy(self) -> str:
        clients = [{"name": f"steady-{source}", "from": [source]} for source in SOURCES]
        return json.dumps({
            **self.rules, "deny": [FICKLE] if self.reloads % 2 else [],
            "timeouts": dict.fromkeys(["dns", "connect", "request"], f"{PATIENCE}s"),
            "clients": [*clients,
                        {"name": "hasty", "from": [HASTY_SOURCE], "policy": "hasty.yaml"}]})

    def reload(self) -> None:
        self.reloads += 1
        self.lab.write("policy.yaml", self.policy())
        answer = self.server.ask({"command": "reload"})
        assert answer["ok"], answer

    def rotate_log(self) -> None:
        self.rotations += 1
        self.server.audit_path.rename(f"{self.server.audit_path}.{self.rotations}")
        wait_for(self.server.audit_path.exists, "a new log", PATIENCE)

    def kill_proxy(self) -> None:
        self.kills += 1
        victim = self.server.proxy_pid
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: not status_of(victim), "the proxy's end", PATIENCE)
        self.metric("proxy_restarts_total")  # only the next proxy can answer

    def metric(self, name: str) -> int:
        return int(self.server.metrics()["postern_" + name])

    def usage(self) -> tuple[Usage, Usage]:
        """The proxy's, and the manager's."""
        return usage_of(self.server.proxy_pid), usage_of(self.server.process.pid)

    def rest(self) -> tuple[Usage, Usage]:
        """The same, once the clients have gone and a reload has emptied the pools."""
        wait_for(lambda: not self.metric("client_connections"), "the clients' end", PATIENCE)
        self.reload()
        time.sleep(SETTLING_TIME)
        return self.usage()

    def logs(self) -> list[pathlib.Path]:
        """Oldest first."""
        path = self.server.audit_path
        return [*(pathlib.Path(f"{path}.{n + 1}") for n in range(self.rotations)), path]
