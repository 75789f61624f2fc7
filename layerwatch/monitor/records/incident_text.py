"""An incident's record in plain lines, for people. They quote users' text, so a receiver must escape them."""

from layerwatch.monitor.records.incident import IncidentRecord
from layerwatch.text import printable

_SIGNALS = {
    "ood": "more OOD messages",
    "confidence": "lower confidence",
    "class_mix": "another class mix",
    "adwin": "a rising score",
    "surge": "many messages on one topic",
}
_MOVED = {
    "early": "Early layers moved, which suggests another style, language or domain.",
    "late": "Late layers moved, which suggests new meaning in the usual style.",
}


def headline(record: IncidentRecord) -> str:
    """Free of message text, so it may be logged."""
    where = record["monitor"]
    if record["scope"] == "segments":
        more = ", ..." if len(record["segments"]) > 3 else ""
        where += f" ({', '.join(record['segments'][:3])}{more})"
    if record.get("state") == "resolved":
        return printable(f"Drift in {where} is over. It lasted from {record['onset']} to {record['end']}.")
    what = " and ".join(_SIGNALS[signal] for signal in record["signals"])
    return printable(f"Drift in {where} since {record['onset']}: {what}.")


def extent(record: IncidentRecord) -> str:
    """Also free of message text."""
    return (
        f"Flags went from {record['rate_before']:.1%} to {record['rate_after']:.1%} of "
        f"{record['tested']:,} messages; about {record['ood_share']:.0%} are out of distribution."
    )


def details(record: IncidentRecord, groups: int = 3) -> list[str]:
    lines = [extent(record)]
    lines += [
        f"Predictions of {risen['class'] or 'rare classes'} went from {risen['share_before']:.1%} "
        f"to {risen['share_after']:.1%}."
        for risen in record["risen_classes"][:3]
    ]
    if moved := _MOVED.get(record["layers"]["moved"]):
        lines.append(moved)
    if classes := record["classes"][:3]:
        lines.append("Flags land in " + ", ".join(f"{c['class']} ({c['share']:.0%})" for c in classes) + ".")
    for group in record["groups"][:groups]:
        about = f" about {', '.join(group['keywords'][:3])}" if group["keywords"] else ""
        lines.append(f'{group["size"]:,} flags{about}, such as "{group["examples"][0]}"')
    return list(map(printable, lines))
