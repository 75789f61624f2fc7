"""One forward pass that pools each layer as it is computed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from threading import get_ident
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from layerwatch.detectors.base import Features
from layerwatch.monitor.encoder.devices import has_bf16
from layerwatch.monitor.encoder.model import Model

# All but cuDNN's, which plans anew for each shape. Batches sorted by length seldom share one.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class PooledPass:
    """Runs a padded batch through a network, keeping two vectors a layer instead of every token's.

    It reads the layers through hooks. How an architecture is wired, and whether padding disturbs
    it, is found by trying it on `probe` (3, 1, tokens), not from a list of known ones.
    """

    def __init__(self, model: Model, uses_types: bool, probe: Tensor) -> None:
        self.network = network = model.network
        self.readout = model.readout
        self.probe = probe
        self._has_head = bool(model.labels) and model.readout is None  # in the network
        self._uses_types = uses_types
        self.causal = False
        self.picks_attention = False  # a setting of the whole process, for the time of a pass
        self.blocks: list[nn.Module] = []

        other = probe.clone()
        other[0, 0, 2] = probe[0, 0, 1]
        self.causal = torch.equal(self(probe).first, self(other).first)
        expected = self(probe)

        padding = probe.new_zeros(3, 1, 5)
        padding[0] = pad_id(network) or 0
        padded = torch.cat([probe, padding], dim=2)
        self.allows_padding = self.agrees(padded, expected)

        self.blocks = _find_blocks(network)
        if not self.agrees(padded if self.allows_padding else probe, expected):
            self.blocks = []  # such as ALBERT's shared layers: let transformers collect the states

    @property
    def hooked(self) -> bool:
        return bool(self.blocks)

    def __call__(self, batch: Tensor) -> Features:
        """`batch` is (3, rows, tokens): ids, attention mask and type ids."""
        with torch.inference_mode(), sdpa_kernel(_ATTENTION) if self.picks_attention else nullcontext():
            return self._forward(batch)

    @contextmanager
    def dropout(self) -> Iterator[None]:
        """Drop units at random, as in training, but never whole layers."""
        for module in self.network.modules():
            if hasattr(module, "layerdrop"):
                module.layerdrop = 0.0
        self.network.train()
        try:
            yield
        finally:
            self.network.eval()

    def output(self, batch: Tensor) -> Any:
        """What the network returns, without its layers' states."""
        return self.network(**self._inputs(*batch), output_hidden_states=False, return_dict=True)

    def _every_state(
        self, ids: Tensor, mask: Tensor, types: Tensor
    ) -> tuple[Sequence[Tensor], Tensor | None]:
        """Each layer's states as transformers collects them, and the logits if there is a head."""
        network = self.network
        if network.config.is_encoder_decoder and not self._has_head:
            network = network.get_encoder()
        output = network(**self._inputs(ids, mask, types), output_hidden_states=True, return_dict=True)
        return layer_states(output), self.logits(output, mask)

    def logits(self, output: Any, mask: Tensor) -> Tensor | None:
        """From what the network returned."""
        if self.readout is not None:
            read: Tensor = self.readout(output[0], mask)
            return read
        if not self._has_head:
            return None
        # In a tuple, the logits may follow the loss, which is a scalar.
        logits: Tensor = (
            output["logits"] if isinstance(output, Mapping) else next(t for t in output if t.dim())
        )
        return logits

    def hook_layers(self, take: Callable[[Tensor], None]) -> ExitStack:
        """Until it is closed, `take` gets each layer's states as they are computed. Needs `hooked`."""
        hooks = ExitStack()
        for block in self.blocks:
            hooks.enter_context(block.register_forward_pre_hook(lambda _, args: take(args[0])))
        hooks.enter_context(self.network.base_model.register_forward_hook(lambda _, args, out: take(out[0])))
        return hooks

    def _forward(self, batch: Tensor) -> Features:
        ids, mask, types = batch
        pool = Pool(mask, mask.sum(1) - 1 if self.causal else None)
        if self.blocks:
            thread = get_ident()  # a borrowed network may be serving in others
            with self.hook_layers(lambda states: pool.add(states) if get_ident() == thread else None):
                output = self.output(batch)
            return pool.features(self.logits(output, mask))
        layers, logits = self._every_state(ids, mask, types)
        for states in layers:
            pool.add(states)
        return pool.features(logits)

    def _inputs(self, ids: Tensor, mask: Tensor, types: Tensor) -> dict[str, Tensor]:
        inputs = {"input_ids": ids, "attention_mask": mask}
        return inputs | {"token_type_ids": types} if self._uses_types else inputs

    @property
    def rounding(self) -> float:
        """How far another order of the same sums may move the features, relative to their size."""
        return 1e-4 if self.network.dtype == torch.float32 else 0.03

    def agrees(self, batch: Tensor, expected: Features, within: float = 1e-4) -> bool:
        try:
            return are_close(self(batch), expected, within)
        except (RuntimeError, IndexError, ValueError):
            return False


def are_close(actual: Features, expected: Features, within: float) -> bool:
    pairs = zip(actual.tensors().values(), expected.tensors().values(), strict=True)
    return all(a.shape == b.shape and (a - b).norm() <= within * b.norm() + 1e-6 for a, b in pairs)


def pad_id(network: Any) -> int | None:
    return getattr(network.config.get_text_config(), "pad_token_id", None)


def layer_states(output: Any) -> Sequence[Tensor]:
    layers: Sequence[Tensor] = output.get("encoder_hidden_states") or output["hidden_states"]
    return layers


class Pool:
    """Pools one layer after another. `firsts` (rows,) is each text's own "first" token, if not token 0."""

    def __init__(self, mask: Tensor, firsts: Tensor | None) -> None:
        self.mask = mask
        self._mask = mask[:, None].float()  # (rows, 1, tokens)
        self._narrow_mask: Tensor | None = None
        self._sums_narrow = has_bf16(mask.device)
        self._lengths = mask.sum(1)
        self._at = firsts
        self._sums: list[Tensor] = []
        self._firsts: list[Tensor] = []

    def add(self, states: Tensor) -> None:
        if states.dtype != torch.float32 and self._sums_narrow:
            if self._narrow_mask is None:
                self._narrow_mask = self._mask.to(states.dtype)
            # Sums in float32 without a float32 copy of every token's state.
            self._sums.append(torch.bmm(self._narrow_mask, states, out_dtype=torch.float32))
        else:
            self._sums.append(torch.bmm(self._mask, states.float()))
        if self._at is None:
            first = states[:, 0]
        else:
            first = states[torch.arange(len(states), device=states.device), self._at]
        self._firsts.append(first.to(torch.float32, copy=True))  # a view would keep the whole layer alive

    def features(self, logits: Tensor | None) -> Features:
        mean = torch.cat(self._sums, dim=1) / self._lengths[:, None, None]
        logits = mean.new_empty(len(mean), 0) if logits is None else logits.float()
        return Features(mean, torch.stack(self._firsts, dim=1), logits, self._lengths.float())


def _find_blocks(network: Any) -> list[nn.Module]:
    depth = getattr(network.config.get_text_config(), "num_hidden_layers", None)
    lists = (module for module in network.modules() if isinstance(module, nn.ModuleList))
    return next((list(blocks) for blocks in lists if len(blocks) == depth), [])
