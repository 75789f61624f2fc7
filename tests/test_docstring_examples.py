"""The examples in docstrings. Those that doctest skips because they need a model run on a tiny one."""

import doctest
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import layerwatch
from layerwatch.connectors.files import Row
from layerwatch.detectors.base import Detector
from layerwatch.detectors.registry import DETECTORS, new_detector
from layerwatch.detectors.simple import SimpleDetector
from layerwatch.evaluation import comparison, conformance
from layerwatch.evaluation.report import render
from layerwatch.serving.attachment import Attachment
from tests.support.models import CALIBRATION, NORMAL, OTHERS, REFERENCE, load_live

PUBLIC = [
    layerwatch,
    *(getattr(layerwatch, name) for name in layerwatch.__all__ if name != "InputError"),
    *(Attachment, comparison.Compare, render),
    *dict.fromkeys(type(new_detector(name)) for name in DETECTORS),
]


def run_example(documented, **names):
    examples = doctest.DocTestParser().get_examples(documented.__doc__)
    assert examples, f"{documented.__name__} has no example"
    names = vars(inspect.getmodule(documented)) | names
    exec("".join(example.source for example in examples), names)
    return names


@pytest.mark.parametrize("documented", PUBLIC, ids=lambda each: each.__name__)
def test_the_example_runs(documented, model, members, profile, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(comparison, "method_names", lambda: ["cosine-mean"])
    profile.save("profiles/mine")
    network, tokenizer = load_live(model)
    run_example(
        documented,
        layerwatch=layerwatch,
        Path=Path,
        model=model,
        others=members,
        network=network,
        tokenizer=tokenizer,
        profile=profile,
        texts=REFERENCE[:80],
        training_texts=REFERENCE[:80],
        unseen_texts=CALIBRATION[:120],
        unseen=CALIBRATION[:120],
        last_week=NORMAL,
        labelled=[Row(text, str(len(text) % 2)) for text in CALIBRATION[:120]],
        known=NORMAL[:40],
        ood_texts=OTHERS[:40],
    )


@pytest.mark.parametrize(("base", "name"), [(Detector, "Norms"), (SimpleDetector, "Centroid")])
def test_the_example_of_a_base_class_is_a_conforming_detector(base, name, monkeypatch):
    example = run_example(base)[name]
    monkeypatch.setattr(conformance, "new_detector", lambda _: example())
    for check in conformance.CHECKS:
        check(name)


def test_the_examples_that_need_no_model_hold():
    names = [module.name for module in pkgutil.walk_packages(layerwatch.__path__, "layerwatch.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names if "__main__" not in name]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10
