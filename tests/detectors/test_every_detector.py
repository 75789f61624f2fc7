import pytest
import torch

from layerwatch.detectors.base import Features
from layerwatch.detectors.registry import DETECTORS, new_detector

pytestmark = pytest.mark.parametrize("name", DETECTORS)

CENTRES = 3 * torch.randn(3, 4, 16, generator=torch.Generator().manual_seed(99))


def draw(n, seed, device, noise=1.0):
    generator, classes = torch.Generator().manual_seed(seed), torch.arange(n) % 3
    mean, first = (CENTRES[classes] + noise * torch.randn(n, 4, 16, generator=generator) for _ in range(2))
    first[:, 0] = 1  # as in a real model, where it is always the same token
    return Features(mean.to(device), first.to(device), torch.randn(n, 3, generator=generator).to(device))


def fitted(detector, device, seed=0, classes=None):
    classes = torch.arange(150) % 3 if classes is None else classes
    return detector.fit(draw(150, seed, device), classes.to(device), draw(40, seed + 1, device))


def test_stranger_scores_higher(name, device):
    detector = fitted(new_detector(name), device)
    normal, strange = detector.score(draw(200, 5, device)), detector.score(draw(200, 6, device, noise=3))
    assert (strange.total[:, None] > normal.total).float().mean() > 0.95
    assert normal.layers.shape == (200, 4)
    assert normal.layers.mean().abs() < 0.5 < strange.layers.mean()


def test_a_row_scores_the_same_alone(name, device):
    detector, features = fitted(new_detector(name), device), draw(20, 5, device)
    alone = torch.cat([detector.score(features[i : i + 1]).total for i in range(20)])
    torch.testing.assert_close(alone, detector.score(features).total, atol=1e-3, rtol=0)


def test_its_tensors_restore_it_and_a_refit_forgets(name, device):
    refitted = fitted(fitted(new_detector(name), device, seed=7), device)
    restored = new_detector(name).restore(refitted.state_dict())
    features = draw(20, 5, device)
    torch.testing.assert_close(restored.score(features), fitted(new_detector(name), device).score(features))


@pytest.mark.parametrize(
    "classes",
    [torch.tensor([0] * 147 + [1, 2, 2]), torch.zeros(150, dtype=torch.long), torch.arange(150)],
    ids=["tiny classes", "one class", "a class a row"],
)
def test_odd_classes_give_finite_scores_that_differ(name, classes, device):
    scores = fitted(new_detector(name), device, classes=classes).score(draw(20, 5, device))
    assert scores.total.isfinite().all()
    assert scores.layers.isfinite().all()
    assert len(scores.total.unique()) > 5


def test_constant_features_give_finite_scores(name):
    same = Features(torch.ones(30, 3, 8), torch.ones(30, 3, 8), torch.zeros(30, 2))
    detector = new_detector(name).fit(same, torch.arange(30) % 2, same)
    assert detector.score(Features(-same.mean, same.first * 5, same.logits)).total.isfinite().all()
