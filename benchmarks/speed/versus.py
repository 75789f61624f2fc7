"""int8 with all scoring against each peer at its best settings, and small batches against full ones."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import layerwatch
from benchmarks.speed.limits import matrix_limit
from benchmarks.speed.peer import Peer, peers, token_ids
from benchmarks.speed.subjects import Subject
from benchmarks.speed.turns import compared, in_turns

_SMALL = 8
_FINALISTS = 2  # of each runtime's settings, since one short trial may not find the best


def versus(subject: Subject, sets: list[str], rounds: int, folder: Path) -> Iterator[tuple]:
    yield "text", "path", "messages/s", "ratio", "its range", "to"
    profile = layerwatch.Profile.load(subject.profile("int8"), device="cpu")
    for data in sets:
        messages, batches = subject.messages(data), (1, 2) if data == "imdb" else (4, 8, 16)
        trial = _trial(subject.model, messages, max(batches))
        candidates = peers(subject.model, batches, folder)
        finalists = {runtime: _finalists(its, trial) for runtime, its in candidates.items()}
        others = [peer for its in finalists.values() for peer in its]
        predictions = [verdict.prediction for verdict in layerwatch.score(profile, messages)]
        for peer in others:
            classes, labels = peer(messages).argmax(1), profile.encoder.labels  # it now knows every shape
            assert not labels or np.mean(np.take(labels, classes) == predictions) > 0.8, f"{peer} is wrong"

        ways = [partial(_score, profile, len(messages)), partial(_score, profile, _SMALL), *others]
        full, small, *theirs = in_turns(ways, messages, rounds)
        rates, best = dict(zip(others, theirs, strict=True)), {}
        for runtime, its in finalists.items():
            best[runtime] = rates[peer := max(its, key=lambda each: np.median(rates[each]))]
            yield data, f"{runtime}: {peer}", f"{np.median(rates[peer]):.1f}", "", "", ""
        for runtime, its in best.items():
            yield data, "int8", *compared(full, its), runtime
        yield data, f"int8, {_SMALL} a call", *compared(small, full), "int8"
        most, fastest = matrix_limit(subject.model, messages), max(map(np.median, best.values()))
        yield data, "matrix limit", f"{most:.1f}", f"{most / fastest:.2f}", "", "the faster peer"


def _trial(model: str, messages: list[str], batch: int) -> list[str]:
    """Every fourth of their sorted batches. A random part would need more padding than the whole."""
    order = np.argsort([len(row) for row in token_ids(model, messages)])
    return [messages[row] for row in order.reshape(-1, batch)[1::4].flat]


def _finalists(candidates: list[Peer], trial: list[str]) -> list[Peer]:
    rates = in_turns(candidates, trial, 2).max(1)  # the first round also loads them
    return [candidates[place] for place in np.argsort(-rates)[:_FINALISTS]]


def _score(profile: layerwatch.Profile, size: int, messages: list[str]) -> None:
    for start in range(0, len(messages), size):
        layerwatch.score(profile, messages[start : start + size])
