"""A Unix socket that is bound outside the sandbox does not answer, and the sandbox's own do."""
import errno
import os
import platform
import re
import select
import shlex
import shutil
import socket
import subprocess

import pytest

from lab import audit, unix_sockets
from lab.network import shell
from lab.unix_sockets import DATAGRAM_VERBS, Client

as_either = pytest.mark.parametrize("root", [False, True], ids=["user", "root"])
BWRAP = ["bwrap", "--unshare-all", "--bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]


@pytest.fixture
def serve(lab):
    def on_host(path, kind=socket.SOCK_STREAM):
        lab.listeners.append(unix_sockets.serve(path, kind))
        return lab.listeners[-1]
    yield on_host
    shell("rm -rf /run/lab")


def fenced(lab, *flags, within=(), root=False):
    path = lab.new_log_path()
    client = Client(lab, [*lab.run_words(flags, None, path), *within], root)
    client.log = lambda: audit.parse(path.read_bytes())
    return client


def was_reached(server):
    return bool(select.select([server], [], [], 0)[0])


def advice(errors):
    return [word for flag in re.findall(r"to allow it, add (.*) \(its server", errors)
            for word in shlex.split(flag)]


@as_either
def test_a_socket_that_is_bound_later_is_refused_named_and_logged(lab, serve, root):
    inside, path = fenced(lab, root=root), lab.home / "some dir/a.sock"
    assert inside("connect", path) == "ENOENT"
    server = serve(path)
    assert [inside("connect", path), inside("connect", path)] == ["EACCES", "EACCES"]
    assert not was_reached(server)
    assert Client(lab, [])("connect", path) == "ok" and was_reached(server)
    assert advice(inside.finish()) == ["--share-socket", str(path)]
    assert "0 allowed, 2 refused" in inside.finish()
    assert inside.log().find(event="packet", verdict="deny", reason="unix-socket",
                             protocol="unix", path=str(path).replace(" ", "%20")).total() == 2


def test_datagrams_are_refused_by_every_call(lab, serve):
    inside, unfenced = fenced(lab), Client(lab, [])
    server = serve(lab.home / "outside", socket.SOCK_DGRAM)
    assert inside("serve-datagrams", "own") == "ok"
    for verb in DATAGRAM_VERBS:
        assert (inside(verb, "outside"), inside(verb, "own")) == ("EACCES", "ok"), verb
    assert (inside("sendmmsg", "own,outside"), inside("sendmmsg", "own,own")) == ("EACCES", "ok")
    assert not was_reached(server)
    assert {unfenced(verb, "outside") for verb in DATAGRAM_VERBS} == {"ok"} and was_reached(server)


def test_another_sandboxs_socket_is_refused(lab):
    first, path = fenced(lab), lab.home / "daemon/a.sock"
    assert [first("serve", path), first("connect", path)] == ["ok", "ok"]
    assert fenced(lab)("connect", path) == "EACCES"
    assert Client(lab, [])("connect", path) == "ok"


@pytest.mark.parametrize("root, flags", [(False, []), (True, []), (True, ["--user", "nobody"])])
def test_a_path_is_looked_up_as_the_caller_would(lab, real_root, serve, root, flags):
    inside, directory = fenced(lab, *flags, root=root), lab.home / "private"
    directory.mkdir(mode=0o700)
    lab.give_to_user(directory)
    serve(directory / "outside")
    assert [inside("serve", directory / "own"), inside("chdir", directory)] == ["ok", "ok"]
    (lab.home / "absolute").symlink_to(directory)
    (lab.home / "relative").symlink_to("absolute/.")
    (lab.home / "loop").symlink_to("loop")
    for _ in "dumpable", "not dumpable":
        for name, result in ("own", "ok"), ("outside", "EACCES"), ("absent", "ENOENT"):
            for prefix in "", "../relative//", f"/../..{directory}/", "/proc/self/cwd/":
                assert inside("connect", prefix + name) == result, prefix + name
            assert inside("connect-by-descriptor", directory / name) == result
        assert inside("connect", "../loop") == "ELOOP"
        assert inside("connect", "/etc/passwd/x") == "ENOTDIR"
        assert inside("undumpable") == "ok"
    assert advice(inside.finish()) == ["--share-socket", str(directory / "outside")]


def test_a_socket_that_a_dead_server_left_is_still_seen_as_stale(lab, serve):
    inside = fenced(lab)
    serve(lab.home / "outside").close()
    assert [inside("serve", "own"), inside("close")] == ["ok", "ok"]
    assert [inside("connect", "own"), inside("connect", "outside")] == ["ECONNREFUSED"] * 2
    assert "0 refused" in inside.finish()


@as_either
@pytest.mark.parametrize("place", ["later/a.sock", "/run/lab/a.sock"])
def test_the_advice_works_for_a_socket_that_is_there_made_later_or_made_anew(lab, serve, place,
                                                                             root):
    path = lab.home / place
    server = serve(path)
    refused = fenced(lab, root=root)
    assert refused("connect", path) in ("EACCES", "ENOENT") and not was_reached(server)
    flags = advice(refused.finish())
    early = fenced(lab, *flags, root=root)
    assert early("connect", path) == "ok" and was_reached(server)
    shutil.rmtree(path.parent)
    late = fenced(lab, *flags, root=root)
    assert late("connect", path) != "ok"
    for inside in late, early, late:
        server, neighbour = serve(path), serve(path.with_name("b.sock"))
        assert inside("connect", path) == "ok" and was_reached(server)
        assert inside("connect", path.with_name("b.sock")) != "ok" and not was_reached(neighbour)
    assert f"--share-socket {path} does not exist yet" in late.finish()


def test_a_socket_in_run_is_shared_by_a_link_and_with_another_user(lab, real_root, serve):
    serve("/run/lab/real/a.sock")
    os.symlink("/run/lab/real/a.sock", "/run/lab/link")
    inside = fenced(lab, "--share-socket", "/run/lab/link", "--user", "nobody", root=True)
    for _ in range(2):
        assert inside("connect", "/var/run/lab/link") == "ok"
        serve("/run/lab/real/a.sock")


def test_a_link_in_place_of_a_shared_socket_shares_nothing(lab, serve):
    inside = fenced(lab, "--share-socket", "shared")
    serve(lab.home / "other")
    (lab.home / "shared").symlink_to("other")
    assert inside("connect", "shared") == "EACCES"


CONNECT = "import socket, sys; print(socket.socket(socket.AF_UNIX).connect_ex(sys.argv[1]))"
SERVE_AND_RUN = """import socket, subprocess, sys
server = socket.socket(socket.AF_UNIX); server.bind(sys.argv[1]); server.listen()
subprocess.run(sys.argv[2:])"""


@as_either
def test_own_sockets_work_across_nested_namespaces(lab, root):
    lab.home.chmod(0o777)
    python = ["/usr/bin/python3", "-IS", "-c"]
    inward = [*python, SERVE_AND_RUN, "a.sock", *BWRAP, *python, CONNECT, "a.sock"]
    assert lab.run(inward, root=root).out == "0\n"
    server = shlex.join([*BWRAP, *python, SERVE_AND_RUN, "b.sock", "sh", "-c", "echo; sleep 20"])
    client = shlex.join([*python, CONNECT, "b.sock"])
    outward = f"mkfifo ready; {server} >ready & read _ <ready; {client}"
    assert lab.run(outward, root=root).out == "0\n"


def test_within_bubblewrap_the_advice_has_the_hosts_name_for_the_socket(lab, serve):
    (lab.home / "daemon").mkdir()
    inside = fenced(lab, within=[*BWRAP, "--bind", lab.home / "daemon", "/mnt"])
    serve(lab.home / "daemon/a.sock")
    assert inside("connect", "/mnt/a.sock") == "EACCES"
    assert advice(inside.finish()) == ["--share-socket", str(lab.home / "daemon/a.sock")]


def test_own_sockets_work_where_stat_gives_another_device_than_the_kernels(lab, real_root, serve):
    shell("""mkdir lower top merged; mount -t tmpfs top top; mkdir top/upper top/work
        mount -t overlay -o lowerdir=lower,upperdir=top/upper,workdir=top/work,xino=off o merged
        chmod 777 merged""", cwd=lab.home)
    try:
        inside = fenced(lab)
        serve(lab.home / "merged/outside")
        assert inside("serve", "merged/own") == "ok"
        assert (lab.home / "merged/own").stat().st_dev != (lab.home / "merged").stat().st_dev
        assert inside("connect", "merged/own") == "ok"
        assert inside("connect", "merged/outside") == "EACCES"
    finally:
        shell("umount -l merged top", cwd=lab.home)


def test_a_nested_run_warns_and_the_outer_one_still_refuses(lab, serve):
    inside = fenced(lab, within=["/usr/bin/python3", "-c", SERVE_AND_RUN, "outer",
                                 "postern", "run", "--audit", "inner.jsonl", "--"])
    assert inside("connect", "outer") in ("EACCES", "EROFS")
    serve(lab.home / "outside")
    assert [inside("serve", "own"), inside("connect", "own")] == ["ok", "ok"]
    assert inside("connect", "outside") == "EACCES"
    assert "another seccomp supervisor" in inside.finish()


def test_sandbox_exec_refuses_and_shares_and_its_commands_reach_each_other(lab, real_root, serve):
    server = lab.root_server()
    for name in "one", "two":
        server.sandbox("create", name)

    def execute(name, *flags):
        return Client(lab, ["postern", "sandbox", "exec", name, *flags, "--"], root=True)
    first = execute("one")
    serve(lab.home / "later/a.sock")
    assert [first("connect", "later/a.sock"), first("serve", "own")] == ["EACCES", "ok"]
    assert execute("one")("connect", "own") == "ok"
    assert execute("two")("connect", "own") == "EACCES"
    assert execute("one", *advice(first.finish()))("connect", "later/a.sock") == "ok"


@pytest.mark.parametrize("within", [[], BWRAP], ids=["directly", "nested"])
def test_a_socket_shared_with_one_exec_stays_closed_to_the_others(lab, real_root, serve, within):
    """The server's end of a connection is in the client's network namespace."""
    lab.root_server().sandbox("create", "one")
    words, path = ["postern", "sandbox", "exec", "one"], lab.home / "daemon/a.sock"
    early = Client(lab, [*words, "--"], root=True)
    server = serve(path)
    holder = Client(lab, [*words, "--share-socket", path, "--", *within], root=True)
    assert holder("stay-connected", path) == "ok"
    with server.accept()[0]:
        late = Client(lab, [*words, "--"], root=True)
        assert (early("connect", path), late("connect", path)) == ("EACCES", "EACCES")
        path.with_name("b.sock").hardlink_to(path)
        path.unlink()
        assert holder("connect", path.with_name("b.sock")) == "EACCES"
    assert not was_reached(server)


def test_an_own_socket_that_does_not_listen_yet_fails_as_it_does_without_postern(lab):
    inside = fenced(lab)
    for client, path in (Client(lab, []), "outside"), (inside, "own"):
        assert [client(verb, path) for verb in ("bind", "connect", "listen", "connect")] == [
            "ok", "ECONNREFUSED", "ok", "ok"]
    assert "0 refused" in inside.finish()


def test_an_address_as_long_as_an_ip_address_is_checked_too(lab, serve):
    """So the filter cannot tell TCP from Unix sockets by the length: sockaddr_in has 16 bytes."""
    inside, unfenced = fenced(lab), Client(lab, [])
    for name in ("s" * length for length in (13, 14, 25, 26)):
        serve(lab.home / name)
        assert (inside("connect", name), unfenced("connect", name)) == ("EACCES", "ok")


CONNECT_UNDER_SIGNALS = """import signal, socket
server = socket.create_server(("127.0.0.1", 0))
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, .001, .001)
for _ in range(4000):
    with socket.create_connection(server.getsockname(), timeout=5) as client:
        client.sendall(b"x")
        server.accept()[0].close()
signal.setitimer(signal.ITIMER_REAL, 0)
print("done")"""


def test_a_signal_handler_with_sa_restart_never_fails_a_connect(lab):
    result = lab.run(["/usr/bin/python3", "-c", CONNECT_UNDER_SIGNALS])
    assert result.out == "done\n", result.err


def test_a_program_that_cannot_be_read_is_refused_in_words(lab, real_root):
    shutil.copy(shutil.which("curl"), lab.home / "curl")
    (lab.home / "curl").chmod(0o711)
    assert lab.execute("./curl -s http://a.test/").out == "hello from a.test\n"
    result = lab.run("./curl -s http://a.test/", "--allow", "a.test")
    assert result.out == "" and "the program's file is not readable" in result.err


# Connects to ./target by the calls of 32-bit x86, and exits with the errno.
X86_CLIENT = r"""
static struct { short family; char path[8]; } address = {1, "target"};
static int call(int number, long a, long b, long c)
{
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(a), "c"(b), "d"(c) : "memory");
    return number;
}
void _start(void)
{
    long arguments[] = {call(359, 1, 1, 0), (long)&address, sizeof(address)};
    call(1, -CONNECT, 0, 0);
}
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize("connect", ["call(362, arguments[0], arguments[1], arguments[2])",
                                     "call(102, 3, (long)arguments, 0)"],
                         ids=["connect", "socketcall"])
def test_a_32_bit_program_is_held_too(lab, serve, connect):
    subprocess.run(["gcc", "-m32", "-static", "-nostdlib", "-fno-pie", "-fno-stack-protector",
                    f"-DCONNECT={connect}", "-xc", "-", "-o", lab.home / "client"],
                   input=X86_CLIENT.encode(), check=True)
    other = fenced(lab)
    assert other("serve", "daemon/a.sock") == "ok"
    (lab.home / "target").symlink_to("daemon/a.sock")
    if lab.execute("./client").status != 0:
        pytest.skip("this kernel runs no 32-bit programs")
    assert lab.run("./client", "--share-socket", "target").status == 0
    result = lab.run("./client")
    assert result.status == errno.EACCES and result.log.one(reason="unix-socket")


def test_the_readers_of_the_log_take_a_refusal(lab, serve):
    inside = fenced(lab)
    serve(lab.home / "a\033.sock")
    assert inside("connect", "a\033.sock") == "EACCES"
    flag = f"--share-socket $'{lab.home}/a\\033.sock'"
    assert flag in inside.finish()
    path, = lab.home.glob("audit-*.jsonl")
    for verb in "report", "suggest":
        result = lab.execute(["postern", "log", verb, str(path)])
        assert result.status == 0 and flag in result.out + result.err, result
    assert lab.execute(["postern", "check", "--replay", str(path)]).status == 0
