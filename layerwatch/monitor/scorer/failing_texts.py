"""Finds the texts on which the model raises, so that the rest of their batch is scored."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeAlias

from layerwatch.connectors.kafka.interface import Record
from layerwatch.errors import ServiceError
from layerwatch.monitor.messages.decoding import Message, Reject
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.text import Text, clean

_ERROR_CHARS = 300

RunModel: TypeAlias = Callable[[Sequence[Text]], tuple[list[Verdict], int]]
"""Gives a verdict for each text, and how many of them came from a cache."""


class Judged(NamedTuple):
    """What became of a batch."""

    messages: list[Message]  # those with a verdict
    verdicts: list[Verdict]
    rejects: list[Reject]  # one a record
    cached: int


class FailingTexts:
    """Halves a batch that fails until it has the cause. `probe` runs the model on a text that it can take."""

    def __init__(self, probe: Callable[[], object], redactor: Redactor) -> None:
        self._probe, self._redactor = probe, redactor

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
        cached, groups = 0, [messages]
        while groups:
            group = groups.pop()
            outcome = self._attempt(run_model, group)
            if isinstance(outcome, str) and len(group) == 1:
                self._check_model()
                outcome = self._attempt(run_model, group)  # a lack of memory, say, may have passed
            if not isinstance(outcome, str):
                more, hits = outcome
                kept += group
                verdicts += more
                cached += hits
            elif len(group) > 1:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
            else:
                reject(group[0], f"the model raised {outcome}")
        return Judged(kept, verdicts, _merged(rejects, failed), cached)

    def _attempt(self, run_model: RunModel, group: list[Message]) -> tuple[list[Verdict], int] | str:
        """Returns its result, or a description of its error."""
        try:
            return run_model([message.text for message in group])
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # a panic in the Rust tokenizer is no Exception
            return self._describe(error)

    def _check_model(self) -> None:
        try:
            self._probe()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            why = self._describe(error)
            raise ServiceError(f"The model fails even on a reference text ({why}).") from None

    def _describe(self, error: BaseException) -> str:
        """An error may quote the text."""
        said = self._redactor.head(clean(str(error)).strip().partition("\n")[0], _ERROR_CHARS)
        return f"{type(error).__name__}: {said}".rstrip(": .")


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
