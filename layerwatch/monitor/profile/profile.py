"""A profile: what normal text looks like to one model, and where the threshold lies."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerwatch.detectors.accuracy import AccuracyCurve
from layerwatch.detectors.base import Adaptable, Detector, Features
from layerwatch.detectors.conformal import Conformal
from layerwatch.detectors.neighbours import NEIGHBOURS, Neighbours
from layerwatch.detectors.registry import new_detector
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.model import Model
from layerwatch.monitor.profile import folder as profile_folder
from layerwatch.monitor.profile import models as profile_models
from layerwatch.monitor.profile.calibration import Calibration
from layerwatch.monitor.profile.digests import Reviewed, digest_set, digest_table
from layerwatch.monitor.profile.verdict import Neighbour, Verdict

EXAMPLE_CHARS = 300  # of each reference text, kept to be shown as a neighbour
# A model that overflows on a message has not seen its like, so the message is flagged.
_OVERFLOW_SCORE = 1e6


@dataclass(frozen=True)
class Fit:
    """What was learned from the reference."""

    detector_name: str
    detector: Detector
    neighbours: Neighbours
    examples: list[tuple[str, str | None]]  # text and label of each row that `neighbours` holds
    digests: NDArray[np.uint8]  # of all that it learned from or that was reviewed, which must never calibrate
    counts: dict[str, int]  # rows: fitted, pairs, standardising, blank, repeated, unsampled, tuning; classes
    label_agreement: tuple[int, int] | None = None  # at int8: texts labelled as at fp32, of those tried
    reviewed: Reviewed = field(default_factory=Reviewed)
    feedback: dict[str, int] = field(default_factory=dict)  # texts; see `Revision.counts`

    @property
    def expects_pairs(self) -> bool:
        return 2 * self.counts["pairs"] > self.counts["fitted"]

    @property
    def weighted(self) -> bool:
        return isinstance(self.detector, Adaptable) and self.detector.weighted


_CALIBRATION_SETTINGS = ("false_flag_rate", "held_out", "tolerance", "counts")
_CALIBRATION_ARRAYS = ("scores", "confidences", "predictions", "repeats")


class Profile:
    """A detector and its calibration, bound to the encoder that they were fitted with."""

    def __init__(self, encoder: Encoder, fit: Fit, calibration: Calibration) -> None:
        self.encoder = encoder
        self.fit = fit
        self.calibration = calibration
        self.conformal = Conformal(calibration.scores, calibration.false_flag_rate, calibration.tolerance)
        # A GPU finds every row's neighbours, so that it need not wait to hear which rows are flagged.
        self.explains_all = encoder.device.type != "cpu"

    @cached_property
    def id(self) -> str:
        """Names this profile in records and metrics. Refitting or recalibrating changes it."""
        calibration = self.calibration
        settings: list[object] = [
            self.encoder.fingerprint.weights,
            self.fit.detector_name,
            calibration.false_flag_rate,
        ]
        if calibration.segments or calibration.accuracy_curve:
            settings += [list(calibration.segments), repr(calibration.accuracy_curve)]
        return hashlib.sha256(json.dumps(settings).encode() + calibration.scores.tobytes()).hexdigest()[:12]

    def judge(self, features: Features) -> list[Verdict]:
        """One verdict a row."""
        if not len(features):
            return []
        columns = _columns(self.encoder, self.fit.detector, features)
        width = columns.shape[1]
        if self.explains_all:
            columns = torch.cat([columns, self._whereabouts(features)], dim=1)
        table = columns.cpu().numpy().astype(np.float64)
        p_values = self.conformal.p_values(table[:, 0])
        flagged = p_values <= self.conformal.false_flag_rate
        labels, nothing = self.encoder.labels, [None] * len(table)
        verdicts = list(
            map(
                Verdict,
                table[:, 0].round(6).tolist(),
                p_values.tolist(),
                flagged.tolist(),
                [labels[i] for i in table[:, 2].astype(int).tolist()] if labels else nothing,
                table[:, 1].round(6).tolist() if labels else nothing,
                table[:, 3:width].round(3).tolist(),
            )
        )
        if (rows := np.flatnonzero(flagged)).size:
            if self.explains_all:
                found = table[rows, width:]
            else:
                found = self._whereabouts(features[torch.from_numpy(rows)]).cpu().double().numpy()
            self._explain([verdicts[row] for row in rows], found)
        return verdicts

    def probe(self) -> None:
        """Raises whatever keeps the model from scoring a text of the reference."""
        self.judge(self.encoder.encode([self.fit.examples[0][0]]))

    def _whereabouts(self, features: Features) -> Tensor:
        """For each row: its neighbours' similarities, their row numbers, and its small embedding."""
        similarities, rows = self.fit.neighbours.nearest(features)
        return torch.cat([similarities.nan_to_num(), rows, self.fit.neighbours.embed(features)], dim=1)

    def _explain(self, verdicts: list[Verdict], whereabouts: NDArray[np.float64]) -> None:
        similarities = whereabouts[:, :NEIGHBOURS].round(4).tolist()
        for verdict, close, rest in zip(
            verdicts, similarities, whereabouts[:, NEIGHBOURS:].astype(int).tolist(), strict=True
        ):
            verdict.neighbours = [
                Neighbour._make((*self.fit.examples[r], s))
                for r, s in zip(rest[:NEIGHBOURS], close, strict=True)
            ]
            verdict.embedding = rest[NEIGHBOURS:]

    def save(self, folder: str | Path) -> None:
        """Write the profile. A reader sees the folder's old profile or this one, never a mix."""
        encoder, fit, calibration = self.encoder, self.fit, self.calibration
        settings = {
            "format": profile_folder.WEIGHTED_FORMAT if fit.weighted else profile_folder.FORMAT,
            "id": self.id,
            **profile_models.describe(encoder),
            "detector": fit.detector_name,
            "reference": fit.counts,
            **({"label_agreement": fit.label_agreement} if fit.label_agreement else {}),
            **({"feedback": fit.feedback} if fit.feedback else {}),
            "calibration": {k: vars(calibration)[k] for k in _CALIBRATION_SETTINGS},
        }
        parts: dict[str, Any] = {
            "detector.safetensors": fit.detector.state_dict(),
            "neighbours.safetensors": fit.neighbours.state_dict(),
            "reference.safetensors": {
                "digests": torch.from_numpy(fit.digests),
                "calibration": torch.from_numpy(calibration.digests),
            },
            "reference.json": fit.examples,
            "calibration.safetensors": {
                k: torch.from_numpy(vars(calibration)[k]) for k in _CALIBRATION_ARRAYS
            },
            "baseline.json": {
                "segments": calibration.segments,
                "accuracy_curve": calibration.accuracy_curve and vars(calibration.accuracy_curve),
            },
        }
        if fit.feedback:
            parts["reviewed.safetensors"] = {
                kind: torch.from_numpy(digest_table(digests)) for kind, digests in vars(fit.reviewed).items()
            }
        if encoder.scales:
            parts["scales.safetensors"] = encoder.scales
        profile_folder.write(Path(folder), settings, parts)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        model: str | Path | Model | None = None,
        members: Sequence[str | Path] = (),
        device: str = "auto",
        token_budget: int | None = None,
    ) -> "Profile":
        """Read a profile and load its model. `model` and `members` say where any that moved are now."""
        settings, parts = profile_folder.read(Path(folder))
        detector = new_detector(settings["detector"]).restore(parts["detector.safetensors"])
        encoder = profile_models.load(
            folder, settings, detector, model, members, device, token_budget, parts.get("scales.safetensors")
        )
        reviewed = parts.get("reviewed.safetensors", {})
        fit = Fit(
            settings["detector"],
            detector.to(encoder.device),
            Neighbours().restore(parts["neighbours.safetensors"]).to(encoder.device),
            [(text, label) for text, label in parts["reference.json"]],
            parts["reference.safetensors"]["digests"].numpy(),
            settings["reference"],
            tuple(settings.get("label_agreement", ())) or None,
            Reviewed(**{kind: frozenset(digest_set(table.numpy())) for kind, table in reviewed.items()}),
            settings.get("feedback", {}),
        )
        arrays = {name: tensor.numpy() for name, tensor in parts["calibration.safetensors"].items()}
        if (digests := parts["reference.safetensors"].get("calibration")) is not None:
            arrays["digests"] = digests.numpy()
        baseline = parts.get("baseline.json", {})  # a profile may lack it
        if curve := baseline.get("accuracy_curve"):
            baseline["accuracy_curve"] = AccuracyCurve(**curve)
        return cls(encoder, fit, Calibration(**settings["calibration"], **arrays, **baseline))


def measure(encoder: Encoder, detector: Detector, features: Features) -> NDArray[np.float32]:
    """(n, 3 + L): score, confidence, predicted class and layer scores, in one copy from the device."""
    return _columns(encoder, detector, features).cpu().numpy()


def _columns(encoder: Encoder, detector: Detector, features: Features) -> Tensor:
    scores = detector.score(features)
    confidence, predicted = encoder.predict(features)
    columns: list[Tensor] = [finite(scores.total), confidence.nan_to_num(), predicted.float()]
    return torch.column_stack([*columns, finite(scores.layers)])


def finite(scores: Tensor) -> Tensor:
    return scores.nan_to_num(_OVERFLOW_SCORE, _OVERFLOW_SCORE, _OVERFLOW_SCORE)
