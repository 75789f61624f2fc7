"""A released name for `layerwatch.monitor.config`."""

from layerwatch.monitor.config import load_settings

__all__ = ["load_settings"]
