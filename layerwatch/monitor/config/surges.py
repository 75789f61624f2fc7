"""The config's `drift.surges` section."""

from layerwatch.monitor.config.section import Section


class SurgeSettings(Section):
    enabled: bool = True
