"""One forward pass that pools each layer as it is computed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from layerwatch.detectors.base import Features

# All but cuDNN's, which plans anew for each shape. Batches sorted by length seldom share one.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class PooledPass:
    """Runs a padded batch through a network, keeping two vectors a layer instead of every token's.

    It reads the layers through hooks. How an architecture is wired, and whether padding disturbs
    it, is found by trying it on `sample` (3, 1, tokens), not from a list of known ones.
    """

    def __init__(self, network: Any, has_head: bool, uses_types: bool, sample: Tensor) -> None:
        self._network = network
        self._has_head = has_head
        self._uses_types = uses_types
        self._causal = False
        self._blocks: list[nn.Module] = []
        if getattr(network.config, "use_cache", False):
            network.config.use_cache = False

        other = sample.clone()
        other[0, 0, 2] = sample[0, 0, 1]
        self._causal = torch.equal(self(sample).first, self(other).first)
        expected = self(sample)

        padding = torch.zeros(3, 1, 5, dtype=sample.dtype)
        padding[0] = network.config.pad_token_id
        padded = torch.cat([sample, padding], dim=2)
        self.allows_padding = self._agrees(padded, expected)

        self._blocks = _find_blocks(network)
        if not self._agrees(padded if self.allows_padding else sample, expected):
            self._blocks = []  # such as ALBERT's shared layers: let transformers collect the states

    @property
    def hooked(self) -> bool:
        return bool(self._blocks)

    def __call__(self, batch: Tensor) -> Features:
        """`batch` is (3, rows, tokens): ids, attention mask and type ids."""
        with torch.inference_mode(), sdpa_kernel(_ATTENTION):
            return self._forward(batch)

    @contextmanager
    def dropout(self) -> Iterator[None]:
        """Drop units at random, as in training, but never whole layers."""
        for module in self._network.modules():
            if hasattr(module, "layerdrop"):
                module.layerdrop = 0.0
        self._network.train()
        try:
            yield
        finally:
            self._network.eval()

    def _forward(self, batch: Tensor) -> Features:
        ids, mask, types = batch
        inputs = {"input_ids": ids, "attention_mask": mask}
        if self._uses_types:
            inputs["token_type_ids"] = types
        pool = _Pool(mask, self._causal)
        if self._blocks:
            with ExitStack() as hooks:
                for block in self._blocks:
                    hooks.enter_context(block.register_forward_pre_hook(lambda _, args: pool.add(args[0])))
                base = self._network.base_model
                hooks.enter_context(base.register_forward_hook(lambda _, args, out: pool.add(out[0])))
                output = self._network(**inputs, output_hidden_states=False, return_dict=True)
        else:
            if self._network.config.is_encoder_decoder and not self._has_head:
                output = self._network.get_encoder()(**inputs, output_hidden_states=True, return_dict=True)
            else:
                output = self._network(**inputs, output_hidden_states=True, return_dict=True)
            for states in output.get("encoder_hidden_states") or output["hidden_states"]:
                pool.add(states)
        logits = output["logits"].float() if self._has_head else mask.new_empty(len(mask), 0).float()
        return Features(*pool.result(), logits, mask.sum(1).float())

    def _agrees(self, batch: Tensor, expected: Features) -> bool:
        try:
            actual = self(batch)
        except (RuntimeError, IndexError, ValueError):
            return False
        pairs = zip(vars(actual).values(), vars(expected).values(), strict=True)
        return all(a.shape == b.shape and (a - b).norm() <= 1e-4 * b.norm() + 1e-6 for a, b in pairs)


class _Pool:
    def __init__(self, mask: Tensor, causal: bool) -> None:
        self._mask = mask[:, None].float()  # (rows, 1, tokens)
        self._narrow_mask: Tensor | None = None
        self._lengths = mask.sum(1)
        self._causal = causal
        self._sums: list[Tensor] = []
        self._firsts: list[Tensor] = []

    def add(self, states: Tensor) -> None:
        if states.is_cuda and states.dtype != torch.float32:
            if self._narrow_mask is None:
                self._narrow_mask = self._mask.to(states.dtype)
            # Sums in float32 without a float32 copy of every token's state.
            self._sums.append(torch.bmm(self._narrow_mask, states, out_dtype=torch.float32))
        else:
            self._sums.append(torch.bmm(self._mask, states.float()))
        if self._causal:
            first = states[torch.arange(len(states), device=states.device), self._lengths - 1]
        else:
            first = states[:, 0]
        self._firsts.append(first.to(torch.float32, copy=True))  # a view would keep the whole layer alive

    def result(self) -> tuple[Tensor, Tensor]:
        return torch.cat(self._sums, dim=1) / self._lengths[:, None, None], torch.stack(self._firsts, dim=1)


def _find_blocks(network: Any) -> list[nn.Module]:
    depth = getattr(network.config, "num_hidden_layers", None)
    lists = (module for module in network.modules() if isinstance(module, nn.ModuleList))
    return next((list(blocks) for blocks in lists if len(blocks) == depth), [])
