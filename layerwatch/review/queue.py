"""Reads items: filtered, in order, or in groups of similar ones."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from sqlite3 import Connection, Row
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import orjson

from layerwatch.review.search import folded, matching
from layerwatch.times import iso

Decision: TypeAlias = Literal["normal", "out_of_scope", "new_class"]
State: TypeAlias = Literal["all", "open", "decided", "normal", "out_of_scope", "new_class"]
Kinds: TypeAlias = Literal["all", "flags", "sample", "examples"]
Order: TypeAlias = Literal["strangest", "newest", "repeats"]
Item: TypeAlias = dict[str, Any]

GROUPED = 600  # the strangest items of a selection. As they are decided, the next take their place
_FEW = 5_000  # items are sorted sooner than found along an index. So is the sample, which comes last there
_ORDERS = {  # each has an index of its name
    # p-values compare across profiles. The strangest all share the least, and scores tell those apart.
    "strangest": "p_value, score DESC, key",
    "newest": "last_seen DESC, key",
    "repeats": "count DESC, p_value, score DESC, key",
}
_EMBEDDING_WIDTH = 64


class Kind(IntEnum):
    """Why an item is in the queue. The column `sampled` holds it."""

    FLAG = 0
    SAMPLE = 1
    EXAMPLE = 2  # of a surge, and not known as either of the others


KINDS = {"flags": Kind.FLAG, "sample": Kind.SAMPLE, "examples": Kind.EXAMPLE}


def decision_named(name: str) -> Decision | None:
    """As people write it: "Out of scope" and "out-of-scope." are both out_of_scope."""
    spelled = "_".join(re.findall(r"[^\W_]+", folded(name)))
    return next((decision for decision in get_args(Decision) if decision == spelled), None)


@dataclass(frozen=True)
class Selection:
    state: State = "all"
    kind: Kinds = "all"
    search: str = ""
    prediction: str | None = None
    segment: str | None = None
    since: int | None = None  # ms; with `until`, a span in which the item's messages must partly lie
    until: int | None = None
    surge: str | None = None  # its id

    def where(self) -> tuple[str, list[Any]]:
        states = {"all": "1", "open": "decision IS NULL", "decided": "decision IS NOT NULL"}
        optional = {
            "decision = ?": None if self.state in states else self.state,
            "sampled = ?": KINDS.get(self.kind),
            "key IN (SELECT key FROM surge_items WHERE surge = ?)": self.surge,
            "prediction = ?": self.prediction,
            "segment = ?": self.segment,
            "+last_seen >= ?": self.since,  # the plus keeps SQLite from an index that would select most rows
            "first_seen <= ?": self.until,
        }
        given = {condition: value for condition, value in optional.items() if value is not None}
        searching, terms = matching(self.search) or ("1", [])
        return " AND ".join([states.get(self.state, "1"), searching, *given]), [*terms, *given.values()]


def page(
    database: Connection, selection: Selection, order: Order, limit: int, offset: int = 0
) -> tuple[list[int], int]:
    """The keys of some items, and the number of all that are selected."""
    where, values = selection.where()
    first = f"ORDER BY {_ORDERS[order]} LIMIT ? OFFSET ?"
    # SQLite has no statistics here, and left to itself sorts all open items. So each query names its way.
    if matching(selection.search):  # run once, for both the number and the keys
        (total,), *keys = database.execute(
            f"""WITH found AS MATERIALIZED (
                SELECT key, p_value, score, last_seen, count FROM items NOT INDEXED WHERE {where})
            SELECT count(*) FROM found UNION ALL SELECT * FROM (SELECT key FROM found {first})""",
            [*values, limit, offset],
        )
    else:
        (total,) = database.execute(f"SELECT count(*) FROM items WHERE {where}", values).fetchone()
        way = f"INDEXED BY {order}" if total > _FEW and selection.kind in ("all", "flags") else ""
        keys = database.execute(
            f"SELECT key FROM items {way} WHERE {where} {first}", [*values, limit, offset]
        ).fetchall()
    return [row[0] for row in keys], total


def whole(database: Connection, keys: Sequence[int]) -> Iterator[Item]:
    """Each item's first review record, with its count and decision."""
    for row in _rows(database, keys, "records.json"):
        yield orjson.loads(row["json"]) | _review_state(row)


def brief(database: Connection, keys: Sequence[int]) -> list[Item]:
    """Enough for a list, however long the texts are."""
    return [_brief(row) for row in _rows(database, keys, "snippet")]


def groups(database: Connection, selection: Selection) -> dict[str, Any]:
    """Largest first. Items that resemble no other come last, as `others`."""
    from layerwatch.detectors.drift.groups import find_groups  # scikit-learn is slow to import

    keys, total = page(database, selection, "strangest", GROUPED)
    rows = list(_rows(database, keys, "snippet, embedding"))
    vectors = b"".join(row["embedding"].ljust(_EMBEDDING_WIDTH, b"\0") for row in rows)
    embeddings = np.frombuffer(vectors, np.int8).reshape(-1, _EMBEDDING_WIDTH).astype(np.float64)
    found, items = find_groups([row["snippet"] for row in rows], embeddings), list(map(_brief, rows))
    placed = {member for group in found for member in group.members}
    return {
        "groups": [{"keywords": g.keywords, "items": [items[i] for i in g.members]} for g in found],
        "others": [item for i, item in enumerate(items) if i not in placed],
        "total": total,
    }


def names(database: Connection) -> dict[str, list[str]]:
    """What filters and decisions can choose from."""

    def distinct(column: str, table: str, where: str = "1") -> list[str]:
        query = f"SELECT DISTINCT {column} FROM {table} WHERE {column} IS NOT NULL AND {where} LIMIT 2000"
        return sorted((row[0] for row in database.execute(query)), key=str.casefold)

    in_force = "id IN (SELECT version FROM items WHERE decision = '{}')".format
    return {
        "predictions": distinct("prediction", "items"),
        "segments": distinct("segment", "items"),
        "labels": distinct("label", "actions", in_force("normal")),
        "new_classes": distinct("label", "actions", in_force("new_class")),
    }


def _rows(database: Connection, keys: Sequence[int], columns: str) -> Iterator[Row]:
    return database.execute(
        f"""SELECT items.*, label, reviewer, actions.time, {columns}
        FROM json_each(?) AS wanted
        CROSS JOIN items ON items.key = wanted.value
        CROSS JOIN records ON records.key = items.key
        LEFT JOIN actions ON actions.id = version""",
        [orjson.dumps(keys).decode()],
    )


def _brief(row: Row) -> Item:
    return {name: row[name] for name in ("snippet", "score", "p_value", "prediction")} | _review_state(row)


def _review_state(row: Row) -> Item:
    decision = row["decision"]
    return {
        "key": row["key"],
        "version": row["version"],
        "sampled": row["sampled"] == Kind.SAMPLE,
        "example": row["sampled"] == Kind.EXAMPLE,
        "count": row["count"],
        "first_seen": iso(row["first_seen"]),
        "last_seen": iso(row["last_seen"]),
        "decision": decision,
        "label": row["label"] or (row["prediction"] if decision == "normal" else None),
        "reviewer": row["reviewer"] if decision else None,
        "decided": iso(row["time"]) if decision else None,
    }
