"""Reads incidents, surges and the ageing notice from the store, as the overview shows them."""

from sqlite3 import Connection
from typing import Any

import orjson

from layerwatch.monitor.records.incident_text import details, headline
from layerwatch.review.queue import Kind
from layerwatch.times import parse_time

_CARDS = 20


def incidents(database: Connection, linked: str | None = None) -> list[dict[str, Any]]:
    """Open ones first, then the newest. The `linked` one is among them, however old it is."""
    return [
        {
            **{name: record[name] for name in ("id", "onset", "end", "signals", "segments", "groups")},
            "surge": record.get("surge"),
            "reason": record.get("reason"),
            "acknowledged": record.get("acknowledged", False),
            "headline": headline(record),
            "details": details(record, groups=0),
        }
        for record in _records(database, "incidents", "resolved, onset DESC", linked)
    ]


def surges(database: Connection, linked: str | None = None) -> list[dict[str, Any]]:
    """Chosen as the incidents are. `items` counts each one's examples in the queue."""
    shown = ("id", "onset", "end", "size", "share", "share_before", "keywords", "examples")
    count = "SELECT count(*) FROM surge_items WHERE surge = ?"
    return [
        {name: record[name] for name in shown}
        | {"items": database.execute(count, [record["id"]]).fetchone()[0]}
        for record in _records(database, "surges", "ended, onset DESC", linked)
    ]


def ageing(database: Connection) -> dict[str, Any] | None:
    """The latest notice, unless the baseline that it speaks of has been replaced since."""
    row = database.execute("SELECT time, json FROM ageing_notices ORDER BY time DESC LIMIT 1").fetchone()
    if row is None:
        return None
    notice = orjson.loads(row["json"])
    if _profile_since(database, row["time"]) not in (None, notice["profile"]):
        return None
    if _has_accepted_since(database, row["time"]):
        return None
    return {name: notice[name] for name in ("id", "time", "rate_before", "rate_after")}


def _records(database: Connection, table: str, order: str, linked: str | None) -> list[Any]:
    rows = database.execute(
        f"""SELECT json FROM {table}
        WHERE id = ? OR id IN (SELECT id FROM {table} ORDER BY {order} LIMIT ?) ORDER BY {order}""",
        (linked, _CARDS),
    )
    return [orjson.loads(json) for (json,) in rows]


def _profile_since(database: Connection, time: int) -> str | None:
    """The profile that judged the newest item, if that item is later than `time`."""
    row = database.execute(
        """SELECT json FROM items INDEXED BY newest CROSS JOIN records USING (key)
        WHERE last_seen > :time AND first_seen > :time AND sampled != :example
        ORDER BY last_seen DESC, key DESC LIMIT 1""",
        {"time": time, "example": Kind.EXAMPLE},
    ).fetchone()
    profile: str | None = row and orjson.loads(row["json"]).get("profile")
    return profile


def _has_accepted_since(database: Connection, time: int) -> bool:
    """Accepting an incident of all traffic changes the baseline, and leaves the profile as it is."""
    rows = database.execute(
        "SELECT json FROM incidents WHERE json_extract(CAST(json AS TEXT), '$.reason') = 'accepted'"
    )
    records = (orjson.loads(json) for (json,) in rows)
    return any(record["scope"] == "all" and parse_time(record["time"]) >= time for record in records)
