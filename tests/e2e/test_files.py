"""What the command can reach of the host's sockets and of the logs."""
import contextlib
import os
import socket

import pytest

from lab import audit
from lab.network import shell

CONNECT = ["/usr/bin/python3", "-c", """import socket, sys
print(*(socket.socket(socket.AF_UNIX).connect_ex(path) == 0 for path in sys.argv[1:]))"""]
as_either = pytest.mark.parametrize("root", [False, True], ids=["user", "root"])


@pytest.fixture
def listen():
    with contextlib.ExitStack() as stack:
        def at(path):
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(path))
            server.listen()
            os.chmod(path, 0o777)
            return os.path.abspath(path)
        yield at
    shell("rm -rf /run/lab")


@as_either
def test_the_hosts_sockets_are_masked_unless_shared(lab, listen, root):
    paths = [listen("/run/lab/a.sock"), listen("/run/lab/b.sock"),
             listen(lab.home / "x y/c.sock"), listen(lab.home / "x y/d.sock")]
    assert lab.execute(CONNECT + paths, root=root).out == "True True True True\n"
    assert lab.run(CONNECT + paths, root=root).out == "False False False False\n"
    assert lab.run(CONNECT + paths, "--share-socket", "/var/run/lab/a.sock", "--share-socket",
                   "x y/c.sock", root=root).out == "True False True False\n"


def test_a_socket_is_masked_under_its_other_names(lab, listen, monkeypatch):
    os.rename(listen(lab.home / "ssh/temporary"), lab.home / "ssh/renamed")
    (lab.home / "daemon").mkdir()
    monkeypatch.chdir(lab.home / "daemon")
    relative = listen("relative.sock")
    listen("/run/lab/a.sock")
    (lab.home / "alias").mkdir()
    words = CONNECT + [str(lab.home / "ssh/renamed"), relative, str(lab.home / "alias/a.sock")]
    shell("mount --bind /run/lab alias", cwd=lab.home)
    try:
        assert lab.execute(words).out == "True True True\n"
        # Only root may look at the working directory of this process, which bound the second.
        assert lab.run(words, root=True).out == "False False False\n"
    finally:
        shell("umount alias", cwd=lab.home)


def test_a_socket_is_masked_in_a_working_directory_whose_path_is_closed(lab, listen, real_root):
    listen(lab.root / "closed/work/a.sock")
    listen(lab.root / "closed/work/below/b.sock")
    (lab.root / "closed").chmod(0o700)
    words, directory = CONNECT + ["a.sock", "below/b.sock"], lab.root / "closed/work"
    assert lab.execute(words, cwd=directory).out == "True True\n"
    assert lab.run(words, cwd=directory).out == "False False\n"


def test_the_commands_own_sockets_work_and_an_abandoned_one_can_be_replaced(lab):
    with socket.socket(socket.AF_UNIX) as abandoned:
        abandoned.bind(str(lab.home / "own.sock"))
    lab.give_to_user(lab.home / "own.sock")
    result = lab.run(["/usr/bin/python3", "-c", """import os, socket
os.unlink("own.sock")
for path in "own.sock", "/run/own.sock":
    server = socket.socket(socket.AF_UNIX); server.bind(path); server.listen()
    socket.socket(socket.AF_UNIX).connect(path)"""])
    assert result.status == 0, result.err


def test_run_is_fresh_but_a_working_directory_in_it_is_kept(lab, listen):
    listen("/run/lab/work/a.sock")
    shell("touch /run/lab/work/mine /run/lab/other")
    assert lab.run("ls /run").out.split() == ["lock", "postern"]
    assert lab.run("ls . ..", cwd="/run/lab/work").out.split() == [
        ".:", "a.sock", "mine", "..:", "work"]
    assert lab.run(CONNECT + ["a.sock"], cwd="/run/lab/work").out == "False\n"


def test_resolv_conf_is_replaced_even_if_it_links_into_run(lab):
    result = lab.execute(["unshare", "-m", "sh", "-ec", """mount -t tmpfs etc /etc
        ln -s /run/systemd/resolve/stub-resolv.conf /etc/resolv.conf
        printf 'passwd: files\\nhosts: resolve [!UNAVAIL=return] dns\\n' >/etc/nsswitch.conf
        postern run -- cat /etc/resolv.conf /etc/nsswitch.conf"""], root=True)
    assert result.out == "nameserver 198.18.0.1\npasswd: files\nhosts: files dns\n"


TAMPER = """grep start {0}; echo forged >>{0}; truncate -s0 {0}; rm {0}; mv {0} copy; ln {0} linked
    chmod 666 {0}; umount {0}; mv logs/deep logs/moved; rm -rf logs; mv logs moved"""


@as_either
def test_the_log_cannot_be_read_changed_or_moved(lab, root):
    lab.execute("mkdir -p logs/deep")
    result = lab.execute(["postern", "run", "--audit", "logs/deep/log", "--", "sh", "-c",
                          TAMPER.format("logs/deep/log")], root=root)
    path = lab.home / "logs/deep/log"
    assert result.out == "" and "Device or resource busy" in result.err.splitlines()[-2]
    assert [record["event"] for record in audit.parse(path.read_bytes())] == ["start", "stop"]
    assert path.stat().st_mode & 0o777 == 0o600
    assert "start" in lab.execute(TAMPER.format("logs/deep/log"), root=root).out
    assert not path.exists()


@pytest.mark.parametrize("env, directory", [({}, ".local/state/postern"),
                                            ({"XDG_STATE_HOME": "{}/state"}, "state/postern")])
def test_each_run_has_a_file_in_the_state_directory_which_is_hidden(lab, env, directory):
    env = {name: value.format(lab.home) for name, value in env.items()}
    top = directory.split("/")[0]
    for _ in range(2):
        result = lab.execute(["postern", "run", "--", "sh", "-c",
                              f"cat {directory}/*; touch {directory}/x; mv {top} moved"], env=env)
        assert result.out == "" and f"log {lab.home}/{directory}/" in result.err
    logs = list((lab.home / directory).iterdir())
    assert [len(audit.parse(path.read_bytes())) for path in logs] == [2, 2]
    assert (lab.home / directory).stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("script, complaint", [
    ("touch log; ln log other; postern run --audit log -- true", "has a second name"),
    ("postern run --audit /dev/stdout -- true >log", "is also a standard stream")])
def test_a_log_that_the_command_could_reach_another_way_is_refused(lab, script, complaint):
    result = lab.execute(script)
    assert result.status == 125 and complaint in result.err


def test_an_existing_log_is_made_private(lab):
    assert lab.execute("touch log; postern run --audit log -- true; stat -c %a log").out == "600\n"


NESTED = ["bwrap", "--unshare-user", "--ro-bind", "/usr", "/usr", "--symlink", "usr/lib", "/lib",
          "--symlink", "usr/lib64", "/lib64", "--proc", "/proc", "/usr/bin/sh", "-c"]


@pytest.mark.parametrize("given, tampering, real", [
    ("logs/log", "rm logs/log; echo forged >logs/log", "logs/log"),
    ("logs/log", "mv logs moved; mkdir logs; echo forged >logs/log", "moved/log"),
    ("logs/log", "rm -r logs", ".local/state/postern/*"),
    ("link/log", "rm link; mkdir link; echo forged >link/log", "logs/log")])
def test_a_log_that_is_displaced_from_a_nested_namespace_is_reported_and_kept(
        lab, given, tampering, real):
    lab.execute("mkdir logs; ln -s logs link")
    result = lab.execute(["postern", "run", "--quiet", "--audit", given, "--", "sh", "-c",
                          'exec "$@" 3<.', "-", *NESTED, f"cd -P /proc/self/fd/3; {tampering}"])
    path, = lab.home.glob(real)
    assert result.status == 125 and result.err.endswith(f"the real one is now {path}\n")
    assert [record["event"] for record in audit.parse(path.read_bytes())] == ["start", "stop"]


def test_the_state_directory_is_hidden_before_any_run_has_used_it(lab):
    box = lab.sandbox()
    lab.execute("postern run -- true")
    state = f"{lab.home}/.local/state/postern"
    assert os.listdir(state) and not os.listdir(f"/proc/{box.command_pid}/root{state}")


@as_either
def test_pinned_directories_do_not_hinder_links(lab, root):
    result = lab.execute("mkdir -p .cache .local/share; touch .cache/f; "
                         "postern run -- ln .cache/f .local/share/f", root=root)
    assert result.status == 0, result.err


def test_a_gateways_state_is_hidden_from_a_command_run_as_root(lab):
    result = lab.execute(["unshare", "-m", "sh", "-ec", """mount -t tmpfs lib /var/lib
        postern ca >/dev/null; ls /var/lib/postern; postern run -- ls /var/lib/postern"""],
                         root=True)
    assert result.out.split() == ["ca.key", "ca.pem"]
