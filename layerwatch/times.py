"""Times as people and files write them. Inside layerwatch a time is milliseconds since the epoch."""

import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 9 * 10**13  # the year 4821
_UNITS = {"s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}


def iso(ms: int) -> str:
    """UTC, to the second."""
    return f"{_EPOCH + timedelta(milliseconds=ms):%Y-%m-%dT%H:%M:%SZ}"


def parse_time(value: object) -> int:
    """From ISO 8601, which is UTC without an offset, or from a count since the epoch.

    A count's size tells its unit: seconds below 9 x 10^10, then milli-, micro- and nanoseconds.
    Raises ValueError for anything else, since 01/02/2026 is two different days.

    >>> parse_time("2026-01-31 13:00:00+01:00"), parse_time(1769860800.5), parse_time("1769860800000")
    (1769860800000, 1769860800500, 1769860800000)
    """
    text = str(value).strip()
    if compact := re.fullmatch(r"(20\d\d[01]\d[0-3]\d)(\d{6})?", text):  # as a count, 1970 or 2600
        value = text = f"{compact[1]}T{compact[2] or '00'}"
    if re.fullmatch(r"\d{1,19}([.,]\d{1,20})?", text, re.ASCII):
        ms = Decimal(text.replace(",", ".")) * 1000
        while ms >= _LATEST:
            ms /= 1000
        return int(ms)
    if isinstance(value, str | date):
        text = re.sub(r" ?UTC$", "Z", text.upper())
        text = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", re.sub(r" (?=[+-]\d\d:?\d\d$)", "", text))
        moment = datetime.fromisoformat(text)
        since = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
        if 0 <= since < _LATEST:
            return since
    raise ValueError(f"not a time: {text[:40]!r}")


def parse_time_or_age(text: str, now: int) -> int:
    """As `parse_time`, or `now`, or how long ago: 90s, 30m, 12h or 7d."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip(), re.ASCII):
        return max(0, now - round(float(age[1]) * _UNITS[age[2]]))
    return now if text.strip() == "now" else parse_time(text)
