"""The two records of the scores topic, which scorers write and the watcher reads."""

from contextlib import suppress
from typing import Annotated, Any, Literal, NotRequired, TypedDict, cast

from msgspec import Meta
from msgspec.json import Decoder

from layerwatch.monitor.records.baseline import Baseline
from layerwatch.monitor.records.columns import Columns, ScoredMessage
from layerwatch.monitor.records.command import CommandRecord
from layerwatch.monitor.records.fields import Count, Millis

Partition = Annotated[int, Meta(ge=0, le=100_000)]


class Heading(TypedDict):
    monitor: str
    sent: Millis
    topic: str
    topic_id: NotRequired[Annotated[str, Meta(max_length=64)]]  # tells it from a recreated one
    partitions: Partition
    producer: NotRequired[Annotated[str, Meta(max_length=64)]]  # the name of an attached scorer


class _ScoresHeading(Heading):
    type: Literal["scores"]
    partition: Partition
    first: Count
    last: Count
    first_timestamp: Count  # Kafka's, as the producer gave it
    newest_timestamp: Count
    profile: str
    baseline: NotRequired[Baseline]
    baselines: NotRequired[dict[str, Baseline]]  # of versions' own profiles, by id; repeated like `baseline`
    served: NotRequired[bool]  # the predictions are production's


class ScoresRecord(_ScoresHeading):
    """The verdicts on the offsets `first` to `last` of one input partition."""

    schema: Literal[2]
    columns: Columns


class _RowsRecord(_ScoresHeading):
    schema: Literal[1]
    messages: list[ScoredMessage]


class ProgressRecord(Heading):
    """Says that a scorer is alive, and which of its partitions have nothing left to read."""

    schema: Literal[1]
    type: Literal["progress"]
    idle: list[Partition]
    busy: list[Partition]
    unread: NotRequired[list[tuple[Partition, Count]]]  # of the busy ones, where it is known
    expired: NotRequired[Count]  # input offsets that were deleted unread, since the scorer's last such record
    log_starts: NotRequired[list[tuple[Partition, Count]]]  # where it began, for want of a group offset
    leaving: NotRequired[bool]
    profile: NotRequired[str]  # with `baseline`, which a scorer repeats here when its traffic pauses
    baseline: NotRequired[Baseline]
    baselines: NotRequired[dict[str, Baseline]]


class _AnySchema(TypedDict):
    schema: int
    type: Literal["scores", "progress"]


class NewerSchema(Exception):
    """A scorer wrote the record, in a schema that this release does not know."""


_SCORES, _ROWS, _PROGRESS = Decoder(ScoresRecord), Decoder(_RowsRecord), Decoder(ProgressRecord)
_ANY_SCHEMA, _COMMAND = Decoder(_AnySchema), Decoder(CommandRecord)
_SCHEMAS = {"scores": (1, 2), "progress": (1,)}
_MALFORMED = (ValueError, RecursionError)


def parse_scorer_record(value: bytes) -> ScoresRecord | ProgressRecord | CommandRecord | None:
    """Returns None for a value that is not ours. May raise NewerSchema. Rows become columns."""
    with suppress(*_MALFORMED):
        scores = _SCORES.decode(value)
        return scores if scores["columns"].is_whole else None
    with suppress(*_MALFORMED):
        record: dict[str, Any] = dict(_ROWS.decode(value))
        record["schema"], record["columns"] = 2, Columns.of(record.pop("messages"))
        return cast(ScoresRecord, record)
    with suppress(*_MALFORMED):
        kind = _ANY_SCHEMA.decode(value)
        if kind["schema"] not in _SCHEMAS[kind["type"]]:
            raise NewerSchema
        return _PROGRESS.decode(value)
    with suppress(*_MALFORMED):
        return _COMMAND.decode(value)
    return None
