"""Faster linear layers for a CPU, where they are nine tenths of a forward pass."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from layerwatch.detectors.products import HAS_ONEDNN, lay_out, linear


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
    """Keeps its weights in oneDNN's layout. torch's default, MKL, lays them out anew at every call.

    bf16 products are summed in float32. So a CPU without bf16, where torch is many times slower at it,
    gets the same sums from a float32 copy.
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        dtype = layer.weight.dtype if torch.cpu._is_avx512_bf16_supported() else torch.float32
        self.weight = layer.weight.new_empty(0)  # T5 reads its type
        self._laid_out = lay_out(layer.weight.to(dtype))
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, states: Tensor) -> Tensor:
        return linear(states.to(self._laid_out.dtype), self._laid_out, self.bias).to(states.dtype)


def pack_linears(network: nn.Module, still_agrees: Callable[[], bool]) -> bool:
    """For x86. Undone, and False, for a network that reaches into its layers' weights."""
    if not HAS_ONEDNN:
        return False
    replaced = replace_linears(network, _Packed)
    if not (agrees := still_agrees()):
        for parent, name, layer in replaced:
            setattr(parent, name, layer)
    return agrees
