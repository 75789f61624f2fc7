"""Puts review records in the store: once each, with repeats folded, and within the budget."""

import hashlib
from array import array
from sqlite3 import Connection

from layerwatch.monitor.records.review import ReviewRecord
from layerwatch.review.search import folded
from layerwatch.text import digest, joined

HOUR = 3_600_000
_SNIPPET_CHARS = 240


def admit(
    database: Connection, review: ReviewRecord, json: bytes, now: int, budget: int | None = None
) -> None:
    """`budget` is the most new items in an hour of event time. The random sample stands outside it."""
    same = digest(review.whole_text)
    # With the text, since a recreated topic gives old ids to new messages.
    name = hashlib.blake2b(same + review.id.encode(), digest_size=12).digest()
    if not database.execute("INSERT OR IGNORE INTO seen VALUES (?, ?)", (name, now)).rowcount:
        return
    stamp = review.source.timestamp
    time = stamp if stamp is not None and 0 < stamp <= now else now
    repeated = database.execute(
        """UPDATE items SET count = count + 1, touched = :now,
            first_seen = min(first_seen, :time), last_seen = max(last_seen, :time)
        WHERE digest = :digest AND sampled = :sampled""",
        {"now": now, "time": time, "digest": same, "sampled": review.sampled},
    )
    if not repeated.rowcount:
        _add(database, review, json, same, time, now)
        if budget is not None and not review.sampled:
            _keep_to(database, budget, time // HOUR, now)


def _add(database: Connection, review: ReviewRecord, json: bytes, same: bytes, time: int, now: int) -> None:
    verdict = review.p_value, review.score, review.prediction, review.segment
    key = database.execute(
        """INSERT INTO items (
            digest, sampled, p_value, score, prediction, segment, count, first_seen, last_seen, hour, touched
        ) VALUES (?, ?, ?, ?, ?, ?, 1, ?, ?, ?, ?)""",
        (same, review.sampled, *verdict, time, time, time // HOUR, now),
    ).lastrowid
    text, embedding = joined(review.whole_text), array("b", review.embedding).tobytes()
    database.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (key, text[:_SNIPPET_CHARS], embedding, json))
    database.execute("INSERT INTO texts (rowid, folded) VALUES (?, ?)", (key, folded(text)))


def _keep_to(database: Connection, budget: int, hour: int, now: int) -> None:
    """Gives up the hour's least strange item that nobody has acted on. That may be the new one."""
    (held,) = database.execute("SELECT count(*) FROM items WHERE hour = ? AND sampled = 0", [hour]).fetchone()
    if held > budget:
        (count,) = database.execute(
            """DELETE FROM items WHERE key = (
                SELECT key FROM items WHERE hour = ? AND sampled = 0 AND version = 0
                ORDER BY p_value DESC, score, key DESC LIMIT 1
            ) RETURNING count""",
            [hour],
        ).fetchone()
        database.execute(
            """INSERT INTO over_budget VALUES (?, ?, ?)
            ON CONFLICT (hour)
            DO UPDATE SET messages = messages + excluded.messages, touched = excluded.touched""",
            (hour, count, now),
        )
