"""Turns the messages on which the model raises into rejects, and scores the rest of their batch."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from layerwatch.connectors.kafka.interface import Record
from layerwatch.monitor.messages.decoding import Message, Reject
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.profile.halving import Halving
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text

RunModel: TypeAlias = Callable[[Sequence[Text]], tuple[list[Verdict], int]]
"""Gives a verdict for each text, and how many of them came from a cache."""


class Judged(NamedTuple):
    """What became of a batch."""

    messages: list[Message]  # those with a verdict
    verdicts: list[Verdict]
    rejects: list[Reject]  # one a record
    cached: int


class FailingTexts:
    """`probe` runs the model on a text that it can take."""

    def __init__(self, probe: Callable[[], object], redactor: Redactor) -> None:
        self._halving = Halving(probe, redactor.head)

    def judge(
        self,
        run_model: RunModel,
        messages: list[Message],
        rejects: Sequence[Reject],
        fatal: Collection[Text] = (),
    ) -> Judged:
        """Adds the messages on which `run_model` raises to the rejects. Raises ServiceError if all would.

        Texts in `fatal` have killed a process, and are rejected without a run.
        """
        kept: list[Message] = []
        verdicts: list[Verdict] = []
        failed: dict[Record, tuple[list[int], str]] = {}

        def reject(message: Message, reason: str) -> None:
            items, _ = failed.setdefault(message.record, ([], reason))
            items += [] if message.item is None else [message.item]

        if fatal:
            for message in messages:
                if message.text in fatal:
                    reject(message, "the process died each time that the model ran on this text")
            messages = [message for message in messages if message.text not in fatal]
        cached = 0
        for group, outcome in self._halving.run(lambda some: run_model([m.text for m in some]), messages):
            if isinstance(outcome, str):
                reject(group[0], outcome)
            else:
                more, hits = outcome
                kept += group
                verdicts += more
                cached += hits
        return Judged(kept, verdicts, _merged(rejects, failed), cached)


def _merged(rejects: Sequence[Reject], failed: dict[Record, tuple[list[int], str]]) -> list[Reject]:
    """A dead letter's id is its record's, so a list with two kinds of bad item still gives one."""
    if not failed:
        return list(rejects)
    merged = {reject.record: reject for reject in rejects}
    for record, (items, reason) in failed.items():
        if items:
            reason = f"items {items} of the list were not scored: {reason}"
        if other := merged.get(record):
            reason = f"{reason}; {other.reason}"
        merged[record] = Reject(record, "model_error", reason)
    return list(merged.values())
