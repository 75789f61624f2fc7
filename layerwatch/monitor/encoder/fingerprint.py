"""Tells a model from any other, wherever it is stored. A profile's manifest holds one, so no torch here."""

from typing import TypedDict

import numpy as np


class Fingerprint(TypedDict):
    weights: str  # a digest
    tokenizer: str  # a digest
    labels: list[str]
    output: list[float]  # a few float32 outputs for a fixed text, which show a changed config


def mismatch(one: Fingerprint, other: Fingerprint, rounding: float = 1e-3) -> str | None:
    if one["weights"] != other["weights"]:
        return "its weights differ"
    if one["tokenizer"] != other["tokenizer"]:
        return "its tokenizer differs"
    if one["labels"] != other["labels"]:
        return "its label names differ"
    if not np.allclose(one["output"], other["output"], rtol=rounding, atol=rounding):
        return "the same weights give other outputs, so its config differs"
    return None
