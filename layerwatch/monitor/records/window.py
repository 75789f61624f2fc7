"""The window record, which the watcher writes and the console and metrics read."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta

from layerwatch.monitor.records.fields import Count, Share


class FlagRate(TypedDict):
    scored: Annotated[int, Meta(ge=1, le=10**15)]
    flagged: Annotated[int, Meta(ge=0, le=10**15)]
    ood_rate: float
    ood_rate_interval: list[float]  # low and high


class AccuracyEstimate(TypedDict):
    estimate: float
    calibrated: bool
    reliable: bool


class WindowRecord(FlagRate):
    schema: Literal[1]
    type: Literal["window"]
    id: str
    monitor: str
    start: str
    end: str
    false_flag_rate: NotRequired[Share | None]
    usual_flag_rate: NotRequired[Share | None]  # the share flagged in the baseline
    calibration_rows: NotRequired[Count | None]
    by_class: dict[str, FlagRate]
    by_segment: NotRequired[dict[str, FlagRate]]
    accuracy: NotRequired[AccuracyEstimate | None]
    layers: list[float]
    revision: int
    closed: bool
    supplement: bool
