"""Runs the distribution's Squid, which ./dev unpacks, in the caller's network namespace."""
import os
import pathlib
import re
import shutil
import socket
import subprocess

from .prerequisites import require
from .sandbox import wait_for

UNPACKED = pathlib.Path(__file__).parents[2] / "build/squid"
# The settings that Squid needs to run without being installed. None affects access control.
HOUSEKEEPING = """
cache deny all
cache_mem 0
cache_log {home}/cache.log
pid_filename none
pinger_enable off
netdb_filename none
digest_generation off
visible_hostname {name}
max_filedescriptors 4096
mime_table /dev/null
icon_directory {root}/usr/share/squid/icons
error_directory {root}/usr/share/squid-langpack/templates
unlinkd_program /usr/bin/true
logfile_daemon {root}/usr/lib/squid/log_file_daemon
sslcrtd_program {root}/usr/lib/squid/security_file_certgen
sslcrtd_children 1 startup=0
tls_outgoing_options cafile=/etc/ssl/certs/ca-certificates.crt
"""


class Squid:
    """The lab stops it at the end of the test. With `is_shared`, the caller must stop it."""

    def __init__(self, lab, name, config, port, has_peer=False, is_shared=False):
        require(UNPACKED.exists(), "needs Squid, which ./dev deps unpacks")
        root, self.home = lab.root / "squid", lab.root / f"squid-{name}"
        if not root.exists():
            shutil.copytree(UNPACKED, root, symlinks=True)
        shutil.rmtree(self.home, ignore_errors=True)
        self.home.mkdir()
        lab.give_to_user(self.home)
        (self.home / "conf").write_text(
            config + HOUSEKEEPING.format(root=root, home=self.home, name=name)
            + "debug_options ALL,1 15,2\n" * has_peer)
        libraries = os.pathsep.join(map(str, [root / "usr/lib", *root.glob("usr/lib/*-linux-*")]))
        # From Debian 13 on, "squid" is a link that is made only when the package is installed.
        program = root / "usr/sbin/squid-openssl"
        if not program.exists():
            program = root / "usr/sbin/squid"
        with (self.home / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                ["unshare", "-m", "sh", "-c", 'mount -t tmpfs shm /dev/shm; exec "$@"', "-",
                 *lab.as_user, program, "-N", "-f", self.home / "conf"],
                stderr=errors, **{**lab.options({"LD_LIBRARY_PATH": libraries}), "cwd": self.home})
        lab.sandboxes.append(self)
        wait_for(lambda: self.is_listening(port), "Squid")
        # Squid listens before it has probed its cache_peer, and does not use the peer until then.
        wait_for(lambda: not has_peer or re.search(r"TCP connection to \S+ succeeded",
                                                   (self.home / "cache.log").read_text()),
                 "Squid's cache_peer")
        if is_shared:
            lab.sandboxes.remove(self)

    def is_listening(self, port):
        assert self.process.poll() is None, (self.home / "errors").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()

    finish = stop
