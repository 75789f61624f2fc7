import pytest
import torch

from layerwatch.detectors.base import Features, Supervised
from layerwatch.detectors.registry import new_detector
from layerwatch.evaluation import shared_fits
from layerwatch.evaluation.conformance import draw
from tests.support.models import EACH_KIND

REFERENCE, CLASSES, HELD_OUT = draw(100, 0), torch.arange(100) % 5, draw(40, 1)
QUERIES = Features.join([draw(20, 2), draw(20, 3, strange=True)])
LABELLED = Features.join([draw(40, 4), draw(20, 5, strange=True)]), torch.arange(60) % 5


def test_sharing_work_changes_no_score():
    shared = shared_fits.SharedFits(REFERENCE, CLASSES, HELD_OUT, QUERIES, LABELLED)
    for name in [*EACH_KIND, *shared_fits.variants("mahalanobis-lof"), "irw-mean", "irw-mean:seed=1"]:
        detector = new_detector(name).fit(REFERENCE, CLASSES, HELD_OUT)
        if isinstance(detector, Supervised):
            detector.tune(*LABELLED, None)
        torch.testing.assert_close(shared.scores(name), detector.score(QUERIES).total, msg=name)


@pytest.mark.parametrize(("score", "kinds"), [("cosine", 3), ("mahalanobis", 6)])
def test_in_sharing_order_each_layer_score_is_cross_fitted_once(score, kinds, monkeypatch):
    calls, cross_fit = [], shared_fits.cross_fit
    monkeypatch.setattr(shared_fits, "cross_fit", lambda *arguments: calls.append(1) or cross_fit(*arguments))
    shared = shared_fits.SharedFits(REFERENCE, CLASSES, HELD_OUT, QUERIES)
    for name in sorted(
        shared_fits.variants(f"{score}-lof") + shared_fits.variants(f"{score}-irw"),
        key=shared_fits.sharing_order,
    ):
        shared.scores(name)
    assert len(calls) == kinds  # mean, first and logits, for each covariance
