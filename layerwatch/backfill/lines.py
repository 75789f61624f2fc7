"""Verdicts as JSON Lines."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import orjson

from layerwatch.backfill.inputs import SourceRow
from layerwatch.backfill.judging import Outcome, judge_rows
from layerwatch.backfill.kept import spelled, to_python
from layerwatch.backfill.tally import Tally
from layerwatch.batches import batches
from layerwatch.monitor.profile.flag_probabilities import FlagProbabilities
from layerwatch.monitor.profile.inputs import BLOCK
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.verdict import NO_VERDICT, SCHEMA
from layerwatch.text import parts


def verdict_lines(
    profile: Profile, items: Iterable[SourceRow], served: bool, kept: Sequence[str], tally: Tally
) -> Iterator[bytes]:
    probabilities = FlagProbabilities(profile.calibration)
    for batch in batches(items, max(BLOCK, profile.encoder.chunk)):
        outcomes = judge_rows(profile, [item.row for item in batch], served)
        for block in batches(zip(batch, outcomes, strict=True), BLOCK):
            texts = [item.row.text for item, outcome in block if outcome.verdict]
            verdicts = iter(probabilities.add(texts, [each.verdict for _, each in block if each.verdict]))
            for item, outcome in block:
                tally.add(item, outcome, served)
                record = _record(item, outcome._replace(verdict=outcome.verdict and next(verdicts)))
                yield orjson.dumps(record | dict(zip(kept, map(_json, item.kept), strict=True))) + b"\n"


def _record(item: SourceRow, outcome: Outcome) -> dict[str, Any]:
    (first, pair), (verdict, own, error) = parts(item.row.text), outcome
    return {
        "schema": SCHEMA,
        **({"source": item.source} if item.source else {}),
        "row": item.number,
        **(
            verdict.fields() | verdict.disagreement(own) if verdict and own else NO_VERDICT | {"error": error}
        ),
        **({"model_version": item.row.model_version} if item.row.model_version else {}),
        "text": first,
        **({"text_pair": pair} if pair else {}),
        **(verdict.explanation() if verdict else {}),
    }


def _json(value: object) -> orjson.Fragment:
    value = to_python(value)
    try:
        return orjson.Fragment(orjson.dumps(value, default=spelled))
    except TypeError:  # a lone surrogate, or a whole number of over 64 bits
        return orjson.Fragment(json.dumps(value, default=spelled))
