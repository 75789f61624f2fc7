"""Finds e-mail addresses, phone numbers and card numbers.

Each pattern has a bounded length, or starts once in a word and never backs up, so all take linear time.
Numbers are matched inside a lookahead, so that a false start does not hide a number that overlaps it.
The phonenumbers library needs each number's country, and then misses some that these find, such as 555-0132.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

# Not \w: in scripts written without spaces, that would take the whole sentence around an address.
_LETTER = r"0-9A-Za-z_\u00c0-\u0dff\u1e00-\u1fff"
_IN_ADDRESS = rf"{_LETTER}.%+'\-"
_WORD_WITH_AT = re.compile(rf"(?<![{_IN_ADDRESS}])['.]*+([{_IN_ADDRESS}]*+@[{_IN_ADDRESS}@]*+)")
_DOMAIN = re.compile(rf"[^@]@[{_LETTER}\-]++(?:\.[{_LETTER}\-]++)*?\.(?!\d)[{_LETTER}]{{2}}")

_BREAK = r"\s.\-\u00ad\u200b\u2010-\u2015\u2212"
_GAP = rf"[{_BREAK}]{{1,3}}+"
_DIGIT = rf"(?:[{_BREAK}/()]{{0,3}}+\d)"
_NO_FRACTION = r"(?<!\d\.)"
_NO_DATE = r"(?!\d\d[-./]\d\d?[-./](?:(?:19|20)\d\d(?!\d)|\d\d\s))"
_NO_TIMESTAMP = r"(?!1\d{12}(?:\d{3}){0,2}(?!\d))"  # ms, µs or ns since 1970

_PHONES = (
    rf"\(?\+ ?\(?[1-9]{_DIGIT}{{7,14}}",  # +44 (0)20 7946 0958
    rf"{_NO_FRACTION}00 ?[1-9]{_DIGIT}{{8,14}}",  # 0044 20 7946 0958
    rf"{_NO_FRACTION}(?<!\d[-/:]){_NO_DATE}\(?0[1-9]{_DIGIT}{{7,10}}",  # 020 7946 0958, 06 12 34 56 78
    rf"(?:1{_GAP}|1)?(?:\(\d{{3}}\)|\d{{3}}[{_BREAK}/])[{_BREAK}]{{0,2}}+\d{{3}}{_GAP}\d{{4}}",  # the US
    r"\(\d{2,4}\) ?\d{3,5}[ -]?\d{4}",  # (11) 91234-5678
    r"[6-9]\d\d (?:(?!000)\d{3} (?!000)\d{3}|\d\d \d\d \d\d)",  # 612 345 678
    r"[6-9]\d{4}[ -]\d{5}|1[3-9]\d[ -]\d{4}[ -]\d{4}",  # 98765 43210, 138 0013 8000
    rf"{_NO_FRACTION}(?:[2-9]\d{{9}}|1[2-9]\d{{9}})",  # 4155550132
    r"(?<![-$])[2-9]\d\d-(?!\d\d00)\d{4}(?!-\d)",  # 555-0132, but not the range 500-1000
)
_PHONE = re.compile(rf"(?=[\d(+])(?<!\d)(?=((?:{'|'.join(_PHONES)})(?!\d)))")
_CARDS = (
    rf"{_NO_FRACTION}{_NO_TIMESTAMP}(?!0)\d{{13,19}}",
    rf"\d{{4}}{_GAP}\d{{6}}{_GAP}\d{{4,5}}",
    rf"\d{{8}}{_GAP}\d{{8}}",
    rf"(?!0000)(?:\d{{4}}{_GAP}){{3}}\d{{1,4}}",
)
# The second group may be the end of a 19-digit number, or the security code after one of 16.
_CARD = re.compile(rf"(?=\d{{4}})(?<!\d)(?=((?:{'|'.join(_CARDS)})(?!\d))({_GAP}\d{{3}}(?!\d))?)")
_NOT_DIGITS = re.compile(r"\D+")
_SINGLE = bytes.maketrans(b"0123456789", bytes(range(10)))
_DOUBLED = bytes.maketrans(b"0123456789", bytes([0, 2, 4, 6, 8, 1, 3, 5, 7, 9]))


def emails(text: str) -> Iterator[Span]:
    if "@" in text:
        for match in _WORD_WITH_AT.finditer(text):
            if _DOMAIN.search(word := match[1]):
                yield match.start(1), match.start(1) + len(word.rstrip(".'-"))


def phones(text: str) -> Iterator[Span]:
    return (match.span(1) for match in _PHONE.finditer(text))


def cards(text: str) -> Iterator[Span]:
    for match in _CARD.finditer(text):
        if match[2] and _is_card(match[1] + match[2]):
            yield match.start(), match.end(2)
        elif _is_card(match[1]):
            yield match.span(1)


def _is_card(number: str) -> bool:
    """By its length and Luhn's check."""
    digits = _NOT_DIGITS.sub("", number)
    plain = (digits if digits.isascii() else "".join(str(int(digit)) for digit in digits)).encode()
    total = sum(plain[::-2].translate(_SINGLE)) + sum(plain[-2::-2].translate(_DOUBLED))
    return len(plain) <= 19 and total % 10 == 0
