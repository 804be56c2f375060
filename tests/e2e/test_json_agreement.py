"""What a `json` rule lets through means the same to Node's, Python's and Go's parsers."""
import http.client
import json
import os
import random
import shutil
import subprocess

import pytest

from lab import json_bodies
from lab.installers import TOOLS
from lab.prerequisites import require
from lab.server import PORT

SEED, DOCUMENTS = int(os.environ.get("SEED", 1)), 2000
BYTE_ORDER_MARK = b"\xef\xbb\xbf"
POLICY = """
allow:
  - {host: a.test, json: {/model: ["small-*", 1000], /tasks: [ask], /tools/*/type: [function]}}
  - b.test
  - open.test
deny:
  - {host: b.test, json: {/model: ["big*", 7], /tasks: [kill], /tools/*/type: ["web_search*"]}}
"""
FORBIDS = {
    "a.test": {"model": lambda value: value != 1000 and not starts(value, "small-"),
               "tasks": lambda value: value != "ask", "type": lambda value: value != "function"},
    "b.test": {"model": lambda value: value == 7 or starts(value, "big"),
               "tasks": lambda value: value == "kill",
               "type": lambda value: starts(value, "web_search")}}

# Each parser reads a document in hexadecimal from each line. It prints null if it rejects that,
# and otherwise the values at the pointers, as pairs of the last key and the value.
NODE = """
const isObject = value => value !== null && typeof value === 'object';
const at = (value, key) => isObject(value) && key in value ? [[key, value[key]]] : [];
function read(line) {
    let root;
    try { root = JSON.parse(Buffer.from(line, 'hex').toString()); } catch { return null; }
    const tools = isObject(root?.tools) ? Object.values(root.tools) : [];
    return [...at(root, 'model'), ...at(root, 'tasks'), ...tools.flatMap(t => at(t, 'type'))];
}
const lines = require('fs').readFileSync(0, 'latin1').split('\\n').slice(0, -1);
console.log(lines.map(line => JSON.stringify(read(line))).join('\\n'));
"""
GO = """package main

import ("bufio"; "bytes"; "encoding/hex"; "encoding/json"; "os")

func read(text []byte) [][2]any {
    var root struct {
        Model, Tasks json.RawMessage
        Tools []struct{ Type json.RawMessage }
    }
    // As in most servers, what follows the document is ignored. A wrong type skips only its field.
    err := json.NewDecoder(bytes.NewReader(text)).Decode(&root)
    if _, isType := err.(*json.UnmarshalTypeError); err != nil && !isType {
        return nil
    }
    found := [][2]any{}
    add := func(key string, raw json.RawMessage) {
        var value any
        if raw != nil {
            json.Unmarshal(raw, &value)
            found = append(found, [2]any{key, value})
        }
    }
    add("model", root.Model)
    add("tasks", root.Tasks)
    for _, tool := range root.Tools {
        add("type", tool.Type)
    }
    return found
}

func main() {
    for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
        text, _ := hex.DecodeString(lines.Text())
        json.NewEncoder(os.Stdout).Encode(read(text))
    }
}
"""

GOOD = {"model": ['"small-1"', '"small-é"'], "tasks": ['"ask"'], "type": ['"function"']}
BAD = {"model": ['"big"', "7", "7.0", "0.7e1", "70E-1", "7.0000000000000000001", '"big\\u0000"',
                 '"big\\ud800"', "1000", "1e3", "1000.0000000000001", "1e999", '["big"]'],
       "tasks": ['"kill"', '"ask\\u0000"', '"\\u212aill"', "null", '{"tasks":"ask"}'],
       "type": ['"web_search_1"', '"function "', '"Function"', "true"]}
SCALARS = ["0", "-0", "1.5", "-2E+2", "1e-400", "12345678901234567890123", "true", "false", "null",
           '""', '"a\\"b\\\\"', '"\\ud83d\\ude00"', '"€\\/"', '"\\",\\"model\\":\\"big"']
SPLINTERS = [
    b"NaN", b"-Infinity", b"/*", b"*/", b"/**/", b"//", b"#", b"\n", b"\r", b"\f", b"\v", b"\0",
    b",", b":", b'"', b"'", b"\\", b"\\u", b"\\x41", b"\\u0000", b"\\ud800", b"\\udc00", b"{", b"}",
    b"[", b"]", b"0", b"+", b"-", b".", b"e", b"0x", b"_", b"\xff", b"\xc0\xa2", b"\xe2\x82",
    b"\xf0", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xc2\xa0", b"\xe2\x80\xa8", BYTE_ORDER_MARK,
    b'"model":"big",', b',"model":"big"']
LOOKALIKES = {"k": "K\u212a", "s": "S\u017f", "o": "O\u03bf", "l": "L\uff4c"}


def starts(value, prefix):
    return isinstance(value, str) and value.startswith(prefix)


class Generator:
    def __init__(self):
        self.rng = random.Random(SEED)

    def escape(self, text):
        return "".join(self.rng.choice(["\\u%04x", "\\u%04X"]) % ord(c)
                       if c.isalpha() and self.rng.random() < 0.1 else c for c in text)

    def key(self, name):
        rng = self.rng
        if rng.random() < 0.4:
            name = "".join(rng.choice(LOOKALIKES.get(c, c.upper())) if rng.random() < 0.4 else c
                           for c in name)
        ending = rng.choice(["\\u0000", "\\udc00", "_", " "]) if rng.random() < 0.03 else ""
        return f'"{self.escape(name)}{ending}"'

    def join(self, brackets, parts):
        space = self.rng.choice(["", "", " ", "\r\n\t"])
        return brackets[0] + space + f"{space},{space}".join(parts) + brackets[1]

    def object(self, members):
        self.rng.shuffle(members)
        colon = self.rng.choice([":", " : "])
        return self.join("{}", [self.key(name) + colon + value for name, value in members])

    def filler(self, depth=0):
        kind = self.rng.random()
        if kind < 0.02:
            levels = self.rng.choice([20, 254, 300])
            return "[" * levels + "]" * levels if not depth else "[]"
        if kind < 0.6 or depth == 3:
            return self.rng.choice(SCALARS)
        if kind < 0.8:
            return self.join("[]", [self.filler(depth + 1) for _ in range(self.rng.randrange(3))])
        return self.object([(name, self.filler(depth + 1))
                            for name in self.rng.sample(["model", "type", "a", "é"], 2)])

    def repeated(self, name, make):
        return [(name, make()) for _ in range(self.rng.choices([0, 1, 2], [2, 8, 1])[0])]

    def members(self, name):
        def make():
            value = self.rng.choice((GOOD if self.rng.random() < 0.8 else BAD)[name])
            return self.escape(value) if value[0] == '"' and "\\" not in value else value
        return self.repeated(name, make)

    def tools(self):
        tools = [self.object(self.members("type") + [("name", self.filler(1))])
                 for _ in range(self.rng.randrange(3))]
        if self.rng.random() < 0.1:
            return self.object([(str(index), tool) for index, tool in enumerate(tools)])
        return self.join("[]", tools)

    def text(self):
        others = [(f"x{n}", self.filler()) for n in range(self.rng.choice([0, 1, 1, 2, 2, 20]))]
        return self.object(self.members("model") + self.members("tasks") + others +
                           self.repeated("tools", self.tools))

    def document(self):
        rng, text = self.rng, self.text()
        data, kind = text.encode(), rng.random()
        if kind < 0.03:
            return text.encode(rng.choice(["utf-8-sig", "utf-16", "utf-16-le", "utf-32-be"]))
        if kind < 0.07:
            return data + rng.choice([b"", b"\n", b"\0", b","]) + self.text().encode()
        for _ in range(rng.randint(1, 2) if kind < 0.5 else 0):
            place = rng.randrange(len(data) + 1)
            data = data[:place] + rng.choice(SPLINTERS) + data[place + rng.choice([0, 0, 1, 3]):]
        return data

    def ordinary(self, depth=0):
        rng = self.rng
        ranges = [(0, 128), (128, 0xd800), (0xe000, 0x110000)]
        text = "".join(chr(rng.randrange(*rng.choice(ranges))) for _ in range(rng.randrange(12)))
        count = rng.choice([0, 1, 3, 20]) if depth < 2 else 0
        if rng.random() < 0.3:
            return {f"{n}:{text}".replace("\0", ""): self.ordinary(depth + 1) for n in range(count)}
        if rng.random() < 0.3:
            return [self.ordinary(depth + 1) for _ in range(count)]
        return rng.choice([text, text, None, True, rng.getrandbits(70), -rng.random() ** 40])


def read_in_python(document):
    def at(value, key):
        return [[key, value[key]]] if isinstance(value, dict) and key in value else []
    try:
        root = json.loads(document)
    except ValueError:
        return None
    tools = root.get("tools") if isinstance(root, dict) else None
    tools = tools.values() if isinstance(tools, dict) else tools if isinstance(tools, list) else []
    return at(root, "model") + at(root, "tasks") + [p for tool in tools for p in at(tool, "type")]


def read_with(words, documents, **options):
    lines = subprocess.run(words, input="".join(d.hex() + "\n" for d in documents).encode(),
                           stdout=subprocess.PIPE, check=True, **options).stdout.splitlines()
    assert len(lines) == len(documents)
    return [json.loads(line) for line in lines]


def read_in_go(lab, documents):
    """The cache outlasts the lab, since compiling Go's library takes longer than all the rest."""
    go = shutil.which("go", path=f"{TOOLS}/bin:{os.environ['PATH']}")
    require(go, "go is not installed; ./dev deps gets it with micromamba")
    return read_with([go, "run", "-gcflags=all=-N -l", lab.write("read.go", GO)], documents,
                     **lab.options({"GOCACHE": str(TOOLS.parent / "go-cache"), "CGO_ENABLED": "0",
                                    "GOTOOLCHAIN": "local"}))


@pytest.fixture
def passes(lab):
    """Whether the document reaches the origin, which it must do unchanged or not at all."""
    lab.server(policy=POLICY)
    connection = http.client.HTTPConnection("127.0.0.1", PORT, timeout=30)

    def send(host, document):
        lab.web.seen.clear()
        connection.request("POST", f"http://{host}/", document,
                           {"Content-Type": "application/json"})
        response = connection.getresponse()
        response.read()
        assert response.status in (200, 403), document
        assert [seen.body for seen in lab.web.seen] == [document] * (response.status == 200)
        return response.status == 200

    yield send
    connection.close()


@pytest.mark.slow
def test_what_passes_has_only_permitted_values_for_every_parser(lab, passes):
    require(shutil.which("node"), "node is not installed")
    generator = Generator()
    documents = [generator.document() for _ in range(DOCUMENTS)]
    readings = list(zip(read_with(["node", "-e", NODE], documents), map(read_in_python, documents),
                        read_in_go(lab, documents)))
    for host, forbids in FORBIDS.items():
        passed, disputed = 0, []
        for document, found in zip(documents, readings):
            is_forbidden = [any(forbids[key](value) for key, value in pairs)
                            for pairs in found if pairs is not None]
            if len(set(is_forbidden)) == 2:
                disputed.append(document)
            if passes(host, document):
                passed += 1
                assert not any(is_forbidden), (host, document, found)
                assert None not in found or document.startswith(BYTE_ORDER_MARK), (document, found)
        assert passed > DOCUMENTS / 10 and len(disputed) > DOCUMENTS / 50
        assert all(passes("open.test", document) for document in disputed[:20])


def test_ordinary_documents_are_never_refused(passes):
    generator = Generator()
    requests = json_bodies.REQUESTS + [{"model": "small-1", "input": generator.ordinary()}
                                       for _ in range(60)]
    for request in requests:
        for document in (json_bodies.encode(request), json.dumps(request).encode(),
                         json.dumps(request, indent="\t").replace("/", "\\/").encode() + b"\r\n"):
            assert passes("a.test", document) and passes("b.test", document), document[:500]


def test_a_byte_order_mark_hides_nothing(passes):
    assert passes("a.test", BYTE_ORDER_MARK + b'{"model": "small-1"}')
    assert not passes("a.test", BYTE_ORDER_MARK + b'{"model": "big"}')
    assert not passes("a.test", 2 * BYTE_ORDER_MARK + b'{"model": "small-1"}')
