"""The real package managers, and how each is asked for one package."""
import collections
import json
import os
import pathlib
import shutil
import subprocess

from . import network
from .registries import APT, CONDA, NPM, coordinates, pom

TOOLS = pathlib.Path(__file__).parents[2] / "build/tools"

# `ask(lab, name, version)` writes what it needs, and returns a script. No version means any.
Installer = collections.namedtuple("Installer", "ecosystem program ask")


def requirement(name, version, between):
    return f"'{name}{between}{version}'" if version else name


def pip(lab, name, version):
    return ("pip install --disable-pip-version-check --no-cache-dir --target lib " +
            requirement(name, version, "=="))


def uv(lab, name, version):
    return f"uv pip install --no-cache --target lib {requirement(name, version, '==')}"


def node(command):
    def ask(lab, name, version):
        lab.write("package.json", json.dumps({"name": "app", "license": "MIT"}))
        lab.write(".npmrc", f"registry={NPM}\nupdate-notifier=false\n")
        lab.write(".yarnrc", f'registry "{NPM}"\ndisable-self-update-check true\n')
        return f"{command} {requirement(name, version, '@')}"
    return ask


def cargo(lab, name, version):
    lab.write("lib.rs", "")
    lab.write("Cargo.toml", '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n'
              f'[lib]\npath = "lib.rs"\n[dependencies]\n{name} = "{"=" if version else ""}'
              f'{version or "*"}"\n')
    return "CARGO_NET_RETRY=0 cargo fetch"


def go(lab, name, version):
    lab.write("go.mod", "module app\n")
    return f"GOSUMDB=off GOFLAGS=-modcacherw GOTOOLCHAIN=local go get {name}/sub@{version}"


def mvn(lab, name, version):
    """An extension is all that Maven downloads without any plug-in."""
    lab.write("pom.xml", pom("app:app", "1", "<build><extensions><extension>"
                             f"{coordinates(name, version)}</extension></extensions></build>"))
    return "mvn -B -q -Dmaven.repo.local=repository validate"


def apt(lab, name, version):
    """With none of the machine's settings."""
    lab.write("sources.list", f"deb [trusted=yes] {APT} ./\n")
    lab.write("apt.conf", f'Dir "{lab.home}/"; Dir::Etc "{lab.home}/"; Dir::State "{lab.home}/";'
              f'Dir::Cache "{lab.home}/"; Dir::State::status "/dev/null";')
    return ("export APT_CONFIG=$PWD/apt.conf; mkdir -p lists/partial && apt-get -qq update && "
            f"apt-get -qq download {requirement(name, version, '=')}")


def micromamba(lab, name, version):
    return (f"micromamba create -y -r mamba -p ./env --override-channels -c {CONDA.rstrip('/')} " +
            requirement(name, version, "=="))


INSTALLERS = {
    "pip": Installer("pypi", "pip", pip),
    "uv": Installer("pypi", "uv", uv),
    "npm": Installer("npm", "npm", node("npm install")),
    "pnpm": Installer("npm", "pnpm", node("pnpm --fetch-retries=0 add")),
    "yarn": Installer("npm", "yarn", node("yarn add")),
    "cargo": Installer("crates", "cargo", cargo),
    "go": Installer("go", "go", go),
    "mvn": Installer("maven", "mvn", mvn),
    "apt": Installer("apt", "apt-get", apt),
    "micromamba": Installer("conda", "micromamba", micromamba),
}


def find_rust():
    rustc = shutil.which("rustc", path=f"{os.environ['PATH']}:{pathlib.Path.home()}/.cargo/bin")
    if not rustc:
        return None
    return subprocess.run([rustc, "--print", "sysroot"], capture_output=True,
                          text=True).stdout.strip()


def reach_tools(lab):
    """Returns a PATH with the tools, which may lie where the lab's user cannot look."""
    for name, source in ("tools", TOOLS), ("rust", find_rust()):
        if source and os.path.isdir(source) and not (lab.root / name).exists():
            (lab.root / name).mkdir()
            network.shell(f"mount --bind {source} {lab.root / name}")
    return ":".join([str(lab.root / place) for place in (
        "tools/bin", "tools/js/node_modules/.bin", "rust/bin")] + [lab.options()["env"]["PATH"]])
