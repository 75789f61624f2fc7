"""Times as people and files write them. Inside layerwatch a time is milliseconds since the epoch."""

import re
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import dateutil.parser

DAY_MS = 86_400_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = 9 * 10**13  # the year 4821
_ISO = re.compile(r"[\d-]{10}[T ]\d\d:[\d:.Z+-]+")  # which Python parses far faster than dateutil
_MONTH, _NAME = "(0?[1-9]|1[0-2])", "(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*"
# What can be read in only one way. dateutil would guess at the rest, and fill in what is missing.
_CERTAIN = re.compile(
    rf"(\d{{4}}[-/]{_MONTH}[-/]\d\d?|(?P<day_first>\d\d?\.{_MONTH}\.\d{{4}})"
    rf"|\d\d?[ -]{_NAME}[ -]\d{{4}}|{_NAME} \d\d?, \d{{4}})"
    r"((,? +|T)\d\d?(:\d\d){1,2}([.,]\d+)?(\s?[AP]M\b)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)?)?"
)
_UNITS = {"s": 1_000, "m": 60_000, "h": 3_600_000, "d": DAY_MS}


def now() -> int:
    return time.time_ns() // 1_000_000


def iso(ms: int) -> str:
    """UTC, to the second."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ms // 1000))


def parse_time(value: object, form: str | None = None) -> int:
    """From a date and time, which is UTC without an offset, or from a count since the epoch.

    A count's size tells its unit: seconds below 9 x 10^10, then milli-, micro- and nanoseconds.
    01/02/2026 is two different days, so it raises ValueError unless `form` gives it in strptime's terms.

    >>> parse_time("2026-01-31 13:00:00+01:00"), parse_time(1769860800.5), parse_time("1769860800000")
    (1769860800000, 1769860800500, 1769860800000)
    """
    text = f"{value:f}" if isinstance(value, float) else str(value).strip()
    if form is not None and not isinstance(value, date):
        moment = datetime.strptime(text, form)
    elif compact := re.fullmatch(r"(20\d\d[01]\d[0-3]\d)((\d\d){1,3})?", text):  # as a count, no recent time
        moment = datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")
    elif re.fullmatch(r"\d{1,19}([.,]\d{1,20})?", text, re.ASCII):
        ms = Decimal(text.replace(",", ".")) * 1000
        while ms >= _LATEST:
            ms /= 1000
        return int(ms)
    elif not _ISO.fullmatch(text) and (spelled := _CERTAIN.fullmatch(text.upper())):
        moment = dateutil.parser.parse(text.upper(), dayfirst=bool(spelled["day_first"]))
    else:
        moment = datetime.fromisoformat(text.upper())
    since = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(milliseconds=1)
    if not 0 <= since < _LATEST:
        raise ValueError(f"not a time from 1970 on: {text[:40]!r}")
    return since


def parse_time_or_age(text: str, now: int) -> int:
    """As `parse_time`, or `now`, or how long ago: 90s, 30m, 12h or 7d."""
    if age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhd])", text.strip(), re.ASCII):
        return max(0, now - round(float(age[1]) * _UNITS[age[2]]))
    if re.fullmatch(r"[\d.,]{1,7}", text.strip()):
        raise ValueError(f"an age needs a unit: {text!r}")
    return now if text.strip() == "now" else parse_time(text)
