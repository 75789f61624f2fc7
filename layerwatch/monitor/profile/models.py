"""The models that a profile names: how it describes them, and how it finds the same ones again."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from layerwatch.detectors.base import Detector
from layerwatch.errors import InputError
from layerwatch.monitor.encoder.encoder import Encoder, Fingerprint
from layerwatch.monitor.encoder.extra_passes import voters_for
from layerwatch.monitor.encoder.int8.scales import Scales
from layerwatch.monitor.encoder.model import Model, bf16_digest
from layerwatch.monitor.profile import folder as profile_folder

_BF16_ROUNDING = 0.05  # of a model's outputs


def describe(encoder: Encoder) -> dict[str, Any]:
    """Their part of a profile's settings."""
    model = _identity(encoder) | {"precision": encoder.precision, "max_tokens": encoder.max_tokens}
    if encoder.precision == "bf16":  # a live model has no other weights to be known by
        model["bf16_weights"] = bf16_digest(encoder.torch_pass.network)
    return {
        "model": model,
        "members": [_identity(member) for member in encoder.members],
    }


def load(
    folder: str | Path,
    settings: dict[str, Any],
    detector: Detector,
    model: str | Path | Model | None,
    members: Sequence[str | Path],
    device: str,
    token_budget: int | None,
    scales: Scales | None = None,
) -> Encoder:
    """The encoder that was described, with what the detector needs. Refuses a model that differs."""
    fitted_with = settings["model"]
    stored = settings.get("members", [])
    if members and len(members) != len(stored):
        raise InputError(f"The profile {folder} has {len(stored)} ensemble members, not {len(members)}.")
    members = members or [_source(folder, member, "--member, or `members`") for member in stored]
    encoder = Encoder(
        model or _source(folder, fitted_with, "--model, or `model`"),
        device=device,
        precision=fitted_with["precision"],
        max_tokens=fitted_with["max_tokens"],
        token_budget=token_budget,
        int8_from=scales or (),
    )
    is_rounded = isinstance(model, Model) and encoder.precision == "bf16"
    _check_same(folder, fitted_with, encoder, _BF16_ROUNDING if is_rounded else 1e-3)
    encoder.voters = voters_for(settings["detector"], detector, encoder, members)
    for described, member in zip(stored, encoder.members, strict=True):
        _check_same(folder, described, member)
    return encoder


def has_members(folder: Path) -> bool:
    """Whether the stored profile is an ensemble's."""
    return bool(profile_folder.read_manifest(folder).get("members"))


def _source(folder: str | Path, described: dict[str, Any], setting: str) -> str:
    if (source := Path(described["source"])).is_absolute() and not source.is_dir():
        raise InputError(
            f"The profile {folder} was fitted with the model in {source}, which is not there. "
            f"Say where it is now with {setting} in the config."
        )
    return str(described["source"])


def _check_same(
    folder: str | Path, described: dict[str, Any], encoder: Encoder, rounding: float = 1e-3
) -> None:
    if mismatch := Fingerprint(**described["fingerprint"]).mismatch(encoder.fingerprint, rounding):
        raise InputError(
            f"The model {encoder.source} is not the one that the profile {folder} was fitted with: "
            f"{mismatch}. Fit a new profile, or use the original model."
        )


def _identity(encoder: Encoder) -> dict[str, Any]:
    return {"source": encoder.source, "fingerprint": asdict(encoder.fingerprint)}
