"""Parses an audit log, and checks the format of every record."""
import hashlib
import json
import re

DECISIONS = ("request", "tunnel", "dns", "packet", "package", "page")


class Log(list):
    def find(self, **fields):
        return Log(record for record in self
                   if all(record.get(key) == value for key, value in fields.items()))

    def one(self, **fields):
        found = self.find(**fields)
        assert len(found) == 1, f"{len(found)} records have {fields}:\n{self}"
        return found[0]

    def end(self, **fields):
        """Returns the `end` record of the one decision that has these fields."""
        return self.one(event="end", id=self.one(**fields)["id"])

    def total(self):
        """Counts events. A record with a `count` stands for that many."""
        return sum(record.get("count", 1) for record in self)

    def __str__(self):
        hidden = ("v", "time", "prev", "instance", "sandbox")
        return "\n".join(json.dumps({k: v for k, v in record.items() if k not in hidden})
                         for record in self[:60])


def parse(content, torn=0):
    """Also checks the hash chain. `torn` is the number of lines that must be invalid JSON."""
    log, previous = Log(), None
    for line in content.split(b"\n")[:-1]:
        assert re.fullmatch(rb"[ -~]+", line), line
        try:
            record = json.loads(line)
        except ValueError:
            torn -= 1
            continue
        if record["event"] == "start":
            assert (record["seq"], record["prev"]) == (1, "0" * 64)
        else:
            assert record["seq"] == log[-1]["seq"] + 1
            assert record["prev"] == hashlib.sha256(previous).hexdigest()
        assert record["v"] == 1 and record["sandbox"] and record["instance"]
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", record["time"])
        assert ("verdict" in record) == (record["event"] in DECISIONS)
        log.append(record)
        previous = line
    assert torn == 0
    return log
