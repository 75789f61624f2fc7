"""The config's `drift.surges` section."""

from pydantic import Field

from layerwatch.monitor.config.section import Section


class SurgeSettings(Section):
    enabled: bool = True
    max_per_second: float = Field(10, gt=0)
    major_messages: int = Field(250, ge=1)
    major_share: float = Field(0.2, gt=0, le=1)
    major_seconds: float = Field(120, ge=0)
