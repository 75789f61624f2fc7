"""Scores normal texts, whose scores are a profile's threshold and baseline."""

import logging

import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.base import Detector
from layerwatch.monitor import splits
from layerwatch.monitor.encoder import Encoder
from layerwatch.monitor.inputs import Progress
from layerwatch.monitor.profile import Calibration, digest_table, measure
from layerwatch.text import digest

log = logging.getLogger(__name__)

# How far batch-mates can move a score, in standard deviations of normal scores.
_ROUNDING = {"fp32": 1e-3, "bf16": 3e-2}


def set_threshold(
    encoder: Encoder,
    detector: Detector,
    normal: splits.CalibrationTexts,
    rate: float,
    held_out: bool,
    progress: Progress,
) -> Calibration:
    advance = progress("Calibrating", len(normal.rows))
    tables = []
    for features in encoder.stream(normal.texts):
        tables.append(measure(encoder, detector, features)[:, :3])
        advance(len(features))
    scores, confidences, predictions = np.concatenate(tables).T
    first_row: dict[bytes, int] = {}
    repeats = np.array([first_row.setdefault(digest(text), i) != i for i, text in enumerate(normal.texts)])
    counts = {"blank": normal.blank, "in_reference": normal.in_reference}
    tolerance = _ROUNDING[encoder.precision] * float(np.subtract(*np.quantile(scores, [0.84, 0.16]))) / 2
    _warn_of_ties(scores[~repeats], rate, tolerance)
    return Calibration(
        rate,
        held_out,
        tolerance,
        counts,
        scores.copy(),
        confidences.copy(),
        predictions.astype(np.int32),
        repeats,
        digest_table(first_row),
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
