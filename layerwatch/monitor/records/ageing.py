"""The ageing record, which says that traffic has slowly moved away from the baseline."""

from typing import Literal, NotRequired, TypedDict

from layerwatch.monitor.records.fields import Count, Share


class AgeingRecord(TypedDict):
    schema: Literal[1]
    type: Literal["ageing"]
    id: str
    idempotency_key: str
    link: NotRequired[str]  # to the console; a replay has none
    monitor: str
    profile: str
    position: Count
    time: str
    rate_before: Share  # the share flagged in the baseline
    rate_after: Share  # and lately
