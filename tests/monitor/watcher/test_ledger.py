"""The watcher's arithmetic, fed with the records that scorers really write."""

import gzip
import random
from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from layerwatch.connectors.kafka.interface import ConsumerLag, Record
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.records.scores import parse_scorer_record
from layerwatch.monitor.scorer.outputs import RecordWriter
from layerwatch.monitor.watcher import windows
from layerwatch.monitor.watcher.ledger import Ledger
from layerwatch.monitor.watcher.ranges import MAX_RANGES, Ranges
from tests.support.paths import FIXTURES

SETTINGS = Settings(
    profile="p", kafka={"topics": {"input": "in"}}, window={"seconds": 10, "grace_seconds": 1}
)
WRITER = RecordWriter(SETTINGS, "abc")
NOW = 1_000_000  # seconds


def verdict(record):
    return Verdict(
        1.0, 0.5, record.offset % 3 == 0, "ab"[record.offset % 2], 0.9, [record.offset / 1000, 0.1]
    )


class Watched:
    def __init__(self, partitions=1, checkpoint=None):
        self.partitions = partitions
        self.ledger = Ledger("m", SETTINGS.window, checkpoint)
        self.published = []

    def score(self, *messages, now=NOW):
        """Each message is (partition, offset, seconds)."""
        records = [Record("in", partition, offset, int(at * 1000), b"") for partition, offset, at in messages]
        texts = [Message(record, None, "text", None) for record in records]
        return self._feed(
            WRITER.scores(records, texts, list(map(verdict, records)), self.partitions, now * 1000)
        )

    def mark(self, lags, now=NOW):
        return self._feed([WRITER.progress(ConsumerLag(self.partitions, lags, 0), now * 1000)])

    def restart(self):
        self.ledger = Ledger("m", SETTINGS.window, self.ledger.checkpoint())

    def _feed(self, outputs):
        """Returns (start in seconds, scored) of what this publishes."""
        for output in outputs:
            self.ledger.observe(parse_scorer_record(output.value))
        self.ledger.close_windows()
        self.restart()  # with the notices undelivered
        notices, self.ledger.state.notices = self.ledger.state.notices, []
        self.published += notices
        return [(seconds(notice["start"]), notice["scored"]) for notice in notices]


def seconds(time):
    return datetime.fromisoformat(time).timestamp()


def test_a_window_closes_after_its_grace_and_silence_closes_the_last():
    watched = Watched()
    assert watched.score((0, 0, 0), (0, 1, 9.999), (0, 2, 10.5)) == []
    assert watched.score((0, 3, 11)) == [(0, 2)]
    assert watched.mark({0: 5}) == []
    assert watched.mark({0: 0}) == [(10, 2)]
    first = watched.published[0]
    assert (first["start"], first["end"], first["ood_rate"]) == (
        "1970-01-01T00:00:00Z",
        "1970-01-01T00:00:10Z",
        0.5,
    )
    assert first["ood_rate_interval"] == pytest.approx([0.0945, 0.9055], abs=1e-4)
    assert {label: counts["ood_rate"] for label, counts in first["by_class"].items()} == {"a": 1, "b": 0}


def test_windows_wait_for_the_slowest_partition_even_one_not_yet_heard_from():
    watched = Watched(partitions=2)
    assert watched.score((0, 0, 1), (0, 1, 50)) == []
    assert watched.score((1, 0, 2)) == []
    assert watched.score((1, 1, 12)) == [(0, 2)]


def test_a_stalled_scorer_holds_windows_only_so_long_and_its_data_then_revises_them():
    watched = Watched(partitions=2)
    watched.score((0, 0, 1), (1, 0, 2))
    closed = {at: watched.mark({0: 0}, now=NOW + at) for at in range(10, 140, 10)}
    assert {at: result for at, result in closed.items() if result} == {130: [(0, 2)]}
    assert watched.ledger.stalled_partitions == 1
    assert watched.score((1, 1, 3), (1, 2, 20), now=NOW + 140) == [(0, 3)]
    assert [(w["id"], w["revision"]) for w in watched.published] == [
        (watched.published[0]["id"], n) for n in (0, 1)
    ]
    assert watched.ledger.stalled_partitions == 0


def test_a_pause_of_all_scorers_stalls_none():
    watched = Watched(partitions=2)
    watched.score((0, 0, 1), (1, 0, 2))
    assert watched.mark({0: 0}, now=NOW + 3600) == []


def test_a_recreated_topic_is_not_mistaken_for_redelivery():
    watched = Watched()
    watched.score((0, 0, 1), (0, 1, 2))
    watched.score((0, 2, 99 * NOW), now=5)  # an absurd timestamp must not hide what follows
    watched.score(*((0, offset, 3) for offset in range(5)))
    assert watched.mark({0: 0}) == [(0, 8)]


def test_event_time_recovers_from_a_clock_that_was_far_ahead():
    watched = Watched()
    watched.mark({0: 0}, now=NOW + 86_400)
    assert watched.score((0, 0, NOW)) == []


def test_earlier_offsets_count_after_many_small_gaps():
    watched = Watched()
    for offset in [*range(1000, 1100, 2), *range(50)]:
        watched.score((0, offset, 1))
    assert watched.mark({0: 0}) == [(0, 100)]


def test_a_preview_leaves_the_window_to_be_closed():
    watched = Watched()
    watched.score((0, 0, 1))
    watched.ledger.preview_windows()
    watched.ledger.preview_windows()
    watched.mark({0: 0})
    assert [(w["scored"], w["closed"], w["revision"]) for w in watched.published] == [
        (1, False, 0),
        (1, True, 1),
    ]


def deliver(times, seed):
    """All of `times` (a list for each partition), in random batches, with redeliveries."""
    chance, watched = random.Random(seed), Watched(len(times))
    at = dict.fromkeys(range(len(times)), 0)
    while unread := [p for p in at if at[p] < len(times[p])]:
        p = chance.choice(unread)
        start = chance.randint(0, at[p]) if chance.random() < 0.2 else at[p]
        offsets = range(start, min(start + chance.choice([1, 7, 64]), len(times[p])))
        watched.score(*((p, offset, times[p][offset]) for offset in offsets))
        at[p] = max(at[p], offsets.stop)
    watched.mark(dict.fromkeys(at, 0))
    return {window["id"]: window | {"revision": None} for window in watched.published}


traffic = st.lists(st.lists(st.integers(0, 300), max_size=40), min_size=1, max_size=3)


@given(traffic, st.integers(0, 999))
def test_windows_do_not_depend_on_batches_order_redelivery_or_restarts(times, seed):
    result = deliver(times, seed)
    assert result == deliver(times, seed + 1)
    assert {seconds(w["start"]): w["scored"] for w in result.values()} == Counter(
        t // 10 * 10 for p in times for t in p
    )
    assert sum(w["flagged"] for w in result.values()) == sum(
        offset % 3 == 0 for p in times for offset in range(len(p))
    )


@given(traffic, st.integers(0, 999))
def test_no_count_is_lost_when_windows_must_be_forgotten(times, seed):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(windows, "MAX_CELLS", 20)
        totals = Counter()
        for window in deliver(times, seed).values():
            totals[seconds(window["start"])] += window["scored"]
    assert totals == Counter(t // 10 * 10 for partition in times for t in partition)


def test_the_checkpoint_stays_bounded():
    watched = Watched(partitions=2)  # the second is never heard from, so no window closes
    watched.score(*((0, 2 * n, 10 * n) for n in range(20_000)))
    watched.ledger.flush()
    watched.mark({})
    assert 0 < watched.ledger.state.windows.cells <= windows.MAX_CELLS
    assert len(watched.ledger.checkpoint()) < 200_000


def test_a_format_1_checkpoint_goes_on_where_it_was():
    saved = (FIXTURES / "checkpoint-1.json").read_bytes()
    watched = Watched(checkpoint=gzip.compress(saved))
    assert watched.ledger.state.offset == 7
    assert watched.score((0, 2, 11), (0, 3, 12), (0, 4, 25)) == [(0, 2), (10, 2)]  # the first was undelivered


@pytest.mark.parametrize(
    ("saved", "message"),
    [(b"junk", "damaged"), (gzip.compress(b'{"format": 99}'), "has format 99")],
    ids=["junk", "newer"],
)
def test_an_unusable_checkpoint_is_refused(saved, message):
    with pytest.raises(ValueError, match=message):
        Ledger("m", SETTINGS.window, saved)


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3)), max_size=60))
def test_ranges_hold_what_was_added_and_within_their_bound_nothing_else(spans):
    ranges, added = Ranges(), set()
    for first, length in spans:
        ranges.add(first, first + length)
        added.update(range(first, first + length + 1))
    held = {value for value in range(-1, 205) if value in ranges}
    assert held == added if len(spans) <= MAX_RANGES else held >= added
    assert len(ranges.spans) <= MAX_RANGES
