"""A profile: what normal text looks like to one model, and where the threshold lies."""

import hashlib
import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerwatch.detectors.base import Detector, Features
from layerwatch.detectors.conformal import Conformal
from layerwatch.detectors.neighbours import Neighbours
from layerwatch.detectors.registry import new_detector
from layerwatch.errors import InputError
from layerwatch.monitor import profile_folder
from layerwatch.monitor.encoder import Encoder, Fingerprint
from layerwatch.monitor.verdict import Neighbour, Verdict

# A model that overflows on a message has not seen its like, so the message is flagged.
_OVERFLOW_SCORE = 1e6


@dataclass(frozen=True)
class Fit:
    """What was learned from the reference."""

    detector_name: str
    detector: Detector
    neighbours: Neighbours
    examples: list[tuple[str, str | None]]  # text and label of each row that `neighbours` holds
    digests: NDArray[np.uint8]  # (texts, 8): the whole reference, which must never calibrate
    counts: dict[str, int]  # rows: fitted, pairs, standardising, blank, repeated, unsampled; and classes


@dataclass(frozen=True)
class Calibration:
    """Verdicts on normal messages: the threshold, and the baseline that traffic is compared with."""

    false_flag_rate: float
    held_out: bool  # from the reference, for want of unseen text
    tolerance: float  # scores this close count as equal
    counts: dict[str, int]  # rows left out: blank, in_reference
    scores: NDArray[np.float32]
    confidences: NDArray[np.float32]
    predictions: NDArray[np.int32]
    repeats: NDArray[np.bool_]  # the text also stands in an earlier row


_CALIBRATION_ARRAYS = ("scores", "confidences", "predictions", "repeats")


class Profile:
    """A detector and its calibration, bound to the encoder that they were fitted with."""

    def __init__(self, encoder: Encoder, fit: Fit, calibration: Calibration) -> None:
        self.encoder = encoder
        self.fit = fit
        self.calibration = calibration
        self.conformal = Conformal(calibration.scores, calibration.false_flag_rate, calibration.tolerance)

    @cached_property
    def id(self) -> str:
        """Names this profile in records and metrics. Refitting or recalibrating changes it."""
        settings = [
            self.encoder.fingerprint.weights,
            self.fit.detector_name,
            self.calibration.false_flag_rate,
        ]
        return hashlib.sha256(json.dumps(settings).encode() + self.calibration.scores.tobytes()).hexdigest()[
            :12
        ]

    def judge(self, features: Features) -> list[Verdict]:
        """One verdict a row."""
        if not len(features):
            return []
        table = measure(self.encoder, self.fit.detector, features).astype(np.float64)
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
                table[:, 3:].round(3).tolist(),
            )
        )
        if (rows := np.flatnonzero(flagged)).size:
            self._explain([verdicts[row] for row in rows], features[torch.from_numpy(rows)])
        return verdicts

    def _explain(self, verdicts: list[Verdict], features: Features) -> None:
        similarities, rows = self.fit.neighbours.nearest(features)
        embeddings = self.fit.neighbours.embed(features).tolist()
        rounded = similarities.nan_to_num().double().round(decimals=4).tolist()
        for verdict, nearest, close, embedding in zip(
            verdicts, rows.tolist(), rounded, embeddings, strict=True
        ):
            verdict.neighbours = [
                Neighbour._make((*self.fit.examples[r], s)) for r, s in zip(nearest, close, strict=True)
            ]
            verdict.embedding = embedding

    def save(self, folder: str | Path) -> None:
        """Write the profile. A reader sees the folder's old profile or this one, never a mix."""
        encoder, fit, calibration = self.encoder, self.fit, self.calibration
        settings = {
            "id": self.id,
            "model": {
                "source": encoder.source,
                "precision": encoder.precision,
                "max_tokens": encoder.max_tokens,
                "fingerprint": asdict(encoder.fingerprint),
            },
            "detector": fit.detector_name,
            "reference": fit.counts,
            "calibration": {k: v for k, v in vars(calibration).items() if k not in _CALIBRATION_ARRAYS},
        }
        parts: dict[str, Any] = {
            "detector.safetensors": fit.detector.state_dict(),
            "neighbours.safetensors": fit.neighbours.state_dict(),
            "reference.safetensors": {"digests": torch.from_numpy(fit.digests)},
            "reference.json": fit.examples,
            "calibration.safetensors": {
                k: torch.from_numpy(vars(calibration)[k]) for k in _CALIBRATION_ARRAYS
            },
        }
        profile_folder.write(Path(folder), settings, parts)

    @classmethod
    def load(
        cls,
        folder: str | Path,
        *,
        model: str | Path | None = None,
        device: str = "auto",
        token_budget: int | None = None,
    ) -> "Profile":
        """Read a profile and load its model. `model` says where that is, if it has moved."""
        settings, parts = profile_folder.read(Path(folder))
        fitted_with = settings["model"]
        detector = new_detector(settings["detector"]).restore(parts["detector.safetensors"])
        if model is None and (source := Path(fitted_with["source"])).is_absolute() and not source.is_dir():
            raise InputError(
                f"The profile {folder} was fitted with the model in {source}, which is not there. "
                "Say where it is now with --model, or `model` in the config."
            )
        encoder = Encoder(
            model or fitted_with["source"],
            device=device,
            precision=fitted_with["precision"],
            max_tokens=fitted_with["max_tokens"],
            token_budget=token_budget,
        )
        if mismatch := Fingerprint(**fitted_with["fingerprint"]).mismatch(encoder.fingerprint):
            raise InputError(
                f"The model {encoder.source} is not the one that the profile {folder} was fitted with: "
                f"{mismatch}. Fit a new profile, or use the original model."
            )
        fit = Fit(
            settings["detector"],
            detector.to(encoder.device),
            Neighbours().restore(parts["neighbours.safetensors"]).to(encoder.device),
            [(text, label) for text, label in parts["reference.json"]],
            parts["reference.safetensors"]["digests"].numpy(),
            settings["reference"],
        )
        arrays = {name: tensor.numpy() for name, tensor in parts["calibration.safetensors"].items()}
        return cls(encoder, fit, Calibration(**settings["calibration"], **arrays))


def measure(encoder: Encoder, detector: Detector, features: Features) -> NDArray[np.float32]:
    """(n, 3 + L): score, confidence, predicted class and layer scores, in one copy from the device."""
    scores = detector.score(features)
    confidence, predicted = encoder.predict(features)
    columns: list[Tensor] = [_finite(scores.total), confidence.nan_to_num(), predicted.float()]
    return torch.column_stack([*columns, _finite(scores.layers)]).cpu().numpy()


def _finite(scores: Tensor) -> Tensor:
    return scores.nan_to_num(_OVERFLOW_SCORE, _OVERFLOW_SCORE, _OVERFLOW_SCORE)
