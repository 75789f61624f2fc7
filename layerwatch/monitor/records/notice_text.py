"""A surge or an ageing record in plain lines, for people."""

from layerwatch.monitor.records.ageing import AgeingRecord
from layerwatch.monitor.records.surge import SurgeRecord
from layerwatch.text import printable


def notice_headline(record: SurgeRecord | AgeingRecord) -> str:
    """Free of message text, so it may be logged."""
    if record["type"] == "ageing":
        return printable(
            f"The traffic of {record['monitor']} has slowly moved from its baseline: "
            f"{record['rate_after']:.1%} is flagged, against {record['rate_before']:.1%}. "
            "Recalibrate on recent text."
        )
    span = f"from {record['onset']} to {record['end']}" if record["end"] else f"since {record['onset']}"
    return printable(
        f"Surge in {record['monitor']} {span}: {record['share']:.0%} of messages on one topic, "
        f"against {record['share_before']:.1%} before."
    )


def notice_details(record: SurgeRecord | AgeingRecord, examples: int = 3) -> list[str]:
    """These quote users' text, so a receiver must escape them."""
    if record["type"] == "ageing":
        return []
    lines = [
        f"Keywords: {', '.join(record['keywords'])}.",
        *(f'"{text}"' for text in record["examples"][:examples]),
    ]
    return list(map(printable, lines))
