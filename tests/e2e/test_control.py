"""The control socket with many connections at once, and with a proxy that does not answer."""
import json
import os
import select
import signal
import socket

from lab import wire
from lab.sandbox import wait_for

MAX_CONNECTIONS = 128
LIST = {"command": "list"}


def connect(server, data=b""):
    connection = socket.socket(socket.AF_UNIX)
    server.sockets.append(connection)
    connection.connect(server.control)
    connection.settimeout(20)
    connection.sendall(data)
    return connection


def send(server, **request):
    return connect(server, json.dumps(request).encode() + b"\n")


def answer_of(connection):
    return json.loads(connection.makefile().readline())


def are_unanswered(*connections):
    return not select.select(connections, [], [], 0)[0]


def create_with_a_stopped_proxy(lab, server, name):
    os.kill(server.proxy_pid, signal.SIGSTOP)
    connection = send(server, command="create", name=name)
    wait_for((lab.home / f"state/sandboxes/{name}.json").exists)
    return connection


def test_silent_and_slow_connections_delay_nobody(lab):
    server = lab.root_server()
    silent = [connect(server) for _ in range(20)]
    slow = connect(server, b'{"command":')
    assert server.ask({"command": "create", "name": "box"})["ok"]
    assert are_unanswered(slow, *silent)
    slow.sendall(b'"list"}\n')
    assert answer_of(slow)["sandboxes"][0]["name"] == "box"


def test_a_client_that_does_not_read_its_answer_delays_nobody(lab):
    server = lab.root_server()
    labels = {f"{number}": "\x01" * 256 for number in range(32)}
    for number in range(12):
        assert server.ask({"command": "create", "name": f"box{number}", "labels": labels})["ok"]
    unread = send(server, **LIST)
    wait_for(lambda: not are_unanswered(unread))
    assert server.ask({"command": "remove", "name": "box0"}) == {"ok": True}
    assert len(answer_of(unread)["sandboxes"]) == 12


def test_connections_over_the_limit_wait_until_silent_ones_time_out(lab):
    server = lab.root_server()
    silent = [connect(server) for _ in range(MAX_CONNECTIONS)]
    assert answer_of(send(server, **LIST)) == {"ok": True, "sandboxes": []}
    assert not are_unanswered(silent[0])
    assert {wire.read_all(connection) for connection in silent} == {
        b'{"ok":false,"error":"expected a line such as {\\"command\\":\\"reload\\"}"}\n'}


def test_a_request_may_end_with_the_connection_but_not_be_too_long(lab):
    server = lab.root_server()
    connection = connect(server, b'{"command":"list"}')
    connection.shutdown(socket.SHUT_WR)
    assert wire.read_all(connection) == b'{"ok":true,"sandboxes":[]}\n'
    too_long = connect(server, b" " * (1024 * 1024 + 1))
    assert answer_of(too_long) == {"ok": False, "error": "a line may have up to 1 MiB"}


def test_list_answers_while_changes_wait_for_a_stopped_proxy(lab):
    server = lab.root_server()
    server.create("old")
    proxy = server.proxy_pid
    create = create_with_a_stopped_proxy(lab, server, "new")
    allow = send(server, command="allow", name="new", rule="a.test")
    assert [one["name"] for one in server.ask(LIST)["sandboxes"]] == ["old"]
    assert are_unanswered(create, allow)
    os.kill(proxy, signal.SIGCONT)
    assert answer_of(create)["sandbox"]["state"] == "open"
    assert answer_of(allow)["sandbox"]["grants"] == [{"rule": "a.test"}]
    assert server.inside("/run/netns/new").get("http://a.test/")[0].status == 200


def test_sigterm_is_handled_while_a_change_waits_for_a_stopped_proxy(lab):
    server = lab.root_server()
    create = create_with_a_stopped_proxy(lab, server, "box")
    server.process.terminate()
    assert answer_of(create)["ok"] and server.process.wait(20) == 0
    assert [record["event"] for record in server.log()] == ["start", "open", "close", "stop"]


def test_a_change_finishes_after_its_client_and_its_workload_have_gone(lab):
    server = lab.root_server()
    proxy = server.proxy_pid
    create_with_a_stopped_proxy(lab, server, "box").close()
    assert server.ask(LIST)["sandboxes"] == []
    assert lab.execute("ip netns delete box", root=True).status == 0
    assert server.ask(LIST)["sandboxes"] == []
    os.kill(proxy, signal.SIGCONT)
    wait_for(lambda: not os.listdir(lab.home / "state/sandboxes"))
    assert server.ask({"command": "create", "name": "box"})["ok"]


def test_concurrent_creates_and_reloads_each_get_their_own_answer(lab):
    server = lab.root_server()
    names = [f"box{number}" for number in range(16)]
    creates, reloads = [], []
    for name in names * 2:
        policy = {"allow": [f"{name}.test"]}
        creates.append(send(server, command="create", name=name, policy=policy))
        reloads.append(send(server, command="reload"))
    answers = [answer_of(connection) for connection in creates]
    assert [answer["sandbox"]["name"] for answer in answers[:16]] == names
    assert all(f'"{name}" is in use' in answer["error"]
               for name, answer in zip(names, answers[16:]))
    assert all(answer_of(connection)["ok"] for connection in reloads)
    for name in names:
        assert server.inside(f"/run/netns/{name}").get(f"http://{name}.test/")[0].status == 200
    assert [record["sandbox"] for record in server.stop().find(event="open")] == names


def test_the_proxy_serves_while_the_manager_is_stopped(lab):
    box = lab.sandbox("--allow", "a.test")
    os.kill(box.process.pid, signal.SIGSTOP)
    try:
        assert {box.get(f"http://n{number}.test/")[0].status for number in range(100)} == {403}
        assert box.get("http://a.test/")[0].status == 200
    finally:
        os.kill(box.process.pid, signal.SIGCONT)
    box.stop()
    assert "there are more refusals" in box.errors and "1 allowed, 100 refused" in box.errors


def test_a_sandbox_may_have_more_descriptors_than_fit_in_the_channel_to_the_proxy(lab):
    ports = range(20000, 20300)
    box = lab.sandbox(*(f"--publish={port}" for port in ports))
    inside = box.socket("127.0.0.1")
    inside.bind(("127.0.0.1", ports[-1]))
    inside.listen()
    with socket.create_connection(("127.0.0.1", ports[-1])), inside.accept()[0]:
        pass
    assert box.stop().one(event="tunnel")["port"] == ports[-1]
