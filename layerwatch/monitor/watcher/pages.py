"""What people on call see of each incident, and whether they have acknowledged it."""

from dataclasses import dataclass, field

from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.monitor.records.incident_text import extent, headline
from layerwatch.text import printable

_MAX_RESOLVED = 20
_KEYWORDS = 3


def topic_of(keywords: list[str]) -> str:
    return printable(", ".join(keywords[:_KEYWORDS]))


@dataclass
class Page:
    """It is worded once, when the incident opens: to Prometheus, other words would be another alert."""

    signal: str
    onset: str
    summary: str  # free of message text
    topic: str  # the leading group's keywords
    acknowledged: bool = False
    reason: str | None = None  # why it resolved; None while it is open

    @classmethod
    def of(cls, record: IncidentRecord) -> "Page":
        topic = next((topic_of(group["keywords"]) for group in record["groups"] if group["keywords"]), "")
        return cls(record["signal"], record["onset"], f"{headline(record)} {extent(record)}", topic)


@dataclass
class Pages:
    """Those of the open incidents and of the latest resolved ones, by id, oldest first."""

    by_id: dict[str, Page] = field(default_factory=dict)

    def note(self, record: IncidentRecord) -> None:
        """Follows an incident's records, and marks in each whether it has been acknowledged."""
        if (page := self.by_id.get(record["id"])) is None:
            page = self.by_id[record["id"]] = Page.of(record)
        record["acknowledged"] = page.acknowledged
        if record.get("state") == "resolved":
            page.reason = record.get("reason", "recovered")
            for old in [id for id, each in self.by_id.items() if each.reason][:-_MAX_RESOLVED]:
                del self.by_id[old]

    def open(self) -> dict[str, Page]:
        return {id: page for id, page in self.by_id.items() if page.reason is None}
