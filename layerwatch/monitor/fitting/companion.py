"""A companion in one fit: loads it, says what it gives and costs, or else recommends one."""

import logging
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np

from layerwatch.connectors.hub import must_download
from layerwatch.detectors.companion import Accompanied, companion_would_help
from layerwatch.errors import InputError
from layerwatch.monitor.encoder.checkpoints import is_named_classifier
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.model import load_model
from layerwatch.monitor.profile.fitted import Fit
from layerwatch.monitor.profile.inputs import Progress
from layerwatch.text import Text, clean, joined

log = logging.getLogger(__name__)

ENGLISH = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_SHAPES = {ENGLISH: (6, 384), MULTILINGUAL: (12, 384)}  # blocks, width
# Attention, norms, activations and scoring take about as long as this many more columns in each matrix.
_OVERHEAD_WIDTH = 200  # set by `benchmarks.scoring_cost`, on MiniLM beside DistilBERT
# Common in English, and not in other languages.
_ENGLISH_WORDS = re.compile(
    r"\b(the|and|of|to|is|are|it|you|my|that|this|with|for|what|how|can|not|have|be|at|from|there)\b"
)
_TIMED_CHARS = 5_000


def add_companion(
    encoder: Encoder, source: str | Path, max_tokens: int | None, typical: Sequence[Text], progress: Progress
) -> float:
    """Gives `encoder` that companion, at its own precision. Returns its time as a share of the encoder's."""
    finish = progress(f"{'Downloading' if must_download(source) else 'Loading'} the companion", 1)
    try:
        model = load_model(source, with_head=False)
        companion = Encoder(
            model,
            device=str(encoder.device),
            precision=encoder.precision,
            max_tokens=max_tokens if max_tokens and max_tokens < model.default_tokens else None,
            int8_from=typical,
        )
    except InputError as error:
        raise InputError(f"--companion: {error}") from error
    ours, theirs = (each.fingerprint["output"] for each in (encoder, companion))
    if len(ours) == len(theirs) and np.allclose(ours, theirs, atol=1e-5):
        raise InputError(
            f"The companion {source} has the same layers as the model, so it would add nothing. "
            "Name another model, which should be a sentence encoder, or leave out --companion."
        )
    if is_named_classifier(model.network.config):
        log.warning(
            "The companion %s is a classifier, and is read without its head. Fine-tuning narrows what a "
            "model sees, so a sentence encoder such as %s should serve better.",
            source,
            suitable_companion(typical),
        )
    sizes = accumulate(len(joined(text)) for text in typical)
    timed = typical[: 1 + sum(size <= _TIMED_CHARS for size in sizes)]
    cost = _seconds(companion, timed) / _seconds(encoder, timed)
    encoder.companion = companion
    finish(1)
    return cost


def describe_companion(encoder: Encoder, fit: Fit, cost: float) -> Fit:
    """Notes its weight and cost."""
    assert encoder.companion
    assert isinstance(fit.detector, Accompanied)
    source, share = encoder.companion.source, float(fit.detector.share)
    note = f"{source} gives {share:.0%} of the score, and takes {cost:.0%} of the model's time"
    return replace(fit, companion_note=note)


def recommend_companion(encoder: Encoder, fit: Fit, typical: Sequence[Text]) -> Fit:
    """Notes one that would help, and its cost. A plain encoder is what a companion would be."""
    if not encoder.labels or encoder.extra_passes:
        return fit
    if not companion_would_help(fit.counts["fitted"], fit.counts["classes"]):
        return fit
    name = suitable_companion(typical)
    cost = estimated_cost(name, encoder.layers - 1, encoder.width)
    note = (
        f"none. With few classes or texts, --companion {name} usually finds more out-of-scope text. "
        f"It would take about {cost:.0%} of the model's time"
    )
    return replace(fit, companion_note=note)


def estimated_cost(name: str, blocks: int, width: int) -> float:
    """A recommended companion's time on a CPU, as a share of that of a model with this shape."""
    theirs, ours = (n * d * (d + _OVERHEAD_WIDTH) for n, d in (_SHAPES[name], (blocks, width)))
    return theirs / ours


def suitable_companion(texts: Sequence[Text]) -> str:
    """The English one only if nearly all texts that are long enough to tell seem English."""
    lowered = [joined(text)[:1_000].lower() for text in texts]
    telling = [text for text in lowered if len(clean(text).encode()) >= 35] or lowered
    english = sum(bool(_ENGLISH_WORDS.search(text)) for text in telling)
    return ENGLISH if english >= 0.75 * len(telling) else MULTILINGUAL


def _seconds(encoder: Encoder, texts: Sequence[Text]) -> float:
    """The least of three tries, since the first also warms up."""
    tries = []
    for _ in range(3):
        start = time.perf_counter()
        encoder.encode(texts).lengths.cpu()  # waits for a GPU
        tries.append(time.perf_counter() - start)
    return min(tries)
