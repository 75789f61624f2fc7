"""Review records, alerts, and a console to send them to."""

import json
import random
import urllib.error
import urllib.parse
import urllib.request

import msgspec

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.review import ReviewRecord
from layerwatch.monitor.records.scores import parse_scorer_record
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.watcher.surges.tracker import Surges, SurgeState
from layerwatch.review.budget import keep_to
from layerwatch.review.history import watcher_records
from layerwatch.review.intake import admit
from layerwatch.review.queue import Selection
from layerwatch.review.topics import topics
from layerwatch.times import iso
from tests.support.paths import FIXTURES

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


def flags_on(words, count, **fields):
    """Distinct flags of one topic, which share its words and the direction of its embedding."""
    embedding = random.Random(words).choices([-16, 16], k=64)
    names = ["".join(random.Random(f"{words}{n}").choices("aeilmnortu", k=8)) for n in range(count)]
    return [record(f"{words} {name}", n, -n, embedding=embedding, **fields) for n, name in enumerate(names)]


def fill(store, records, now=NOW, budget=None, listed=0):
    """A string stands for a record with that text, each less strange than the last."""
    new = []
    with store.writing() as database:
        for number, each in enumerate(records):
            value = json.dumps(
                record(each, number, 1000.0 - number) if isinstance(each, str) else each
            ).encode()
            if key := admit(database, msgspec.json.decode(value, type=ReviewRecord), value, now):
                new.append(key)
        if budget:
            keep_to(database, budget, new, now, listed)


def topics_in(store, **selection):
    with store.reading() as database:
        return topics(database, Selection(**selection))


def leading(store, **selection):
    """Each topic's first word, and its people."""
    return [
        (each["items"][0]["snippet"].split()[0], each["people"]) for each in topics_in(store, **selection)
    ]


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


def tell(store, *records, monitor="test", now=NOW):
    with store.writing() as database, watcher_records(database, monitor, now) as keep:
        for each in records:
            keep(json.dumps(each).encode())


def example(text, **fields):
    verdict = {"score": 0.5, "p_value": 0.4, "flagged": False, "prediction": "positive", "confidence": 0.8}
    return {"text": text, "time": NOW, "segment": None} | verdict | fields


def surge(*examples, id="s1", minute=0, minutes=None, **fields):
    """It has ended if it has `minutes`. A string stands for an unflagged example."""
    messages = [example(each) if isinstance(each, str) else each for each in examples]
    onset, state = NOW + 60_000 * minute, "opened" if minutes is None else "ended"
    return {
        "schema": 1,
        "type": "surge",
        "state": state,
        "id": id,
        "idempotency_key": f"{id}/{state}",
        "monitor": "test",
        "position": 140 + 100 * (minutes or 0),
        "time": iso(onset + 60_000 * (minutes or 1)),
        "onset": iso(onset),
        "onset_position": 100,
        "end": minutes and iso(onset + 60_000 * minutes),
        "end_position": minutes and 100 + 100 * minutes,
        "size": 24,
        "share": 0.6,
        "share_before": 0.012,
        "keywords": ["parcel", "late"],
        "examples": [message["text"] for message in messages],
        "messages": messages,
    } | fields


def surges_in(texts):
    """The real detector's records, for unflagged texts that come 20 a second."""
    settings = Settings(name="test", profile="p", kafka={"topics": {"input": "in"}})
    sources = [Record("in", 0, n, NOW + 50 * n, b"") for n in range(len(texts))]
    messages = [Message(source, None, text, None) for source, text in zip(sources, texts, strict=True)]
    verdicts = [Verdict(0, 0.5, False, None, None, [])] * len(texts)
    (scores,) = RecordWriter(settings, "abc").scores(sources, messages, verdicts, 1, sources[-1].timestamp)
    surges = Surges("test", settings.drift.surges, SurgeState())
    columns = parse_scorer_record(scores.value)["columns"]
    return [event.record for row in range(len(columns)) for event in surges.observe(columns, row, row + 1)]


def ageing(minute=0, **fields):
    return {
        "schema": 1,
        "type": "ageing",
        "id": f"a{minute}",
        "idempotency_key": f"a{minute}",
        "monitor": "test",
        "profile": "abc",
        "position": 9000,
        "time": iso(NOW + 60_000 * minute),
        "rate_before": 0.05,
        "rate_after": 0.09,
    } | fields


def loss(id="l1", **fields):
    return {
        "schema": 1,
        "type": "loss",
        "id": id,
        "idempotency_key": id,
        "monitor": "test",
        "time": iso(NOW),
        "topic": "in",
        "cause": "retention",
        "offsets": 40,
    } | fields


def incident(**fields):
    """An open one, with the fields that the first release wrote."""
    resolved = json.loads((FIXTURES / "records-1.json").read_bytes())["incident"]
    return resolved | {"monitor": "test", "state": "opened", "end": None, "end_position": None} | fields
