"""Every method that the registry finds, with every option, and the checks themselves."""

from dataclasses import replace

import pytest
import torch

from layerwatch.detectors.base import Features, Supervised
from layerwatch.detectors.method import Method, choices
from layerwatch.detectors.registry import DETECTORS, find_method, method_names, new_detector
from layerwatch.detectors.simple import SimpleDetector
from layerwatch.evaluation import conformance


def plain_and_changed(method):
    """Its name, and a name with every flag and choice changed."""
    changed = [f"{key}={choices(d)[1]}" for key, d in find_method(method).options.items() if choices(d)]
    return [method, f"{method}:{','.join(changed)}"] if changed else [method]


NAMES = [name for method in method_names() for name in plain_and_changed(method)]
NAMES += ["mahalanobis-irw:covariance=class", "cosine-pmean:power=-inf", "cosine-layer:layer=0"]


def quick(name):
    detector = new_detector(name)
    if "iforest" in name:
        detector.aggregator.n_trees = 8
    return detector


@pytest.mark.parametrize("name", NAMES)
def test_every_method_conforms(name, device, monkeypatch):
    monkeypatch.setattr(conformance, "new_detector", quick)
    for check in conformance.CHECKS:
        check(name, device)


@pytest.mark.parametrize("name", NAMES)
def test_constant_features_give_finite_scores(name):
    same = Features(
        torch.ones(30, 3, 8), torch.ones(30, 3, 8), torch.zeros(30, 2), votes=torch.zeros(30, 3, 2)
    )
    classes = torch.arange(30) % 2
    detector = quick(name).fit(same, classes, same)
    if isinstance(detector, Supervised):
        detector.tune(same, classes, None)
    for rows in (same, replace(same, mean=-same.mean, first=same.first * 5)):
        assert all(part.isfinite().all() for part in detector.score(rows))


class Sound(SimpleDetector):
    def fit_total(self, reference, classes):
        self.learn(size=reference.mean.norm(dim=2).mean())

    def total(self, features):
        return features.mean.norm(dim=2).mean(1) - self.size


class Backwards(Sound):
    def total(self, features):
        return -super().total(features)


class Social(Sound):
    def total(self, features):
        return super().total(features) - super().total(features).mean() / 100


class Hoarding(Sound):
    def fit_total(self, reference, classes):
        self.learn(size=getattr(self, "size", 0) + reference.mean.norm(dim=2).mean())


class Forgetful(Sound):
    def fit_total(self, reference, classes):
        self.size = float(reference.mean.norm(dim=2).mean())


class Fragile(Sound):
    def fit_total(self, reference, classes):
        self.learn(size=1 / (classes.bincount().min() - 1))


@pytest.mark.parametrize(
    ("fault", "faulty"), list(enumerate([Backwards, Social, Hoarding, Forgetful, Fragile]))
)
def test_each_check_catches_its_fault(fault, faulty, monkeypatch):
    monkeypatch.setitem(DETECTORS, "sound", Method.of(Sound))
    monkeypatch.setitem(DETECTORS, "faulty", Method.of(faulty))
    conformance.CHECKS[fault]("sound")
    with pytest.raises(AssertionError, match="faulty"):
        conformance.CHECKS[fault]("faulty")
