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


def test_the_commands_own_sockets_work(lab):
    result = lab.run(["/usr/bin/python3", "-c", """import socket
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
    chmod 666 {0}; umount {0}; mv logs/deep logs/moved; mv logs moved; rm -rf logs
    bwrap --unshare-user --cap-add ALL --ro-bind /usr /usr --symlink usr/lib /lib \\
        --symlink usr/lib64 /lib64 --bind . /work /usr/bin/mv /work/logs /work/moved"""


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


def test_a_log_with_a_hard_link_is_refused(lab):
    result = lab.execute("touch log; ln log other; postern run --audit log -- true")
    assert result.status == 125 and "has a second name" in result.err
