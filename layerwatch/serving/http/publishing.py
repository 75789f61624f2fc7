"""Publishes the verdicts that `serve` gives."""

from msgspec import structs

from layerwatch import times
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.serving.publisher import Publisher
from layerwatch.text import joined

_BACKLOG_BYTES = 128 * 2**20
_VERDICT_BYTES = 2_000  # about, with its message but without the text and the served answer


class VerdictPublisher(Publisher[tuple[Judged, int]]):
    """A text's time is that of its scoring, since the window of its arrival may have closed meanwhile."""

    kind = "serve"

    def submit(self, judged: Judged) -> None:
        texts = len(judged.messages)
        size = texts * _VERDICT_BYTES + sum(len(joined(m.text)) + len(str(m.served)) for m in judged.messages)
        if not self._submit((judged, times.now()), texts, size, _BACKLOG_BYTES):
            self.lose("backlog", texts, "they come faster than they can be written")

    def _judged(self, work: list[tuple[Judged, int]]) -> Judged:
        messages = [
            structs.replace(message, record=self._record(time))
            for judged, time in work
            for message in judged.messages
        ]
        return Judged(messages, [verdict for judged, _ in work for verdict in judged.verdicts], [], 0)
