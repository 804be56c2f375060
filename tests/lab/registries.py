"""A mock registry for each ecosystem, to which tests publish, and a private mirror of them."""
import base64
import collections
import datetime
import gzip
import hashlib
import json
import re
import urllib.parse

from . import archives

NPM, APT, CONDA = "https://npm.test/", "http://apt.test/debian/", "https://conda.test/main/"
MIRROR_LOGIN = "builder:mirror-password"
PYPI_JSON, NPM_SHORT = "application/vnd.pypi.simple.v1+json", "application/vnd.npm.install-v1+json"

Release = collections.namedtuple("Release", "name version date url content")


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def days_ago(days):
    then = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(days)
    return then.strftime("%Y-%m-%dT%H:%M:%SZ")


def as_json(document, kind="application/json"):
    return 200, {"Content-Type": kind, "ETag": '"never-changes"'}, json.dumps(document).encode()


class Registries:
    """`pages` maps a URL to a body, a whole response, or a function of the request.

    https://mirror.test/HOST/PATH serves the same pages with its own URLs, and requires a login.
    """

    def __init__(self, web):
        self.web, self.pages = web, {}
        self.entries = collections.defaultdict(list)
        self.speaks_json = True
        web.site = self.respond
        self.put("https://index.crates.io/config.json",
                 json.dumps({"dl": "https://static.crates.io/crates"}).encode())
        self.put(f"{CONDA}linux-64/repodata.json", as_json({"packages": {}}))

    def put(self, url, page):
        self.pages[url.partition("://")[2]] = page

    def asked(self, part):
        return [seen for seen in self.web.seen if part in seen.host + seen.target]

    def look_up(self, place, seen):
        page = self.pages.get(urllib.parse.unquote(place), (404, {}, b""))
        page = page(seen) if callable(page) else page
        return page if isinstance(page, tuple) else (200, {}, page)

    def mirror(self, place, seen):
        login = "Basic " + base64.b64encode(MIRROR_LOGIN.encode()).decode()
        if seen.headers["Authorization"] not in (login, f"Bearer {MIRROR_LOGIN}"):
            return 401, {"WWW-Authenticate": "Basic"}, b""
        status, headers, body = self.look_up(place, seen)
        if "Content-Type" in headers:
            body = body.replace(b"https://", b"https://mirror.test/")
        return status, headers, body

    def respond(self, seen):
        place = seen.host + seen.target.partition("?")[0]
        if seen.method not in ("GET", "HEAD"):
            return as_json({})
        status, headers, body = (self.mirror(place.partition("/")[2], seen)
                                 if seen.host == "mirror.test" else self.look_up(place, seen))
        if headers.get("ETag", "") == seen.headers["If-None-Match"]:
            return 304, {}, b""
        if ("ETag" in headers and "Content-Encoding" not in headers and
                "gzip" in seen.headers.get("Accept-Encoding", "")):
            return status, {**headers, "Content-Encoding": "gzip"}, gzip.compress(body, 1)
        return status, headers, body

    def publish(self, ecosystem, name, version, days=100, **more):
        """`days` is the release's age. If it is None, the registry gives no date."""
        date = None if days is None else days_ago(days)
        url, content = getattr(self, f"add_{ecosystem}")(
            name, version, date, self.entries[ecosystem, name], **more)
        self.put(url, content)
        return Release(name, version, date, url, content)

    def add_pypi(self, name, version, date, files, needs=(), ballast=b""):
        content = archives.wheel(name, version, needs, ballast)
        file = f"{name.replace('-', '_')}-{version}-py3-none-any.whl"
        digest = hashlib.blake2b(content, digest_size=32).hexdigest()
        url = (f"https://files.pythonhosted.org/packages/{digest[:2]}/{digest[2:4]}/{digest[4:]}/"
               f"{file}")
        metadata = archives.python_metadata(name, version, needs).encode()
        files.append({"filename": file, "url": url, "hashes": {"sha256": sha256(content)},
                      "core-metadata": {"sha256": sha256(metadata)}, "size": len(content),
                      **({"upload-time": date} if date else {})})

        def page(seen):
            if self.speaks_json and PYPI_JSON in seen.headers.get("Accept", ""):
                return as_json({"meta": {"api-version": "1.1"}, "name": name, "files": files},
                               PYPI_JSON)
            links = (f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}">'
                     f'{file["filename"]}</a>' for file in files)
            return 200, {"Content-Type": "text/html"}, f"<html>{''.join(links)}</html>".encode()

        self.put(f"{url}.metadata", metadata)
        self.put(f"https://pypi.org/simple/{name}/", page)
        return url, content

    def add_npm(self, name, version, date, versions, ballast=b"", **more):
        manifest = {"name": name, "version": version, **more}
        content = archives.npm_tarball(manifest, ballast)
        url = f"{NPM}{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        digest = base64.b64encode(hashlib.sha512(content).digest()).decode()
        dist = {"tarball": url, "integrity": f"sha512-{digest}",
                "shasum": hashlib.sha1(content).hexdigest()}
        versions.append((version, {**manifest, "dist": dist}, date))

        def page(seen):
            document = {"name": name, "dist-tags": {"latest": version},
                        "versions": {key: value for key, value, _ in versions}}
            if NPM_SHORT in seen.headers.get("Accept", ""):
                return as_json(document, NPM_SHORT)
            return as_json({**document, "time": {key: when for key, _, when in versions if when}})

        self.put(NPM + name, page)
        return url, content

    def add_crates(self, name, version, date, lines):
        content = archives.crate(name, version)
        lines.append(json.dumps({"name": name, "vers": version, "deps": [], "features": {},
                                 "cksum": sha256(content), "yanked": False,
                                 **({"pubtime": date} if date else {})}) + "\n")
        self.put(f"https://index.crates.io/{name[:2]}/{name[2:4]}/{name}",
                 (200, {"ETag": '"never-changes"'}, "".join(lines).encode()))
        return f"https://static.crates.io/crates/{name}/{version}/download", content

    def add_go(self, name, version, date, versions):
        escaped = re.sub("[A-Z]", lambda capital: "!" + capital[0].lower(), name)
        base = f"https://proxy.golang.org/{escaped}/@v/"
        versions.append(version)
        self.put(f"{base}list", "\n".join(versions).encode())
        self.put(f"{base}{version}.info", as_json({"Version": version, "Time": date}))
        self.put(f"{base}{version}.mod", f"module {name}\n".encode())
        return f"{base}{version}.zip", archives.go_module(name, version)

    def add_maven(self, name, version, date, _):
        group, artifact = name.split(":")
        base = (f"https://repo.maven.apache.org/maven2/{group.replace('.', '/')}/{artifact}/"
                f"{version}/{artifact}-{version}")
        self.put(f"{base}.pom", pom(name, version).encode())
        return f"{base}.jar", archives.zipped({"greeting.txt": name})

    def add_apt(self, name, version, date, paragraphs):
        content = archives.deb(name, version)
        path = f"pool/main/{name[0]}/{name}/{name}_{version.rpartition(':')[2]}_all.deb"
        paragraphs.append(f"{archives.deb_control(name, version)}Filename: {path}\n"
                          f"Size: {len(content)}\nSHA256: {sha256(content)}\n\n")
        self.put(f"{APT}Packages", "".join(self.all_of("apt")).encode())
        return APT + path, content

    def add_conda(self, name, version, date, records):
        index = {"name": name, "version": version, "build": "0", "build_number": 0, "depends": [],
                 "subdir": "noarch", "noarch": "generic"}
        content, file = archives.conda_package(index), f"{name}-{version}-0.tar.bz2"
        records.append((file, {**index, "sha256": sha256(content), "size": len(content)}))
        self.put(f"{CONDA}noarch/repodata.json", as_json({"packages": dict(self.all_of("conda"))}))
        return f"{CONDA}noarch/{file}", content

    def all_of(self, ecosystem):
        return [entry for key, entries in self.entries.items() if key[0] == ecosystem
                for entry in entries]


def coordinates(name, version):
    group, artifact = name.split(":")
    return (f"<groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
            f"<version>{version}</version>")


def pom(name, version, more=""):
    return (f"<project><modelVersion>4.0.0</modelVersion>{coordinates(name, version)}{more}"
            "</project>")
