"""Real servers on the lab's internet: nginx, and Verdaccio."""
import contextlib
import json
import pathlib
import socket
import subprocess

from . import network
from .prerequisites import require
from .sandbox import wait_for

BUILD = pathlib.Path(__file__).parents[2] / "build"
NGINX = BUILD / "peers/usr/sbin/nginx"
VERDACCIO = BUILD / "verdaccio/node_modules/verdaccio/bin/verdaccio"


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((network.PUBLIC, port)) == 0


@contextlib.contextmanager
def running(lab, words, port):
    with network.inside(lab.internet):
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, **lab.options())
    try:
        wait_for(lambda: process.poll() is not None or is_listening(port), words[0], 60)
        assert process.poll() is None
        yield
    finally:
        process.kill()
        process.wait()


def nginx(lab, server, port):
    """`server` is the content of a server block. All other settings are nginx's defaults."""
    require(NGINX.exists(), "nginx is not unpacked; ./dev deps does that")
    folders = "".join(f"{kind}_temp_path {lab.home};"
                      for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    return running(lab, [str(NGINX), "-e", "/dev/null", "-c", lab.write("nginx.conf", f"""
        daemon off; master_process off; pid {lab.home}/nginx.pid; events {{}}
        {"" if lab.has_users else "user root;"}
        http {{ access_log off; {folders} server {{ {server} }} }}""")], port)


def verdaccio(lab, port):
    """Runs a registry that has no uplink, and to which anyone may publish."""
    require(VERDACCIO.exists(), "needs: npm install --prefix build/verdaccio verdaccio@6")
    settings = lab.write("verdaccio.yaml", json.dumps({
        "storage": str(lab.home / "storage"), "listen": f"0.0.0.0:{port}",
        "auth": {"htpasswd": {"file": str(lab.home / "htpasswd")}},
        "packages": {"**": {"access": "$all", "publish": "$all"}},
        "log": {"type": "stdout", "level": "fatal"}}))
    return running(lab, ["node", str(VERDACCIO), "--config", settings], port)
