"""Whether the monitor is alive and ready."""

import logging
import time

from layerwatch.errors import Routine

log = logging.getLogger(__name__)

STUCK_SECONDS = 900  # three of Kafka's default poll intervals


class Health:
    """Problems and heartbeats by part. Written by the loops, read by /healthz and /readyz."""

    def __init__(self) -> None:
        self._problems: dict[str, str] = {}
        self._beats: dict[str, float] = {}

    def report(self, part: str, problem: str | None) -> None:
        """What keeps `part` from working; None when nothing does. Only a change is logged."""
        if problem is None:
            self._problems.pop(part, None)
        elif problem != self._problems.get(part):
            self._problems[part] = problem
            level = logging.INFO if isinstance(problem, Routine) else logging.WARNING
            log.log(level, "%s: %s.", part.capitalize(), problem)
        if part in self._beats:  # a loop that says why it waits is not stuck
            self.beat(part)

    def beat(self, part: str) -> None:
        self._beats[part] = time.monotonic()

    def not_ready(self) -> list[str]:
        return [f"{part}: {problem}" for part, problem in self._problems.copy().items()] + self.not_alive()

    def not_alive(self) -> list[str]:
        silences = {part: time.monotonic() - beat for part, beat in self._beats.copy().items()}
        return [f"{part}: stuck for {s:.0f} seconds" for part, s in silences.items() if s > STUCK_SECONDS]
