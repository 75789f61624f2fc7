"""The tests of one stream of messages: all traffic, or a segment."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from layerwatch.detectors.drift.adwin import AdwinState, AdwinTest
from layerwatch.detectors.drift.base import RECOVERY, DriftTest, FalseAlarmBudget
from layerwatch.detectors.drift.mix import MixState, MixTest
from layerwatch.detectors.drift.tail import TailState, TailTest
from layerwatch.monitor.config.settings import DriftSettings
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.watcher.drift.flags import Flag

# Each signal's part of the false-incident budget. A message feeds the tests of all traffic and those of
# one segment, so the segments' part does not depend on their number.
BUDGET = {"ood": 0.7, "confidence": 0.1, "class_mix": 0.1, "adwin": 0.1}
_SEGMENTS_BUDGET = 0.2
_MEMORY = 5_000  # messages; half are forgotten each time that it is full
_SEGMENTS_MEMORY = 20_000  # for all of them together


Pending: TypeAlias = tuple[float, float, str | None, Flag | None, int, int]
"""A message's score, minus its confidence, its prediction, flag, position and time."""
Step: TypeAlias = tuple[int, int, int, int, bool, int, int]
"""A tested message: its value for each signal in the order of BUDGET, its flag, position and time."""
OOD, CLASS, FLAGGED, POSITION, TIME = 0, 2, 4, 5, 6


@dataclass
class ScopeState:
    ood: TailState = field(default_factory=TailState)
    confidence: TailState = field(default_factory=TailState)
    class_mix: MixState = field(default_factory=MixState)
    adwin: AdwinState = field(default_factory=AdwinState)
    pending: list[Pending] = field(default_factory=list)
    history: list[Step] = field(default_factory=list)
    ood_is_over: bool = False  # that test has alarmed, and then found traffic normal
    probation: int = 0  # messages to see before it may be found normal


class Scope:
    def __init__(
        self, segment: str | None, baseline: Baseline, settings: DriftSettings, state: ScopeState
    ) -> None:
        self.segment, self._state = segment, state
        self.pending, self.history = state.pending, state.history
        own = baseline.everything if segment is None else baseline.segments.get(segment)
        self._norm = norm = own or baseline.everything
        self.excess = norm.scores.excess()
        self._memory = _MEMORY if segment is None else min(_MEMORY, _SEGMENTS_MEMORY // settings.max_segments)
        self._classes = {label: i for i, label in enumerate(baseline.classes)}
        counts = list(baseline.classes.values())
        self._counts = [*counts, baseline.everything.scores.rows - sum(counts)]
        part = 1 - _SEGMENTS_BUDGET if segment is None else _SEGMENTS_BUDGET
        budgets = {
            signal: FalseAlarmBudget(
                settings.messages_per_false_incident / (part * share), settings.min_ood_share
            )
            for signal, share in BUDGET.items()
        }
        self._ood = TailTest(norm.scores, budgets["ood"], state.ood)
        tests: dict[str, DriftTest] = {"ood": self._ood}
        # A segment's confidence and classes differ from the whole's by nature.
        if "confidence" in settings.extra_signals and own and own.doubts:
            tests["confidence"] = TailTest(own.doubts, budgets["confidence"], state.confidence)
        self._mix = None
        if "class_mix" in settings.extra_signals and segment is None and counts:
            tests["class_mix"] = self._mix = MixTest(self._counts, budgets["class_mix"], state.class_mix)
        if "adwin" in settings.extra_signals:
            tests["adwin"] = AdwinTest(norm.scale, budgets["adwin"], self._memory, state.adwin)
        self.tests = tests
        self._columns = [(signal, list(BUDGET).index(signal), test) for signal, test in tests.items()]

    def is_pressing(self) -> bool:
        """Whether the pending messages would raise the main alarm, which need not wait for a full block."""
        return self._ood.would_alarm(self._norm.scores.bins([message[0] for message in self.pending]))

    def weigh(self, whole: bool = True) -> list[str]:
        """Test the pending messages. Returns the signals that alarm. The class mix needs `whole` traffic."""
        norm = self._norm
        scores, doubts, predictions, flags, positions, times = zip(*self.pending, strict=True)
        self.pending.clear()
        self._state.probation = max(0, self._state.probation - len(scores))
        nothing, other = [0] * len(scores), len(self._classes)
        columns = (
            norm.scores.bins(scores),
            norm.doubts.bins(doubts) if norm.doubts and "confidence" in self.tests else nothing,
            [self._classes.get(label, other) for label in predictions] if self._mix else nothing,
            norm.scale.steps(scores),
        )
        if len(self.history) >= self._memory:
            del self.history[: self._memory // 2]
        self.history.extend(zip(*columns, map(bool, flags), positions, times, strict=True))
        alarms = []
        for signal, column, test in self._columns:
            if (whole or column != CLASS or test.drifting) and test.update(columns[column]):
                if signal == "ood":
                    self._state.ood_is_over = not test.drifting
                if test.drifting:
                    alarms.append(signal)
        return alarms

    @property
    def calm(self) -> float:
        """The least evidence for normal traffic among the tests that have alarmed."""
        return min([test.calm for test in self.tests.values() if test.drifting], default=RECOVERY)

    def is_normal(self, calm: float) -> bool:
        """OOD messages set off the weaker tests too. Once they are gone, those need not prove it alone."""
        return not self._state.probation and calm >= (RECOVERY / 3 if self._state.ood_is_over else RECOVERY)

    def split(self, signal: str) -> tuple[list[Step], list[Step]]:
        """The remembered messages before and since the change that `signal` has just found."""
        column = list(BUDGET).index(signal)
        age = self.tests[signal].age([step[column] for step in self.history])
        return self.history[:-age], self.history[-age:]

    def risen_classes(self, since: list[Step]) -> list[dict[str, Any]]:
        """Just after a class-mix alarm. A null class stands for those past the baseline's limit."""
        labels = [*self._classes, None]
        return [
            {
                "class": labels[i],
                "share_before": round(self._counts[i] / sum(self._counts), 4),
                "share_after": round(sum(step[CLASS] == i for step in since) / len(since), 4),
            }
            for i in (self._mix.risen if self._mix else ())
        ]
