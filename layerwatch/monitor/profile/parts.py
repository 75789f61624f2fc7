"""Which of a profile's values go into its manifest and into each of its files, and back."""

from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from layerwatch.detectors.accuracy import AccuracyCurve
from layerwatch.detectors.neighbours import Neighbours
from layerwatch.detectors.registry import new_detector
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.int8.scales import has_weight_steps
from layerwatch.monitor.heads import AnyHead
from layerwatch.monitor.heads.stored import is_plain, recovered_answers, to_head
from layerwatch.monitor.profile.calibration import Calibration, ScoredRows, answer_columns
from layerwatch.monitor.profile.fitted import Fit, Reviewed, digest_set, digest_table
from layerwatch.monitor.profile.folder import (
    COMPANION_FORMAT,
    FORMAT,
    HEAD_FORMAT,
    TRAFFIC_FORMAT,
    WEIGHT_STEPS_FORMAT,
    WEIGHTED_FORMAT,
    Manifest,
    StoredEncoder,
)

SCALES = "scales.safetensors"  # of an int8 encoder
COMPANION_SCALES = "companionscales.safetensors"
UNPICKLED = "unpickled.safetensors"  # of a SetFit head
_CROSS_FITTED = "crossfitted.safetensors"
_CONFIRMED = "confirmed.safetensors"
_CALIBRATION_ARRAYS = ("scores", "confidences", "predictions", "repeats")
_BASELINE_ROWS = ("traffic", "earlier")


def to_manifest(profile_id: str, encoder: Encoder, fit: Fit, calibration: Calibration) -> Manifest:
    manifest: Manifest = {
        "format": _format(encoder, fit, calibration),
        "id": profile_id,
        "model": _stored(encoder),
        "members": [
            {"source": each.source, "revision": each.revision, "fingerprint": each.fingerprint}
            for each in encoder.members
        ],
        "head": msgspec.to_builtins(calibration.usual.head or encoder.head),
        "detector": fit.detector_name,
        "reference": fit.counts,
        "calibration": {
            "false_flag_rate": calibration.false_flag_rate,
            "held_out": calibration.held_out,
            "tolerance": calibration.tolerance,
            "counts": calibration.counts,
        },
        "files": {},  # known once they are written
    }
    if encoder.precision == "bf16":
        manifest["model"]["bf16_weights"] = encoder.bf16_weights
        manifest["model"]["round_buffers"] = encoder.round_buffers
    if encoder.companion:
        manifest["companion"] = _stored(encoder.companion)
    if fit.label_agreement:
        manifest["label_agreement"] = list(fit.label_agreement)
    if fit.feedback:
        manifest["feedback"] = fit.feedback
    return manifest


def _stored(encoder: Encoder) -> StoredEncoder:
    return {
        "source": encoder.source,
        "revision": encoder.revision,
        "fingerprint": encoder.fingerprint,
        "precision": encoder.precision,
        "max_tokens": encoder.max_tokens,
    }


def _format(encoder: Encoder, fit: Fit, calibration: Calibration) -> int:
    """The oldest that holds it all."""
    if has_weight_steps(encoder.scales):
        return WEIGHT_STEPS_FORMAT
    if encoder.companion:
        return COMPANION_FORMAT
    every = (calibration, calibration.traffic, calibration.earlier)
    if encoder.unpickled or any(rows and (rows.head or rows.served) for rows in every):
        return HEAD_FORMAT
    if calibration.traffic or calibration.earlier:
        return TRAFFIC_FORMAT
    return WEIGHTED_FORMAT if fit.weighted else FORMAT


def _described(rows: Calibration | ScoredRows) -> dict[str, Any]:
    """What is not an array."""
    head = {"head": msgspec.to_builtins(rows.head)} if rows.head else {}
    return {"segments": rows.segments} | head | ({"served": True} if rows.served else {})


def to_parts(encoder: Encoder, fit: Fit, calibration: Calibration) -> dict[str, Any]:
    curve = calibration.accuracy_curve
    parts: dict[str, Any] = {
        "detector.safetensors": fit.detector.state_dict(),
        "neighbours.safetensors": fit.neighbours.state_dict(),
        "reference.safetensors": {"digests": fit.digests, "calibration": calibration.digests},
        "reference.json": fit.examples,
        "calibration.safetensors": {name: getattr(calibration, name) for name in _CALIBRATION_ARRAYS},
        "baseline.json": _described(calibration) | {"accuracy_curve": curve and asdict(curve)},
    }
    for kind in _BASELINE_ROWS:
        if rows := getattr(calibration, kind):
            parts[f"{kind}.safetensors"] = {name: getattr(rows, name) for name in _CALIBRATION_ARRAYS}
            parts[f"{kind}.json"] = _described(rows)
    if fit.feedback:
        normal, ood = digest_table(fit.reviewed.normal), digest_table(fit.reviewed.ood)
        parts["reviewed.safetensors"] = {"normal": normal, "ood": ood}
    if fit.reviewed.held_out_scores or fit.reviewed.sampled:
        sampled = digest_table(fit.reviewed.sampled)
        parts[_CONFIRMED] = _score_table(fit.reviewed.held_out_scores) | {"sampled": sampled}
    if fit.cross_fitted:
        parts[_CROSS_FITTED] = _score_table(fit.cross_fitted)
    if encoder.scales:
        parts[SCALES] = encoder.scales
    if encoder.companion and encoder.companion.scales:
        parts[COMPANION_SCALES] = encoder.companion.scales
    if encoder.unpickled:
        parts[UNPICKLED] = encoder.unpickled
    return parts


def to_fit(manifest: Manifest, parts: dict[str, Any]) -> Fit:
    agreement = manifest.get("label_agreement")
    return Fit(
        detector_name=manifest["detector"],
        detector=new_detector(manifest["detector"]).restore(parts["detector.safetensors"]),
        neighbours=Neighbours().restore(parts["neighbours.safetensors"]),
        examples=[(text, label) for text, label in parts["reference.json"]],
        digests=parts["reference.safetensors"]["digests"].numpy(),
        counts=manifest["reference"],
        label_agreement=(agreement[0], agreement[1]) if agreement else None,
        reviewed=_reviewed(parts),
        feedback=manifest.get("feedback", {}),
        cross_fitted=_scores_by_digest(**_arrays(parts[_CROSS_FITTED])) if _CROSS_FITTED in parts else {},
    )


def to_calibration(manifest: Manifest, parts: dict[str, Any], head: AnyHead) -> Calibration:
    """A profile of format 1 may lack the calibration's digests and `baseline.json`."""
    arrays = _arrays(parts["calibration.safetensors"])
    if (digests := parts["reference.safetensors"].get("calibration")) is not None:
        arrays["digests"] = digests.numpy()
    baseline = dict(parts.get("baseline.json", {}))
    if curve := baseline.get("accuracy_curve"):
        baseline["accuracy_curve"] = AccuracyCurve(**curve)
    for kind in _BASELINE_ROWS:
        if tensors := parts.get(f"{kind}.safetensors"):
            baseline[kind] = ScoredRows(**_with_head(_arrays(tensors) | parts[f"{kind}.json"], head))
    return Calibration(**manifest["calibration"], **_with_head(arrays | baseline, head))


def _with_head(rows: dict[str, Any], head: AnyHead) -> dict[str, Any]:
    """Before format 4, rows were stored as a softmax's, whatever the head."""
    if "head" in rows or "served" in rows or is_plain(head):
        return rows | {"head": to_head(rows.get("head"))}
    return rows | answer_columns(head, recovered_answers(head, rows["predictions"], rows["confidences"]))


def _reviewed(parts: dict[str, Any]) -> Reviewed:
    """A profile may lack either file."""
    tables = _arrays(parts.get("reviewed.safetensors", {}) | parts.get(_CONFIRMED, {}))
    scores = _scores_by_digest(tables.pop("digests"), tables.pop("scores")) if _CONFIRMED in parts else {}
    return Reviewed(**{kind: digest_set(table) for kind, table in tables.items()}, held_out_scores=scores)


def _score_table(scores: dict[bytes, float]) -> dict[str, NDArray[Any]]:
    ordered = np.array([score for _, score in sorted(scores.items())], np.float32)
    return {"digests": digest_table(scores), "scores": ordered}


def _scores_by_digest(digests: NDArray[np.uint8], scores: NDArray[np.float32]) -> dict[bytes, float]:
    return {key.tobytes(): float(score) for key, score in zip(digests, scores, strict=True)}


def _arrays(tensors: dict[str, Any]) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
