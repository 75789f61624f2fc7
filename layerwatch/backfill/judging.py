"""Gives every row a verdict, or the reason why it has none."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from layerwatch.batches import batches
from layerwatch.connectors.files.reader import Row
from layerwatch.monitor.profile.halving import Halving
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.scoring import as_served
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text


class Outcome(NamedTuple):
    verdict: Verdict | None = None  # with production's answer, if the rows have one
    own: Verdict | None = None  # with our model's
    error: str | None = None


def judge_rows(profile: Profile, rows: Sequence[Row], served: bool) -> list[Outcome]:
    chunks = batches((row.text for row in rows if row.text), profile.encoder.chunk)
    results = (result for chunk in chunks for result in _judge(profile, chunk))
    outcomes = []
    for row in rows:
        if isinstance(own := next(results) if row.text else "the text is blank", str):
            outcomes.append(Outcome(error=own))
        else:
            outcomes.append(Outcome(as_served(profile.head, row, own) if served else own, own))
    return outcomes


def _judge(profile: Profile, texts: Sequence[Text]) -> Iterator[Verdict | str]:
    def judge(some: Sequence[Text]) -> list[Verdict]:
        return profile.judge(profile.encoder.encode(some))

    for _, outcome in Halving(profile.probe).run(judge, texts):
        yield from [outcome] if isinstance(outcome, str) else outcome
