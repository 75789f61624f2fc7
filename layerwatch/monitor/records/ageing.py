"""The ageing record, which says that traffic has slowly moved away from the baseline."""

from typing import Literal, TypedDict

from layerwatch.monitor.records.fields import Count, Share


class AgeingRecord(TypedDict):
    schema: Literal[1]
    type: Literal["ageing"]
    id: str
    idempotency_key: str
    monitor: str
    profile: str
    position: Count
    time: str
    rate_before: Share  # the share flagged in the baseline
    rate_after: Share  # and lately
