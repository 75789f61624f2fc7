"""Groups similar texts, and finds the words that tell each group from the rest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize

# Both were chosen on withheld intents of banking77 and hwu64, other than those that are reported on.
_WORDS_WEIGHT = 0.5  # a fine-tuned model runs together the kinds of text that it was not trained on
_MAX_DISTANCE = 0.72
_KEYWORDS = 5


class Group(NamedTuple):
    members: list[int]  # the most typical first
    keywords: list[str]


def find_groups(texts: Sequence[str], embeddings: NDArray[np.floating]) -> list[Group]:
    """Average-linkage clusters of two texts or more, largest first. `embeddings` is (n, d)."""
    if len(texts) < 2:
        return []
    vectoriser = TfidfVectorizer(stop_words="english", sublinear_tf=True, token_pattern=r"[^\W\d_][^\W_]+")
    try:
        words, names = vectoriser.fit_transform(texts), vectoriser.get_feature_names_out()
    except ValueError:  # no text has a word
        words, names = TfidfVectorizer().fit_transform(["none"] * len(texts)), np.array([])
    directions = normalize(embeddings)
    similarity = (1 - _WORDS_WEIGHT) * directions @ directions.T + _WORDS_WEIGHT * (words @ words.T).toarray()
    tree = linkage(squareform(1 - similarity, checks=False).clip(min=0), "average")
    labels = fcluster(tree, _MAX_DISTANCE, "distance")
    groups = []
    for label in dict.fromkeys(labels.tolist()):
        if len(members := np.flatnonzero(labels == label)) > 1:
            typical = members[np.argsort(-similarity[np.ix_(members, members)].sum(1), kind="stable")]
            own = words[members].toarray()[:, : len(names)]
            weights = own.sum(0) * (np.count_nonzero(own, axis=0) > 1)
            best = np.argsort(-weights, kind="stable")[:_KEYWORDS]
            groups.append(Group(typical.tolist(), [str(names[i])[:40] for i in best if weights[i]]))
    return sorted(groups, key=lambda group: -len(group.members))
