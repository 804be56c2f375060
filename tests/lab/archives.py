"""The smallest packages that each ecosystem's real client will install."""
import io
import json
import pathlib
import tarfile
import tempfile
import zipfile

from .network import shell


def encode(content):
    return content if isinstance(content, bytes) else content.encode()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return out.getvalue()


def tarred(members, mode="w:gz"):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode=mode) as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(encode(content))
            archive.addfile(member, io.BytesIO(encode(content)))
    return out.getvalue()


def python_metadata(name, version, needs=()):
    return (f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n" +
            "".join(f"Requires-Dist: {other}\n" for other in needs))


def wheel(name, version, needs=(), ballast=b""):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    return zipped({
        f"{module}.py": "WORD = 'hello from the lab'\n",
        **({f"{module}.bin": ballast} if ballast else {}),
        f"{info}/METADATA": python_metadata(name, version, needs),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    })


def npm_tarball(manifest, ballast=b""):
    return tarred({"package/package.json": json.dumps(manifest), "package/ballast": ballast})


def crate(name, version):
    return tarred({
        f"{name}-{version}/Cargo.toml": f'[package]\nname = "{name}"\nversion = "{version}"\n',
        f"{name}-{version}/src/lib.rs": ""})


def go_module(name, version):
    return zipped({f"{name}@{version}/go.mod": f"module {name}\n",
                   f"{name}@{version}/sub/a.go": "package sub\n"})


def deb_control(name, version):
    return (f"Package: {name}\nVersion: {version}\nArchitecture: all\n"
            "Maintainer: postern lab <lab@example.invalid>\nDescription: a greeting\n")


def deb(name, version):
    with tempfile.TemporaryDirectory() as scratch:
        root = pathlib.Path(scratch)
        (root / "deb/DEBIAN").mkdir(parents=True)
        (root / "deb/DEBIAN/control").write_text(deb_control(name, version))
        (root / f"deb/{name}.txt").write_text("hello from the lab\n")
        shell("dpkg-deb --root-owner-group --build deb out.deb >/dev/null", cwd=root)
        return (root / "out.deb").read_bytes()


def conda_package(index):
    return tarred({"info/index.json": json.dumps(index), "info/files": "",
                   "info/paths.json": '{"paths": [], "paths_version": 1}'}, "w:bz2")
