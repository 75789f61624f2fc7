"""The tests of one stream of messages: all traffic, or a segment."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec import Struct

from layerwatch.detectors.drift.adwin import AdwinState, AdwinTest
from layerwatch.detectors.drift.base import RECOVERY, Caution, DriftTest, FalseAlarmBudget
from layerwatch.detectors.drift.mix import MixState, MixTest
from layerwatch.detectors.drift.tail import TailState, TailTest
from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.incident import RisenClass, Signal
from layerwatch.monitor.watcher.drift.answers import UsualAnswers
from layerwatch.monitor.watcher.drift.flags import Flag
from layerwatch.monitor.watcher.drift.habits import Habits, HabitsState

# Each signal's part of the false-incident budget. A message feeds the tests of all traffic and those of
# one segment, so the segments' part does not depend on their number.
BUDGET: dict[Signal, float] = {"ood": 0.7, "confidence": 0.1, "class_mix": 0.1, "adwin": 0.1}
ANSWER_SIGNALS: tuple[Signal, ...] = ("class_mix", "confidence")
SEGMENT_BLOCKS = 2  # a segment's block is this many times larger, so that segments add little work
_SEGMENTS_BUDGET = 0.2
_MEMORY = 5_000  # messages; half are forgotten each time that it is full
_SEGMENTS_MEMORY = 20_000  # for all of them together
_LEAST_MEMORY = 200
_REST_ROWS = 500
# Messages. Values that move into a narrow band look like one burst, however long that lasts.
_LONGEST_BURST = 300
MISSING = -1  # a signal's value for a message that lacks an answer or a confidence
_IS_DRIFTING = attrgetter("drifting")
_WIDELY_FLAGGED = 1.25  # times the widest tail; a baseline with more flags gets a bin for them


# Checkpoints store these two as arrays, so their fields must keep this order.
class PendingMessage(Struct, array_like=True, gc=False):
    """A message that waits for its block to be tested."""

    score: float
    doubt: float | None  # minus the confidence
    prediction: str | None
    flag: Flag | None
    position: int
    time: int


class TestedMessage(Struct, array_like=True, gc=False):
    """A message that has been tested. The first four fields are the values that each signal's test got."""

    ood: int
    confidence: int
    class_mix: int
    adwin: int
    flagged: bool
    position: int
    time: int


@dataclass
class ScopeState:
    ood: TailState = field(default_factory=TailState)
    confidence: TailState = field(default_factory=TailState)
    class_mix: MixState = field(default_factory=MixState)
    adwin: AdwinState = field(default_factory=AdwinState)
    pending: list[PendingMessage] = field(default_factory=list)
    history: list[TestedMessage] = field(default_factory=list)
    ood_is_over: bool = False  # that test has alarmed, and then found traffic normal
    probation: int = 0  # messages to test before the scope may count as normal
    undecided: int = 0  # messages in which nothing is learned, since a withdrawn alarm may come back
    habits: HabitsState = field(default_factory=HabitsState)
    left_out: list[str] = field(default_factory=list)  # the drifting segments, of all traffic
    rest_classes: list[int] = field(default_factory=list)  # the class counts of the other segments

    def restart_test(self, signal: Signal) -> None:
        """For one of `ANSWER_SIGNALS`, when it has something else to compare with."""
        if signal == "class_mix":
            self.class_mix, self.left_out, self.rest_classes = MixState(), [], []
        else:
            self.confidence = TailState()
        self.habits.levels.pop(signal, None)
        self.habits.wanders.pop(signal, None)
        for message in self.history:
            setattr(message, signal, MISSING)


class Scope:
    """Runs each signal's test on one stream, a block of messages at a time. `segment` None is all traffic."""

    def __init__(
        self,
        segment: str | None,
        baseline: Baseline,
        settings: DriftSettings,
        state: ScopeState,
        answers: UsualAnswers | None = None,
        part: float = 1.0,
    ) -> None:
        """`answers` are by default the baseline's. `part` of the budget is for the tests of all scopes."""
        self.answers = answers = answers or UsualAnswers.of(baseline)
        self.doubts = answers.doubts if segment is None else answers.segment_doubts.get(segment)
        self.segment, self.state = segment, state
        self.pending, self.history = state.pending, state.history
        own = baseline.everything if segment is None else baseline.segments.get(segment)
        self.norm = norm = own or baseline.everything
        self.excess = norm.scores.excess()
        self._memory = _MEMORY if segment is None else min(_MEMORY, _SEGMENTS_MEMORY // settings.max_segments)
        self._classes: dict[str | None, int] = {label: i for i, label in enumerate(answers.classes)}
        self._classes[None] = MISSING
        self._counts = [*answers.classes.values(), answers.rare]
        part *= 1 - _SEGMENTS_BUDGET if segment is None else _SEGMENTS_BUDGET
        budgets = {
            signal: FalseAlarmBudget(
                settings.messages_per_false_incident / (part * share), settings.min_ood_share
            )
            for signal, share in BUDGET.items()
        }
        flag_rate, widest = baseline.usual_flag_rate, norm.scores.ranks[0] / (norm.scores.rows + 1)
        self.has_flag_bin = bool(
            baseline.flag_rate and norm is baseline.everything and _WIDELY_FLAGGED * widest < flag_rate < 1
        )
        self.ood = TailTest(norm.scores, budgets["ood"], state.ood, flag_rate if self.has_flag_bin else None)
        tests: dict[Signal, DriftTest] = {"ood": self.ood}
        # A segment's confidence and classes differ from the whole's by nature.
        if "confidence" in settings.extra_signals and self.doubts:
            tests["confidence"] = TailTest(self.doubts, budgets["confidence"], state.confidence)
        self._mix = None
        if "class_mix" in settings.extra_signals and segment is None and answers.classes:
            tests["class_mix"] = self._mix = MixTest(self._counts, budgets["class_mix"], state.class_mix)
        if "adwin" in settings.extra_signals:
            tests["adwin"] = AdwinTest(norm.scale, budgets["adwin"], self._memory, state.adwin)
        self.tests = tests
        tails: dict[str, TailTest] = {s: test for s, test in tests.items() if isinstance(test, TailTest)}
        self.habits = Habits(tails, self._counts if self._mix else None, flag_rate, not own, state.habits)
        self._expect_classes()
        self._bins: list[int] = []  # of the first pending messages' scores
        self.has_ended_period = False  # with the last block

    def would_alarm(self, caution: Caution) -> bool:
        """Whether the pending messages would raise the main alarm, which need not wait for a full block."""
        if self.ood.drifting or not (self.history or self.habits.is_settled):
            return False
        values = self._pending_bins()
        if self.has_flag_bin:
            values = _with_flag_bin(values, [message.flag is not None for message in self.pending])
        return self.ood.would_alarm(values, caution)

    def _pending_bins(self) -> list[int]:
        self._bins += self.norm.scores.bins([message.score for message in self.pending[len(self._bins) :]])
        return self._bins

    def needs_classes(self, left_out: list[str], at_any_block: bool = False) -> bool:
        """Whether the class mix needs to be told what it is without those segments."""
        state = self.state
        if self._mix is None or self._mix.drifting:
            return False
        is_rough = bool(left_out) and sum(state.rest_classes) < _REST_ROWS
        return left_out != state.left_out or (is_rough and (at_any_block or not state.habits.in_round))

    def leave_out(self, segments: list[str], rest: list[str | None]) -> None:
        """Segments differ in their classes, so the mix of the `rest` is compared with its own past."""
        counts = Counter(self.class_numbers(rest))
        self.state.left_out = segments
        self.state.rest_classes = [counts[i] for i in range(len(self._counts))] if segments else []
        self._expect_classes()

    def _expect_classes(self) -> None:
        if self._mix and (rest := self.state.rest_classes):
            self._mix.expect(rest, max(1, sum(rest)), self.answers.tolerated_odds)
        elif self._mix:
            rows, lately = self.answers.rows, np.array(self.state.habits.levels["class_mix"].shares)
            self._mix.expect(np.maximum(self._counts, lately * rows), rows, self.answers.tolerated_odds)

    def test_pending(self, caution: Caution, room: float = 1.0) -> list[Signal]:
        """Returns the signals that alarm. `room` is the part of its history that it may keep."""
        state, block, size = self.state, self.pending, len(self.pending)
        flagged, unused = [message.flag is not None for message in block], [0] * size
        values: dict[str, list[int]] = {  # in the order of TestedMessage
            "ood": self._pending_bins(),
            "confidence": self._doubt_bins([m.doubt for m in block])
            if "confidence" in self.tests
            else unused,
            "class_mix": self.class_numbers([m.prediction for m in block]) if self._mix else unused,
            "adwin": self.norm.scale.steps([message.score for message in block]),
        }
        positions, times = [message.position for message in block], [message.time for message in block]
        self.replace_pending([])
        state.probation, state.undecided = max(0, state.probation - size), max(0, state.undecided - size)
        memory = self.memory(room)
        while len(self.history) >= memory:
            del self.history[: memory // 2]
        self.history += map(TestedMessage, *values.values(), flagged, positions, times)
        for name in ANSWER_SIGNALS:
            if name in self.tests and MISSING in values[name]:
                values[name] = [value for value in values[name] if value != MISSING]
        if self.has_flag_bin:
            values["ood"] = _with_flag_bin(values["ood"], flagged)
        if not self.habits.is_settled and not self.ood.drifting:
            self.habits.meet(size, positions[-1])
        alarms = []
        for signal, test in self.tests.items():
            if not test.update(values[signal], caution):
                continue
            if caution.is_early and self._withdraw(signal, memory):
                state.undecided = _LONGEST_BURST
                continue
            if signal == "ood":
                state.ood_is_over = not test.drifting
            if test.drifting:
                alarms.append(signal)
        self.has_ended_period = False
        if state.probation or any(map(_IS_DRIFTING, self.tests.values())):
            self.habits.add_drifting(values, times[-1])
        elif not state.undecided:
            self.has_ended_period = self.habits.add(values, sum(flagged), positions[-1], times[-1])
        if self.has_ended_period:
            self._expect_classes()
        return alarms

    def memory(self, room: float) -> int:
        return max(round(self._memory * room), min(self._memory, _LEAST_MEMORY))

    def replace_pending(self, messages: list[PendingMessage]) -> None:
        self.pending[:], self._bins = messages, []

    def _doubt_bins(self, doubts: Sequence[Any]) -> list[int]:
        assert self.doubts
        if None not in doubts:
            return self.doubts.bins(doubts)
        return [MISSING if doubt is None else self.doubts.bins([doubt])[0] for doubt in doubts]

    def class_numbers(self, predictions: Sequence[str | None]) -> list[int]:
        return list(map(self._classes.get, predictions, repeat(len(self._counts) - 1)))

    def _withdraw(self, signal: Signal, memory: int) -> bool:
        """The other tests need hundreds of messages to alarm, by when bursts have shown."""
        test = self.tests[signal]
        longest = min(_LONGEST_BURST, memory // 2)
        return isinstance(test, TailTest) and test.withdraw_if_bursts(self._values(signal), longest)

    def _values(self, signal: Signal) -> list[int]:
        """Those that its test got for the remembered messages."""
        values = [value for message in self.history if (value := getattr(message, signal)) != MISSING]
        if signal == "ood" and self.has_flag_bin:
            return _with_flag_bin(values, [message.flagged for message in self.history])
        return values

    @property
    def calm(self) -> float:
        """The least evidence for normal traffic among the tests that have alarmed."""
        return min([test.calm for test in self.tests.values() if test.drifting], default=RECOVERY)

    def is_normal(self, calm: float) -> bool:
        """OOD messages set off the weaker tests too, so less evidence will do once `ood` has recovered."""
        return not self.state.probation and calm >= (RECOVERY / 3 if self.state.ood_is_over else RECOVERY)

    def split(self, signal: Signal) -> tuple[list[TestedMessage], list[TestedMessage]]:
        """The remembered messages before and since the change that `signal` has just found."""
        age = self.tests[signal].age(self._values(signal))
        latest = (
            i for i in reversed(range(len(self.history))) if getattr(self.history[i], signal) != MISSING
        )
        first = next(islice(latest, age - 1, None))
        return self.history[:first], self.history[first:]

    def risen_classes(self, since: list[TestedMessage]) -> list[RisenClass]:
        """Just after a class-mix alarm. A null class stands for those past the baseline's limit."""
        labels, rest = [*self.answers.classes, None], self.state.rest_classes
        counts, rows = (rest, sum(rest)) if rest else (self._counts, self.answers.rows)
        since = [message for message in since if message.class_mix != MISSING]
        return [
            {
                "class": labels[i],
                "share_before": round(counts[i] / max(1, rows), 4),
                "share_after": round(sum(message.class_mix == i for message in since) / len(since), 4),
            }
            for i in (self._mix.risen if self._mix else ())
        ]


def _with_flag_bin(bins: Sequence[int], flags: Sequence[bool]) -> list[int]:
    return [value + 1 if value else int(flagged) for value, flagged in zip(bins, flags, strict=True)]
