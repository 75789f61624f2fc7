"""Keeps each hour's new flags to `review.max_per_hour`, and keeps them varied.

Noise gives way first. A topic's claim to one place is the number of people that it is expected to affect.
Further places are shared out as seats are among parties (D'Hondt), with the logarithm of that number for
votes, so that a large topic gets only a few more than a small one.
A flag that gives way leaves its people to the most similar one that stays.

A flag that has been listed to anyone stays, so only those that came since the last list compete.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from sqlite3 import Connection, Row

import numpy as np
import orjson
from numpy.typing import NDArray

from layerwatch.review import people
from layerwatch.review.clusters import Space
from layerwatch.review.intake import HOUR
from layerwatch.review.traits import COLUMNS, belief, mean_probability

_COMPARED = 500  # flags of the hour, beside as many new ones at most
# Of the free places are for the topics that were seen last. A topic that starts late in the hour could
# otherwise never stay for long enough to be seen twice.
_NEWCOMERS = 0.5
# Of the places are open from the start of an hour that follows a full one. The rest open evenly through it,
# or a reviewer's first list would hold them all.
_OPEN_AT_ONCE = 0.5
_OF_HOUR = "hour = :hour AND sampled = 0 AND NOT EXISTS (SELECT 1 FROM sample WHERE sample.key = items.key)"
# It was not listed, has not been acted on, and is no surge's example.
_MAY_GO = "key > :listed AND version = 0 AND key NOT IN (SELECT key FROM surge_items)"


def keep_to(database: Connection, budget: int, new: Sequence[int], now: int, listed: int) -> None:
    """`new` has the keys of the items that have just been added. No more than that many give way.

    No item up to the key `listed` does.
    """
    by_hour = defaultdict(list)
    query = "SELECT key, hour FROM items WHERE key IN (SELECT value FROM json_each(?))"
    for key, hour in database.execute(query, [orjson.dumps(new).decode()]):
        by_hour[hour].append(key)
    for hour, keys in by_hour.items():
        (held,) = database.execute(f"SELECT count(*) FROM items WHERE {_OF_HOUR}", {"hour": hour}).fetchone()
        excess = min(held - _places(database, hour, budget, now), len(keys))
        while excess > 0 and (going := _choose(database, hour, min(excess, _COMPARED), listed)):
            _drop(database, hour, going, now)
            excess -= len(going)


def _places(database: Connection, hour: int, budget: int, now: int) -> int:
    if not database.execute("SELECT 1 FROM over_budget WHERE hour = ?", [hour - 1]).fetchone():
        return budget
    passed = min(1, now / HOUR - hour)
    return math.ceil(budget * (_OPEN_AT_ONCE + (1 - _OPEN_AT_ONCE) * passed))


def _choose(database: Connection, hour: int, count: int, listed: int) -> list[int]:
    """The keys of at most `count` flags that give way. Their people are passed on."""
    values = {"hour": hour, "count": count, "limit": count + _COMPARED, "listed": listed}
    noise = f"SELECT key FROM items CROSS JOIN traits USING (key) WHERE {_OF_HOUR} AND noise AND {_MAY_GO}"
    if keys := [key for (key,) in database.execute(f"{noise} ORDER BY key DESC LIMIT :count", values)]:
        return keys
    # The newest, and of a large budget a sample of the rest, which is another one each time.
    flags = database.execute(
        f"""WITH held AS (SELECT key, row_number() OVER (ORDER BY key DESC) AS age, max(key) OVER () AS newest
            FROM items WHERE {_OF_HOUR})
        SELECT {COLUMNS}, latest, {_MAY_GO} AS may_go
        FROM (SELECT key FROM held ORDER BY age > :count, (key + 7919 * newest) * 40503 % 65537 LIMIT :limit)
        CROSS JOIN items USING (key) CROSS JOIN traits USING (key) CROSS JOIN records USING (key)
        ORDER BY may_go, p_value, score DESC, key""",
        values,
    ).fetchall()
    space = Space(flags)
    clusters = [np.sort(rows) for rows in space.clusters()]
    competing = [row for row, flag in enumerate(flags) if flag["may_go"]]
    claims = _claims(flags, clusters, int(_NEWCOMERS * max(0, len(competing) - count)))
    weakest = sorted(competing, key=lambda row: (claims[row], -row))
    goes = np.zeros(len(flags), bool)
    goes[weakest[:count]] = True
    for rows in clusters:
        if goes[rows].any() and not goes[rows].all():
            _pass_on(database, [flags[row] for row in rows], goes[rows], space.similarities(rows))
    return [flags[row]["key"] for row in weakest[:count]]


def _claims(flags: list[Row], clusters: list[NDArray[np.intp]], newcomers: int) -> NDArray[np.float64]:
    """How strong each flag's claim to a place is. A cluster's first rows take its first places."""
    claims = np.empty(len(flags))
    for rows in clusters:
        own = [flags[row] for row in rows]
        size, likely = people.count([flag["people"] for flag in own]), belief(own)
        claims[rows] = likely * math.log2(1 + size) / np.arange(1, len(rows) + 1)
        claims[rows[0]] = likely * size
    places: Counter[bytes] = Counter()  # each person's claims fall too, since a spammer's texts may be unlike
    for row in np.argsort(-claims, kind="stable"):
        places[flags[row]["people"]] += 1
        claims[row] /= places[flags[row]["people"]]
    by_arrival = sorted(clusters, key=lambda rows: -max(flags[row]["latest"] for row in rows))
    one_each = {flags[rows[0]]["people"]: rows[0] for rows in by_arrival if flags[rows[0]]["may_go"]}
    claims[list(one_each.values())[:newcomers]] = math.inf
    return claims


def _pass_on(
    database: Connection, flags: list[Row], goes: NDArray[np.bool_], similarities: NDArray[np.float32]
) -> None:
    heirs = np.where(goes, -np.inf, similarities).argmax(1)
    for heir in set(heirs[goes].tolist()):
        merged = [flags[heir], *(flags[row] for row in np.flatnonzero(goes & (heirs == heir)))]
        database.execute(
            "UPDATE traits SET people = ?, probability = ?, latest = ? WHERE key = ?",
            (
                people.united([flag["people"] for flag in merged]),
                mean_probability(merged),
                max(flag["latest"] for flag in merged),
                flags[heir]["key"],
            ),
        )


def _drop(database: Connection, hour: int, keys: list[int], now: int) -> None:
    deleted = database.execute(
        "DELETE FROM items WHERE key IN (SELECT value FROM json_each(?)) RETURNING count",
        [orjson.dumps(keys).decode()],
    )
    database.execute(
        """INSERT INTO over_budget VALUES (?, ?, ?)
        ON CONFLICT (hour)
        DO UPDATE SET messages = messages + excluded.messages, touched = excluded.touched""",
        (hour, sum(count for (count,) in deleted.fetchall()), now),
    )
