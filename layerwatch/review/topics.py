"""The recurring topics among open flags, with those that affect the most people first."""

import math
from collections import Counter
from sqlite3 import Connection, Row
from typing import Any, NamedTuple

from layerwatch.detectors.surges.keywords import keywords
from layerwatch.detectors.surges.terms import Terms, is_unspaced
from layerwatch.review import people, queue
from layerwatch.review.clusters import Space
from layerwatch.review.traits import COLUMNS, belief, bucket, mean_probability

RECENT = queue.MAX_ITEMS  # open flags are looked at, newest first
TOPICS = 100
LISTED = 50  # items of a topic come with their texts
_NAMED_FROM = 20  # of its most typical texts
_NOISE_IMPACT = 2.0  # at most, so that noise follows every topic that surely affects more people than this
_KEYWORD_SHARE = 0.2  # of a topic's texts must have a keyword
_OF_BEST = 0.3  # and it must be this telling, as a share of the best one
_RARE = 0.02  # a word that fewer of the other flags have is no more telling for it
_FULL_WORD = 6  # letters. Shorter words count for less, since "my" and "the" are short in most languages


class _Topic(NamedTuple):
    flags: list[Row]  # the most typical first
    people: int
    impact: float  # how many of those are expected to be out of scope
    is_noise: bool = False


def topics(database: Connection, selection: queue.Selection) -> list[dict[str, Any]]:
    """A topic has several items, or one from several people. Noise is one topic."""
    where, values = selection.where()

    def open_flags(tables: str, condition: str) -> list[Row]:
        return database.execute(
            f"""SELECT {COLUMNS} FROM {tables} CROSS JOIN records USING (key)
            WHERE {condition} AND decision IS NULL AND {where} ORDER BY last_seen DESC, key LIMIT {RECENT}""",
            values,
        ).fetchall()

    flags = open_flags("items INDEXED BY newest CROSS JOIN traits USING (key)", "NOT noise")
    noise = open_flags("traits INDEXED BY noisy CROSS JOIN items USING (key)", "noise")
    space = Space(flags)
    clusters = ([flags[row] for row in rows.tolist()] for rows in space.clusters())
    found = [_topic(some) for some in clusters if len(some) > 1 or people.count_one(some[0]["people"]) > 1]
    found = sorted(found, key=lambda topic: -topic.impact)[:TOPICS]
    if noise:
        topic = _topic(noise)
        found.append(topic._replace(impact=min(topic.impact, _NOISE_IMPACT), is_noise=True))
    found.sort(key=lambda topic: -topic.impact)
    return [_described(database, topic, space, len(flags)) for topic in found]


def _topic(flags: list[Row]) -> _Topic:
    count = people.count([flag["people"] for flag in flags])
    return _Topic(flags, count, count * belief(flags))


def _described(database: Connection, topic: _Topic, space: Space, total: int) -> dict[str, Any]:
    flags = topic.flags
    items = queue.brief(database, [flag["key"] for flag in flags[:LISTED]])
    texts = [item["snippet"] for item in items[:_NAMED_FROM]]
    return {
        "keywords": [] if topic.is_noise else _keywords(texts, len(flags), space, total),
        "noise": topic.is_noise,
        "people": topic.people,
        "ood_probability": mean_probability(flags),
        "items": items,
        "unlisted": [{"key": flag["key"], "version": flag["version"]} for flag in flags[LISTED:]],
    }


def _keywords(texts: list[str], size: int, space: Space, total: int) -> list[str]:
    """Words that many of the `texts` have, and few flags outside their topic of `size` flags."""
    terms = list(map(Terms.of, texts))
    words = Counter(word for each in terms for word in each.words)
    pairs = Counter(pair for each in terms for pair in each.pairs)
    least = max(min(2, len(texts)), _KEYWORD_SHARE * len(texts))

    def telling(word: str) -> float:
        inside = words[word] / len(texts)
        outside = max(0, int(space.frequencies[bucket(word)]) - inside * size) / max(1, total - size)
        length = 1 if is_unspaced(word) else min(1, len(word) / _FULL_WORD)
        return inside * math.log((inside + _RARE) / (outside + _RARE)) * length

    scores = {word: telling(word) for word, hits in words.items() if hits >= least}
    enough = _OF_BEST * max([0, *scores.values()])
    best = sorted((word for word in scores if scores[word] > enough), key=lambda word: -scores[word])
    phrases = {pair: hits for pair, hits in pairs.items() if not set(pair.split()).isdisjoint(best)}
    return keywords(texts, {word: words[word] for word in best} | phrases)
