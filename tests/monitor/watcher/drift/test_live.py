"""Accepting an incident makes the live traffic the baseline."""

import gzip

import pytest

from layerwatch.monitor.records.incident_text import headline
from tests.support.paths import FIXTURES
from tests.support.streams import Stream, Traffic, baseline


def accept(stream, which=0):
    (record,) = stream.ledger.drift.accept(stream.ledger.state.drift.incidents[which].id)
    stream.ledger.state.pages.note(record)
    return record


@pytest.mark.parametrize("waited", [30, 300, 5000])
def test_accepted_traffic_is_usual_across_restarts_and_a_further_shift_is_found(waited):
    stream, traffic, usual = Stream(), Traffic(waited), {"ood": 0.5, "mix": [0.1, 0.1, 0.1, 0.7]}
    assert stream.send(traffic(waited, **usual)) == ["opened"]
    record = accept(stream)
    assert (record["state"], record["reason"]) == ("resolved", "accepted")
    assert "accepted as usual" in headline(record)
    stream.serve("first", baseline())  # a scorer that starts again sends its old baseline
    assert stream.send(traffic(5000, **usual), 1000, restarts=True) == []
    further = [m for _ in range(40) for m in traffic(4, **usual) + traffic(1, shift=7)]
    assert stream.send(further) == ["opened"]
    assert stream.incidents[-1]["rate_before"] == pytest.approx(0.52, abs=0.05)


def test_windows_take_their_usual_rate_from_accepted_traffic():
    stream, traffic = Stream(), Traffic()
    stream.send(traffic(1000, 0.5))
    accept(stream)
    stream.send(traffic(200, 0.5))
    first, *_, last = (window["usual_flag_rate"] for window in stream.windows())
    assert (first, last) == (0.05, pytest.approx(0.52, abs=0.05))


def test_accepted_traffic_gives_way_to_a_new_profile():
    stream, traffic = Stream(), Traffic()
    stream.send(traffic(500, 0.5))
    accept(stream)
    stream.serve("second", baseline(1))
    assert stream.send(traffic(200, 0.5)) == ["opened"]


def test_accepting_one_segments_incident_leaves_anothers_open():
    stream, traffic = Stream(), Traffic()
    phases = (1500, {}), (1500, {"x": 0.7}), (1500, {"x": 0.7, "y": 0.7})
    assert stream.send([m for phase in phases for m in traffic(*phase, segments="xyzz")]) == ["opened"] * 2
    assert accept(stream)["segments"] == ["x"]
    assert stream.send(traffic(3000, {"x": 0.7, "y": 0.7}, segments="xyzz")) == []
    assert stream.send(traffic(3000, {"x": 0.7}, segments="xyzz")) == ["resolved"]


def test_an_incident_from_a_checkpoint_without_live_traffic_can_be_accepted():
    stream = Stream(checkpoint=gzip.compress((FIXTURES / "checkpoint-2.json").read_bytes()))
    assert stream.ledger.drift.accept("unknown") == []
    assert accept(stream)["reason"] == "accepted"
    assert stream.send(Traffic()(3000, 0.5, segments="x")) == []
