"""Builds audit logs without running postern, to test the commands that read them."""
import datetime
import hashlib
import json

NOON = datetime.datetime(2026, 12, 22, 12, tzinfo=datetime.timezone.utc).timestamp()  # a Tuesday


class LogBuilder:
    """Builds one hash chain. Each record is `pace` seconds after the one before."""

    def __init__(self, sandbox="job", time=NOON, pace=1.0):
        self.sandbox, self.time, self.pace = sandbox, time - pace, pace
        self.instance = hashlib.sha256(f"{sandbox}{time}".encode()).hexdigest()[:16]
        self.lines, self.head, self.seq, self.ids = [], "0" * 64, 0, 0
        self.add("start", mode="enforce")

    def add(self, event, **fields):
        self.time += self.pace
        self.seq += 1
        moment = datetime.datetime.fromtimestamp(self.time, datetime.timezone.utc)
        line = json.dumps({"v": 1, "time": moment.isoformat(timespec="milliseconds")[:-6] + "Z",
                           "sandbox": self.sandbox, "instance": self.instance, "event": event,
                           **fields, "seq": self.seq, "prev": self.head}, separators=(",", ":"))
        self.lines.append(line + "\n")
        self.head = hashlib.sha256(line.encode()).hexdigest()
        return self

    def decide(self, event, host, verdict="allow", up=0, down=0, **fields):
        """Adds a decision, and an `end` record if it let a request or a tunnel pass."""
        self.ids += 1
        reason = {} if verdict == "allow" else {"reason": "no-rule"}
        self.add(event, **{"verdict": verdict, **reason, "host": host, **fields, "id": self.ids})
        if verdict != "deny" and event in ("request", "tunnel"):
            status = {"status": 200} if event == "request" else {}
            self.add("end", **status, bytes_up=up, bytes_down=down, ms=7, id=self.ids)
        return self

    def request(self, host, path="/", verdict="allow", **fields):
        return self.decide("request", host, verdict, **{
            "port": 443, "protocol": "https", "method": "GET", "path": path, **fields})

    def tunnel(self, host, verdict="allow", **fields):
        return self.decide("tunnel", host, verdict, **{"port": 443, "protocol": "tls", **fields})

    def package(self, purl, host="files.pythonhosted.org", verdict="allow", **fields):
        digest = {"sha256": hashlib.sha256(purl.encode()).hexdigest()} if verdict == "allow" else {}
        return self.decide("package", host, verdict, **{"port": 443, "purl": purl, **digest,
                                                        **fields})

    def stop(self):
        return self.add("stop")

    def take(self):
        """Returns the lines that were added since the last call."""
        text, self.lines = "".join(self.lines), []
        return text
