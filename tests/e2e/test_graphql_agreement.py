"""Seeded GraphQL documents have the same root fields to postern as to graphql-js."""
import json
import os
import pathlib
import random
import subprocess

from lab import wire
from lab.prerequisites import require

ORACLE = pathlib.Path(__file__).parents[1] / "lab/graphql.js"
MODULES = "/usr/share/nodejs"
POLICY = "allow: [{host: a.test, graphql: {mutations: ['*'], subscriptions: ['*']}}]"
SEED = int(os.environ.get("GRAPHQL_SEED", 1))
COUNT = int(os.environ.get("GRAPHQL_DOCUMENTS", 600))

NAMES = ["a", "b", "merge", "_x1", "on", "query", "mutation", "fragment", "true", "null", "e1",
         "__typename"]
SCALARS = ["0", "-1", "1.5", "2e-3", "-0.0E+1", "null", "RED", '""', '"a b"', r'"\"} b {\\"',
           '"# é 😀"', r'"\u00e9 \u{1F600} \ud83d\ude00 \n\/"', '""""""', '"""a\n} # \\n b"""']
SEPARATORS = [" "] * 8 + [",", "\n", "\r\n", "\r", "\t", ' # } "mutation { c }\n', '#"""é\r\n']
DAMAGE = ["{", "}", "(", ")", "[", "]", '"', '""', '"""', '\\"""', "\\", "#", "\r", "\n", "...",
          ".", ":", "$", "@", "!", "=", "-", "0", "1e", "\0", "\v", "\u2028", "\ufeff", "\xa0", "é",
          "\\u", "\\ud800", " on ", " b ", " ...F0 ", " ...F1 ", " ... { c } ", " mutation { c } ",
          " fragment F0 on T { c } ", " type T { c: Int } ", "&", "|", "'", "/*"]


class Writer:
    """Writes valid documents. Each method returns a list of tokens."""

    def __init__(self, chance):
        self.chance = chance

    def some(self, write, least=0, most=2):
        return [token for _ in range(self.chance.randint(least, most)) for token in write()]

    def maybe(self, write):
        return write() if self.chance.random() < 0.3 else []

    def name(self):
        return [self.chance.choice(NAMES)]

    def value(self, is_constant, in_list=False):
        kind = self.chance.randrange(9)
        if kind == 0:
            return ["[", *self.some(lambda: self.value(is_constant, True)), "]"]
        if kind == 1:
            return ["{", *self.some(lambda: self.pair(is_constant)), "}"]
        if kind == 2 and not is_constant:
            return ["$", *self.name()]
        if kind == 3 and not in_list:
            return ['"""say "a" and ""b"" \\" """']
        return [self.chance.choice(SCALARS)]

    def pair(self, is_constant):
        return [*self.name(), ":", *self.value(is_constant)]

    def arguments(self, is_constant=False):
        return self.maybe(lambda: ["(", *self.some(lambda: self.pair(is_constant), 1), ")"])

    def directives(self, is_constant=False):
        return self.maybe(lambda: ["@", *self.name(), *self.arguments(is_constant)])

    def variable(self):
        return ["$", *self.name(), ":", *self.chance.choice(["T", "T!", "[T]", "[[T!]!]!"]),
                *self.maybe(lambda: ["=", *self.value(True)]), *self.directives(True)]

    def selection(self, fragments, depth):
        kind = self.chance.randrange(5)
        if kind == 0 and fragments:
            return ["...", self.chance.choice(fragments), *self.directives()]
        if kind == 1 and depth < 3:
            return ["...", *self.maybe(lambda: ["on", *self.name()]),
                    *self.body(fragments, depth + 1)]
        return [*self.maybe(lambda: [*self.name(), ":"]), *self.name(), *self.arguments(),
                *(self.maybe(lambda: self.body(fragments, depth + 1)) if depth < 3 else [])]

    def selections(self, fragments, depth=0):
        return ["{", *self.some(lambda: self.selection(fragments, depth), 1, 3), "}"]

    def body(self, fragments, depth=0):
        return self.directives() + self.selections(fragments, depth)

    def operation(self, fragments):
        return self.maybe(lambda: self.selections(fragments)) or [
            self.chance.choice(["query", "mutation", "subscription"]), *self.maybe(self.name),
            *self.maybe(lambda: ["(", *self.some(self.variable, 1), ")"]), *self.body(fragments)]

    def document(self):
        names = [f"F{number}" for number in range(self.chance.randrange(4))]
        definitions = [["fragment", name, "on", *self.name(), *self.body(names[:number])]
                       for number, name in enumerate(names)]
        definitions += [self.operation(names) for _ in range(self.chance.randint(1, 2))]
        self.chance.shuffle(definitions)
        return "".join(
            token + ("" if token in "{}()[]:!=@$..." and self.chance.randrange(2)
                     else self.chance.choice(SEPARATORS))
            for definition in definitions for token in definition)


def damage(text, chance):
    for _ in range(chance.randint(1, 2)):
        place = chance.randrange(len(text) + 1)
        inserted = chance.choice([chance.choice(DAMAGE), "", text[place:place + 5]])
        text = text[:place] + inserted + text[place + chance.choice([0, 0, 1, 3]):]
    return text


def ask_graphql_js(documents):
    require(os.path.isdir(f"{MODULES}/graphql"), "needs node-graphql")
    found = json.loads(subprocess.check_output(
        ["node", ORACLE], input=json.dumps(documents), text=True,
        env={**os.environ, "NODE_PATH": MODULES}))
    return [fields and set(fields) for fields in found]


def ask_postern(lab, documents):
    """Returns the root fields of each document, or None for one that it refuses."""
    sandbox = lab.sandbox(policy=POLICY)
    connection, passed = sandbox.proxy(), {}
    for number, document in enumerate(documents):
        body = json.dumps({"query": document}, ensure_ascii=number % 2).encode()
        fields = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n"
        connection.sendall(wire.request(f"http://a.test/{number}", "a.test", "POST", fields) + body)
        head, _ = wire.read_response(connection)
        assert head.status == 200 or "unreadable-body" in head.headers["proxy-status"]
        if head.headers.get("connection") == "close":
            connection.close()
            connection = sandbox.proxy()
    for record in sandbox.stop().find(event="request", verdict="allow"):
        passed[record["path"]] = set(record["matched"].split())
    assert set(lab.web.targets) == passed.keys()
    return [passed.get(f"/{number}") for number in range(len(documents))]


def test_valid_documents_pass_with_the_fields_that_graphql_js_finds(lab):
    writer = Writer(random.Random(SEED))
    documents = [writer.document() for _ in range(COUNT // 2)]
    for document, theirs, ours in zip(documents, ask_graphql_js(documents),
                                      ask_postern(lab, documents)):
        assert theirs and ours == theirs, document


def test_a_damaged_document_passes_only_with_the_fields_that_graphql_js_finds(lab):
    chance = random.Random(SEED)
    documents = [damage(Writer(chance).document(), chance) for _ in range(2 * COUNT)]
    verdicts = list(zip(documents, ask_graphql_js(documents), ask_postern(lab, documents)))
    for document, theirs, ours in verdicts:
        assert ours is None or ours == theirs, document
    passed = sum(ours is not None for _, _, ours in verdicts)
    valid = sum(bool(theirs) for _, theirs, _ in verdicts)
    assert len(documents) / 10 < 0.9 * valid < passed < len(documents) * 0.9
