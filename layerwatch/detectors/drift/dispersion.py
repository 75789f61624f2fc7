"""Measures how far messages come in bursts, by the overdispersion of counts (as in Noufaily et al., 2013)."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.drift.base import count_in_rows

STRETCH = 64  # messages
_KEPT = 1 - 1 / 128  # of the sums, at each stretch
_DEVIATIONS = 2.5  # that chance may give
_NEIGHBOURS_DEVIATIONS = 4.0  # more, since a chance sign would slow the tests several times
_FEW = 4  # pairs of stretches; with fewer, none can be spared


@dataclass
class Dispersion:
    """Compares the counts of each stretch with the last one's, so that a slow change adds nothing.

    >>> dispersion = Dispersion()
    >>> for topic in "abcd":
    ...     dispersion.add({topic: 64})
    >>> dispersion.factor > 50
    True
    """

    last: dict[str, int] = field(default_factory=dict)
    pairs: int = 0
    observed: float = 0.0  # the sum of squared differences
    largest: float = 0.0  # of its terms, which may be a real step in the traffic
    expected: float = 0.0  # the sum's mean, if messages are independent
    variance: float = 0.0  # and about its variance

    def add(self, counts: Mapping[str, int]) -> None:
        """`counts` are those of each kind of message in one stretch."""
        last, self.last = self.last, dict(counts)
        if not last:
            return
        both = last.copy()
        for kind, count in counts.items():
            both[kind] = both.get(kind, 0) + count
        total = sum(both.values())
        spreads = [count * (total - count) for count in both.values()]
        observed = 2 * _squares(last.values()) + 2 * _squares(counts.values()) - _squares(both.values())
        self._add_pair(total, observed, sum(spreads), _squares(spreads))

    def add_each(self, stretches: NDArray[np.intp], kinds: Sequence[str]) -> list[float]:
        """`add` for each row, whose values index the `kinds`. Returns `factor` after each."""
        first, last = (Counter(map(kinds.__getitem__, stretches[row].tolist())) for row in (0, -1))
        self.add(first)
        counts = count_in_rows(stretches, np.arange(len(stretches))[:, None], len(kinds))
        both, total, factors = counts[1:] + counts[:-1], 2 * stretches.shape[1], [self.factor]
        spreads = both * (total - both)
        terms = np.diff(counts, axis=0) ** 2, spreads, spreads**2
        for sums in zip(*(each.sum(1).tolist() for each in terms), strict=True):
            self._add_pair(total, *sums)
            factors.append(self.factor)
        self.last = dict(last)
        return factors

    def _add_pair(self, total: int, observed: int, spreads: int, squared_spreads: int) -> None:
        """A kind's spread, over `total` - 1, is the mean squared difference between its two counts."""
        self.pairs += 1
        self.observed = self.observed * _KEPT + observed
        self.largest = max(self.largest * _KEPT, float(observed))
        self.expected = self.expected * _KEPT + spreads / (total - 1)
        self.variance = self.variance * _KEPT**2 + 4 * squared_spreads / (total - 1) ** 2

    @property
    def factor(self) -> float:
        """How many times more counts vary than those of independent messages; 1 if that may be chance."""
        observed = self.observed - (self.largest if self.pairs >= _FEW else 0)
        is_sure = observed > self.expected + _DEVIATIONS * math.sqrt(self.variance)
        return observed / self.expected if is_sure else 1.0


def _squares(counts: Collection[int]) -> int:
    return sum([count * count for count in counts])


@dataclass
class Neighbours:
    """The correlation of each value with the next. It shows bursts far sooner, but not how long they are."""

    stretches: int = 0
    total: float = 0.0

    def add(self, stretch: Sequence[float]) -> None:
        centred = np.array(stretch) - np.mean(stretch)
        self.stretches += 1
        if spread := float(centred @ centred):
            self.total += float(centred[1:] @ centred[:-1]) / spread + 1 / len(stretch)  # its bias

    @property
    def correlation(self) -> float:
        """0 if it may be chance."""
        is_sure = self.total > _NEIGHBOURS_DEVIATIONS * math.sqrt(self.stretches / STRETCH)
        return self.total / self.stretches if is_sure else 0.0
