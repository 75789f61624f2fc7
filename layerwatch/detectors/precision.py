"""The probability that a message is out of scope, from its score and the scores of recent traffic."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable
from copy import copy
from functools import cache, lru_cache
from itertools import product
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]


class _InScope(NamedTuple):
    """A way in which live in-scope text may differ from the calibration."""

    shift: float  # all of it is stranger
    missed: float  # so many more of the calibration's rows should have been among its very highest
    prior: float
    untrusted_prior: float


# The mixtures that traffic may be. Distances are on a scale where the calibration is a standard normal.
_IN_SCOPE = (
    _InScope(0.0, 0, 0.75, 0.2),
    _InScope(0.0, 2, 0.15, 0.05),
    _InScope(0.3, 0, 0.05, 0.25),
    _InScope(0.6, 0, 0.03, 0.25),
    _InScope(1.0, 0, 0.02, 0.25),
)
_SHARES = 1 / (1 + np.exp(-np.linspace(-6, 3, 19)))  # that are out of scope: 0.25% to 95%
_DISTANCES = (1.0, 1.5, 2.0, 2.33, 2.67, 3.0, 4.0, 6.0)  # of out-of-scope text from in-scope text
_SPREADS = (0.45, 0.75, 1.2)  # of out-of-scope text
_FOREIGN, _FOREIGN_SHARES = NormalDist(6, 1.5), (0.0, 0.1)  # a part of it may be far out
_MISSED_RANKS, _MISSED_POWER = 2, 0.7  # missed rows lie above that rank, and thin out more slowly than others

_GROWTH, _WIDEST = 0.4, 1 / 8  # a bin's calibration rows, as a share of those above it, and of all at most
_MAX_BIN_ROWS = 100  # no bin's in-scope share is known to better than a tenth, however large the calibration
_TAIL_ROWS, _TAIL_SHAPE = 25, 0.1  # of the generalised Pareto tail above the calibration's highest score
_BEYOND = 3.0 ** np.arange(5, 0, -1)  # by which that tail has thinned out, at the edges of its bins
_MAX_SHORTFALL = 0.1  # the true precision is seldom further under the stated one: two standard deviations
_NEGLIGIBLE = 25.0  # a mixture whose log weight is this far under the best's is left out

_MEMORY, _USUAL_ROWS = 10_000, 1_000  # messages
_STALE = 1 / 8  # an estimate stands until a bin's count has changed by that share
_STEP = 128  # messages between two tests for a change, within a batch
_LOW = 0.05  # a change shows in the share of p-values under this
_CHANGE = 9.0  # a log likelihood ratio
_SPLITS = np.unique(np.geomspace(16, _MEMORY, 60).astype(int))  # how many messages ago a change is sought
_N_LOG_N = np.arange(_MEMORY + 1) * np.log(np.arange(_MEMORY + 1).clip(1))


class Estimate(NamedTuple):
    probability: Floats  # that a message is out of scope: one minus its local false-discovery rate
    precision: Floats  # of all messages that score as high or higher; lowered where it is uncertain


class RecentTraffic:
    """Follows a stream of scores, and estimates how likely each message is to be out of scope.

    This is the two-groups model of Efron, Tibshirani, Storey and Tusher (2001). It keeps the last 10,000
    messages, and forgets those from before a plain change in the share of low p-values.

    Args:
        calibration: The scores of distinct in-scope texts.
        usual: The scores of usual traffic, which stand for the recent past at the start.
        tolerance: Scores this close count as equal.
        trusted: False if live in-scope text may well score higher than the calibration.

    >>> rng = np.random.default_rng(0)
    >>> traffic = RecentTraffic(rng.normal(size=1000))
    >>> scores = rng.normal(size=2000) + 4 * (rng.random(2000) < 0.1)
    >>> probability, precision = traffic.follow(scores, texts=range(2000))
    >>> bool(probability[scores > 4].min() > 0.95), bool(probability[scores < 1].max() < 0.05)
    (True, True)
    """

    def __init__(
        self,
        calibration: NDArray[np.floating],
        usual: ArrayLike = (),
        tolerance: float = 0.0,
        trusted: bool = True,
    ) -> None:
        ordered = np.sort(calibration).astype(np.float64) + tolerance
        self._mixtures = copy(_unused_mixtures(ordered.tobytes(), trusted))
        shuffled = np.random.default_rng(0).permutation(usual)  # a sorted file must not look like a change
        self._bins = self._mixtures.bins(shuffled[:_USUAL_ROWS])  # oldest first
        # Over a longer stretch, more of the common texts would be repeats than in the calibration.
        self._max_texts = len(calibration)
        self._texts: OrderedDict[Hashable, None] = OrderedDict()

    def follow(self, scores: NDArray[np.floating], texts: Iterable[Hashable]) -> Estimate:
        """Adds the next messages, and gives their estimates. A text that was lately seen counts once."""
        bins, table, done = self._mixtures.bins(scores), np.empty((2, len(scores))), 0
        new = np.array(self._new_rows(texts), np.intp)
        for start in range(0, len(new), _STEP):
            end = min(start + _STEP, len(new))
            self._bins = np.append(self._bins, bins[new[start:end]])[-_MEMORY:]
            if since := _since_change(self._mixtures.is_low.take(self._bins)):
                before, self._bins = self._bins[:-since], self._bins[-since:]
                if since < end and (first := new[end - since]) > done:  # some of these came before it
                    table[:, done:first], done = self._mixtures.estimate(before)[:, bins[done:first]], first
        table[:, done:] = self._mixtures.estimate(self._bins)[:, bins[done:]]
        return Estimate(*table)

    def _new_rows(self, texts: Iterable[Hashable]) -> list[int]:
        rows, seen = [], self._texts
        for row, text in enumerate(texts):
            if text in seen:
                seen.move_to_end(text)
            else:
                rows.append(row)
                seen[text] = None
                if len(seen) > self._max_texts:
                    seen.popitem(False)
        return rows


class _Mixtures:
    """Explains a histogram of scores as in-scope text plus out-of-scope text. The strangest bin is the first.

    It averages over a grid of mixtures, each weighted by its posterior probability. The calibration only
    estimates a bin's in-scope share, so the bin's count is negative binomial and not Poisson. That keeps
    the luck of a small calibration from passing for out-of-scope traffic, however much traffic there is.
    """

    def __init__(self, calibration: Floats, trusted: bool) -> None:
        self._edges, above = _edges(calibration)
        p_values = np.append(above, 1.0)  # the highest in each bin
        ranks = p_values * (len(calibration) + 1)
        self.is_low = p_values <= max(_LOW, above[self._edges <= calibration[-1]][0])
        self._rows = np.diff(ranks, prepend=0).clip(1, _MAX_BIN_ROWS)
        cuts = [-NormalDist().inv_cdf(p) for p in above]
        one_missed = np.diff((ranks / _MISSED_RANKS).clip(max=1) ** _MISSED_POWER, prepend=0) / ranks[-1]

        @cache
        def masses(normal: NormalDist) -> Floats:
            return np.diff([0, *(1 - normal.cdf(cut) for cut in cuts), 1])

        in_scope, out_of_scope, priors = [], [], []
        for live, distance, spread in product(_IN_SCOPE, _DISTANCES, _SPREADS):
            known = masses(NormalDist(live.shift)) + live.missed * one_missed
            near = masses(NormalDist(live.shift + distance, spread))
            for foreign in _FOREIGN_SHARES:
                in_scope.append(known / known.sum())
                out_of_scope.append((1 - foreign) * near + foreign * masses(_FOREIGN))
                priors.append(live.prior if trusted else live.untrusted_prior)
        strange = np.kron(_SHARES[:, None], out_of_scope)  # (mixtures, bins)
        self._masses = np.kron(1 - _SHARES[:, None], in_scope) + strange
        self._log_masses, self._log_prior = np.log(self._masses), np.tile(np.log(priors), len(_SHARES))
        self._probabilities = _never_rising(strange / self._masses)
        # The total stays the same once the memory is full.
        self._log_expected = lru_cache(1)(lambda total: np.log(self._rows + total * self._masses))
        self._counts = np.zeros(len(ranks))
        self._estimate = self._fit(self._counts)

    def bins(self, scores: NDArray[np.floating]) -> NDArray[np.intp]:
        return len(self._edges) - np.searchsorted(self._edges[::-1], scores, side="left")

    def estimate(self, traffic: NDArray[np.intp]) -> Floats:
        """The two rows of an `Estimate`, with a column for each bin. `traffic` holds its messages' bins."""
        counts = np.bincount(traffic, minlength=len(self._counts)).astype(np.float64)
        if (abs(counts - self._counts) > _STALE * self._counts).any():
            self._counts, self._estimate = counts, self._fit(counts)
        return self._estimate

    def _fit(self, counts: Floats) -> Floats:
        log_weights = self._log_prior + self._log_masses @ counts
        log_weights -= self._log_expected(counts.sum()) @ (self._rows + counts)
        likely = np.flatnonzero(log_weights > log_weights.max() - _NEGLIGIBLE)
        weights, probabilities = np.exp(log_weights[likely] - log_weights.max()), self._probabilities[likely]
        weights /= weights.sum()
        counts = counts + weights @ self._masses[likely]  # one more message, so that no bin is empty
        precisions = np.cumsum(probabilities * counts, axis=1) / np.cumsum(counts)
        mean = weights @ precisions
        doubt = np.sqrt(weights @ (precisions - mean) ** 2)
        cautious = np.minimum(mean, mean - 2 * doubt + _MAX_SHORTFALL)
        return np.stack([weights @ probabilities, _never_rising(cautious)]).clip(0, 1)


@lru_cache(4)
def _unused_mixtures(calibration: bytes, trusted: bool) -> _Mixtures:
    """Building them takes longer than scoring a text. Shallow copies are independent: no array is changed."""
    return _Mixtures(np.frombuffer(calibration), trusted)


def _edges(scores: Floats) -> tuple[Floats, Floats]:
    """The scores between the bins, falling, and the share of in-scope text above each. `scores` rise."""
    rows, ranks = len(scores), [1]
    while (rank := ranks[-1] + max(1, round(min(ranks[-1] * _GROWTH, rows * _WIDEST)))) <= rows:
        ranks.append(rank)
    edges = np.unique(scores[np.negative(ranks)])[::-1]
    above = (1 + rows - np.searchsorted(scores, edges, side="right")) / (rows + 1)
    tail = scores[-min(_TAIL_ROWS, rows // 4) - 1 :]
    if (scale := float((tail - tail[0]).sum()) / max(1, len(tail) - 1)) > 0:
        beyond = edges[0] + scale * (_BEYOND**_TAIL_SHAPE - 1) / _TAIL_SHAPE
        return np.append(beyond, edges), np.append(above[0] / _BEYOND, above)
    return edges, above


def _never_rising(values: Floats) -> Floats:
    """Along the bins: a stranger message is no less likely to be out of scope."""
    return np.maximum.accumulate(values[..., ::-1], axis=-1)[..., ::-1]


def _since_change(is_low: NDArray[np.bool_]) -> int:
    """For how many messages the share of low p-values has plainly been another than before, or 0."""
    lows = np.flatnonzero(is_low)
    count, total = len(is_low), len(lows)
    if not (recent := _SPLITS[count > _SPLITS]).size:
        return 0
    earlier = count - recent
    low = lows.searchsorted(earlier)
    apart = _log_likelihood(total - low, recent) + _log_likelihood(low, earlier)
    return int(recent[apart.argmax()]) if apart.max() - _log_likelihood(total, count) > _CHANGE else 0


def _log_likelihood(low: NDArray[np.intp] | int, count: NDArray[np.intp] | int) -> Floats:
    """Of `low` among `count` trials, at their own rate."""
    return np.asarray(_N_LOG_N[low] + _N_LOG_N[count - low] - _N_LOG_N[count])
