"""Reads the layers of a live model, during the calls that are watched and no others."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from layerwatch.detectors.base import Features
from layerwatch.monitor.encoder import Encoder
from layerwatch.monitor.pooling import Pool, layer_states


@dataclass
class Capture:
    """What the passes within one `with` block have given."""

    passes: list[Features] = field(default_factory=list)
    pool: Pool | None = None  # of the pass under way
    problem: str | None = None


class Tap:
    """Its hooks never raise. Each thread or task has a capture of its own, in `current`."""

    def __init__(self, encoder: Encoder, warn: Callable[[str], None]) -> None:
        self.current: ContextVar[Capture | None] = ContextVar("capture", default=None)
        self._encoder, self._pass, self._warn = encoder, encoder.torch_pass, warn
        network = self._pass.network
        self._parameters = list(inspect.signature(network.forward).parameters)
        self._hooks = self._pass.tap(self._guarded(self._take)) if self._pass.hooked else ExitStack()
        before, after = self._guarded(self._begin), self._guarded(self._end)
        self._hooks.enter_context(network.register_forward_pre_hook(before, with_kwargs=True))
        self._hooks.enter_context(network.register_forward_hook(after))

    def close(self) -> None:
        self._hooks.close()

    def _guarded(self, hook: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*arguments: Any) -> Any:
            if (capture := self.current.get()) is None or capture.problem:
                return None
            try:
                with torch.no_grad(), torch.autocast(self._encoder.device.type, enabled=False):
                    return hook(capture, *arguments)
            except Exception as error:  # whatever goes wrong here, the model's caller gets its answer
                capture.problem = f"its layers could not be read: {error}"
                return None

        return guarded

    def _begin(self, capture: Capture, network: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if network.training:
            raise ValueError("the model is in training mode")
        given = dict(zip(self._parameters, args, strict=False)) | kwargs
        if (mask := given.get("attention_mask")) is None:
            mask = torch.ones_like(given["input_ids"])
        if mask.shape[1] > (limit := self._encoder.max_tokens) and mask.sum(1).max() > limit:
            self._warn(
                f"The model gets texts of over {limit} tokens, where the profile was fitted on cut ones."
            )
        # Padding may be on either side.
        ends = mask.long().cumsum(1).argmax(1) if self._pass.causal else mask.long().argmax(1)
        capture.pool = Pool(mask, ends)
        return None if self._pass.hooked else (args, kwargs | {"output_hidden_states": True})

    def _take(self, capture: Capture, states: Tensor) -> None:
        if capture.pool is not None:
            capture.pool.add(states)

    def _end(self, capture: Capture, _: Any, args: Any, output: Any) -> None:
        pool, capture.pool = capture.pool, None
        assert pool is not None
        for states in () if self._pass.hooked else layer_states(output):
            pool.add(states)
        logits = None
        if self._encoder.labels:  # in a tuple they may follow the loss
            logits = output["logits"] if isinstance(output, Mapping) else output[output[0].dim() == 0]
            logits = logits.clone()  # the caller may change them in place
        capture.passes.append(pool.features(logits))
