"""A lane takes many messages at once where it can. One at a time must give the same."""

import msgspec
import numpy as np
import pytest

from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.watcher.drift.quiet import ScopeRun
from layerwatch.monitor.watcher.drift.state import DriftState
from layerwatch.monitor.watcher.drift.tracker import Drift
from layerwatch.text import digest
from tests.support.answers import START, baseline_of, message
from tests.support.odd_traffic import odd_traffic
from tests.support.scores import columns_of


def traffic(chance, versions, has_texts):
    """It has repeats, too many segments, a long pause, and a shift from the middle on."""
    for at in range(4000):
        shift = 4 * (at > 2500 and chance.random() < 0.3)
        each = message(chance, "abc"[chance.integers(3)], chance.uniform(0.6, 1), shift)
        each |= {"time": START + at * 3 + 10**7 * (at > 1550), "hash": str(chance.integers(9000))}
        each |= {"segment": f"s{chance.integers(4)}", "disagrees": bool(chance.random() < 0.01)}
        if each["flagged"] or (has_texts and not 1800 < at < 1930):
            each["snippet"] = " ".join(chance.choice(list("abcdefghijklmnop"), 6))
        yield each | (versions[chance.integers(len(versions))] if at > 1230 else {})


@pytest.mark.parametrize(
    ("versions", "served", "has_texts"),
    [
        ([{}], False, True),
        ([{"version": "v1"}, {"version": "v2"}, {}], True, False),
        ([{"version": "v1"}] * 5 + [{"version": "v2", "profile": "own"}] * 4, True, True),
    ],
)
def test_how_messages_are_cut_changes_no_record_and_no_state(versions, served, has_texts):
    messages = list(traffic(np.random.default_rng(0), versions, has_texts))
    baseline, outcomes = baseline_of(messages[:1000]), []
    for size in (1, 333):
        drift = Drift("m", DriftSettings(max_segments=3), state := DriftState())
        drift.baseline("main", baseline)
        drift.note_version_baselines({"own": baseline})
        state.surges.sampler.tokens, state.surges.sampler.time = 20.0, START
        parts = (columns_of(messages[first : first + size]) for first in range(0, len(messages), size))
        records = [record for part in parts for record in drift.observe("main", part, served)]
        outcomes.append((records, msgspec.json.encode(state)))
    assert outcomes[0] == outcomes[1]
    assert any(record.get("state") == "opened" for record in records)


@pytest.mark.parametrize("seed", [0, 7, 12, 17, 18, 26, 37, 42])  # each signal drifts in some quiet run
def test_quiet_runs_leave_the_records_and_the_state_that_single_steps_do(seed, monkeypatch):
    odd, outcomes, quiet = odd_traffic(seed, count := 14_000), [], []
    finish = ScopeRun.finish
    monkeypatch.setattr(ScopeRun, "finish", lambda run, room: (quiet.append(size), finish(run, room)))
    for size in (200, 2_000):  # the first is too few for a quiet run
        drift = Drift("m", odd.settings, state := DriftState())
        drift.baseline("main", odd.baseline)
        state.surges.sampler.tokens, state.surges.sampler.time = 0.0, START
        outcomes.append(outcome := [])
        for first in range(0, count, size):
            outcome += drift.observe("main", odd.columns[first : first + size])
            if state.position % 2_000 == 0:  # the tests soon forget a wrong sum
                outcome.append(digest(msgspec.json.encode(state).decode()))
    assert outcomes[0] == outcomes[1]
    assert set(quiet) == {2_000}
