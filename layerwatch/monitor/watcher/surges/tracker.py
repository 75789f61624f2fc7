"""Makes one surge of one event."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from layerwatch.monitor.config.surges import SurgeSettings
from layerwatch.monitor.records.scores import ScoredMessage
from layerwatch.monitor.records.surge import SurgeRecord


class SurgeEvent(NamedTuple):
    """A surge opens, may later become large and lasting (`major`), and ends. Each happens at most once."""

    kind: Literal["opened", "major", "ended"]
    record: SurgeRecord  # as the surge stands. That of `major` is not published


@dataclass
class SurgeState:
    """What a checkpoint holds."""


class Surges:
    def __init__(self, monitor: str, settings: SurgeSettings, state: SurgeState) -> None:
        self._monitor, self._settings, self._state = monitor, settings, state

    def observe(self, message: ScoredMessage, position: int) -> Sequence[SurgeEvent]:
        """Takes every message, repeats included, in order of time."""
        return ()

    @property
    def open_count(self) -> int:
        return 0

    def current(self) -> list[SurgeRecord]:
        """The open surges as they stand."""
        return []
