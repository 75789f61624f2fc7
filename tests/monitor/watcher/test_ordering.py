"""The drift tests see messages in order of event time, whatever order scorers deliver them in."""

import json
import random
from contextlib import nullcontext
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from layerwatch.connectors.kafka.interface import ConsumerLag, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.scores import parse_scorer_record
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.watcher import ordering
from layerwatch.monitor.watcher.ledger import Ledger
from layerwatch.times import iso
from tests.support.streams import START, Stream, Traffic, baseline

SETTINGS = Settings(name="m", profile="p", kafka={"topics": {"input": "in"}})
NORMAL = ("text", None, Verdict(0.0, 0.5, False, "a", 0.9, [0.0]))
BASELINE = baseline()
LATER = 10_000  # seconds


class Watched:
    """A scores topic and its watcher. Times are in seconds from START."""

    def __init__(self, partitions, known=None):
        self.partitions, self.topic, self.notices, self.tested = partitions, [], [], []
        self.writer = RecordWriter(SETTINGS, "first", known)
        self.topic_id, self.is_away = None, False
        self._open(None)

    def score(self, partition, first, times, messages=None, now=LATER, topic_id=None):
        stamps = (START + round(1000 * time) for time in times)
        records = [
            Record("in", partition, at, stamp, b"", topic_id=topic_id)
            for at, stamp in enumerate(stamps, first)
        ]
        texts, segments, verdicts = zip(*messages or [NORMAL] * len(times), strict=True)
        verdicts = [replace(verdict, layers=[partition]) for verdict in verdicts]
        decoded = list(map(Message, records, [None] * len(records), texts, segments))
        self._append(self.writer.scores(records, decoded, verdicts, self.partitions, START + now * 1000))

    def mark(self, lags=None, now=LATER, topic_id=None, expired=0):
        lags = dict.fromkeys(range(self.partitions), 0) if lags is None else lags
        self._append(
            [self.writer.progress(ConsumerLag(self.partitions, lags, expired, topic_id), START + now * 1000)]
        )

    def restart(self, retained_from=0, whole=False):
        self._open(self.ledger.checkpoint(whole=whole))
        is_same_topic = self.ledger.state.topic_id == self.topic_id
        self._read(max(retained_from, self.ledger.start_offset or 0) if is_same_topic else 0)

    @property
    def losses(self):
        return [(loss.topic, loss.cause, loss.offsets) for loss in self.ledger.state.losses]

    @property
    def in_windows(self):
        return sum({n["id"]: n["scored"] for n in self.notices if n["type"] == "window"}.values())

    @property
    def times(self):
        return [time for time, _, _ in self.tested]

    @property
    def incidents(self):
        return [notice for notice in self.notices if notice["type"] == "incident"]

    def _open(self, checkpoint):
        self.ledger = Ledger("m", SETTINGS.window, checkpoint, SETTINGS.drift)
        observe = self.ledger.drift.observe

        def spy(profile, columns, *more):
            self.tested += [((e["time"] - START) / 1000, e["offset"], e["layers"][0]) for e in columns.rows()]
            return observe(profile, columns, *more)

        self.ledger.drift.observe = spy

    def _append(self, outputs):
        end = len(self.topic)
        self.topic += [output.value for output in outputs]
        if not self.is_away:
            self._read(end)

    def _read(self, start):
        for offset, value in enumerate(self.topic[start:], start):
            if not self.ledger.reread(record := parse_scorer_record(value), offset, self.topic_id):
                self.ledger.observe(record, offset)
                self.ledger.state.offset = offset + 1
            self.ledger.close_windows()
        self.notices += self.ledger.state.notices
        self.ledger.state.notices = []


def deliver(watched, times, chance, messages=None, sizes=(1, 3, 20), restarts=0.3):
    """Each partition's times, in batches of any order, with redeliveries, progress and restarts."""
    at = dict.fromkeys(range(len(times)), 0)
    while unread := [p for p in at if at[p] < len(times[p])]:
        p = chance.choice(unread)
        first = max(0, at[p] - chance.choice(sizes)) if chance.random() < 0.2 else at[p]
        part = slice(first, first + chance.choice(sizes))
        watched.score(p, first, times[p][part], messages and messages[p][part])
        at[p] = max(at[p], part.stop)
        if chance.random() < 0.3:
            watched.mark({p: max(0, len(times[p]) - at[p]) for p in at})
        if chance.random() < restarts:
            watched.restart()
    watched.mark()


def test_the_last_window_closes_when_the_only_publisher_leaves_and_the_next_one_revises_it():
    stream, traffic = Stream(), Traffic()
    for name, scored in (("first", 10), ("second", 20)):
        stream.writer = writer = RecordWriter(stream.settings, "first", BASELINE, name)
        stream.send(traffic(10))
        assert len(stream.records) == (name == "second")
        goodbye = writer.progress(ConsumerLag(1, {0: 0}, 0), stream.ledger.state.clock.latest, leaving=True)
        stream.ledger.observe(parse_scorer_record(goodbye.value))
        assert [(n["scored"], n["closed"]) for n in stream.ledger.state.notices] == [(scored, True)]


def test_a_publisher_that_leaves_closes_no_window_that_a_scorer_is_still_in():
    stream = Stream()
    stream.send(Traffic()(10))
    writer = RecordWriter(stream.settings, "first", BASELINE, "serve")
    goodbye = writer.progress(ConsumerLag(1, {0: 0}, 0), stream.ledger.state.clock.latest, leaving=True)
    stream.ledger.observe(parse_scorer_record(goodbye.value))
    assert stream.ledger.state.notices == []


def test_reading_in_bulk_changes_no_alert_and_no_test():
    traffic, watched = Traffic(), Watched(2, BASELINE)
    messages = traffic(1500) + traffic(1000, 0.3) + traffic(2500)
    for first in range(0, len(messages), 50):
        if first == 2200:
            command = {"schema": 1, "type": "command", "monitor": "m", "action": "accept"}
            watched.topic.append(json.dumps(command | {"incident": watched.incidents[0]["id"]}).encode())
        if first == 3000:
            watched.writer = RecordWriter(SETTINGS, "second", BASELINE)
        times = [at / 100 for at in range(first, first + 50)]
        watched.score(first // 50 % 2, first // 100 * 50, times, messages[first : first + 50])
    outcomes = []
    for is_bulk in (False, True):
        ledger = Ledger("m", SETTINGS.window)
        with ledger.in_bulk() if is_bulk else nullcontext():
            for value in watched.topic:
                ledger.observe(parse_scorer_record(value))
        outcomes.append((ledger.state.notices, ledger.state.drift))
    assert outcomes[0] == outcomes[1]
    assert "accepted" in [notice.get("reason") for notice in ledger.state.notices]
    assert ledger.state.drift.profile == "second"


def partitions_of(times):
    return st.lists(st.lists(times, max_size=30), min_size=1, max_size=4)


@settings(max_examples=40)
@given(partitions_of(st.integers(0, 5) | st.integers(0, 3000)), st.integers(0, 999))
def test_each_message_is_tested_once_by_time_then_offset_then_partition(times, seed):
    times, watched = list(map(sorted, times)), Watched(len(times))
    deliver(watched, times, random.Random(seed))
    assert watched.tested == sorted((t, at, p) for p, each in enumerate(times) for at, t in enumerate(each))


@settings(max_examples=40)
@given(partitions_of(st.integers(0, 3000)), st.integers(0, 999))
def test_no_message_is_lost_or_repeated_with_times_in_disorder_and_a_full_buffer(times, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "MAX_SIZE", 60)
        deliver(watched := Watched(len(times)), times, random.Random(seed))
    assert sorted(watched.tested) == sorted(
        (t, at, p) for p, each in enumerate(times) for at, t in enumerate(each)
    )


@pytest.mark.parametrize(("partitions", "normal_after"), [(6, 1440), (3, 0)])
def test_an_hours_backlog_gives_the_incidents_of_one_ordered_partition(partitions, normal_after):
    traffic, in_order = Traffic(), Stream(BASELINE)
    messages = traffic(2880 - normal_after) + traffic(720, 0.3) + traffic(normal_after)
    in_order.send(messages)
    watched = Watched(partitions, BASELINE)
    times = [range(p, len(messages), partitions) for p in range(partitions)]
    dealt = [messages[p::partitions] for p in range(partitions)]
    deliver(watched, times, random.Random(1), dealt, sizes=(100, 600))

    def story(records):
        return [[record[key] for key in ("id", "state", "onset", "end", "flagged")] for record in records]

    assert story(watched.incidents) == story(in_order.incidents)
    assert [r["state"] for r in watched.incidents] == ["opened", "resolved"][: 1 + bool(normal_after)]


def test_one_partition_is_tested_at_once():
    watched = Watched(1)
    watched.score(0, 0, [5, 5, 6])
    assert watched.tested == [(5, 0, 0), (5, 1, 0), (6, 2, 0)]


def test_a_few_wrong_times_neither_rush_nor_hold_up_the_rest():
    watched = Watched(2)
    watched.score(0, 0, range(100))
    watched.score(1, 0, [1, 2, 3000])
    assert max(watched.times) == 2
    watched.score(1, 3, [3, 4, 5, -86_400])
    assert (max(watched.times), min(watched.times)) == (5, -86_400)


def test_an_idle_partition_holds_messages_for_the_grace_alone():
    watched = Watched(2)
    watched.score(0, 0, [100, 101], now=101)
    watched.mark(now=105)
    assert watched.times == [100]


@pytest.mark.parametrize("lags", [{0: 0}, {0: 0, 1: 50}], ids=["no scorer", "a scorer that gets nothing"])
def test_a_stalled_partition_is_waited_for_only_so_long_and_its_messages_are_still_tested(lags):
    watched = Watched(2)
    watched.score(0, 0, [100], now=100)
    for now in range(100, 230, 10):
        watched.mark(lags, now)
    assert watched.times == []
    watched.mark(lags, 230)
    watched.score(1, 0, [50], now=231)
    watched.mark(now=232)
    assert watched.times == [100, 50]


def test_old_messages_that_reach_idle_scorers_are_put_in_order():
    watched = Watched(2)
    watched.mark()
    watched.score(0, 0, [1, 3])
    watched.score(1, 0, [2, 4])
    assert watched.times == [1, 2, 3]


def test_a_flush_tests_what_waits():
    watched = Watched(2)
    watched.score(0, 0, [1, 2])
    watched.ledger.flush()
    assert watched.times == [1, 2]


def test_the_buffer_and_the_checkpoint_are_bounded(monkeypatch):
    monkeypatch.setattr(ordering, "MAX_SIZE", 2000)
    watched, messages = Watched(2), Traffic()(5000)  # the second partition is never heard from
    for first in range(0, 5000, 100):
        watched.score(0, first, range(first, first + 100), messages[first : first + 100])
    assert 3000 < len(watched.times) < 4000
    assert watched.times == list(range(len(watched.times)))

    waiting = Watched(2)
    waiting.score(0, 0, range(1000), messages[:1000])
    assert len(waiting.ledger.checkpoint()) < len(Watched(2).ledger.checkpoint()) + 500


def test_a_new_profile_takes_over_at_its_first_message_in_event_time():
    watched = Watched(2, BASELINE)
    old, new = watched.writer, RecordWriter(SETTINGS, "second", baseline(1))
    watched.score(0, 0, [10])  # the only record that carries the first baseline
    watched.writer = new
    watched.score(0, 1, [20, 21])
    watched.writer = old
    watched.restart()
    watched.score(1, 0, [1, 2])
    assert (watched.times, watched.ledger.state.drift.profile) == ([1, 2], "first")
    watched.score(1, 2, [15])
    assert watched.ledger.state.drift.profile == "first"
    watched.mark()
    assert watched.ledger.state.drift.profile == "second"


def test_two_profiles_that_score_side_by_side_are_merged():
    watched = Watched(2)
    watched.score(0, 0, [1, 3, 5])
    watched.writer = RecordWriter(SETTINGS, "second")
    watched.score(1, 0, [2, 3, 4])
    assert watched.tested == [(1, 0, 0), (2, 0, 1), (3, 1, 0), (3, 1, 1), (4, 2, 1)]


def test_a_restart_goes_on_where_retention_has_taken_waiting_records(caplog):
    watched = Watched(2)
    watched.score(0, 0, [1])
    watched.score(0, 1, [2])
    watched.restart(retained_from=1)
    watched.mark()
    assert watched.times == [2]
    assert "no longer has 1 records" in caplog.text


@pytest.mark.parametrize("before", [0, 2])
def test_a_recreated_scores_topic_is_not_taken_for_records_already_counted(before):
    watched = Watched(2, BASELINE)
    for _ in range(before):
        watched.mark({})
    watched.score(0, 0, [1])
    watched.topic.clear()
    watched.restart()
    watched.score(0, 1, [2], now=LATER + 1)
    watched.mark(now=LATER + 1)
    assert watched.times == [2]


def test_an_incident_that_late_messages_resolve_does_not_end_before_its_onset():
    watched, traffic = Watched(1, BASELINE), Traffic()
    watched.score(0, 0, range(5000, 5600), traffic(300) + traffic(300, 0.5))
    watched.score(0, 600, range(3000), traffic(3000))
    opened, resolved = watched.incidents
    assert iso(START + 5_000_000) <= opened["onset"] == resolved["onset"] <= resolved["end"]
    assert resolved["onset"] <= resolved["time"]
