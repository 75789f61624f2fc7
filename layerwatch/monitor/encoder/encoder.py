"""Texts to features: every layer from one forward pass."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from layerwatch.detectors.base import Features
from layerwatch.errors import InputError
from layerwatch.monitor.encoder import devices
from layerwatch.monitor.encoder.batches import plan_batches, plan_groups, plan_packs
from layerwatch.monitor.encoder.casting import cast_as_loaded
from layerwatch.monitor.encoder.cuda_graphs import GraphedPass, graph_shape, try_graphs
from layerwatch.monitor.encoder.fingerprint import Fingerprint
from layerwatch.monitor.encoder.int8.runtime import check_installed
from layerwatch.monitor.encoder.int8.scales import Scales, observe
from layerwatch.monitor.encoder.int8.threads import map_in_threads
from layerwatch.monitor.encoder.linears import pack_linears
from layerwatch.monitor.encoder.model import Model, bf16_digest, load_model
from layerwatch.monitor.encoder.packing import PackedPass, try_packing
from layerwatch.monitor.encoder.pooling import PooledPass, pad_id
from layerwatch.monitor.encoder.tokenizer import Tokenizer, Tokens
from layerwatch.text import Text

log = logging.getLogger(__name__)

_PROBE = "The quick brown fox jumps over the lazy dog."  # part of the profile format
_MIXED_PROBES = [_PROBE * 2, _PROBE, _PROBE, "Where is my parcel?", "No"]  # of several lengths
_INT8_TOKENS = 10_000  # of normal text, to set its scales on


class ExtraPasses(ABC):
    """Further forward passes of each text, whose logits fill `Features.votes`."""

    members: Sequence["Encoder"] = ()  # the models that it runs beside the encoder's own

    @abstractmethod
    def __call__(self, texts: Sequence[Text], logits: Tensor) -> Tensor:
        """(n, K, outputs), given the encoder's own logits."""


class Encoder:
    """Turns texts into the pooled states of every layer of a model. Use it from one thread at a time.

    Args:
        model: A Hugging Face name or folder.
        revision: A branch, tag or commit of a model on the hub.
        trust_pickle: Load a SetFit model's head, which is a pickle and so can run any code.
        device: auto, cpu, cuda or cuda:N.
        precision: fp32, bf16 or int8. By default bf16 on a GPU that has it, and fp32 elsewhere.
        max_tokens: Where texts are cut. By default where the model's library cuts them, but at 2,048 at most.
        token_budget: The most tokens in one forward pass. The default suits the device.
        int8_from: For int8, normal texts to set its scales on, or the `scales` of an earlier encoder.
        round_buffers: At bf16, round even what transformers keeps in float32, as some stored profiles did.
        beside_server: It runs in a process that serves another model. It then records no CUDA graphs and
            changes none of torch's settings, so that any thread may use it at any time.

    >>> features = layerwatch.Encoder(model).encode(["Where is my parcel?"])  # doctest: +SKIP
    >>> texts, layers, width = features.mean.shape  # doctest: +SKIP
    """

    def __init__(
        self,
        model: str | Path | Model,
        *,
        revision: str | None = None,
        trust_pickle: bool = False,
        device: str = "auto",
        precision: str | None = None,
        max_tokens: int | None = None,
        token_budget: int | None = None,
        int8_from: Sequence[Text] | Scales = (),
        round_buffers: bool = False,
        beside_server: bool = False,
    ) -> None:
        self.device, self.precision, self._limits = devices.choose(device, precision)
        if self.precision == "int8":
            check_installed()
            if not int8_from:
                raise InputError("int8 needs normal texts to set its scales on: give `int8_from`.")
        loaded = model if isinstance(model, Model) else load_model(model, revision, trust_pickle=trust_pickle)
        if max_tokens is not None and not 8 <= max_tokens <= loaded.token_limit:
            raise InputError(f"The token limit must be from 8 to {loaded.token_limit}, not {max_tokens}.")
        self.source = loaded.source
        self.revision = loaded.revision
        self.unpickled = loaded.unpickled
        self.prompt = loaded.prompt
        self.round_buffers = round_buffers
        self.labels = loaded.labels
        self.head = loaded.head
        self.max_tokens = max_tokens or loaded.default_tokens
        self.extra_passes: ExtraPasses | None = None
        self.companion: Encoder | None = None  # a frozen sentence encoder, which fills `Features.companion`
        self.scales: Scales = {}
        self.chunk = self._limits.chunk  # how many texts to give `encode` at most
        self.token_budget = token_budget or self._limits.token_budget
        self._token_limit = loaded.token_limit
        config = loaded.network.config
        self._vocabulary = getattr(config.get_text_config(), "vocab_size", None)
        self._pad_id = pad_id(loaded.network) or 0
        # BART's and T5's heads refuse a batch whose rows have different numbers of this token.
        self._separator = (
            getattr(config, "eos_token_id", None) if config.is_encoder_decoder and self.labels else None
        )
        # A final line break can change a classifier's answer. A plain encoder has no answer to match.
        strips = not (loaded.packaged and self.labels)
        self._tokenizer = Tokenizer(loaded.tokenizer, self.max_tokens, loaded.prompt, strips)

        probe = self._batch([_PROBE])[0].to(loaded.network.device)
        try:
            exact = PooledPass(loaded, self._tokenizer.uses_types, probe)
        except (RuntimeError, IndexError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"Cannot read the layers of the model {self.source}: {error}") from error
        features = exact(probe)
        self.fingerprint = _fingerprint(loaded, self._tokenizer, features)
        self._template, self._pass = features, exact
        self._packed: PackedPass | None = None
        self._graphs: GraphedPass | None = None
        if not loaded.borrowed:
            devices.limit_threads()
            if self.precision == "int8":
                self._use_int8(int8_from)
            elif round_buffers:
                loaded.network.to(devices.PRECISIONS[self.precision])
            elif self.precision != "fp32":
                cast_as_loaded(loaded.network, devices.PRECISIONS[self.precision])
        with devices.EXCLUSIVE if self.device.type == "cuda" else nullcontext():
            exact.picks_attention = self.device.type == "cuda" and not beside_server
            self._template = features.to(self.device)
            if not loaded.borrowed and self.precision != "int8":
                self._use_device(with_graphs=not beside_server)

    @property
    def torch_pass(self) -> PooledPass:
        if self.scales:
            raise InputError("This needs the model in torch, which an int8 encoder no longer has.")
        return self._pass

    @cached_property
    def bf16_weights(self) -> str:
        """A digest, by which `attach` knows the model when it is served at bf16."""
        return bf16_digest(self.torch_pass.network)

    @property
    def layers(self) -> int:
        """The number of layers read, counting the embeddings."""
        return self._template.mean.shape[1]

    @property
    def width(self) -> int:
        return self._template.mean.shape[2]

    @property
    def sources(self) -> str:
        """The model's and any companion's, for messages."""
        return f"{self.source} with {self.companion.source}" if self.companion else self.source

    @property
    def members(self) -> Sequence["Encoder"]:
        """The other models of an ensemble."""
        return self.extra_passes.members if self.extra_passes else ()

    def encode(self, texts: Sequence[Text]) -> Features:
        """Features in the order of `texts`, on the encoder's device."""
        starts = range(0, max(1, len(texts)), size := self._limits.piece)
        pieces = [self._run(self._tokenizer(texts[start : start + size])) for start in starts]
        return self._completed(texts, Features.join(pieces) if len(pieces) > 1 else pieces[0])

    def with_companion(self, texts: Sequence[Text], features: Features) -> Features:
        """`features`, which are the model's own for `texts`, and the companion's if there is one."""
        if self.companion is None:
            return features
        return replace(features, companion=self.companion.encode(texts))

    @contextmanager
    def without_extra_passes(self) -> Iterator[None]:
        """For the reference, which needs no votes."""
        extra_passes, self.extra_passes = self.extra_passes, None
        try:
            yield
        finally:
            self.extra_passes = extra_passes

    def logits_with_dropout(self, texts: Sequence[Text]) -> Tensor:
        self._graphs = None  # they were recorded without it
        with self.torch_pass.dropout():
            return self._run(self._tokenizer(texts)).logits

    def stream(self, texts: Iterable[Text]) -> Iterator[Features]:
        """Encode any number of texts, a chunk at a time."""
        remaining = iter(texts)
        tokens = self._tokenizer(chunk := list(islice(remaining, self.chunk)))
        while chunk:
            features = self._completed(chunk, self._run(tokens))
            # A GPU is still at work on this chunk while the next is tokenised.
            tokens = self._tokenizer(chunk := list(islice(remaining, self.chunk)))
            yield features

    def encode_all(self, texts: Sequence[Text], advance: Callable[[int], None]) -> Features:
        """Like `encode`, telling `advance` the size of each chunk that is done."""
        features, done = self.with_companion([], self._template.blank(0)), 0
        for chunk in self.stream(texts):
            features = features if done else chunk.blank(len(texts))
            features[done : done + len(chunk)] = chunk
            done += len(chunk)
            advance(len(chunk))
        return features

    def _batch(self, texts: Sequence[Text]) -> tuple[Tensor, NDArray[np.int64]]:
        """Padded, and with each text's length."""
        tokens = self._tokenizer(texts)
        padded = tokens.padded(np.arange(len(texts)), int(tokens.lengths.max()), self._pad_id)
        return torch.from_numpy(padded), tokens.lengths

    def _use_device(self, with_graphs: bool) -> None:
        plain = self._pass
        plain.network.to(self.device)
        if plain.readout is not None:
            plain.readout.to(self.device)
        if self.device.type == "cpu":
            if self.precision == "bf16":
                _ = self.bf16_weights  # while they can still be read
            expected = plain(plain.probe)
            pack_linears(plain.network, lambda: plain.agrees(plain.probe, expected, plain.rounding))
        batch, lengths = self._batch(_MIXED_PROBES)
        self._packed = try_packing(plain, batch.to(self.device), lengths)
        if self.device.type == "cuda" and plain.allows_padding and with_graphs:
            self._graphs = try_graphs(plain, plain.probe.to(self.device))

    def _use_int8(self, source: Sequence[Text] | Scales) -> None:
        from layerwatch.monitor.encoder.int8.conversion import convert  # it needs the extra

        plain = self._pass
        if isinstance(source, dict):
            scales = source
        else:
            tokens = self._tokenizer(source)
            batches = self._plan(tokens, int((tokens.starts < _INT8_TOKENS).sum()))
            scales = observe(plain.network.base_model, lambda: [self._forward(tokens, b) for b in batches])
        self._packed = try_packing(plain, *self._batch(_MIXED_PROBES))
        self.scales, probes = scales, self._tokenizer(_MIXED_PROBES)
        try:
            convert(plain.network, plain.blocks if self._packed else [], scales, partial(self._run, probes))
        except Exception as error:  # the runtime has many kinds
            why = str(error.__cause__ or error).strip().partition("\n")[0][:200].rstrip(".")
            raise InputError(
                f"The model {self.source} cannot be converted to int8: {why}. Use fp32."
            ) from error

    def _completed(self, texts: Sequence[Text], features: Features) -> Features:
        features = self.with_companion(texts, features)
        if self.extra_passes is None:
            return features
        return replace(features, votes=self.extra_passes(texts, features.logits))

    def _run(self, tokens: Tokens) -> Features:
        # On a GPU the lookup would fail an assertion, after which the device takes no more work.
        if self._vocabulary and (highest := tokens.ids.max(initial=0)) >= self._vocabulary:
            raise IndexError(f"The tokenizer gave token {highest}, for which the model has no embedding.")
        while True:
            try:
                features = self._template.blank(len(tokens.lengths))
                plan = self._plan(tokens, len(tokens.lengths))
                run_each = map_in_threads if self.scales else map
                for rows, result in zip(plan, run_each(partial(self._forward, tokens), plan), strict=True):
                    features[self._upload(rows)] = result
                return features
            except torch.OutOfMemoryError:
                if self._graphs is None and self.token_budget <= tokens.lengths.max():
                    raise
            self._graphs = None  # they hold on to memory
            self.token_budget = min(self.token_budget, max(self.token_budget // 2, int(tokens.lengths.max())))
            log.warning("Out of device memory; going on with %d tokens a pass.", self.token_budget)

    def _plan(self, tokens: Tokens, count: int) -> list[NDArray[np.int64]]:
        """The forward passes of the first `count` texts."""
        lengths = tokens.lengths[:count]
        if self._packed is not None and self._graphs is None:
            return list(plan_packs(lengths, self.token_budget, torch.get_num_threads() if self.scales else 1))
        max_padding = self._limits.max_padding if self._pass.allows_padding else 0
        if self._separator is None:
            return list(plan_batches(lengths, self.token_budget, max_padding))
        separators = np.add.reduceat(tokens.ids == self._separator, tokens.starts)[:count]
        return list(plan_groups(lengths, separators, self.token_budget, max_padding))

    def _forward(self, tokens: Tokens, rows: NDArray[np.int64]) -> Features:
        width = int(tokens.lengths[rows[0]])
        shape = graph_shape(len(rows), width, self._token_limit, self.token_budget)
        if self._graphs is None or shape is None:
            batch = self._upload(tokens.padded(rows, width, self._pad_id))
            return self._packed(batch, tokens.lengths[rows]) if self._packed else self._pass(batch)
        filled = np.resize(rows, shape[0])  # repeats rows, since an empty one has no mean
        return self._graphs(self._upload(tokens.padded(filled, shape[1], self._pad_id)))[: len(rows)]

    def _upload(self, array: NDArray[np.int64]) -> Tensor:
        return devices.upload(array, self.device)


def _fingerprint(model: Model, tokenizer: Tokenizer, probed: Features) -> Fingerprint:
    fingerprint = Fingerprint(
        weights=model.weights_digest,
        tokenizer=tokenizer.digest,
        labels=list(model.labels),
        output=probed.mean[0, -1, :16].tolist(),
        packaged=model.packaged,
    )
    if model.base is not None:
        fingerprint["adapter"] = model.base
    if model.base is not None or model.readout is not None:
        fingerprint["logits"] = probed.logits[0].tolist()
    return fingerprint
