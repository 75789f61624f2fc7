"""Chooses how each linear layer's input and weights are rounded, from what it reads on normal text.

The scales are fixed, so nothing about one message can move another's rounding.
"""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor, nn

Scales: TypeAlias = dict[str, Tensor]
"""By a layer's `weight_key`, three rows with a column for each input: its step, its zero point, and its
usual value. By that key and `_WEIGHT_STEPS`, the step of each output's weights, which older profiles lack."""

_WEIGHT_STEPS = ".weights"
# A few inputs are far larger than the rest. This much of that difference is moved into the weights,
# after SmoothQuant (Xiao et al., 2023).
_SMOOTHING = 0.75
_QUIETEST = 0.5  # of the median input's size: one that was quiet in the sample may not be on other text
_ROWS = 64  # of weights that are rounded at a time, which then stay in the cache


def weight_key(weight: Tensor) -> str:
    """From its values, since transformers renames layers between releases."""
    return hashlib.sha256(weight.detach().contiguous().numpy().data).hexdigest()[:16]


def has_weight_steps(scales: Scales) -> bool:
    return any(key.endswith(_WEIGHT_STEPS) for key in scales)


def round_weights(weight: Tensor, scales: Scales, key: str) -> tuple[Tensor, Tensor, Tensor]:
    """Whole numbers (int16), the step of each output's, and what that rounding takes from its usual value."""
    steps, _, usual = scales[key]
    if (weight_steps := scales.get(key + _WEIGHT_STEPS)) is None:
        weight_steps = (weight.detach() * steps).abs().amax(1).clamp(min=1e-30) / 127
    usual, rounded, lost = (usual / steps).double(), [], []
    for rows, theirs in zip(weight.detach().split(_ROWS), weight_steps[:, None].split(_ROWS), strict=True):
        exact = rows * steps
        whole = (exact / theirs).round()
        rounded.append(whole.short())
        lost.append((exact - whole * theirs).double() @ usual)
    return torch.cat(rounded), weight_steps, torch.cat(lost).float()


def can_overflow(rounded: Tensor) -> bool:
    """x86 without VNNI adds the products of two neighbouring weights in 16 bits, with inputs up to 255."""
    return int(_pair_sums(rounded).max()) * 255 >= 2**15


def _pair_sums(weights: Tensor) -> Tensor:
    return (weights[:, :-1:2] + weights[:, 1::2]).abs()


def _weight_steps(exact: Tensor) -> Tensor:
    """The finest at which no sum `can_overflow`. They are at most twice what single weights would need."""
    return torch.cat([exact.abs(), _pair_sums(exact)], dim=1).amax(1).clamp(min=1e-30) / 127


@dataclass
class _Input:
    """The tokens that one or more layers have read."""

    layers: list[nn.Linear]
    low: Tensor
    high: Tensor
    total: Tensor
    count: int = 0

    def add(self, tokens: Tensor) -> None:
        self.low, self.high = self.low.minimum(tokens.amin(0)), self.high.maximum(tokens.amax(0))
        self.total, self.count = self.total + tokens.sum(0), self.count + len(tokens)

    def scales(self) -> Tensor:
        size = self.high.maximum(-self.low)
        size = size.clamp(min=_QUIETEST * size.median().item() + 1e-6)
        weight = torch.cat([layer.weight for layer in self.layers]).square().mean(0).sqrt()
        weight = weight.clamp(min=0.01 * weight.median().item() + 1e-9)
        smoothing = size**_SMOOTHING / weight ** (1 - _SMOOTHING)
        low, high = (self.low / smoothing).min(), (self.high / smoothing).max()
        step = ((high - low) / 255).clamp(min=1e-9)
        return torch.stack([step * smoothing, (-low / step).round().expand_as(size), self.total / self.count])


@torch.inference_mode()
def observe(network: nn.Module, run: Callable[[], object]) -> Scales:
    """Scales for the layers that read every token while `run` runs. A head reads one, and is left out."""
    inputs: dict[nn.Linear, _Input] = {}
    latest: list[tuple[Tensor, _Input]] = []

    def note(layer: nn.Linear, arguments: tuple[Tensor, ...]) -> None:
        if (states := arguments[0]).dim() != 3:
            return
        shared = latest[0][1] if latest and latest[0][0] is states else None  # as query, key and value do
        if layer not in inputs:
            inputs[layer] = shared or _Input([], *states.new_zeros(3, layer.in_features))
            inputs[layer].layers.append(layer)
        if inputs[layer] is not shared:
            inputs[layer].add(states.flatten(0, 1))
        latest[:] = [(states, inputs[layer])]

    with ExitStack() as hooks:
        for module in network.modules():
            if isinstance(module, nn.Linear):
                hooks.enter_context(module.register_forward_pre_hook(note))
        run()
    scales = {}
    for layer, seen in inputs.items():
        scales[key := weight_key(layer.weight)] = seen.scales()
        scales[key + _WEIGHT_STEPS] = _weight_steps(layer.weight * scales[key][0])
    return scales
