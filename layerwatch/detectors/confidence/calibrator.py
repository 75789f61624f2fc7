"""A trained calibrator: a second, binary model that predicts when the classifier is out of its depth."""

from typing import Self

import torch
from torch import Tensor

from layerwatch.detectors.base import Features, Scores, Supervised
from layerwatch.detectors.simple import LayerView
from layerwatch.detectors.standardise import Standardiser
from layerwatch.errors import InputError

_LEAST = 5  # rows of each kind


class Calibrator(Supervised):
    """The log odds that the classifier errs or, given `ood_examples`, that a text is OOD (Varshney, 2020).

    A logistic regression on the layer scores, the log length, the top five log probabilities and the energy.

    >>> profile = layerwatch.fit(model, texts, detector="calibrator", calibration=labelled)  # doctest: +SKIP
    """

    takes_ood = True
    weights: Tensor
    bias: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.layer_view = LayerView()
        self.scale = Standardiser()

    def fit(self, reference: Features, classes: Tensor, held_out: Features) -> Self:
        self.layer_view.fit(reference, classes, held_out)
        return self

    def tune(self, unseen: Features, labels: Tensor | None, ood: Features | None) -> Self:
        from sklearn.linear_model import LogisticRegression  # slow to import, and scoring does not need it

        if ood is None:
            assert labels is not None
            rows, bad, kind = unseen, unseen.logits.argmax(1) != labels, "that the classifier gets wrong"
        else:
            rows, kind = Features.join([unseen, ood]), "that are OOD"
            bad = torch.arange(len(rows)) >= len(unseen)
        if min(count := int(bad.sum()), len(rows) - count) < _LEAST:
            raise InputError(
                f"The calibrator needs {_LEAST} rows {kind} and {_LEAST} others, but has {count} and "
                f"{len(rows) - count}. Give more labelled rows to --calibration, or more to --ood-examples."
            )
        columns = self.scale.fit_transform(_columns(rows, self.layer_view.score(rows)))
        model = LogisticRegression(max_iter=1000, tol=1e-6).fit(columns.double().cpu(), bad.cpu())
        self.learn(weights=columns.new_tensor(model.coef_[0]), bias=columns.new_tensor(model.intercept_))
        return self

    def score(self, features: Features) -> Scores:
        layers = self.layer_view.score(features)
        return Scores(self.scale.transform(_columns(features, layers)) @ self.weights + self.bias, layers)


def _columns(features: Features, layers: Tensor) -> Tensor:
    columns, logits = [layers, features.lengths.log()], features.logits
    if logits.shape[1] > 1:
        columns += [logits.log_softmax(1).topk(min(5, logits.shape[1])).values, logits.logsumexp(1)]
    return torch.column_stack(columns)
