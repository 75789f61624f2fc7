"""Tests a long run of messages as arrays, for as long as no test raises or ends an alarm.

The state that this leaves is, to the bit, the one that `Lane._enqueue` leaves. Anything rare ends a run: an
alarm, a recovery, a new segment, the end of a period. The run is then undone, and made again up to there.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.drift.base import RECOVERY, Caution, first_true
from layerwatch.detectors.drift.dispersion import STRETCH
from layerwatch.detectors.drift.tail import Looks, TailTest
from layerwatch.monitor.config.drift import DriftSettings
from layerwatch.monitor.watcher.drift.flags import Flag
from layerwatch.monitor.watcher.drift.messages import Messages
from layerwatch.monitor.watcher.drift.rhythm import HEIGHTS, Kinds, Rhythm
from layerwatch.monitor.watcher.drift.scope import (
    MISSING,
    SEGMENT_BLOCKS,
    PendingMessage,
    Scope,
    TestedMessage,
)
from layerwatch.monitor.watcher.drift.scopes import Scopes

_Name = TypeVar("_Name", bound=Hashable)
_Numbers = NDArray[np.intp]


class Table(NamedTuple):
    """Some rows of `messages`. The arrays have an item for each, and an index counts those."""

    messages: Messages
    rows: Sequence[int]
    positions: _Numbers
    times: NDArray[np.int64]
    scores: NDArray[np.float64]
    doubts: NDArray[np.float64]  # NaN for none
    flagged: NDArray[np.bool_]
    flags: list[int]  # their indexes
    classes: _Numbers  # this and the next index the names
    segments: _Numbers
    class_names: list[str | None]
    segment_names: list[str | None]

    def flag_rows(self, start: int, stop: int) -> list[int]:
        flags = self.flags
        return [self.rows[index] for index in flags[bisect_left(flags, start) : bisect_left(flags, stop)]]


def table_of(messages: Messages, rows: Sequence[int]) -> Table:
    columns, part = messages.columns, slice(rows[0], rows[-1] + 1)
    picks = np.arange(len(rows)) if isinstance(rows, range) else np.array(rows) - rows[0]
    classes, class_names = _numbered(messages.predictions[part])
    segments, segment_names = _numbered(columns.segment[part])
    flagged = np.fromiter(columns.flagged[part], bool)[picks]
    return Table(
        messages,
        rows,
        picks + (messages.first + rows[0]),
        messages.times[part][picks],
        np.array(columns.score[part], float)[picks],
        -np.array(messages.confidences[part], float)[picks],
        flagged,
        np.flatnonzero(flagged).tolist(),
        classes[picks],
        segments[picks],
        class_names,
        segment_names,
    )


def _numbered(names: list[_Name]) -> tuple[_Numbers, list[_Name]]:
    if names == names[:1] * len(names):  # as without segments
        return np.zeros(len(names), np.intp), names[:1]
    numbers: dict[_Name, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, names), np.intp, len(names)), list(numbers)


class ScopeRun:
    """A scope's pending messages, followed by those at the `indexes` of a table."""

    def __init__(self, scope: Scope, table: Table, indexes: _Numbers, size: int) -> None:
        self.scope, self._table, self._indexes, self._size = scope, table, indexes, size
        self._waiting = waiting = scope.pending[:]
        self._flagged = self._joined([m.flag is not None for m in waiting], table.flagged)
        self._positions = self._joined([m.position for m in waiting], table.positions)
        self._times = self._joined([m.time for m in waiting], table.times)
        scores = self._joined([m.score for m in waiting], table.scores)
        self._values: dict[str, _Numbers] = {  # in the order of TestedMessage
            "ood": np.searchsorted(scope.norm.scores.cuts, scores),
            **dict.fromkeys(("confidence", "class_mix"), np.zeros(len(scores), np.intp)),
            "adwin": np.searchsorted(scope.norm.scale.edges, scores),
        }
        if "confidence" in scope.tests and scope.doubts:
            doubts = self._joined([m.doubt for m in waiting], table.doubts)
            bins = np.searchsorted(scope.doubts.cuts, doubts)
            self._values["confidence"] = np.where(np.isnan(doubts), MISSING, bins)
        if "class_mix" in scope.tests:
            numbers = np.array(scope.class_numbers(table.class_names))[table.classes]
            self._values["class_mix"] = self._joined(
                scope.class_numbers([m.prediction for m in waiting]), numbers
            )
        lacks_answer = np.minimum(self._values["confidence"], self._values["class_mix"]) == MISSING
        self._is_odd = lacks_answer | np.isnan(scores)
        self.ends = indexes[max(0, size - 1 - len(waiting)) :: size]  # of the blocks, as indexes
        self.calms = [RECOVERY] * len(self.ends)  # the scope's after each block, if it holds an incident

    def _joined(self, waiting: list[Any], column: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([np.array(waiting, column.dtype), column[self._indexes]])

    def test(self, cautions: list[Caution], start: int, holds_incident: bool) -> int | None:
        """Returns the index of a message at which something may happen. The scope is then unusable.

        `cautions` has one for each stretch from the index `start` on.
        """
        scope, state, size, full = self.scope, self.scope.state, self._size, len(self.ends)
        times = self._times[size - 1 :: size]
        is_drifting = any(test.drifting for test in scope.tests.values())
        if len(self._waiting) >= size:
            return self._start_of(0)
        quiet = min(scope.habits.plain_blocks(size, times, is_drifting), first_true(self._is_odd) // size)
        if state.probation or state.undecided or not (scope.habits.is_settled or scope.ood.drifting):
            quiet = 0
        if quiet < full:
            return int(self.ends[quiet])
        values = dict(self._values)
        if scope.has_flag_bin:
            values["ood"] = np.where(values["ood"], values["ood"] + 1, self._flagged)
        blocks = {signal: own[: full * size].reshape(full, size) for signal, own in values.items()}
        flags = int(self._flagged[: full * size].sum())
        expected = scope.habits.add_plain(blocks, flags, times.tolist(), is_drifting)
        at_ends = [cautions[stretch] for stretch in ((self.ends + 1 - start) // STRETCH).tolist()]
        (flags_at,) = self._flagged[len(self._waiting) :].nonzero()
        spending, bursts, *_ = np.array(cautions)[(self._indexes[flags_at] + 1 - start) // STRETCH].T
        looks = Looks(flags_at + len(self._waiting), spending, bursts)
        with_last = np.zeros((full + 1, size), np.intp)  # for an alarm in the block that is not yet full
        with_last.ravel()[: len(self._flagged)] = values["ood"]
        calms = {"ood": scope.ood.update_quietly(with_last, at_ends, expected["ood"], looks)}
        if len(calms["ood"]) <= full:
            return self._start_of(len(calms["ood"]))
        for signal, test in scope.tests.items() if full else ():
            if signal != "ood" and isinstance(test, TailTest):
                calms[signal] = test.update_quietly(blocks[signal], at_ends, expected[signal][:-1])
            elif signal != "ood":
                calms[signal] = test.update_quietly(blocks[signal], at_ends)
        quiet = min([full, *map(len, calms.values())])
        if holds_incident and full:
            drifting = [calms[signal] for signal, test in scope.tests.items() if test.drifting]
            self.calms = list(map(min, zip([RECOVERY] * quiet, *drifting, strict=False)))
            quiet = [*map(scope.is_normal, self.calms), True].index(True)
        return int(self.ends[quiet]) if quiet < full else None

    def _start_of(self, block: int) -> int:
        return int(self._indexes[max(0, block * self._size - len(self._waiting))])

    def block(self, number: int) -> tuple[list[TestedMessage], list[Flag | None]]:
        """Its messages, and their flags."""
        start, stop = number * self._size, (number + 1) * self._size
        return self._tested(start, stop), [message.flag for message in self._pending(start, stop)]

    def finish(self, room: float) -> None:
        """Leaves the history and the pending messages as `test_pending` would, and makes only those."""
        history, memory, tested = self.scope.history, self.scope.memory(room), len(self.ends) * self._size
        kept = len(history)
        for _ in self.ends:
            while kept >= memory:
                kept -= memory // 2
            kept += self._size
        history += self._tested(max(0, tested - kept), tested)
        del history[: len(history) - kept]
        self.scope.replace_pending(self._pending(tested, len(self._flagged)))

    def _tested(self, start: int, stop: int) -> list[TestedMessage]:
        fields = *self._values.values(), self._flagged, self._positions, self._times
        return list(map(TestedMessage, *[each[start:stop].tolist() for each in fields]))

    def _pending(self, start: int, stop: int) -> list[PendingMessage]:
        messages, waiting = self._table.messages, len(self._waiting)
        rows = (self._positions[max(start, waiting) : stop] - messages.first).tolist()
        return self._waiting[start:stop] + [
            PendingMessage(
                m.score, m.doubt, m.prediction, messages.flag(row) if m.flagged else None, m.position, m.time
            )
            for row, m in zip(rows, messages.live(rows), strict=True)
        ]


class QuietRun:
    """The messages of a table from the index `start` on, with which a stretch begins."""

    def __init__(self, table: Table, start: int, scopes: Scopes, rhythm: Rhythm, caution: Caution) -> None:
        self._table, self._start, self._scopes = table, start, scopes
        self._rhythm, self._caution = rhythm, caution
        self._runs: list[ScopeRun] = []

    def test(self, stop: int, least: int, settings: DriftSettings, lanes: int) -> int:
        """Tests as far towards `stop` as nothing happens, unless that is under `least`. Returns how far."""
        saved = [(vars(each), vars(each).copy()) for each in self._changing()]
        while stop - self._start >= least:
            if (reached := self._try(stop, settings, lanes)) == stop:
                return stop
            for fields, earlier in saved:
                fields.update(earlier)
            stop = reached
        return self._start

    def _changing(self) -> Iterator[object]:
        """All whose fields `_try` may replace. It changes none in place."""
        rhythm = self._rhythm
        yield from (rhythm, rhythm.scores, rhythm.doubts, rhythm.classes)
        for scope in self._scopes.by_segment.values():
            state = scope.state
            yield from (state.ood, state.confidence, state.class_mix, state.adwin, state.habits)
            yield from (*state.habits.levels.values(), *state.habits.wanders.values())
            yield from (test for signal, test in scope.tests.items() if signal != "adwin")  # see its `_give`

    def _try(self, stop: int, settings: DriftSettings, lanes: int) -> int:
        """Returns `stop`, or else a lower index at which something may happen."""
        table, start, scopes, size = self._table, self._start, self._scopes, self._rhythm.block
        excluded, self._runs = scopes.excluded, []
        if scopes.by_segment[None].needs_classes(excluded, at_any_block=True):
            return start
        is_unanswered = np.array([not name for name in table.class_names])[table.classes[start:stop]]
        if any(table.class_names) and is_unanswered.any():
            return start + first_true(is_unanswered)
        cautions = [self._caution, *self._add_stretches(stop, settings, lanes)]
        if (reached := start + len(cautions) * STRETCH - 1) < stop:
            return reached
        segments = table.segments[start:stop]
        members: dict[str | None, NDArray[np.bool_]] = {
            None: np.array([name not in excluded for name in table.segment_names])[segments]
        }
        members |= {name: segments == i for i, name in enumerate(table.segment_names) if name is not None}
        for segment, is_member in members.items():
            if len(indexes := np.flatnonzero(is_member[: stop - start]) + start):
                if (scope := scopes.by_segment.get(segment)) is None:
                    stop = int(indexes[0])
                    continue
                run = ScopeRun(scope, table, indexes, size if segment is None else SEGMENT_BLOCKS * size)
                event = run.test(cautions, start, segment in scopes.incident_of)
                stop = stop if event is None else event
                self._runs.append(run)
        return stop

    def _add_stretches(self, stop: int, settings: DriftSettings, lanes: int) -> list[Caution]:
        """Returns the caution after each, up to one that needs a closer look."""
        table, scope, rhythm = self._table, self._scopes.by_segment[None], self._rhythm
        whole = slice(self._start, stop - (waiting := (stop - self._start) % STRETCH))
        kinds: list[Kinds | None] = [None] * 3
        if not self._scopes.incident_of:
            names, classes = [name or "" for name in table.class_names], table.classes[whole]
            if rhythm.is_early:
                return []
            kinds[0] = _heights(table.scores[whole], scope.norm.scores.cuts[0])
            kinds[1] = _heights(table.doubts[whole], scope.doubts.cuts[0]) if scope.doubts else None
            kinds[2] = (classes.reshape(-1, STRETCH), names) if any(names) else None
        ends = table.positions[whole][STRETCH - 1 :: STRETCH] - table.messages.first
        cautions = rhythm.add_stretches(table.messages.latest[ends].tolist(), kinds, settings, lanes)
        rhythm.waiting = waiting
        return cautions

    def blocks_of_incidents(self, with_all_traffic: bool) -> list[tuple[int, ScopeRun, int]]:
        """The last index, run and number of each block that an incident may count, in their order."""
        counted: set[str | None] = {*self._scopes.excluded}
        if with_all_traffic or None in self._scopes.incident_of:
            counted.add(None)
        runs = [run for run in self._runs if run.scope.segment in counted]
        blocks = [(end, run, number) for run in runs for number, end in enumerate(run.ends.tolist())]
        return sorted(blocks, key=lambda block: block[0])

    def finish(self, room: float) -> None:
        for run in self._runs:
            run.finish(room)


def _heights(values: NDArray[np.float64], cut: float) -> Kinds:
    return (values > cut).astype(np.intp).reshape(-1, STRETCH), HEIGHTS
