"""Runs texts of any lengths through a network's blocks as one matrix of tokens, with no padding.

All of a transformer's block but its attention reads one token at a time. So the padding is taken out
before the first block and put back after the last, and attention is told where each text lies.
The embeddings and the head see an ordinary batch.
"""

from contextlib import ExitStack
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import wrap_torch_function
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function, sdpa_mask

from layerwatch.detectors.base import Features
from layerwatch.monitor.encoder.devices import upload
from layerwatch.monitor.encoder.pooling import PooledPass, are_close

_ATTENTION = "layerwatch_packed"


class Pack:
    """Where each text's tokens lie in one pass, and what has been pooled of them so far."""

    def __init__(self, lengths: NDArray[np.int64], causal: bool, device: torch.device) -> None:
        self.lengths, self.width = lengths, int(lengths.max())
        self._bounds = bounds = np.concatenate([[0], lengths.cumsum()])
        positions = np.arange(self.width)
        tables = (
            np.flatnonzero(positions < lengths[:, None]),
            (bounds[:-1, None] + np.minimum(positions, lengths[:, None] - 1)).ravel(),
            bounds[1:] - 1 if causal else bounds[:-1],
            np.arange(bounds[-1]),
            bounds,
        )
        joined = upload(np.concatenate(tables), device).split([len(table) for table in tables])
        self._from_padded, self._to_padded, self._at, self._every, self.bounds = joined
        self._sums: list[Tensor] = []
        self._firsts: list[Tensor] = []

    @cached_property
    def runs(self) -> NDArray[np.int64]:
        """(n, 4), for each run of texts with the same length: its start, its end, its texts, that length."""
        firsts = np.flatnonzero(np.diff(self.lengths, prepend=0))
        ends = np.append(firsts[1:], len(self.lengths))
        return np.column_stack(
            [self._bounds[firsts], self._bounds[ends], ends - firsts, self.lengths[firsts]]
        )

    def packed(self, padded: Tensor) -> Tensor:
        """(rows or 1, width, d) -> (1, tokens, d)"""
        every = padded.expand(len(self.lengths), self.width, -1).flatten(0, 1)
        return every.index_select(0, self._from_padded)[None]

    def padded(self, packed: Tensor) -> Tensor:
        """(1, tokens, d) -> (rows, width, d). A text's last token stands in for its padding."""
        return packed[0].index_select(0, self._to_padded).view(len(self.lengths), self.width, -1)

    def pool(self, packed: Tensor) -> None:
        states = packed[0].float()
        # It adds a text's tokens one after another, so the sum is the same wherever the text lies.
        self._sums.append(nn.functional.embedding_bag(self._every, states, self.bounds[:-1], mode="sum"))
        self._firsts.append(states.index_select(0, self._at))

    def features(self, logits: Tensor | None) -> Features:
        lengths = self.bounds.diff().float()
        mean = torch.stack(self._sums, dim=1) / lengths[:, None, None]
        logits = mean.new_empty(len(mean), 0) if logits is None else logits.float()
        return Features(mean, torch.stack(self._firsts, dim=1), logits, lengths)


PACK: ContextVar[Pack | None] = ContextVar("pack", default=None)  # of the pass that this thread is running


class PackedPass:
    """Gives what the `PooledPass` gives, and threads may share it. It comes from `try_packing`."""

    def __init__(self, plain: PooledPass) -> None:
        self._plain = plain

    def __call__(self, batch: Tensor, lengths: NDArray[np.int64]) -> Features:
        """`batch` is padded as for a `PooledPass`. It is fastest with texts of one length side by side."""
        plain = self._plain
        before = PACK.set(pack := Pack(lengths, plain.causal, batch.device))
        try:
            with torch.inference_mode():
                return pack.features(plain.logits(plain.output(batch), batch[1]))
        finally:
            PACK.reset(before)


def try_packing(plain: PooledPass, probe: Tensor, lengths: NDArray[np.int64]) -> PackedPass | None:
    """None, with the network as it was, unless a packed pass gives what `plain` does for `probe`.

    That rules out a network whose blocks mix tokens, or read their positions, in a way of their own.
    """
    network = plain.network
    if not (plain.hooked and plain.allows_padding) or network.config.is_encoder_decoder:
        return None
    if network.config._attn_implementation != "sdpa":
        return None
    expected = plain(probe)
    transformers.AttentionInterface.register(_ATTENTION, attend)
    transformers.AttentionMaskInterface.register(_ATTENTION, _mask)
    with ExitStack() as undo:
        network.set_attn_implementation(_ATTENTION)
        undo.callback(network.set_attn_implementation, "sdpa")
        undo.enter_context(plain.blocks[0].register_forward_pre_hook(_before_blocks))
        for block in plain.blocks:
            undo.enter_context(block.register_forward_pre_hook(_before_block, with_kwargs=True))
        undo.enter_context(plain.blocks[-1].register_forward_hook(_after_blocks))
        undo.enter_context(network.base_model.register_forward_hook(_after_base))
        try:
            actual = (packed := PackedPass(plain))(probe, lengths)
        except (RuntimeError, AttributeError, IndexError, TypeError, ValueError):
            return None
        if not are_close(actual, expected, plain.rounding):
            return None
        undo.pop_all()
    return packed


@wrap_torch_function(lambda module, query, *_, **__: (query,))
def attend(module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: Any, **options: Any) -> Any:
    """transformers' attention, within each text of a pack. (1, heads, tokens, d) -> (1, tokens, heads, d)"""
    if (pack := PACK.get()) is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    parts = [part[0].transpose(0, 1) for part in (query, key, value)]
    if query.is_cuda:
        return _attend_at_once(pack, module, parts, mask, options)[None], None
    results = []
    for start, end, texts, length in pack.runs.tolist():
        queries, keys, values = (part[start:end].unflatten(0, (texts, -1)).transpose(1, 2) for part in parts)
        seen = None if mask is None else mask[:, :, :length, :length]
        result, _ = sdpa_attention_forward(module, queries, keys, values, seen, **options)
        results.append(result.flatten(0, 1))
    return torch.cat(results)[None], None


def is_causal(module: nn.Module, options: dict[str, Any]) -> bool:
    """As transformers decides it, for attention without a mask."""
    asked = options.get("is_causal")
    return bool(getattr(module, "is_causal", True) if asked is None else asked)


def _attend_at_once(
    pack: Pack, module: nn.Module, parts: list[Tensor], mask: Tensor | None, options: dict[str, Any]
) -> Tensor:
    """FlashAttention's kernel for packs. `varlen_attn` may pick cuDNN's, which plans anew for each shape."""
    if mask is not None or options.get("position_bias") is not None:
        raise ValueError("FlashAttention takes no mask.")
    bounds, dropout = pack.bounds.int(), options.get("dropout", 0.0)
    settings = bounds, bounds, pack.width, pack.width, dropout, is_causal(module, options), False
    result: Tensor = torch.ops.aten._flash_attention_forward(*parts, *settings, scale=options.get("scaling"))[
        0
    ]
    return result


def _mask(**options: Any) -> Tensor | None:
    """In a pack, what one text of full width may see. None if that is all, or all before each token."""
    if PACK.get() is None:
        return sdpa_mask(**options)
    if options["mask_function"] in (bidirectional_mask_function, causal_mask_function):
        return None
    options.update(batch_size=1, attention_mask=None)
    options.update(allow_is_causal_skip=False, allow_is_bidirectional_skip=False)
    return sdpa_mask(**options)


def _before_blocks(_: nn.Module, arguments: tuple[Any, ...]) -> Any:
    pack = PACK.get()
    return pack and (pack.packed(arguments[0]), *arguments[1:])


def _before_block(_: nn.Module, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if (pack := PACK.get()) is None:
        return None
    pack.pool(arguments[0])
    if (rotary := options.get("position_embeddings")) is not None:
        options = options | {"position_embeddings": tuple(map(pack.packed, rotary))}
    return arguments, options


def _after_blocks(_: nn.Module, arguments: tuple[Any, ...], output: Any) -> Any:
    if (pack := PACK.get()) is None:
        return None
    return pack.padded(output) if isinstance(output, Tensor) else (pack.padded(output[0]), *output[1:])


def _after_base(_: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
    """The last layer's states may have been through a final norm."""
    if pack := PACK.get():
        pack.pool(pack.packed(output[0]))
