"""The commands that make each real package manager install one package."""
import collections
import json
import os
import pathlib
import shutil
import subprocess

from . import network
from .registries import APT, CONDA, NPM, coordinates, pom

TOOLS = pathlib.Path(__file__).parents[2] / "build/tools"

# `ask(lab, name, version)` writes the project files, and returns a shell script that installs the
# package. An empty version means any version.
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
    """Declares a build extension, the only thing that Maven downloads without a plug-in."""
    lab.write("pom.xml", pom("app:app", "1", "<build><extensions><extension>"
                             f"{coordinates(name, version)}</extension></extensions></build>"))
    return "mvn -B -q -Dmaven.repo.local=repository validate"


def apt(lab, name, version):
    """Uses none of the machine's apt configuration."""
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
    """Mounts the tools where the lab's user can read them, and returns a PATH that has them."""
    for name, source in ("tools", TOOLS), ("rust", find_rust()):
        if source and os.path.isdir(source) and not (lab.root / name).exists():
            (lab.root / name).mkdir()
            network.shell(f"mount --bind {source} {lab.root / name}")
    return ":".join([str(lab.root / place) for place in (
        "tools/bin", "tools/js/node_modules/.bin", "rust/bin")] + [lab.options()["env"]["PATH"]])
