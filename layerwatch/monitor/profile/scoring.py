"""Scores texts that come from a file or a list."""

from collections.abc import Iterable, Iterator
from itertools import islice

from layerwatch.batches import batches
from layerwatch.connectors.files import Row
from layerwatch.errors import InputError
from layerwatch.monitor.heads import Head, Served
from layerwatch.monitor.profile.flag_probabilities import FlagProbabilities
from layerwatch.monitor.profile.inputs import BLOCK, Texts, are_served, as_rows
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text


def score(profile: Profile, texts: Texts) -> list[Verdict]:
    """One verdict for each text, in order. For the flags' `ood_probability`, these texts are the traffic.

    Args:
        profile: From `fit`, `calibrate` or `Profile.load`.
        texts: Strings or (text, pair) tuples, or a file as a `Path`. A blank text raises `InputError`.
            If `Row`s or the file have a `prediction`, the verdicts carry that instead of the model's.

    >>> verdicts = layerwatch.score(profile, ["Any news?", ("a text", "its pair")])  # doctest: +SKIP
    """
    rows = list(_not_blank(texts))
    verdicts = list(stream_verdicts(profile, (row.text for row in rows)))
    if any(verdict.flagged for verdict in verdicts):  # an estimate costs more than one text's verdict
        verdicts = list(_with_probabilities(profile, (row.text for row in rows), iter(verdicts)))
    if are_served(rows):
        return [as_served(profile.head, *pair) for pair in zip(rows, verdicts, strict=True)]
    return verdicts


def as_served(head: Head, row: Row, verdict: Verdict) -> Verdict:
    return verdict.as_served(head, Served(row.prediction, row.confidence))


def stream_verdicts(profile: Profile, texts: Iterable[Text]) -> Iterator[Verdict]:
    """Verdicts on any number of texts, in flat memory."""
    for features in profile.encoder.stream(texts):
        yield from profile.judge(features)


def _with_probabilities(
    profile: Profile, texts: Iterator[Text], verdicts: Iterator[Verdict]
) -> Iterator[Verdict]:
    probabilities = FlagProbabilities(profile.calibration)
    for block in batches(verdicts, BLOCK):
        yield from probabilities.add(islice(texts, len(block)), block)


def _not_blank(texts: Texts) -> Iterator[Row]:
    for index, row in enumerate(as_rows(texts)):
        if not row.text:
            raise InputError(f"The text at index {index} is blank.")
        yield row
