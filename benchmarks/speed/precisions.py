"""The encoder alone, at each precision."""

from collections.abc import Iterator

import layerwatch
from benchmarks.common import texts
from benchmarks.speed.subjects import Subject
from benchmarks.speed.turns import compared, in_turns


def precisions(subject: Subject, rounds: int) -> Iterator[tuple]:
    yield "precision", "messages/s", "ratio to fp32", "its range", "states differ from fp32's by"
    messages, options = (
        subject.messages("sst2")[:128],
        {"device": "cpu", "int8_from": texts("sst2/train")[:512]},
    )
    encoders = [layerwatch.Encoder(subject.model, precision=p, **options) for p in ("fp32", "bf16", "int8")]
    states = [encoder.encode(messages).mean for encoder in encoders]
    rates = in_turns([encoder.encode for encoder in encoders], messages, rounds)
    for encoder, own, its in zip(encoders, rates, states, strict=True):
        yield (
            encoder.precision,
            *compared(own, rates[0]),
            f"{(its - states[0]).norm() / states[0].norm():.1%}",
        )
