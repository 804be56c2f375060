"""The package `greeting`, and the indexes that list it, as files for the web origin."""
import base64
import hashlib
import json

from . import archives
from .network import shell

BINARY = "application/octet-stream"


def pypi():
    """Returns the files for pypi.org and files.pythonhosted.org."""
    wheel, name = archives.wheel("greeting", "1.0"), "greeting-1.0-py3-none-any.whl"
    page = (f'<!DOCTYPE html><a href="https://files.pythonhosted.org/packages/{name}'
            f'#sha256={hashlib.sha256(wheel).hexdigest()}">{name}</a>')
    return {"/simple/greeting/": ("text/html", page.encode()), f"/packages/{name}": (BINARY, wheel)}


def npm():
    """Returns the files for https://registry.test/npm/."""
    manifest = {"name": "greeting", "version": "1.0.0"}
    tarball, path = archives.npm_tarball(manifest), "/npm/greeting/-/greeting-1.0.0.tgz"
    digest = base64.b64encode(hashlib.sha512(tarball).digest()).decode()
    dist = {"tarball": f"https://registry.test{path}", "integrity": f"sha512-{digest}"}
    document = {"name": "greeting", "dist-tags": {"latest": "1.0.0"},
                "versions": {"1.0.0": {**manifest, "dist": dist}}}
    return {"/npm/greeting": ("application/json", json.dumps(document).encode()),
            path: (BINARY, tarball)}


def apt():
    """Returns the files of a flat repository at /apt/."""
    deb = archives.deb("greeting", "1.0")
    index = (f"{archives.deb_control('greeting', '1.0')}Filename: greeting.deb\nSize: {len(deb)}\n"
             f"SHA256: {hashlib.sha256(deb).hexdigest()}\n")
    return {"/apt/Packages": ("text/plain", index.encode()), "/apt/greeting.deb": (BINARY, deb)}


def git(repositories, name):
    """Creates a repository with one commit, at /git/NAME."""
    repositories.mkdir(exist_ok=True)
    shell(f"""
        git init -q -b main {name} && cd {name}
        echo 'hello from the lab' >README && git add README
        git -c user.name=lab -c user.email=lab@example.invalid commit -qm first""",
          cwd=repositories)
