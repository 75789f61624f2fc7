"""A text on which the model raises."""

import json
from functools import partial
from threading import Event

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import layerwatch
from layerwatch.connectors.kafka.interface import Record
from layerwatch.errors import ServiceError
from layerwatch.monitor.config.message import RedactSettings
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.scorer.failing_texts import FailingTexts
from layerwatch.monitor.scorer.totals import Totals
from layerwatch.monitor.service import Service
from tests.support.models import CALIBRATION, NORMAL, REFERENCE, make_model


class Panic(BaseException):
    """As a Rust extension raises."""


def messages(texts):
    return [Message(Record("in", 0, n, None, b""), None, text, None) for n, text in enumerate(texts)]


def isolation(judge, probe=lambda: None):
    return partial(FailingTexts(probe, Redactor(RedactSettings(emails=True))).judge, judge)


def upper_unless_bad(texts):
    if bad := [text for text in texts if text.startswith("bad")]:
        raise Panic(f"cannot take {bad[0]}")
    return [text.upper() for text in texts], 0


@given(st.lists(st.sampled_from(["bad", "a", "b", "c"]), max_size=40))
def test_exactly_the_failing_texts_are_rejected_and_the_rest_keep_their_order(texts):
    kept, verdicts, rejects, _ = isolation(upper_unless_bad)(messages(texts), [])
    assert [reject.record.offset for reject in rejects] == [n for n, t in enumerate(texts) if t == "bad"]
    assert [message.record.offset for message in kept] == [n for n, t in enumerate(texts) if t != "bad"]
    assert verdicts == [message.text.upper() for message in kept]


def test_an_error_that_quotes_the_text_is_redacted(caplog):
    Totals().add(judged := isolation(upper_unless_bad)(messages(["bad ann@example.org"]), []))
    (reject,) = judged.rejects
    assert reject.reason == "the model raised Panic: cannot take bad [email]"
    assert reject.reason in caplog.text


def test_a_passing_fault_costs_no_message():
    faults = [MemoryError()] * 3  # the batch, its half, and the first text alone

    def judge(texts):
        if faults:
            raise faults.pop()
        return upper_unless_bad(texts)

    assert isolation(judge)(messages("abcd"), [])[1:3] == (list("ABCD"), [])


def test_a_model_that_fails_on_everything_stops_it_with_nothing_committed(topics, profile, monkeypatch):
    def broken(texts):
        raise RuntimeError("the device is gone")

    topics.send(NORMAL[:30])
    monkeypatch.setattr(profile.encoder, "encode", broken)
    with pytest.raises(ServiceError, match=r"even on a reference text \(RuntimeError: the device is gone\)"):
        Service(Settings(**topics.config("unused")), "scorer", profile).run(Event(), until_idle=0)
    assert (topics.committed(), topics.raw(".dead")) == (0, [])


def test_a_token_that_the_model_lacks_is_a_dead_letter_and_its_batch_goes_on(topics, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(make_model(tmp_path))
    tokenizer.add_tokens(["<coupon>"])  # but nobody resized the embeddings
    tokenizer.save_pretrained(tmp_path)
    profile = layerwatch.fit(tmp_path, REFERENCE, calibration=CALIBRATION, device="cpu")
    mixed = json.dumps([NORMAL[0], "a <coupon>", 7, NORMAL[1]]).encode()
    ids = topics.send([*NORMAL[:20], "my <coupon>", mixed, *NORMAL[20:40]], partition=0)
    Service(Settings(**topics.config("unused")), "all", profile).run(Event(), until_idle=0)

    alone, listed = letters = sorted(topics.read(".dead"), key=lambda letter: letter["id"])
    assert [(letter["id"], letter["cause"]) for letter in letters] == [
        (id, "model_error") for id in ids[20:22]
    ]
    assert "for which the model has no embedding" in alone["reason"]
    assert all(f"items [{item}]" in listed["reason"] for item in (1, 2))
    assert (sum(window["scored"] for window in topics.windows()), topics.committed()) == (42, 42)
