"""Seeded traffic in which much happens: shifts, bursts, repeats, pauses and late messages."""

from dataclasses import dataclass, replace

import numpy as np

from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.columns import Columns
from tests.support.answers import START, baseline_of, message

_WORDS = np.array([first + second for first in "bcdfghjklm" for second in ("an", "et", "ix", "op", "us")])


@dataclass
class OddTraffic:
    columns: Columns
    baseline: Baseline
    settings: DriftSettings


def odd_traffic(seed, count):
    chance = np.random.default_rng(seed)

    def one_of(*choices):
        return choices[chance.integers(len(choices))]

    def spell():
        start = chance.integers(count)
        return slice(start, start + one_of(40, 700, 3000, 6000))

    names, kinds, burst = one_of(0, 0, 2, 4), one_of(0, 3, 40), one_of(1, 1, 1, 12)
    topics = chance.integers(kinds or 1, size=count).repeat(burst)[:count]
    scores = chance.normal(size=count) * 0.9 + 0.44 * chance.normal(size=count).repeat(burst)[:count]
    confidences, segments = chance.uniform(0.6, 1, count), chance.integers(names or 1, size=count)
    hashes, words = chance.integers(one_of(30_000, 10**9), size=count), chance.choice(_WORDS, (count, 4))
    gaps = chance.poisson(one_of(0.05, 1, 1, 3, 40, 3000), count)
    for _ in range(one_of(0, 2, 4)):
        part, what = spell(), one_of("scores", "scores", "segment", "classes", "doubts", "storm", "surge")
        hit = chance.random(len(scores[part])) < one_of(0.04, 0.3, 0.8)
        if what in ("scores", "segment"):
            scores[part] += one_of(1, 3.5) * (hit & ((segments[part] == 0) | (what == "scores")))
        topics[part][hit & (what == "classes")] = 0
        confidences[part][hit & (what == "doubts")] = 0.5
        hashes[part][hit & (what == "storm")] = 7
        words[part][hit & (what == "surge"), 1:3] = "no", "net"
    gaps[spell()] *= one_of(1, 1, 30)
    gaps[chance.integers(count)] += one_of(0, 10**7, 10**8)
    times = START + gaps.cumsum() - one_of(0, 0, 500) * (chance.random(count) < 0.05)
    times[chance.integers(count)] += one_of(0, 0, 0, -(10**6), 10**9)
    segments[spell()] += one_of(0, 1)

    def optional(values, is_given):
        column = list(values) if is_given else [None] * count
        if is_given and chance.random() < 0.15:
            column[chance.integers(count)] = None
        return column

    cut, snippets = one_of(1.645, 1.645, 1.645, 0.2), [" ".join(four) for four in words.tolist()]
    versions = chance.choice(["v1", "v2"], count).tolist()[: count // 2] + ["v2"] * (count - count // 2)
    columns = Columns(
        offset=list(range(count)),
        time=times.tolist(),
        score=scores.round(6).tolist(),
        p_value=(1 / (1 + np.exp(1.7 * scores))).round(4).tolist(),
        flagged=(scores > cut).tolist(),
        prediction=optional(map(str, topics.tolist()), kinds),
        confidence=optional(confidences.round(4).tolist(), kinds),
        hash=list(map(str, hashes.tolist())),
        segment=optional(map(str, segments.tolist()), names),
        layers=[[1.0]] * count,
        snippet=snippets,
        version=one_of([], [], versions),
    )
    usual = [
        message(chance, str(at % kinds), chance.uniform(0.6, 1)) if kinds else message(chance)
        for at in range(1500)
    ]
    baseline = baseline_of(usual, flag_rate=None if cut > 1 else 0.42)
    if names and chance.random() < 0.5:
        baseline = replace(baseline, segments={"0": baseline.everything, "1": baseline.everything})
    span = int(np.ptp(np.percentile(times, [5, 95])))  # ms, in which the surge test weighs up to 1,000
    settings = DriftSettings(
        messages_per_false_incident=one_of(1e6, 1e6, 1e3),
        days_per_false_incident=one_of(30, 0),
        repeat_horizon=one_of(2000, 2000, 50, 0),
        max_segments=one_of(20, 3),
        surges={"major_messages": 20, "major_seconds": 0, "max_per_second": min(10, 1e6 / max(1, span))},
    )
    return OddTraffic(columns, baseline, settings)
