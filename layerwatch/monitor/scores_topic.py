"""The records of the scores topic, as the watcher reads them. Fields it does not use are ignored."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from layerwatch.monitor.drift.baseline import Baseline

Millis = Annotated[int, Field(ge=0, lt=10**14)]  # since the epoch; the bound keeps dates printable
Count = Annotated[int, Field(ge=0, lt=2**63)]
Partition = Annotated[int, Field(ge=0, le=100_000)]


class Entry(TypedDict):
    offset: Count
    time: Millis
    score: Annotated[float, Field(allow_inf_nan=False)]
    flagged: bool
    prediction: str | None
    confidence: Annotated[float, Field(ge=0, le=1)] | None
    hash: Annotated[str, Field(max_length=32)]
    segment: Annotated[str, Field(max_length=64)] | None
    layers: list[Annotated[float, Field(ge=-1e9, le=1e9)]]
    snippet: NotRequired[str]
    embedding: NotRequired[Annotated[list[Annotated[int, Field(ge=-128, le=127)]], Field(max_length=64)]]


class Heading(TypedDict):
    schema: Literal[1]
    monitor: str
    sent: Millis
    topic: str
    partitions: Partition


class Scores(Heading):
    type: Literal["scores"]
    partition: Partition
    first: Count
    last: Count
    first_timestamp: Count  # Kafka's, as the producer gave it
    newest_timestamp: Count
    profile: str
    baseline: NotRequired[Baseline]
    messages: list[Entry]


class Progress(Heading):
    type: Literal["progress"]
    idle: list[Partition]
    busy: list[Partition]


_RECORD: TypeAdapter[Scores | Progress] = TypeAdapter(
    Annotated[Scores | Progress, Field(discriminator="type")]
)


def parse(value: bytes) -> Scores | Progress:
    """Raises pydantic's ValidationError for anything else."""
    return _RECORD.validate_json(value)
