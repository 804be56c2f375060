"""A Linux guest under QEMU, on a tap link. Its root is as free as it likes."""
import platform

import pytest

from lab import network, node
from lab.lab import CANARY_PORT

pytestmark = pytest.mark.heavy

INIT = f"""#!/bin/sh
mount -t proc proc /proc; mount -t devtmpfs dev /dev
depmod; modprobe virtio_pci; modprobe virtio_net
export SSL_CERT_FILE=/ca-bundle.pem CURL_CA_BUNDLE=/ca-bundle.pem
%s
curl -sS https://example.com/
curl -sS -x 192.0.0.1:61080 http://denied.test/ | grep reason:
for address in {network.PUBLIC} {network.HOST} 192.0.0.1; do
    nc -w2 $address {CANARY_PORT} </dev/null || ping -c1 -W1 $address >/dev/null || echo closed
done
poweroff -f
"""


def test_the_recipe(lab, server):
    lab.require("qemu-system-x86_64")
    if platform.machine() != "x86_64":
        pytest.skip("the guest is built from this machine's programs, for x86-64")
    heavy = node.PROJECT / "build/heavy"
    server.create("other")
    recipe, inside = node.recipe("runtimes.md", "QEMU and Firecracker")
    lab.write("rootfs/init", INIT % inside)
    lab.do(f"""
        cp {heavy}/boot/vmlinuz-* vmlinuz; cp state/share/ca-bundle.pem rootfs/
        chmod +x rootfs/init
        (cd {heavy}; find usr/lib/modules -name '*virtio*.ko*' -o -name '*failover.ko*' |
            xargs cp --parents -t $OLDPWD/rootfs)
        (cd rootfs; find . | busybox cpio -o -H newc) >initrd""")
    output = lab.do(recipe, timeout=240)
    assert "hello from example.com" in output and "reason: no-rule" in output, output
    assert output.count("closed") == 3
    assert lab.canary.connections == lab.host_canary.connections == 0
    log = server.stop().find(sandbox="vm")
    assert log.find(event="request", host="example.com", verdict="allow")
    assert log.find(event="packet", host=network.PUBLIC, port=CANARY_PORT)
