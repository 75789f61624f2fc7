import json
import re
from itertools import product
from urllib.parse import quote, quote_plus

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from layerwatch.monitor.config.message import RedactSettings
from layerwatch.monitor.messages import redaction
from layerwatch.monitor.messages.redaction import Redactor
from tests.support.paths import ROOT

REDACT = Redactor(RedactSettings(emails=True, phones=True, cards=True, patterns={"order": r"ORD-\d+"}))
PRIVATE = {
    "email": [
        *("ann@example.org", "Ann.O'Neil+shop@mail.example.co.uk", "josé@correo.example", "7@x-y.example"),
        "почта@пример.испытание",
    ],
    "phone": [
        *("+44 20 7946 0958", "+44 (0)20 7946 0958", "+14155550132", "0044 20 7946 0958", "020 7946 0958"),
        *("(415) 555-0132", "415.555.0132", "1-415-555-0132", "4155550132", "555-0132", "06 39 98 12 34"),
        *("030/23125000", "(11) 91234-5678", "612 345 678", "98765 43210", "138 0013 8000"),
        "+44\u00a020\u00a07946\u00a00958",
    ],
    "card": [
        *("4111111111111111", "4111 1111 1111 1111", "5555-5555-5555-4444", "3782 822463 10005"),
        *(
            "4222222222222",
            "4111 1111\n1111 1111",
            "４１１１１１１１１１１１１１１１",
            "6205 5000 0000 0000 004",
        ),
    ],
    "order": ["ORD-1234"],
}
EACH = [(name, value) for name, values in PRIVATE.items() for value in values]
prose = st.text("abc XYZ,;:!?\né你😀", max_size=30)


@pytest.mark.parametrize(("name", "value"), EACH)
def test_a_value_is_replaced_wherever_it_stands(name, value):
    for around in ("{}", "Use {}.", "<{}>, then", '"{}"', "to={}&x", "请用{}谢谢", "{0}, {0}"):
        assert REDACT(around.format(value)) == around.format(f"[{name}]")


@pytest.mark.parametrize(
    "text",
    [
        *("2026-01-31T12:00:00Z", "31.01.2026 12:30", "01/02/2026 10:15", "from 1999-2004", "500-1000 words"),
        *("1,299,000.00", "3.14159265358979", "v1.20.3", "192.0.2.10", "1769860800", "1769860800000"),
        *("4111 1111 1111 1112", "@ann said", "5@3.50", "react@18.2.0", "100% \\n C:\\temp", "10 20 30 40"),
    ],
)
def test_dates_amounts_and_the_like_stay(text):
    assert REDACT(text) == text


def test_only_what_is_chosen_is_redacted():
    text = "ann@example.org, 555-0132, 4111111111111111"
    assert Redactor(RedactSettings(phones=True))(text) == "ann@example.org, [phone], 4111111111111111"
    assert Redactor(RedactSettings(patterns=["x*", "ann"]))("an ann") == "an [redacted-2]"
    assert Redactor(RedactSettings())(text) == text


def test_values_that_touch_or_overlap_leave_nothing():
    assert REDACT("4155550132@example.org") == "[email]"
    assert REDACT("in 2026 4111 1111 1111 1111").endswith("[card]")
    assert not re.search(r"\d", REDACT("415 555 0132 4111 1111 1111 1111 020 7946 0958"))


@given(prose, st.sampled_from(EACH), prose)
def test_the_rest_of_a_text_stays(before, private, after):
    assert REDACT(f"{before} {private[1]} {after}") == f"{before} [{private[0]}] {after}"


@pytest.mark.parametrize("escape", [json.dumps, ascii, quote, quote_plus])
def test_escapes_hide_nothing(escape):
    for (name, value), outer in product(EACH, [str, json.dumps]):
        redacted = REDACT(outer(escape(f"\n{value}")))
        assert re.fullmatch(rf"""["'\\]*(n|%0A)?\[{name}\]["'\\]*""", redacted), value


@given(st.text("0123456789 ()+-.@a\\u%\ud800"), st.integers(0, 40))
def test_a_head_is_cut_after_redaction(text, length):
    assert REDACT.head(text + " ann@example.org", length) == REDACT(text + " ann@example.org")[:length]


def test_a_head_holds_nothing_from_beyond_what_was_searched():
    for shift in range(20):
        text = "ORD-" + "7" * (10_000 + shift) + " 4111 1111 1111 1111" * 1_000
        assert not re.search(r"\d", REDACT.head(text, 30))


@pytest.mark.parametrize("value", ["ann.lee@example.org", "+44 20 7946 0958", "4111 1111 1111 1111"])
def test_a_text_that_was_cut_inside_a_value_keeps_none_of_it(value):
    for cut in range(1, len(value) + 1):
        assert re.fullmatch(r"(x )+x?", REDACT.redact_truncated("x " * 40 + value[:cut], 32))


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "@a-", "'", "1", "1 ", "+", "(", "- ", "\\", "%41"])
def test_a_long_run_of_near_misses_is_got_through(unit):
    """A pattern that took time in the square of the length would run into the suite's timeout."""
    assert REDACT(unit * (300_000 // len(unit)) + "; ann@example.org").endswith("; [email]")


def test_a_pattern_that_backtracks_without_end_withholds_the_text(monkeypatch, caplog):
    monkeypatch.setattr(redaction, "PATTERN_SECONDS", 0.05)
    redact = Redactor(RedactSettings(patterns={"slow": "(a|aa)+$"}))
    assert [redact("secret " + "a" * 100 + "!") for _ in range(2)] == ["[slow]"] * 2
    assert caplog.text.count("redact.patterns.slow is too slow") == 1
    assert "secret" not in caplog.text


def test_a_broken_pattern_is_refused():
    with pytest.raises(ValidationError, match="is not a regular expression"):
        RedactSettings(patterns={"order": "ORD-("})


def test_the_examples_in_the_docs_hold():
    page = (ROOT / "docs" / "messages.md").read_text(encoding="utf-8").partition("## Redaction")[2]
    redact = Redactor(
        RedactSettings(**yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])["redact"])
    )
    texts, results = zip(*re.findall(r"^\| `([^`]*)` \| `([^`]*)` \|$", page, re.MULTILINE), strict=True)
    assert tuple(map(redact, texts)) == results
