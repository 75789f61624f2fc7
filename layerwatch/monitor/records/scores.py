"""The records of the scores topic, as the watcher reads them. Fields it does not use are ignored.

They are checked by msgspec, which takes half of pydantic's time here.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta
from msgspec.json import Decoder
from pydantic import ValidationError

from layerwatch.monitor.profile.verdict import SCHEMA
from layerwatch.monitor.records.baseline import Baseline

Millis = Annotated[int, Meta(ge=0, lt=10**14)]  # since the epoch; the bound keeps dates printable
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Partition = Annotated[int, Meta(ge=0, le=100_000)]


class Entry(TypedDict):
    offset: Count
    time: Millis
    score: float
    flagged: bool
    prediction: str | None
    confidence: Annotated[float, Meta(ge=0, le=1)] | None
    hash: Annotated[str, Meta(max_length=32)]
    segment: Annotated[str, Meta(max_length=64)] | None
    layers: list[Annotated[float, Meta(ge=-1e9, le=1e9)]]
    snippet: NotRequired[str]
    embedding: NotRequired[Annotated[list[Annotated[int, Meta(ge=-128, le=127)]], Meta(max_length=64)]]


class Heading(TypedDict):
    schema: Literal[1]
    monitor: str
    sent: Millis
    topic: str
    partitions: Partition
    producer: NotRequired[Annotated[str, Meta(max_length=64)]]


class ScoresRecord(Heading):
    type: Literal["scores"]
    partition: Partition
    first: Count
    last: Count
    first_timestamp: Count  # Kafka's, as the producer gave it
    newest_timestamp: Count
    profile: str
    baseline: NotRequired[Baseline]
    messages: list[Entry]


class ProgressRecord(Heading):
    type: Literal["progress"]
    idle: list[Partition]
    busy: list[Partition]
    leaving: NotRequired[bool]


class _Kind(TypedDict):
    schema: int
    type: Literal["scores", "progress"]


class NewerSchema(ValueError):
    """A scorer's record, of a schema that this release does not know."""


_SCORES, _PROGRESS, _KIND = Decoder(ScoresRecord), Decoder(ProgressRecord), Decoder(_Kind)


def parse(value: bytes) -> ScoresRecord | ProgressRecord:
    """Raises NewerSchema, or pydantic's ValidationError for anything else. Both are ValueErrors."""
    try:
        try:
            return _SCORES.decode(value)
        except ValueError:
            if _KIND.decode(value)["schema"] != SCHEMA:
                raise NewerSchema from None
            return _PROGRESS.decode(value)
    except NewerSchema:
        raise
    except (ValueError, RecursionError) as error:
        raise ValidationError.from_exception_data(
            "scores record",
            [{"type": "value_error", "input": None, "ctx": {"error": ValueError(str(error))}}],
        ) from None
