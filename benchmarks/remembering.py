"""An encoder that runs the model once for each text, so that the real `fit` can run many times."""

from collections.abc import Iterable, Iterator
from unittest import mock

import torch

import layerwatch
from benchmarks.quality.cache import Prepared
from benchmarks.quality.tasks import MAX_TOKENS
from layerwatch.batches import batches
from layerwatch.connectors.files import Row
from layerwatch.detectors.base import Features
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.model import load_model
from layerwatch.text import Text


class Remembering(Encoder):
    """Starts with the cached features of the task's `parts`."""

    def __init__(self, prepared: Prepared, parts: list[str]) -> None:
        self._model = load_model(prepared.classifier())
        super().__init__(self._model, device="cpu", precision="fp32", max_tokens=MAX_TOKENS)
        self._features = Features.join(map(prepared.features, parts))
        self._places = {row.text: i for i, row in enumerate(r for part in parts for r in prepared.rows[part])}

    def stream(self, texts: Iterable[Text]) -> Iterator[Features]:
        for chunk in batches(texts, self.chunk):
            if new := [text for text in chunk if text not in self._places]:
                self._places |= {text: i for i, text in enumerate(new, len(self._features))}
                self._features = Features.join([self._features, self.encode(new)])
            yield self._features[torch.tensor([self._places[text] for text in chunk])]

    def fit(self, reference: list[Row], **options) -> layerwatch.Profile:
        with mock.patch.multiple(
            "layerwatch.monitor.fitting.fit",
            Encoder=lambda *_, **__: self,
            load_model=lambda *_, **__: self._model,
        ):
            return layerwatch.fit(self.source, reference, **options)
