"""Two interactive Codex sessions, each in its own `postern run`, against a mock of the API.

Codex runs its tools in a daemon that the first session starts, and that later ones reach by a
socket in /tmp. The first session's policy allows unlisted.test, and the second's does not.
"""
import json
import os
import re
import time

import pexpect
import pytest

from lab import audit
from lab.installers import TOOLS
from lab.lab import USER
from lab.network import shell
from lab.prerequisites import require

pytestmark = pytest.mark.heavy

CONFIG = """model = "mock"
model_provider = "lab"
approval_policy = "never"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false

[model_providers.lab]
name = "lab"
base_url = "https://api.test/v1"
env_key = "LAB_KEY"

[projects."{home}"]
trust_level = "trusted"
"""
DAEMON_DIRECTORY = f"/tmp/codex-daemon-{USER}"
PATIENCE = 120


class Api:
    """Answers `fetch WORD` with a call of a tool that asks unlisted.test for /WORD."""

    def __init__(self):
        self.outputs = {}

    def __call__(self, seen):
        if seen.host == "unlisted.test":
            return 200, {}, b"reached\n"
        if seen.target != "/v1/responses":
            return 404, {}, b""
        request = json.loads(seen.body)
        last = request["input"][-1]
        asked = re.search(r"fetch (\w+)", json.dumps(last.get("content")))
        item = {"type": "message", "role": "assistant",
                "content": [{"type": "output_text", "text": "done"}]}
        if last["type"] == "function_call_output":
            self.outputs[last["call_id"]] = str(last["output"])
        elif asked and request.get("tools"):
            item = {"type": "function_call", "name": "exec_command", "call_id": asked[1],
                    "arguments": json.dumps({"cmd": f"curl -sS http://unlisted.test/{asked[1]}"})}
        events = [{"type": "response.created", "response": {"id": "r"}},
                  {"type": "response.output_item.done", "item": item},
                  {"type": "response.completed", "response": {"id": "r"}}]
        return 200, {"Content-Type": "text/event-stream"}, "".join(
            f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()


class Session:
    def __init__(self, lab, *flags, arguments=()):
        self.api, self.log_path, self.screen = lab.web.site, lab.new_log_path(), ""
        words = [*lab.as_user, *lab.run_words(["--allow", "api.test", *flags], None, self.log_path),
                 str(lab.root / "codex/node_modules/.bin/codex"), *arguments]
        self.terminal = pexpect.spawn(
            words[0], words[1:], encoding="utf-8", codec_errors="replace", dimensions=(40, 200),
            **lab.options({"LAB_KEY": "made-up", "TERM": "xterm"}))
        lab.sandboxes.append(self)

    def read_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, self.screen[-2000:]
            try:
                text = self.terminal.read_nonblocking(65536, 0.1)
            except pexpect.TIMEOUT:
                continue
            if "\x1b[6n" in text:  # it asks where the cursor is
                self.terminal.send("\x1b[1;1R")
            self.screen += text

    def fetch(self, word):
        """Returns what the tool printed."""
        self.read_until(lambda: "mock default" in self.screen)
        self.terminal.send(f"\x1b[200~fetch {word}\x1b[201~")
        self.read_until(lambda: word in self.screen)
        self.terminal.send("\r")
        self.read_until(lambda: word in self.api.outputs)
        return self.api.outputs[word]

    def log(self):
        return audit.parse(self.log_path.read_bytes())

    def finish(self):
        self.terminal.close(force=True)


@pytest.fixture
def codex(lab):
    require((TOOLS / "codex").exists(), "needs @openai/codex in build/tools/codex")
    # The lab has the machine's /tmp, so the daemon's directory gets a file system of the lab's.
    was_there = os.path.exists(DAEMON_DIRECTORY)
    shell(f"""mkdir -p {lab.root}/codex {DAEMON_DIRECTORY}
        mount --bind {TOOLS}/codex {lab.root}/codex
        mount -t tmpfs -o mode=700 daemon {DAEMON_DIRECTORY}""")
    lab.give_to_user(DAEMON_DIRECTORY)
    lab.execute("mkdir .codex")
    lab.write(".codex/config.toml", CONFIG.format(home=lab.home))
    lab.web.site = Api()
    yield
    shell(f"umount -l {lab.root}/codex {DAEMON_DIRECTORY}")
    if not was_there:
        os.rmdir(DAEMON_DIRECTORY)


def test_a_second_session_does_not_get_the_network_of_the_first(lab, codex):
    first = Session(lab, "--allow", "unlisted.test")
    assert "reached" in first.fetch("alpha")

    refused = Session(lab)
    refused.read_until(lambda: " down; log " in refused.screen)
    path = re.search(r"postern: refused .*--no-daemon.* add --share-socket (\S+)",
                     refused.screen)[1]
    assert path.startswith(DAEMON_DIRECTORY) and refused.log().find(reason="unix-socket", path=path)

    alone = Session(lab, arguments=["--no-daemon"])
    assert "no-rule" in alone.fetch("bravo")
    assert alone.log().find(host="unlisted.test", verdict="deny")

    # With the socket open, the tool runs in the first sandbox, and the second's log has nothing.
    sharing = Session(lab, "--share-socket", path)
    assert "reached" in sharing.fetch("charlie")
    assert first.log().find(path="/charlie") and not sharing.log().find(host="unlisted.test")
    assert [seen.target for seen in lab.web.seen if seen.host == "unlisted.test"] == [
        "/alpha", "/charlie"]
