"""Any record of the alerts topic."""

from typing import TYPE_CHECKING, Any, TypeAlias

from layerwatch.monitor.records.ageing import AgeingRecord
from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.monitor.records.surge import SurgeRecord

if TYPE_CHECKING:
    Alert: TypeAlias = IncidentRecord | SurgeRecord | AgeingRecord
else:  # checkpoints hold these, and msgspec cannot decode a union of TypedDicts
    Alert = dict[str, Any]
