"""What one stream of messages has lately been like, which its tests then count as normal.

Two things are followed. A daily cycle is followed within some hundreds of messages, but only up to twice the
usual odds. Ageing is followed without limit, but takes both thousands of messages and many hours.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.drift.base import first_true
from layerwatch.detectors.drift.level import MAX_WANDER, Level, Wander, wander_odds
from layerwatch.detectors.drift.tail import Ratios, TailTest
from layerwatch.monitor.records.baseline import MIN_SEGMENT_ROWS
from layerwatch.times import DAY_MS

ROUND = 256  # messages
_PERIOD = 400  # messages, at least
_PERIOD_MS = 7_200_000  # at least
_PERIOD_WEIGHT = 0.25
_LEARNED = 1_600  # messages that give a segment a level of its own
_SMALLEST_PART = 64  # a new segment is taken for at least one in this many calibration rows
_EARLIER = 1_000  # messages before a new segment's first that count towards its part


@dataclass
class HabitsState:
    levels: dict[str, Level] = field(default_factory=dict)  # by signal
    wanders: dict[str, Wander] = field(default_factory=dict)
    in_round: int = 0  # messages
    in_period: int = 0
    learned: int = 0  # messages in earlier periods
    flags: int = 0  # in this period
    flag_rate: float | None = None
    period_start: int | None = None  # time
    first: int | None = None  # position
    part: int = 1  # a new segment is about one in this many messages
    drifting_days: int = 0


class Habits:
    """Tells the tail tests what to expect. A segment that `is_new` has no baseline of its own."""

    def __init__(
        self,
        tails: Mapping[str, TailTest],
        classes: Sequence[int] | None,
        flag_rate: float,
        is_new: bool,
        state: HabitsState,
    ) -> None:
        self._tails, self._is_new, self._state = tails, is_new, state
        shares = {signal: -np.diff([1, *test.levels, 0]) for signal, test in tails.items()}
        if classes:
            shares["class_mix"] = np.array(classes) / sum(classes)
        for signal, usual in shares.items():
            state.levels.setdefault(signal, Level([0] * len(usual), usual.tolist()))
        for signal, test in tails.items():
            state.wanders.setdefault(signal, Wander(test.levels[0], test.has_flag_bin))
        if state.flag_rate is None:
            state.flag_rate = flag_rate
        self._usual: dict[str, tuple[float, ...]] = {}
        self._find_usual()

    @property
    def is_settled(self) -> bool:
        return not self._is_new or self._state.learned > 0

    def add(self, values: Mapping[str, Sequence[int]], flags: int, position: int, time: int) -> bool:
        """Takes a block of normal traffic. Returns whether that ended a period."""
        state, size = self._state, len(values["ood"])
        if state.first is None:
            state.first = position - size
        if state.period_start is None or state.drifting_days:
            state.period_start, state.drifting_days = time, 0
        for signal, level in state.levels.items():
            level.add(values[signal])
        state.in_period += size
        state.flags += flags
        self._wander(values, MAX_WANDER)
        if self._is_new and state.learned < _LEARNED:
            return self._learn(time)
        if state.in_period < _PERIOD or time - state.period_start < _PERIOD_MS:
            return False
        self._end_period(_PERIOD_WEIGHT, time)
        return True

    def add_drifting(self, values: Mapping[str, Sequence[int]], time: int) -> None:
        """A drift is not learned. But one so mild that it could be wander comes to count as that, in days."""
        state = self._state
        if state.in_period or state.period_start is None:
            for level in state.levels.values():
                level.counts = [0] * len(level.counts)
            state.in_period, state.flags, state.period_start = 0, 0, time
        if state.part > 1:  # it has to come down to the baseline, and not to the most that is allowed
            state.part, state.first = 1, None
            self._find_usual()
        days = max(0, time - state.period_start) // DAY_MS
        if self._wander(values, days - state.drifting_days):
            state.drifting_days = days

    def plain_blocks(self, size: int, times: NDArray[np.int64], is_drifting: bool) -> int:
        """Of blocks that end at those times, how many come before one that starts or ends a period."""
        state = self._state
        if state.period_start is None:
            return 0
        if is_drifting:
            return 0 if state.in_period or state.part > 1 else len(times)
        if state.first is None or state.drifting_days:
            return 0
        in_period = state.in_period + size * np.arange(1, len(times) + 1)
        if self._is_new and state.learned < _LEARNED:
            ends = in_period >= max(MIN_SEGMENT_ROWS, state.learned)
        else:
            ends = (in_period >= _PERIOD) & (times - state.period_start >= _PERIOD_MS)
        return first_true(ends)

    def add_plain(
        self, blocks: Mapping[str, NDArray[np.intp]], flags: int, times: list[int], is_drifting: bool
    ) -> dict[str, list[Ratios]]:
        """Takes `plain_blocks`, one a row. Returns what each tail test expects at each, and at the next."""
        state, size, first = self._state, blocks["ood"].shape[1], 0
        values = {signal: blocks[signal].astype(np.uint8).tobytes() for signal in self._tails}
        expected = {signal: [test.ratios] for signal, test in self._tails.items()}
        while first < len(times):
            stop = min(len(times), first - (state.in_round - ROUND) // size)  # at the round's end
            some = {signal: own[first * size : stop * size] for signal, own in values.items()}
            if is_drifting:
                self.add_drifting(some, times[stop - 1])
            else:
                self._wander(some, MAX_WANDER)
            for signal, own in expected.items():
                own += [*own[-1:] * (stop - first - 1), self._tails[signal].ratios]
            first = stop
        if not is_drifting:
            for signal, level in state.levels.items():
                counts = np.bincount(blocks[signal].ravel(), minlength=len(level.counts))
                level.counts = (counts + level.counts).tolist()
            state.in_period, state.flags = state.in_period + size * len(times), state.flags + flags
        return expected

    def _wander(self, values: Mapping[str, Sequence[int]], rise: int) -> bool:
        """Returns whether that ended a round, in which the tests may follow traffic by `rise` steps."""
        state, size = self._state, len(values["ood"])
        for signal in self._tails:
            wander, own = state.wanders[signal], values[signal]
            wander.hits += len(own) - own.count(0)
            wander.missing += size - len(own)
        state.in_round += size
        if state.in_round < ROUND:
            return False
        for signal in self._tails:
            wander = state.wanders[signal]
            wander.end_round(state.in_round, self._usual[signal][0], wander.steps + rise)
        state.in_round = 0
        self._tell_tests()
        return True

    def _learn(self, time: int) -> bool:
        state = self._state
        if state.in_period >= max(MIN_SEGMENT_ROWS, state.learned):
            self._end_period(state.in_period / (state.in_period + state.learned), time)
            for signal in self._tails:
                state.wanders[signal].rate = self._usual[signal][0]
            return True
        return False

    def meet(self, size: int, position: int) -> None:
        """Before each block is tested, until it is settled.

        A segment that is one in k of the calibration's rows can have up to k times its tail rates.
        """
        state = self._state
        first = position - size if state.first is None else state.first
        part = min(_SMALLEST_PART, round((position - max(0, first - _EARLIER)) / (state.in_period + size)))
        if part != state.part:
            state.part = part
            self._find_usual()

    def _end_period(self, weight: float, time: int) -> None:
        state = self._state
        assert state.flag_rate is not None
        for level in state.levels.values():
            level.end_period(weight)
        state.flag_rate += weight * (state.flags / state.in_period - state.flag_rate)
        state.learned += state.in_period
        state.in_period, state.flags, state.period_start, state.part = 0, 0, time, 1
        self._find_usual()

    def _find_usual(self) -> None:
        state = self._state
        for signal, test in self._tails.items():
            usual = np.maximum(np.array(test.levels) * max(1, state.part), state.levels[signal].tails())
            self._usual[signal] = tuple(usual.clip(max=1 - 1e-9).tolist())
        self._tell_tests()

    def _tell_tests(self) -> None:
        state = self._state
        rows = state.learned if self._is_new and 0 < state.learned < _LEARNED else None
        for signal, test in self._tails.items():
            test.expect(self._usual[signal], wander_odds(state.wanders[signal].steps), rows)
