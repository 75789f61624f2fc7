"""Gives every row a verdict, or the reason why it has none."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from layerwatch.batches import batches
from layerwatch.connectors.files.reader import Row
from layerwatch.errors import ServiceError
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.profile.scoring import as_served
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text, clean

_ERROR_CHARS = 300
_T = TypeVar("_T")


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


def _judge(profile: Profile, texts: Sequence[Text]) -> Sequence[Verdict | str]:
    """Halves the texts until it has those on which the model raises."""

    def judge() -> list[Verdict]:
        return profile.judge(profile.encoder.encode(texts))

    if not isinstance(result := _attempt(judge), str):
        return result
    if half := len(texts) // 2:
        return [*_judge(profile, texts[:half]), *_judge(profile, texts[half:])]
    if isinstance(probed := _attempt(profile.probe), str):
        raise ServiceError(f"Even on a reference text, {probed}.")
    result = _attempt(judge)  # a lack of memory, say, may have passed
    return [result] if isinstance(result, str) else result


def _attempt(step: Callable[[], _T]) -> _T | str:
    try:
        return step()
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # a panic in the Rust tokenizer is no Exception
        said = clean(str(error)).strip().partition("\n")[0][:_ERROR_CHARS]
        return f"the model raised {type(error).__name__}: {said}".rstrip(": .")
