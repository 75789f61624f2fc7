"""Tells whether a text says little that a recent one did not, as a retweet or a filled template does."""

from collections import Counter
from operator import eq
from typing import NamedTuple

import numpy as np

from layerwatch.detectors.surges.counts import Cells
from layerwatch.detectors.surges.terms import Terms

_CANDIDATES = 3
_OF_NEW = 2 / 3  # of a near-duplicate's words are in its original
_OF_ORIGINAL = 1 / 2  # and they are this much of it, so that a short text is no copy of every long one
_MIN_FIXED = 4  # words of a template


class Wording(NamedTuple):
    """A text's distinct words, in order and as a set."""

    order: list[str]
    words: frozenset[str]

    @classmethod
    def of(cls, terms: Terms) -> "Wording":
        return cls(terms.words, frozenset(terms.words))

    def copies(self, original: "Wording") -> bool:
        """By its words, or as a template does: as long, with half of the words in the same places."""
        shared, length = len(self.words & original.words), len(self.order)
        if shared >= _OF_NEW * length and shared >= _OF_ORIGINAL * len(original.order):
            return True
        fixed = sum(map(eq, self.order, original.order)) if length == len(original.order) else 0
        return fixed >= max(_MIN_FIXED, length / 2)


class Originals:
    """The texts of the latest `length` places. A new one is compared with those that last had its terms."""

    def __init__(self, cells: int, length: int) -> None:
        self._length = length
        self._last_place = np.full(cells, -1)
        self._by_place: dict[int, Wording] = {}
        self._all: set[frozenset[str]] = set()

    def has_copy(self, text: Wording, cells: Cells) -> bool:
        if text.words in self._all:
            return True
        votes = Counter(filter(self._by_place.__contains__, self._last_place[cells].tolist()))
        nearest = sorted(votes, key=votes.__getitem__, reverse=True)[:_CANDIDATES]
        return any(text.copies(self._by_place[place]) for place in nearest)

    def add(self, place: int, text: Wording, cells: Cells) -> None:
        self._last_place[cells] = place
        self._by_place[place] = text
        self._all.add(text.words)

    def expire(self, place: int) -> None:
        """Call it for every place."""
        if text := self._by_place.pop(place - self._length, None):
            self._all.discard(text.words)
