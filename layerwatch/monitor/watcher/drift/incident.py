"""One shift in the traffic, and its records. docs/records.md describes their fields."""

from dataclasses import dataclass, field
from typing import Any

from layerwatch.monitor.profile.verdict import SCHEMA
from layerwatch.monitor.watcher.drift.explanation import explain
from layerwatch.monitor.watcher.drift.flags import FlagSample
from layerwatch.monitor.watcher.drift.scope import FLAGGED, OOD, POSITION, TIME, Step
from layerwatch.times import iso

_FIRST_UPDATE = 100  # flags; each later one needs four times as many


@dataclass
class Tally:
    """Of the tested messages since the onset."""

    tested: int = 0
    flagged: int = 0
    excess: float = 0.0
    position: int = 0  # of the last
    time: int = 0

    @classmethod
    def of(cls, steps: list[Step], excess: list[float]) -> "Tally":
        flagged, total = sum([step[FLAGGED] for step in steps]), sum([excess[step[OOD]] for step in steps])
        return cls(len(steps), flagged, total, steps[-1][POSITION], steps[-1][TIME])

    def __add__(self, later: "Tally") -> "Tally":
        sums = self.tested + later.tested, self.flagged + later.flagged, self.excess + later.excess
        return Tally(*sums, later.position, later.time)


@dataclass
class Incident:
    id: str
    opened: int  # position
    signals: list[str] = field(default_factory=list)  # in the order that they fired
    segments: list[str] = field(default_factory=list)  # whose own tests fired
    everywhere: bool = False  # the tests of all traffic fired
    holding: list[str | None] = field(default_factory=list)  # scopes still drifting; None is all traffic
    onset: tuple[int, int] = (0, 0)  # position and time
    rate_before: float = 0.0
    running: Tally = field(default_factory=Tally)
    strange: Tally = field(default_factory=Tally)  # `running`, when traffic last looked wrong
    sample: FlagSample = field(default_factory=FlagSample)
    risen_classes: list[dict[str, Any]] = field(default_factory=list)
    next_update: int = _FIRST_UPDATE

    def update_is_due(self) -> bool:
        if self.strange.flagged < self.next_update:
            return False
        self.next_update = 4 * self.strange.flagged
        return True

    def record(
        self, state: str | None, monitor: str, profile: str, position: int, time: int
    ) -> dict[str, Any]:
        """An update, if `state` is None."""
        tally = self.strange
        share = max(0.0, tally.excess / tally.tested)
        flags = [flag for flag in self.sample.flags if flag.position <= tally.position][: tally.flagged]
        return {
            "schema": SCHEMA,
            **({"type": "incident", "state": state} if state else {"type": "incident_update"}),
            "id": self.id,
            "idempotency_key": f"{self.id}/{state or position}",
            "monitor": monitor,
            "profile": profile,
            "signal": self.signals[0],
            "signals": list(self.signals),
            "scope": "all" if self.everywhere else "segments",
            "segments": list(self.segments),
            "position": position,
            "time": iso(time),
            "onset": iso(self.onset[1]),
            "onset_position": self.onset[0],
            "end": iso(tally.time) if state == "resolved" else None,
            "end_position": tally.position if state == "resolved" else None,
            "tested": tally.tested,
            "flagged": tally.flagged,
            "rate_before": round(self.rate_before, 4),
            "rate_after": round(tally.flagged / tally.tested, 4),
            "ood_share": round(share, 4),
            "risen_classes": self.risen_classes,
            **explain(flags, tally.flagged, share),
        }
