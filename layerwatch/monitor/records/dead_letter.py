"""The dead letter, which a scorer writes for an input record that it cannot score."""

from typing import Literal

from msgspec import Struct

from layerwatch.monitor.records.review import Source


class DeadLetterRecord(Struct, kw_only=True):
    schema: Literal[1] = 1
    id: str
    monitor: str
    cause: str
    reason: str
    source: Source
    payload: str
    payload_encoding: Literal["utf-8", "base64"]
    payload_bytes: int
    truncated: bool
