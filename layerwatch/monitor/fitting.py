"""Builds and recalibrates profiles."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from torch import Tensor

from layerwatch.connectors.files import Row
from layerwatch.detectors.base import Detector, Features
from layerwatch.detectors.neighbours import Neighbours
from layerwatch.detectors.registry import new_detector
from layerwatch.errors import InputError
from layerwatch.monitor import splits
from layerwatch.monitor.encoder import Encoder
from layerwatch.monitor.inputs import Progress, Texts, as_rows, no_progress
from layerwatch.monitor.labels import map_labels
from layerwatch.monitor.profile import Calibration, Fit, Profile, measure
from layerwatch.text import digest, joined

log = logging.getLogger(__name__)

_EXAMPLE_CHARS = 300  # of each reference text, kept to be shown as a neighbour
# How far batch-mates can move a score, in standard deviations of normal scores.
_ROUNDING = {"fp32": 1e-3, "bf16": 3e-2}


def fit(
    model: str | Path,
    reference: Texts,
    *,
    labels: Iterable[object] | None = None,
    calibration: Texts | None = None,
    false_flag_rate: float = 0.05,
    detector: str = "fusion",
    device: str = "auto",
    precision: str | None = None,
    max_tokens: int | None = None,
    max_reference: int = splits.MAX_REFERENCE,
    progress: Progress = no_progress,
) -> Profile:
    """Learn what normal text looks like to `model`.

    `reference` is usually the classifier's training text; rows without a label take its prediction.
    `calibration` is normal text that it was not trained on. `precision` defaults to bf16 on CUDA and
    fp32 elsewhere, and `max_tokens` to the model's limit.
    """
    _check_rate(false_flag_rate)
    method = new_detector(detector)
    sample = splits.sample_reference(as_rows(reference, labels), max_reference)
    rows, standardise, held = splits.split_reference(
        sample.rows, false_flag_rate if calibration is None else None
    )
    if calibration is None:
        normal = splits.CalibrationTexts([row.text for row in held])
    else:
        normal = splits.sample_calibration(as_rows(calibration), sample.digests, false_flag_rate)
    finish = progress("Loading the model", 1)
    encoder = Encoder(model, device=device, precision=precision, max_tokens=max_tokens)
    finish(1)
    numbers = map_labels(sample.labels, encoder.labels)

    texts = [row.text for row in rows + standardise]
    encoded = encoder.encode_all(texts, progress("Encoding the reference", len(texts)))
    if not all(part.sum().isfinite() for part in vars(encoded).values()):
        raise InputError(f"The model {encoder.source} gives NaN or infinity at {encoder.precision}.")
    features = encoded[: len(rows)]
    finish = progress("Fitting the detector", 1)
    classes, names = _classes(rows, numbers, encoder, features)
    fitted = Fit(
        detector,
        method.fit(features, classes, encoded[len(rows) :]),
        Neighbours().fit(features),
        [(joined(row.text)[:_EXAMPLE_CHARS], name) for row, name in zip(rows, names, strict=True)],
        np.array([list(key) for key in sorted(sample.digests)], dtype=np.uint8),
        {
            "fitted": len(rows),
            "pairs": sum(isinstance(row.text, tuple) for row in rows),
            "standardising": len(standardise),
            "blank": sample.blank,
            "repeated": sample.repeated,
            "unsampled": len(sample.digests) - len(sample.rows),
            "classes": int(classes.max()) + 1,
        },
    )
    finish(1)
    if calibration is None:
        log.warning(
            "The threshold comes from %d held-out reference rows. If the classifier was trained on them, "
            "they understate false flags, and normal traffic can be flagged several times as often as "
            "stated. Pass --calibration with text that it has not seen, or run `layerwatch calibrate`.",
            len(held),
        )
    calibrated = _calibrate(encoder, method, normal, false_flag_rate, calibration is None, progress)
    return Profile(encoder, fitted, calibrated)


def calibrate(
    profile: Profile, texts: Texts, *, false_flag_rate: float | None = None, progress: Progress = no_progress
) -> Profile:
    """A new profile with the same detector, and a threshold and baseline from these normal texts."""
    rate = profile.calibration.false_flag_rate if false_flag_rate is None else false_flag_rate
    _check_rate(rate)
    normal = splits.sample_calibration(as_rows(texts), {row.tobytes() for row in profile.fit.digests}, rate)
    calibration = _calibrate(profile.encoder, profile.fit.detector, normal, rate, False, progress)
    return Profile(profile.encoder, profile.fit, calibration)


def _check_rate(rate: float) -> None:
    if not 1e-6 <= rate <= 0.5:
        raise InputError(f"The false-flag rate must be a share from 0.000001 to 0.5, not {rate:g}.")


def _classes(
    rows: list[Row], numbers: dict[str, int], encoder: Encoder, features: Features
) -> tuple[Tensor, list[str | None]]:
    """Class ids from 0 with none unused, and each row's class name."""
    _, predicted = encoder.predict(features)
    own = [
        guess if row.label is None else numbers[row.label]
        for row, guess in zip(rows, predicted.tolist(), strict=True)
    ]
    names = [
        encoder.labels[number] if 0 <= number < len(encoder.labels) else row.label
        for row, number in zip(rows, own, strict=True)
    ]
    return predicted.new_tensor(own).unique(return_inverse=True)[1], names


def _calibrate(
    encoder: Encoder,
    detector: Detector,
    normal: splits.CalibrationTexts,
    rate: float,
    held_out: bool,
    progress: Progress,
) -> Calibration:
    advance = progress("Calibrating", len(normal.texts))
    tables = []
    for features in encoder.stream(normal.texts):
        tables.append(measure(encoder, detector, features)[:, :3])
        advance(len(features))
    scores, confidences, predictions = np.concatenate(tables).T
    first_row: dict[bytes, int] = {}
    repeats = [first_row.setdefault(digest(text), i) != i for i, text in enumerate(normal.texts)]
    counts = {"blank": normal.blank, "in_reference": normal.in_reference}
    return Calibration(
        rate,
        held_out,
        _ROUNDING[encoder.precision] * float(np.subtract(*np.quantile(scores, [0.84, 0.16]))) / 2,
        counts,
        scores.copy(),
        confidences.copy(),
        predictions.astype(np.int32),
        np.array(repeats),
    )
