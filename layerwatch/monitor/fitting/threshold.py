"""Scores normal texts, whose scores are a profile's threshold and baseline."""

import logging

import numpy as np
from numpy.typing import NDArray

from layerwatch.connectors.files import Row
from layerwatch.detectors.accuracy import AccuracyCurve
from layerwatch.detectors.base import Detector
from layerwatch.errors import InputError
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.fitting import splits
from layerwatch.monitor.fitting.labels import right_outputs
from layerwatch.monitor.profile.calibration import Calibration
from layerwatch.monitor.profile.fitted import digest_table
from layerwatch.monitor.profile.inputs import Progress
from layerwatch.monitor.profile.profile import Measurements, measure
from layerwatch.text import digest

log = logging.getLogger(__name__)

# How far batch-mates can move a score, in standard deviations of normal scores.
_ROUNDING = {"fp32": 1e-3, "bf16": 3e-2, "int8": 1e-3}
_MIN_LABELLED = 50


def set_threshold(
    encoder: Encoder,
    detector: Detector,
    normal: splits.UnseenRows,
    rate: float,
    held_out: bool,
    progress: Progress,
) -> Calibration:
    advance, tables = progress("Calibrating", len(normal.rows)), []
    for features in encoder.stream(normal.texts):
        tables.append(measure(encoder, detector, features))
        advance(len(features))
    scores, confidences, predictions, _ = Measurements.of(np.concatenate(tables))
    first_row: dict[bytes, int] = {}
    repeats = np.array([first_row.setdefault(digest(text), i) != i for i, text in enumerate(normal.texts)])
    counts = {"blank": normal.blank, "in_reference": normal.in_reference}
    if reviewed := normal.confirmed_normal + normal.confirmed_ood:
        counts["reviewed"] = reviewed
        _warn_of_reviewed_rows(normal, rate)
    tolerance = _ROUNDING[encoder.precision] * float(np.subtract(*np.quantile(scores, [0.84, 0.16]))) / 2
    _warn_of_ties(scores[~repeats], rate, tolerance)
    segments = [row.segment for row in normal.rows]
    return Calibration(
        false_flag_rate=rate,
        held_out=held_out,
        tolerance=tolerance,
        counts=counts,
        scores=scores.copy(),  # contiguous, as safetensors needs
        confidences=confidences.copy(),
        predictions=predictions,
        repeats=repeats,
        digests=digest_table(first_row),
        segments=segments if any(segments) else (),
        # Rows held out of the reference may have been trained on, and would flatter the classifier.
        accuracy_curve=None if held_out else _accuracy_curve(encoder, normal.rows, confidences, predictions),
    )


def _accuracy_curve(
    encoder: Encoder, rows: list[Row], confidences: NDArray[np.float32], predictions: NDArray[np.int32]
) -> AccuracyCurve | None:
    if not encoder.single_label or sum(row.label is not None for row in rows) < _MIN_LABELLED:
        return None
    try:
        right = right_outputs(rows, encoder.labels)
    except InputError as error:
        log.warning("The calibration labels go unused, which affects only the accuracy estimate. %s", error)
        return None
    return AccuracyCurve.fit(confidences[list(right)], predictions[list(right)] == list(right.values()))


def _warn_of_reviewed_rows(normal: splits.UnseenRows, rate: float) -> None:
    """At worst, every row that was left out would have lain above the threshold."""
    lost = normal.confirmed_normal / (normal.confirmed_normal + len(normal.rows) + normal.unsampled)
    if lost > rate / 10:
        log.warning(
            "%d calibration rows are left out because reviewers confirmed them as normal. They were the "
            "strangest normal rows, so the threshold may be too low, and flag up to about %.1f%% of normal "
            "messages instead of %g%%. Calibrate on traffic whose flags are not in the feedback.",
            normal.confirmed_normal,
            100 * (lost + (1 - lost) * rate),
            100 * rate,
        )


def _warn_of_ties(distinct_texts: NDArray[np.float32], rate: float, tolerance: float) -> None:
    tied = distinct_texts >= distinct_texts.max() - tolerance
    if tied.sum() > 2 and tied.mean() > rate:
        log.warning(
            "%.0f%% of the calibration texts share the highest score, so this detector may flag nothing at a "
            "false-flag rate of %g. Choose another detector, or a higher rate.",
            100 * tied.mean(),
            rate,
        )
