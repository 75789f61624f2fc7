"""The records that the console reads, checked as far as it uses them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from layerwatch.monitor.records.scores import Count
from layerwatch.text import Text

_Share = Annotated[float, Meta(ge=0, le=1)]
_Small = Annotated[int, Meta(ge=-128, le=127)]


class Source(Struct):
    timestamp: int | None = None


class Neighbour(Struct):
    text: str
    similarity: float
    label: str | None = None


class Review(Struct):
    id: str
    text: Annotated[str, Meta(min_length=1)]
    score: float
    p_value: _Share
    schema: Literal[1] = 1
    monitor: str | None = None
    text_pair: str | None = None
    prediction: str | None = None
    confidence: _Share | None = None
    segment: str | None = None
    sampled: bool = False
    source: Source = field(default_factory=Source)
    layers: list[float] = field(default_factory=list)
    neighbours: list[Neighbour] = field(default_factory=list)
    embedding: Annotated[list[_Small], Meta(max_length=64)] = field(default_factory=list)

    @property
    def whole_text(self) -> Text:
        return (self.text, self.text_pair) if self.text_pair else self.text


class Notice(Struct):
    """A window or an incident."""

    id: str
    monitor: str
    type: Literal["window", "incident", "incident_update"]
    schema: Literal[1]


class Window(Struct):
    start: str
    end: str
    scored: Annotated[int, Meta(ge=1, le=10**15)]
    flagged: Annotated[int, Meta(ge=0, le=10**15)]
    false_flag_rate: _Share | None = None
    calibration_rows: Count | None = None


class Incident(Struct):
    onset: str
    end: str | None
    position: Count
