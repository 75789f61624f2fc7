"""Review records, and a console to send them to."""

import json
import urllib.error
import urllib.parse
import urllib.request

import msgspec

from layerwatch.monitor.records.review import ReviewRecord
from layerwatch.review.intake import admit

NOW = 1_800_000_000_000


def record(text, offset=0, score=5.0, time=NOW, **fields):
    return {
        "schema": 1,
        "id": f"in/0/{offset}",
        "monitor": "test",
        "score": score,
        "p_value": 0.01,
        "flagged": not fields.get("sampled"),
        "prediction": "positive",
        "confidence": 0.8,
        "text": text,
        "text_pair": None,
        "segment": None,
        "source": {"topic": "in", "partition": 0, "offset": offset, "timestamp": time},
        "profile": "abc",
        "layers": [0.5, 2.0, 4.0],
        "neighbours": [{"text": "a fine film", "label": "positive", "similarity": 0.6}],
        "embedding": [],
        "sampled": False,
    } | fields


def fill(store, records, now=NOW, budget=None):
    """A string stands for a record with that text, each less strange than the last."""
    with store.writing() as database:
        for number, each in enumerate(records):
            value = json.dumps(
                record(each, number, 1000.0 - number) if isinstance(each, str) else each
            ).encode()
            admit(database, msgspec.json.decode(value, type=ReviewRecord), value, now, budget)


class Api:
    def __init__(self, url, **headers):
        self.url, self.headers = url, headers

    def ask(self, path, body=None, headers=None, **query):
        """Status, and the JSON or text of the answer."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        sent = {"Content-Type": "application/json"} | self.headers | (headers or {})
        request = urllib.request.Request(f"{self.url}{path}?{urllib.parse.urlencode(query)}", data, sent)
        try:
            response = urllib.request.urlopen(request, timeout=120)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            self.last_headers, content = response.headers, response.read().decode()
            return response.status, json.loads(content) if "json" in response.headers[
                "Content-Type"
            ] else content

    def get(self, name, **query):
        status, answer = self.ask(f"/api/{name}", **query)
        assert status == 200, answer
        return answer

    def items(self, **query):
        return self.get("items", **{"limit": 10_000} | query)["items"]

    def texts(self, **query):
        return [item["text"] for item in self.items(**query)]

    def decide(self, items, decision, **more):
        seen = [{"key": item["key"], "version": item["version"]} for item in items]
        return self.ask("/api/decisions", {"items": seen, "decision": decision} | more)
