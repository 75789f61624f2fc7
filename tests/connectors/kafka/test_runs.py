"""A run of records is read in one call, and a rebalance in the middle of it loses and repeats none."""

from collections import deque
from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError

from layerwatch.connectors.kafka.client import FetchPosition, take_following
from layerwatch.connectors.kafka.confluent.reader import Reader
from layerwatch.connectors.kafka.interface import Record

END = KafkaError(KafkaError._PARTITION_EOF)


def message(partition, offset, error=None):
    parts = {
        "partition": partition,
        "offset": offset,
        "error": error,
        "timestamp": (1, 0),
        "value": b"x" * 10,
    }
    return Mock(
        **{f"{name}.return_value": part for name, part in (parts | {"key": None, "headers": None}).items()}
    )


def reader_of(*events):
    """An event is a message's place, or a function that stands for a rebalance callback."""
    left = deque(events)

    def poll(seconds):
        while left and callable(left[0]):
            left.popleft()(reader)
        return message(*left.popleft()) if left else None

    (reader := Reader(Mock(poll=poll), "in")).start_at({0: 0, 1: 0})
    return reader


def places(items):
    return [(item.partition, item.offset) for item in items]


def rest(reader):
    return places(iter(lambda: reader.poll(0), None))


@pytest.mark.parametrize(
    ("third", "count", "room"),
    [((0, 2), 1, 99), ((0, 2), 9, 10), ((0, 3), 9, 99), ((1, 2), 9, 99), ((0, 2, END), 9, 99)],
    ids=["count", "room", "gap", "partition", "end"],
)
def test_what_ends_a_run_comes_next(third, count, room):
    reader = reader_of((0, 0), (0, 1), third)
    assert places(reader.following(reader.poll(0), count, room)) == [(0, 1)]
    assert rest(reader) == [third[:2]]

    first, second, last = (Record("in", *place[:2], 0, b"x" * 10) for place in ((0, 0), (0, 1), third))
    items = deque([second, last := FetchPosition(*third[:2]) if END in third[2:] else last])
    assert (take_following(items, first, count, room), [*items]) == ([second], [last])


@pytest.mark.parametrize("start", [0, 2])
def test_a_partition_that_goes_and_comes_back_in_mid_run_is_read_from_its_new_start(start):
    reader = reader_of((0, 0), (0, 1), lambda reader: reader.start_at({0: start}), (0, start), (0, start + 1))
    assert reader.following(reader.poll(0), 9, 99) == []
    assert rest(reader) == [(0, start), (0, start + 1)]


def test_a_seek_drops_the_message_that_ended_a_run():
    reader = reader_of((0, 0), (1, 7), (1, 3))
    reader.following(reader.poll(0), 9, 99)
    reader.start_at({1: 3})
    assert rest(reader) == [(1, 3)]
