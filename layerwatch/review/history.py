"""Puts the watcher's records in the store, keeping the fullest of each window and incident."""

from sqlite3 import Connection
from typing import Literal, TypedDict

import msgspec

from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.monitor.records.window import WindowRecord
from layerwatch.times import parse_time


class _Heading(TypedDict):
    schema: Literal[1]
    type: Literal["window", "incident", "incident_update"]
    monitor: str


def keep_watcher_record(database: Connection, json: bytes, monitor: str, now: int) -> None:
    """Skips another monitor's record. Raises ValueError for what is neither a window nor an incident."""
    heading = msgspec.json.decode(json, type=_Heading)
    if heading["monitor"] == monitor:
        (_keep_window if heading["type"] == "window" else _keep_incident)(database, json, now)


def _keep_window(database: Connection, json: bytes, now: int) -> None:
    window = msgspec.json.decode(json, type=WindowRecord)
    start, end = parse_time(window["start"]), parse_time(window["end"])
    if start >= end or window["flagged"] > window["scored"]:
        raise ValueError("the window is impossible")
    row = {
        "false_flag_rate": None,
        "calibration_rows": None,
        **window,
        "start": start,
        "end": end,
        "now": now,
    }
    database.execute("DELETE FROM windows WHERE id = :id AND scored <= :scored", row)
    database.execute(
        """INSERT OR IGNORE INTO windows
        VALUES (:id, :start, :end, :scored, :flagged, :false_flag_rate, :calibration_rows, :now)""",
        row,
    )


def _keep_incident(database: Connection, json: bytes, now: int) -> None:
    incident = msgspec.json.decode(json, type=IncidentRecord)
    id, resolved, position = incident["id"], incident["end"] is not None, incident["position"]
    database.execute(
        "DELETE FROM incidents WHERE id = ? AND (resolved, position) <= (?, ?)", (id, resolved, position)
    )
    database.execute(
        "INSERT OR IGNORE INTO incidents VALUES (?, ?, ?, ?, ?, ?)",
        (id, parse_time(incident["onset"]), resolved, position, now, json),
    )
