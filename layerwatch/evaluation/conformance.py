"""What every detector must do, ours or a plug-in's.

Each of `CHECKS` takes a detector's name, as `--detector` does, and optionally a device. It fits that detector
on made-up features, and raises `AssertionError` with what is wrong.

>>> for check in CHECKS:
...     check("energy")
"""

from collections.abc import Callable
from dataclasses import replace

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from layerwatch.detectors.base import Detector, Features, Supervised
from layerwatch.detectors.registry import new_detector

_LAYERS, _WIDTH, _CLASSES, _ROWS = 4, 16, 5, 150
_CENTRES = 3 * torch.randn(_CLASSES, _LAYERS, _WIDTH, generator=torch.Generator().manual_seed(99))


def draw(n: int, seed: int, strange: bool = False, kinds: int = _CLASSES) -> Features:
    """Made-up features, where row i is of class i % kinds.

    Strange rows lie far from their class, more so at late layers, and leave the classifier in doubt.
    """
    generator, classes = torch.Generator().manual_seed(seed), torch.arange(n) % kinds

    def noise(*shape: int) -> Tensor:
        return torch.randn(n, *shape, generator=generator)

    spread = torch.tensor([2.5, 3.0, 4.0, 8.0])[:, None] if strange else 1
    mean, first = (_CENTRES[classes] + spread * noise(_LAYERS, _WIDTH) for _ in range(2))
    first[:, 0] = 1  # as in a real model, where it is always the same token
    logits = noise(_CLASSES) + (-3 if strange else 9 * one_hot(classes, _CLASSES))
    votes = logits[:, None] + 1.5 * noise(10, _CLASSES)
    return Features(mean, first, logits, (12 + 2 * noise()).round(), votes)


def train(
    detector: Detector,
    device: str = "cpu",
    seed: int = 0,
    kinds: int = _CLASSES,
    classes: Tensor | None = None,
) -> Detector:
    """Fit it on made-up rows, and tune it if it is supervised. `classes` replaces their true ones."""
    classes = torch.arange(_ROWS) % kinds if classes is None else classes
    rows = draw(_ROWS + 60, seed, kinds=kinds).to(device)
    rows = replace(rows, votes=rows.votes[:, :0])
    detector.fit(rows[:_ROWS], classes.to(device), rows[_ROWS:])
    if isinstance(detector, Supervised):
        unseen = Features.join([draw(100, seed + 1, kinds=kinds), draw(20, seed + 2, True, kinds)])
        detector.tune(unseen.to(device), torch.arange(120, device=device) % kinds, None)
    return detector


def stranger_rows_score_higher(name: str, device: str = "cpu") -> None:
    # With several classes, a global depth rightly finds the gap between them the most central place.
    for kinds in (1,) if "scope=global" in name else (1, _CLASSES):
        detector = train(new_detector(name), device, kinds=kinds)
        normal, strange = (detector.score(draw(200, 10, odd, kinds).to(device)) for odd in (False, True))
        auroc = float((strange.total[:, None] - normal.total).sign().mean() / 2 + 0.5)
        _require(auroc > 0.8, f"{name} has AUROC {auroc:.2f} on strange rows; higher must mean stranger")
        _require(normal.layers.shape == (200, _LAYERS), f"{name} must give a score for each layer")
        _require(
            bool(normal.layers.mean().abs() < 0.5 < strange.layers.mean()),
            f"{name} must give its layer scores in standard deviations of normal rows",
        )


def a_row_scores_the_same_alone(name: str, device: str = "cpu") -> None:
    detector = train(new_detector(name), device)
    rows = Features.join([draw(6, 10), draw(6, 11, strange=True)]).to(device)
    alone = torch.cat([torch.column_stack(detector.score(row)) for row in rows.split(1)])
    same = torch.allclose(alone, torch.column_stack(detector.score(rows)), atol=1e-3, rtol=1e-4)
    _require(same, f"{name} scores a row differently among others")


def a_refit_forgets_the_last_fit(name: str, device: str = "cpu") -> None:
    once = train(new_detector(name), device)
    twice = train(train(new_detector(name), device, seed=20, classes=torch.arange(_ROWS) % 2), device)
    _require(_agree(once, twice, device), f"{name} keeps something of an earlier fit, or is not seeded")


def its_saved_tensors_restore_it(name: str, device: str = "cpu") -> None:
    detector = train(new_detector(name), device)
    saved = safetensors.torch.save({key: tensor.cpu() for key, tensor in detector.state_dict().items()})
    restored = new_detector(name).restore(safetensors.torch.load(saved)).to(device)
    advice = f"{name} is not restored by its tensors: keep all that it learns with self.learn(...)"
    try:
        _require(_agree(detector, restored, device), advice)
    except AttributeError as error:
        raise AssertionError(advice) from error


def tiny_classes_give_finite_scores(name: str, device: str = "cpu") -> None:
    shapes = {
        "classes of one and two rows": torch.tensor([0] * (_ROWS - 3) + [1, 2, 2]),
        "one class": torch.zeros(_ROWS, dtype=torch.long),
        "a class a row": torch.arange(_ROWS),
    }
    rows = Features.join([draw(20, 10), draw(20, 11, strange=True)]).to(device)
    for shape, classes in shapes.items():
        total, layers = train(new_detector(name), device, classes=classes).score(rows)
        _require(bool(total.isfinite().all() & layers.isfinite().all()), f"{name} is not finite with {shape}")
        _require(len(total.unique()) > 1, f"{name} scores all rows alike with {shape}")


CHECKS: tuple[Callable[..., None], ...] = (
    stranger_rows_score_higher,
    a_row_scores_the_same_alone,
    a_refit_forgets_the_last_fit,
    its_saved_tensors_restore_it,
    tiny_classes_give_finite_scores,
)


def _agree(one: Detector, other: Detector, device: str) -> bool:
    rows = draw(20, 10).to(device)
    first, second = (torch.column_stack(each.score(rows)) for each in (one, other))
    return torch.allclose(first, second, atol=1e-4)


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(problem)
