"""Sorts flags into clusters of one topic each, by their embeddings and their words."""

from collections.abc import Sequence
from sqlite3 import Row

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from layerwatch.review import people
from layerwatch.review.traits import BUCKETS, WORD

LINKED = 2_000  # flags are compared pair by pair. Any others join the cluster that they are most like
# This and `_least_similarity` were chosen on new intents in the traffic of clinc150, hwu64 and sst2.
_WORDS_WEIGHT = 0.5
_EMBEDDING_WIDTH = 64
_AT_ONCE = 2_000  # flags, which bounds the memory


class Space:
    """The similarity of two flags is a weighted sum of two cosines: of embeddings, and of TF-IDF vectors."""

    def __init__(self, flags: Sequence[Row]) -> None:
        self._flags = flags
        padded = b"".join(flag["embedding"].ljust(_EMBEDDING_WIDTH, b"\0") for flag in flags)
        embeddings = np.frombuffer(padded, np.int8).reshape(-1, _EMBEDDING_WIDTH).astype(np.float32)
        lengths = np.linalg.norm(embeddings, axis=1, keepdims=True).clip(min=1)
        self._embeddings = (1 - _WORDS_WEIGHT) ** 0.5 * embeddings / lengths

        buckets = np.frombuffer(b"".join(flag["words"] for flag in flags), WORD)
        owners = np.repeat(np.arange(len(flags)), [len(flag["words"]) // WORD.itemsize for flag in flags])
        self.frequencies = np.bincount(buckets, minlength=BUCKETS)  # how many flags have each word
        rarity = 1 + np.log((1 + len(flags)) / (1 + self.frequencies[buckets]))
        values = rarity * np.sqrt(_WORDS_WEIGHT / np.bincount(owners, rarity**2)[owners])
        self._words = sparse.csr_array((values, (owners, buckets)), (len(flags), BUCKETS), np.float32)

    def similarities(self, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        embeddings, words = self._embeddings[rows], self._words[rows]
        words = words[:, np.unique(words.indices)]  # nearly all pairs share a word, so the product is dense
        return np.asarray(embeddings @ embeddings.T + words @ words.T.toarray(order="C"))

    def clusters(self) -> list[NDArray[np.intp]]:
        """Average linkage. Every flag is in one cluster, perhaps alone, and the most typical comes first."""
        count = len(self._flags)
        if count < 2:
            return [np.arange(count)] * count
        linked = self._linked()
        own = _cut(linkage((1 - squareform(self.similarities(linked), checks=False)).clip(min=0), "average"))
        sizes = np.bincount(own)
        # The mean similarity to a cluster's flags is the similarity to their mean.
        shares = (1 / sizes[own]).astype(np.float32)
        averaging = sparse.csr_array((shares, (own, linked)), (own.max() + 1, count))
        embeddings, words = (averaging @ self._embeddings).T, (averaging @ self._words).T.toarray(order="C")
        needed = _least_similarity(sizes + 1).astype(np.float32)
        labels, likeness = np.full(count, -1), np.empty(count)
        labels[linked] = own
        for rows in np.split(np.arange(count), range(_AT_ONCE, count, _AT_ONCE)):
            to_each = self._embeddings[rows] @ embeddings + self._words[rows] @ words - needed
            nearest = np.where(labels[rows] < 0, to_each.argmax(1), labels[rows])
            likeness[rows] = to_each[np.arange(len(rows)), nearest]
            labels[rows] = np.where((labels[rows] < 0) & (likeness[rows] < 0), count + rows, nearest)
        order = np.lexsort((-likeness, labels))
        return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)

    def _linked(self) -> NDArray[np.intp]:
        """A sample by people, drawn by key so that it changes little from one request to the next."""
        luck = [scattered(flag["key"]) / people.count_one(flag["people"]) for flag in self._flags]
        return np.sort(np.argsort(luck)[:LINKED])


def _least_similarity(sizes: NDArray[np.number]) -> NDArray[np.floating]:
    """The mean similarity that two parts need to form a cluster of each size.

    A few false flags are often somewhat alike by chance. They would hide a small topic, or crowd it out.
    """
    return np.asarray(0.25 + 0.3 / np.sqrt(sizes)).clip(min=0.3)


def _cut(tree: NDArray[np.float64]) -> NDArray[np.intp]:
    """Numbers the leaves of a linkage by the largest branches whose two parts are alike enough."""
    leaves = len(tree) + 1
    parts, holds = tree[:, :2].astype(int).tolist(), 1 - tree[:, 2] >= _least_similarity(tree[:, 3])
    tops = list(range(2 * leaves - 1))
    for branch in reversed(range(leaves, len(tops))):
        if holds[branch - leaves] or tops[branch] != branch:
            left, right = parts[branch - leaves]
            tops[left] = tops[right] = tops[branch]
    return np.unique(tops[:leaves], return_inverse=True)[1]


def scattered(key: int) -> float:
    """From 0 to 1, evenly for keys that follow one another."""
    return key * 0.6180339887498949 % 1
