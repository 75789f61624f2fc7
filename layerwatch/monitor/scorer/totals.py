"""What a scorer has done so far, for its log. It also notices when only dead letters arrive."""

import logging
import time

from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.writing import record_id

log = logging.getLogger(__name__)

_LOG_SECONDS = 60.0
_DEAD_IN_A_ROW = 20  # so many dead letters point at the config, not at the messages


class Totals:
    def __init__(self) -> None:
        self.scored = self._flagged = self._dead = self._dead_in_a_row = 0
        self._last_reason = ""
        self._next_log = time.monotonic() + _LOG_SECONDS
        self.only_dead_letters: str | None = None  # why, for as long as it lasts

    def add(self, judged: Judged) -> None:
        self.scored += len(judged.verdicts)
        self._flagged += sum([verdict.flagged for verdict in judged.verdicts])
        self._dead += len(judged.rejects)
        self._dead_in_a_row = 0 if judged.verdicts else self._dead_in_a_row + len(judged.rejects)
        for reject in judged.rejects:
            self._last_reason = reject.reason
            if reject.cause == "model_error":  # which, unlike a bad record, may be ours to mend
                log.warning("Dead letter %s: %s.", record_id(reject.record), reject.reason)
        if self._dead_in_a_row < _DEAD_IN_A_ROW:
            self.only_dead_letters = None
        elif self.only_dead_letters is None:
            self.only_dead_letters = f"every message is a dead letter, the latest because {self._last_reason}"
            log.error("Check `message` in the config: %s.", self.only_dead_letters)

    def log(self, final: bool = False) -> None:
        """Once a minute, and at the end."""
        if final or time.monotonic() > self._next_log:
            self._next_log = time.monotonic() + _LOG_SECONDS
            log.info(
                "So far: %d scored, %d flagged, %d dead letters.", self.scored, self._flagged, self._dead
            )
        if final and self._dead and not self.scored:
            log.error("Every message was a dead letter, the latest because %s.", self._last_reason)
