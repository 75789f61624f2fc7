"""Stand-ins that export as ONNX Runtime's own operators. Outside an export they compute nothing."""

from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.onnx.ops import symbolic
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import bidirectional_mask_function, sdpa_mask

from layerwatch.monitor.encoder.int8.runtime import OPSET
from layerwatch.monitor.encoder.int8.scales import Scales, layer_key
from layerwatch.monitor.encoder.linears import replace_linears

_ATTENTION = "layerwatch_onnx"


class _Rounding(nn.Module):
    """Rounds an input to 8 bits. Layers with the same input share one, so that it is rounded once."""

    def __init__(self, steps: Tensor, zero: Tensor) -> None:
        super().__init__()
        self.factors = nn.Buffer(1 / steps)
        self.one = nn.Buffer(torch.tensor(1.0))
        self.zero = nn.Buffer(zero.to(torch.uint8))

    def forward(self, states: Tensor) -> Tensor:
        inputs = states * self.factors, self.one, self.zero
        return symbolic("::QuantizeLinear", inputs, dtype=torch.uint8, shape=states.shape, version=OPSET)


class _Int8Linear(nn.Module):
    """A linear layer with its weights rounded to 8 bits."""

    def __init__(self, layer: nn.Linear, scales: Tensor, rounding: _Rounding, unsigned: bool) -> None:
        super().__init__()
        steps, _, usual = scales
        exact = layer.weight.detach() * steps
        scale = exact.abs().amax(1).clamp(min=1e-30) / 127
        rounded = (exact / scale[:, None]).round()
        # What rounding the weights does to the usual input goes into the bias.
        bias = ((exact - rounded * scale[:, None]).double() @ (usual / steps).double()).float()
        self.rounding = rounding
        kind, zero = (torch.uint8, 128) if unsigned else (torch.int8, 0)
        self.weight = nn.Buffer((rounded + zero).T.to(kind).contiguous())
        self.zero = nn.Buffer(torch.tensor(zero, dtype=kind))
        self.scale = nn.Buffer(scale)
        self.bias = nn.Buffer(bias if layer.bias is None else bias + layer.bias.detach())

    def forward(self, states: Tensor) -> Tensor:
        rounding = self.rounding
        return symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (rounding(states), self.weight, rounding.one, self.scale, rounding.zero, self.zero, self.bias),
            dtype=torch.float32,
            shape=(*states.shape[:-1], len(self.scale)),
            version=1,
        )


def _attention(module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
    """Fused where every token simply attends to every other."""
    causal = options.get("is_causal") or getattr(module, "is_causal", True)
    biased = mask is not None or options.get("position_bias") is not None
    if causal or biased or key.shape[1] != query.shape[1]:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    inputs = [part.transpose(1, 2).flatten(2) for part in (query, key, value)]
    settings = {"num_heads": query.shape[1], "scale": options.get("scaling") or query.shape[3] ** -0.5}
    fused = symbolic(
        "com.microsoft::MultiHeadAttention",
        inputs,
        settings,
        dtype=query.dtype,
        shape=inputs[2].shape,
        version=1,
    )
    return fused.unflatten(2, (query.shape[1], -1)), None


def _mask(**options: Any) -> Any:
    """transformers itself leaves out a mask that hides nothing, but not during an export."""
    hides_nothing = (
        options["mask_function"] is bidirectional_mask_function and options["attention_mask"] is None
    )
    return None if hides_nothing else sdpa_mask(**options)


def install(network: Any, scales: Scales, unsigned: bool) -> int:
    """Put the stand-ins into a network. Returns the number of layers that have become int8.

    `unsigned` weights give the same products more slowly, on a CPU where signed ones overflow.
    """
    roundings: dict[bytes, _Rounding] = {}

    def convert(layer: nn.Linear) -> nn.Module | None:
        if (its := scales.get(layer_key(layer))) is None:
            return None
        rounding = roundings.setdefault(its.numpy().tobytes(), _Rounding(its[0], its[1, 0]))
        return _Int8Linear(layer, its, rounding, unsigned)

    if network.config._attn_implementation == "sdpa":
        transformers.AttentionInterface.register(_ATTENTION, _attention)
        transformers.AttentionMaskInterface.register(_ATTENTION, _mask)
        network.set_attn_implementation(_ATTENTION)
    return len(replace_linears(network, convert))
