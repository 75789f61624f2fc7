"""The messages that the drift tests are given at once. Objects are made only of those that need one."""

from bisect import bisect_right
from collections.abc import Iterable

import numpy as np

from layerwatch.monitor.records.columns import Columns, item_at
from layerwatch.monitor.watcher.drift.flags import Flag
from layerwatch.monitor.watcher.drift.live import LiveMessage

MAX_PAUSE_MS = 3_600_000  # the most that a pause in all traffic adds to a segment's silence
BEHIND_MS = 60_000
_SNIPPET_BYTES = 200  # bounds the checkpoint in any alphabet


class Messages:
    """`first` is the position of row 0, and `latest` the highest time before it."""

    def __init__(self, columns: Columns, first: int, latest: int) -> None:
        self.columns, self.first = columns, first
        # The answers as they are tested. A lane may change these, but the windows count those of `columns`.
        self.predictions, self.confidences = columns.prediction[:], columns.confidence[:]
        self.times = np.fromiter(columns.time, np.int64, len(columns))
        self.latest = np.empty_like(self.times)  # by row, the highest time up to and including it
        self.has_segments = columns.segment != [None] * len(columns)
        self._versions = columns.version or [None] * len(columns)
        lanes = [
            own and (own, version) for own, version in zip(columns.profile, self._versions, strict=False)
        ]
        self._other_lanes = [row for row in range(1, len(lanes)) if lanes[row] != lanes[row - 1]]
        self.follow_time(0, latest)

    def follow_time(self, row: int, latest: int) -> None:
        """The clock stands at `latest` before that row."""
        self.latest[row:] = np.maximum.accumulate(self.times[row:]).clip(min=latest)
        pauses = self.times[1:] - self.latest[:-1]
        (odd,) = ((pauses > MAX_PAUSE_MS) | (pauses < -BEHIND_MS)).nonzero()
        self._breaks: list[int] = sorted([*(odd + 1).tolist(), *self._other_lanes, len(self.times)])

    def next_break(self, row: int) -> int:
        """The first later row that has an odd time or goes to another lane, or else the end."""
        return self._breaks[bisect_right(self._breaks, row)]

    def drop_answer(self, row: int) -> None:
        self.predictions[row] = self.confidences[row] = None

    def live(self, rows: Iterable[int]) -> list[LiveMessage]:
        columns, first, confidences = self.columns, self.first, self.confidences
        return [
            LiveMessage(
                first + row,
                columns.time[row],
                columns.score[row],
                None if (confidence := confidences[row]) is None else -confidence,
                self.predictions[row],
                columns.flagged[row],
                columns.segment[row],
                self._versions[row],
            )
            for row in rows
        ]

    def flag(self, row: int) -> Flag:
        columns = self.columns
        text = (item_at(columns.snippet, row) or "").encode()[:_SNIPPET_BYTES].decode(errors="ignore")
        place = self.first + row, columns.time[row], columns.segment[row]
        embedding = item_at(columns.embedding, row) or []
        return Flag(*place, self.predictions[row], text, columns.layers[row], embedding)
