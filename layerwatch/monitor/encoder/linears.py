"""Faster linear layers for a CPU, where they are nine tenths of a forward pass."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from layerwatch.detectors.products import HAS_ONEDNN

_USUAL_TOKENS = 256  # a hint for the layout; any number works


def replace_linears(
    network: nn.Module, convert: Callable[[nn.Linear], nn.Module | None]
) -> list[tuple[nn.Module, str, nn.Linear]]:
    """Returns each layer that was replaced, after its parent and its name there."""
    replaced = []
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if type(layer) is nn.Linear and (new := convert(layer)) is not None:
                setattr(parent, name, new)
                replaced.append((parent, name, layer))
    return replaced


class _Packed(nn.Module):
    """Keeps its weights in oneDNN's layout. torch's default, MKL, lays them out anew at every call."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach(), _USUAL_TOKENS)
        self.bias = layer.bias

    def forward(self, states: Tensor) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise(states, self.weight, self.bias, "none", [], "")
        return result


def pack_linears(network: nn.Module, still_agrees: Callable[[], bool]) -> bool:
    """For float32 on x86. Undone, and False, for a network that reaches into its layers' weights."""
    if not HAS_ONEDNN:
        return False
    replaced = replace_linears(network, _Packed)
    if not (agrees := still_agrees()):
        for parent, name, layer in replaced:
            setattr(parent, name, layer)
    return agrees
