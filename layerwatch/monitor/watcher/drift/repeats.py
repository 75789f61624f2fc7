"""Keeps a retry storm from counting as drift."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from operator import itemgetter

import numpy as np

_STORM_GAP = 20  # a text that recurs within 1 / this of the horizon is still in its storm
_ROUND = 1_000  # messages
_REPEATED = 0.8
_MIN_TEXTS = 5


@dataclass
class Repeats:
    """The texts that have been seen lately, in the order in which they were counted."""

    texts: dict[str, tuple[int, int]] = field(default_factory=dict)  # by hash: position counted, and seen
    swept: int = 0  # position

    def __post_init__(self) -> None:
        self.texts = dict(sorted(self.texts.items(), key=itemgetter(1)))  # a checkpoint may have any order

    def among(self, texts: list[str], first: int, horizon: int) -> list[int]:
        """The indexes of the repeats, among the texts at the positions from `first` on.

        A text counts once in `horizon` messages, and not again while its storm lasts. Without the second
        rule, a long storm would leave the tests little else to see.
        """
        if not horizon:
            return []
        step = horizon // 4 + 1
        sweeps = range(max(first, self.swept + step), first + len(texts), step)  # the last does it all
        known, repeats = self.texts, []
        indexes: Iterable[int] = range(len(texts))
        if sweeps and (forgotten := sweeps[-1] - horizon - first) > 0:
            indexes = chain(self._recurring(texts, forgotten), range(forgotten, len(texts)))
        for index in indexes:
            text, position = texts[index], first + index
            if text in known:
                counted, seen = known[text]
                if position - counted < horizon or (position - seen) * _STORM_GAP < horizon:
                    known[text] = counted, position
                    repeats.append(index)
                    continue
                del known[text]
            known[text] = position, position
        if sweeps:
            self._sweep(sweeps[-1], horizon)
        return repeats

    def _recurring(self, texts: list[str], count: int) -> list[int]:
        """The indexes under `count` of all texts that are known or come twice, and by chance of others."""
        hashes = np.fromiter(map(hash, chain(texts, self.texts)), np.int64)
        order = hashes.argsort()
        (same,) = (np.diff(hashes[order]) == 0).nonzero()
        indexes = np.union1d(order[same], order[same + 1])
        return [*indexes[indexes < count].tolist()]

    def _sweep(self, position: int, horizon: int) -> None:
        """Whatever is dropped here would count again anyway."""
        self.swept, limit, old = position, position - horizon, []
        for text, (counted, seen) in self.texts.items():
            if seen <= limit:
                old.append(text)
            elif counted > limit:
                break
        for text in old:
            del self.texts[text]


@dataclass
class FewTexts:
    """Finds traffic that is a few texts over and over, as from buttons. The filter would leave none of it.

    Only traffic that starts that way is taken for such. Later, it is a storm.
    """

    is_so: bool | None = None  # None until the first messages have shown it
    seen: int = 0  # messages in this round
    repeated: dict[str, int] = field(default_factory=dict)  # in this round, by hash

    def add(self, text: str, is_repeat: bool) -> bool:
        """Returns whether that changed if repeats count."""
        self.seen += 1
        if is_repeat:
            self.repeated[text] = self.repeated.get(text, 0) + 1
        if self.seen < _ROUND:
            return False
        was, counts = bool(self.is_so), self.repeated.values()
        is_varied = len(counts) >= _MIN_TEXTS and max(counts) < _ROUND / 2
        self.is_so = sum(counts) > _ROUND / 4 if was else is_varied and sum(counts) > _ROUND * _REPEATED
        self.seen, self.repeated = 0, {}
        return self.is_so != was
