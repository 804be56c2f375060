"""Tiny packages, and the indexes that list them, as files for the web origin."""
import base64
import hashlib
import io
import json
import tarfile
import zipfile

from .network import shell

BINARY = "application/octet-stream"


def pypi():
    """The package `greeting`, for pypi.org and files.pythonhosted.org."""
    info = "greeting-1.0.dist-info"
    members = {
        "greeting.py": "WORD = 'hello from the lab'\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    name = "greeting-1.0-py3-none-any.whl"
    digest = hashlib.sha256(wheel.getvalue()).hexdigest()
    page = (f'<!DOCTYPE html><a href="https://files.pythonhosted.org/packages/{name}'
            f'#sha256={digest}">{name}</a>')
    return {"/simple/greeting/": ("text/html", page.encode()),
            f"/packages/{name}": (BINARY, wheel.getvalue())}


def npm():
    """The package `greeting`, for https://registry.test/npm/."""
    manifest = {"name": "greeting", "version": "1.0.0"}
    tarball = io.BytesIO()
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        member = tarfile.TarInfo("package/package.json")
        member.size = len(json.dumps(manifest))
        archive.addfile(member, io.BytesIO(json.dumps(manifest).encode()))
    path = "/npm/greeting/-/greeting-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(tarball.getvalue()).digest()).decode()
    dist = {"tarball": f"https://registry.test{path}", "integrity": f"sha512-{digest}"}
    document = {"name": "greeting", "dist-tags": {"latest": "1.0.0"},
                "versions": {"1.0.0": {**manifest, "dist": dist}}}
    return {"/npm/greeting": ("application/json", json.dumps(document).encode()),
            path: (BINARY, tarball.getvalue())}


def apt(scratch):
    """The package `greeting`, in a flat repository at /apt/."""
    control = ("Package: greeting\nVersion: 1.0\nArchitecture: all\n"
               "Maintainer: postern lab <lab@example.invalid>\nDescription: a greeting\n")
    (scratch / "deb/DEBIAN").mkdir(parents=True)
    (scratch / "deb/DEBIAN/control").write_text(control)
    (scratch / "deb/greeting.txt").write_text("hello from the lab\n")
    shell("dpkg-deb --root-owner-group --build deb greeting.deb >/dev/null", cwd=scratch)
    deb = (scratch / "greeting.deb").read_bytes()
    index = (f"{control}Filename: greeting.deb\nSize: {len(deb)}\n"
             f"SHA256: {hashlib.sha256(deb).hexdigest()}\n")
    return {"/apt/Packages": ("text/plain", index.encode()), "/apt/greeting.deb": (BINARY, deb)}


def git(repositories, name):
    """A repository with one commit, at /git/NAME."""
    repositories.mkdir(exist_ok=True)
    shell(f"""
        git init -q -b main {name} && cd {name}
        echo 'hello from the lab' >README && git add README
        git -c user.name=lab -c user.email=lab@example.invalid commit -qm first""",
          cwd=repositories)
