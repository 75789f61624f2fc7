"""Builds and recalibrates profiles."""

import logging
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from torch import Tensor

from layerwatch.connectors.files import Row
from layerwatch.connectors.hub import must_download
from layerwatch.detectors import DEFAULT_DETECTOR
from layerwatch.detectors.base import Adaptable, Detector, Features, Streaming, Supervised
from layerwatch.detectors.neighbours import Neighbours
from layerwatch.detectors.registry import new_detector
from layerwatch.errors import InputError
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.extra_passes import check_members, voters_for
from layerwatch.monitor.fitting import splits
from layerwatch.monitor.fitting.apply_feedback import Revision
from layerwatch.monitor.fitting.feedback import Feedback
from layerwatch.monitor.fitting.labels import map_labels
from layerwatch.monitor.fitting.reference import class_ids, class_numbers, encode_rows, stream_rows
from layerwatch.monitor.fitting.supervised_tuning import plan_lesson
from layerwatch.monitor.fitting.threshold import set_threshold
from layerwatch.monitor.profile.fitted import Fit, digest_set, digest_table
from layerwatch.monitor.profile.inputs import Progress, Texts, as_rows, no_progress
from layerwatch.monitor.profile.profile import EXAMPLE_CHARS, Profile
from layerwatch.text import Text, joined

log = logging.getLogger(__name__)

_MAX_NEIGHBOURS = 10_000  # reference texts that a flag is compared with
_INT8_ROWS = 1_000  # at most, to set its scales on and again to compare it with fp32
_COMPARED_CHARS = 250_000  # fewer rows will do if they are long


def fit(
    model: str | Path,
    reference: Texts,
    *,
    labels: Iterable[object] | None = None,
    calibration: Texts | None = None,
    calibration_labels: Iterable[object] | None = None,
    false_flag_rate: float = 0.05,
    detector: str = DEFAULT_DETECTOR,
    members: Sequence[str | Path] = (),
    ood_examples: Texts | None = None,
    feedback: Feedback | None = None,
    device: str = "auto",
    precision: str | None = None,
    max_tokens: int | None = None,
    max_reference: int | None = None,
    progress: Progress = no_progress,
) -> Profile:
    """Learn what normal text looks like to `model`.

    `reference` is usually the classifier's training text; rows without a label take its prediction.
    `calibration` is normal text that it was not trained on; a detector that learns from the
    classifier's errors takes half of it, with labels. `members` are the other models of an ensemble.
    `feedback` adds its normal texts to the reference and weights the layers by its OOD ones.
    `precision` may be int8, and defaults to bf16 on CUDA and fp32 elsewhere. `max_tokens` defaults
    to the model's limit.
    """
    _check_rate(false_flag_rate)
    if calibration is None and calibration_labels is not None:
        raise InputError("There are calibration labels, but no calibration texts.")
    method = new_detector(detector)
    check_members(detector, method, members)
    if max_reference is None:
        max_reference = splits.MAX_STREAMED if isinstance(method, Streaming) else splits.MAX_REFERENCE
    revision = Revision(feedback, detector, progress)
    sample = splits.sample_reference(revision.sift(as_rows(reference, labels)), max_reference)
    rows, standardise, held = splits.split_reference(
        sample.rows, false_flag_rate if calibration is None else None, isinstance(method, Supervised)
    )
    if calibration is None:
        normal = splits.CalibrationTexts(held)
    else:
        unseen = as_rows(calibration, calibration_labels)
        normal = splits.sample_calibration(unseen, sample.digests, false_flag_rate, revision.reviewed)
    known = sample.digests | revision.reviewed.normal
    lesson, normal = plan_lesson(detector, method, normal, ood_examples, known, false_flag_rate)

    finish = progress("Downloading the model" if must_download(model) else "Loading the model", 1)
    usual = [row.text for row in rows[:_INT8_ROWS]]
    encoder = Encoder(model, device=device, precision=precision, max_tokens=max_tokens, int8_from=usual)
    encoder.voters = voters_for(detector, method, encoder, members)
    method.check(encoder.encode([rows[0].text]))
    finish(1)
    confirmed, numbers = revision.labelled(encoder, map_labels(sample.labels, encoder.labels))
    rows = confirmed + rows
    if lesson:
        lesson.labels(encoder)  # refuses wrong ones before the reference is encoded

    agreement = _label_agreement(encoder, normal.texts, progress)

    advance = progress("Encoding the reference", len(rows) + len(standardise))
    with encoder.without_votes():
        held_out = encode_rows(encoder, standardise, advance)
        neighbours, examples, classes = _learn(
            method, encoder, rows, revision, numbers, held_out, advance, progress
        )
    if lesson:
        lesson.teach(encoder, progress)
    fitted = Fit(
        detector,
        method,
        neighbours,
        examples,
        digest_table(known | revision.reviewed.ood | (lesson.spent if lesson else set())),
        {
            "fitted": len(rows),
            "pairs": sum(isinstance(row.text, tuple) for row in rows),
            "standardising": len(standardise),
            "blank": sample.blank,
            "repeated": sample.repeated,
            "unsampled": len(sample.digests) - len(sample.rows),
            "classes": classes,
            **({"tuning": len(lesson.rows)} if lesson else {}),
        },
        agreement,
        revision.reviewed,
        revision.counts,
    )
    if calibration is None:
        log.warning(
            "The threshold comes from %d held-out reference rows. If the classifier was trained on them, "
            "they understate false flags, and normal traffic can be flagged several times as often as "
            "stated. Pass --calibration with text that it has not seen, or run `layerwatch calibrate`.",
            len(normal.rows),
        )
    calibrated = set_threshold(encoder, method, normal, false_flag_rate, calibration is None, progress)
    return Profile(encoder, fitted, calibrated)


def calibrate(
    profile: Profile, texts: Texts, *, false_flag_rate: float | None = None, progress: Progress = no_progress
) -> Profile:
    """A new profile with the same detector, and a threshold and baseline from these normal texts.

    Rows with labels also calibrate the accuracy estimate.
    """
    rate = profile.calibration.false_flag_rate if false_flag_rate is None else false_flag_rate
    _check_rate(rate)
    normal = splits.sample_calibration(
        as_rows(texts), digest_set(profile.fit.digests), rate, profile.fit.reviewed
    )
    calibration = set_threshold(profile.encoder, profile.fit.detector, normal, rate, False, progress)
    curve = calibration.accuracy_curve or profile.calibration.accuracy_curve  # the classifier is the same
    return Profile(profile.encoder, profile.fit, replace(calibration, accuracy_curve=curve))


def _label_agreement(encoder: Encoder, texts: list[Text], progress: Progress) -> tuple[int, int] | None:
    if encoder.precision != "int8" or len(encoder.labels) < 2:
        return None
    texts = random.Random(0).sample(texts, min(len(texts), _INT8_ROWS))
    sizes = accumulate(min(len(joined(text)), 2_000) for text in texts)
    texts = texts[: sum(size <= _COMPARED_CHARS for size in sizes)]
    advance = progress("Comparing int8 with fp32", 2 * len(texts))
    original = Encoder(encoder.source, device="cpu", precision="fp32", max_tokens=encoder.max_tokens)
    with encoder.without_votes():
        ours, theirs = (one.predict(one.encode_all(texts, advance))[1] for one in (encoder, original))
    same = int((ours == theirs).sum())
    if same < 0.97 * len(texts):
        log.warning(
            "int8 changes %d of %d predictions, so it suits this model poorly.", len(texts) - same, len(texts)
        )
    return same, len(texts)


def _check_rate(rate: float) -> None:
    if not 1e-6 <= rate <= 0.5:
        raise InputError(f"The false-flag rate must be a share from 0.000001 to 0.5, not {rate:g}.")


def _learn(
    method: Detector,
    encoder: Encoder,
    rows: list[Row],
    revision: Revision,
    numbers: dict[str, int],
    held_out: Features,
    advance: Callable[[int], None],
    progress: Progress,
) -> tuple[Neighbours, list[tuple[str, str | None]], int]:
    """Fit the detector. Returns the neighbours, their texts and labels, and the number of classes.

    `rows` begin with the confirmed normal ones, which come on top of each limit and so push no other out.
    """
    confirmed = len(revision.reviewed.normal)
    shown = confirmed + _MAX_NEIGHBOURS
    if isinstance(method, Adaptable):
        method.reserve(confirmed)
    kept = rows[:shown] if isinstance(method, Streaming) else rows
    features = encode_rows(encoder, kept, advance)
    own = class_numbers(kept, numbers, encoder, features)
    classes = set(own.tolist())

    def chunks() -> Iterator[tuple[Features, Tensor]]:
        yield features, own + 1  # a row with no label and no prediction has the number -1
        for chunk, its in stream_rows(encoder, rows[len(kept) :], numbers, advance):
            classes.update(its.tolist())
            yield chunk, its + 1

    if isinstance(method, Streaming):
        method.fit_stream(chunks(), held_out)
    else:
        finish = progress("Fitting the detector", 1)
        method.fit(features, class_ids(own), held_out)
        finish(1)
    revision.weigh(method, encoder, features, own, held_out)
    examples = [
        (joined(row.text)[:EXAMPLE_CHARS], encoder.labels[n] if 0 <= n < len(encoder.labels) else row.label)
        for row, n in zip(kept[:shown], own.tolist(), strict=False)
    ]
    return Neighbours().fit(features[:shown]), examples, len(classes)
