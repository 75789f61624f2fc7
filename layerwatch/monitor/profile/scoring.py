"""Scores texts that come from a file or a list."""

from collections.abc import Iterable, Iterator

from layerwatch.errors import InputError
from layerwatch.monitor.profile.inputs import Texts, as_rows
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text


def score(profile: Profile, texts: Texts) -> list[Verdict]:
    """One verdict for each text, in order.

    Args:
        profile: From `fit`, `calibrate` or `Profile.load`.
        texts: Strings or (text, pair) tuples, or a file as a `Path`. A blank text raises `InputError`.

    >>> verdicts = layerwatch.score(profile, ["Any news?", ("a text", "its pair")])  # doctest: +SKIP
    """
    return list(stream_verdicts(profile, _not_blank(texts)))


def stream_verdicts(profile: Profile, texts: Iterable[Text]) -> Iterator[Verdict]:
    """Verdicts on any number of texts, in flat memory."""
    for features in profile.encoder.stream(texts):
        yield from profile.judge(features)


def _not_blank(texts: Texts) -> Iterator[Text]:
    for index, row in enumerate(as_rows(texts)):
        if not row.text:
            raise InputError(f"The text at index {index} is blank.")
        yield row.text
