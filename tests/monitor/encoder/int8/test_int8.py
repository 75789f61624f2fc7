import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import layerwatch
from layerwatch import Encoder, InputError, Profile
from layerwatch.monitor.encoder.int8 import runtime
from layerwatch.monitor.encoder.int8.scales import layer_key, observe
from tests.support.models import (
    CALIBRATION,
    NORMAL,
    OTHERS,
    REFERENCE,
    STRANGE,
    make_model,
    make_pinned_model,
)
from tests.support.paths import FIXTURES

TEXTS = [*NORMAL[:150], *OTHERS[:50], "a", "very long " * 200, (NORMAL[0], OTHERS[0])]
FIXTURE = FIXTURES / "profile-1-int8"


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def scores(profile, texts):
    return np.array([verdict.score for verdict in layerwatch.score(profile, texts)])


@pytest.fixture(scope="module")
def int8(model):
    return layerwatch.fit(model, REFERENCE, calibration=CALIBRATION, precision="int8")


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("distilbert", {}),
        ("roberta", {"loader": transformers.AutoModel}),
        ("albert", {}),  # shares its layers
        ("deberta-v2", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
        ("modernbert", {"local_attention": 8}),  # needs its mask
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_features_are_near_those_of_fp32_but_rounded(kind, settings, tmp_path):
    make_model(tmp_path, kind, **settings)
    ours = Encoder(tmp_path, precision="int8", int8_from=REFERENCE).encode(TEXTS)
    exact = Encoder(tmp_path, device="cpu").encode(TEXTS)
    assert 1e-4 < error(ours.mean, exact.mean) < 0.05
    assert error(ours.first, exact.first) < 0.1
    assert ours.logits.shape == exact.logits.shape
    assert torch.equal(ours.lengths, exact.lengths)


@pytest.mark.usefixtures("four_threads")
def test_a_score_does_not_depend_on_batch_mates(int8):
    together = scores(int8, TEXTS)
    alone = [scores(int8, [text])[0] for text in TEXTS]
    among_strange = scores(int8, STRANGE + TEXTS[::-1])[: -len(TEXTS) - 1 : -1]
    np.testing.assert_allclose([alone, among_strange], [together, together], rtol=1e-4, atol=1e-3)


def test_it_keeps_the_promise_and_ranks_as_fp32_does(int8, profile):
    assert 0.01 < np.mean([verdict.flagged for verdict in layerwatch.score(int8, NORMAL)]) < 0.1
    assert np.corrcoef(scores(int8, TEXTS), scores(profile, TEXTS))[0, 1] > 0.98
    ours, theirs = ([v.prediction for v in layerwatch.score(p, CALIBRATION)] for p in (int8, profile))
    assert int8.fit.label_agreement == (np.sum(np.equal(ours, theirs)), len(CALIBRATION))


def test_a_saved_profile_scores_alike_also_where_signed_products_overflow(int8, tmp_path, monkeypatch):
    int8.save(tmp_path)
    monkeypatch.setattr(runtime, "signed_products_overflow", lambda: True)
    loaded = Profile.load(tmp_path)
    assert (loaded.id, loaded.fit.label_agreement) == (int8.id, int8.fit.label_agreement)
    assert layerwatch.score(loaded, TEXTS) == layerwatch.score(int8, TEXTS)
    with pytest.raises(InputError, match="CPU only"):
        Profile.load(tmp_path, device="cuda")


def test_a_stored_int8_profile_scores_as_it_did(tmp_path):
    profile = Profile.load(FIXTURE / "profile", model=make_pinned_model(tmp_path))
    expected = json.loads((FIXTURE / "scores.json").read_text())
    # Another CPU may round a few values the other way, and then a score moves as between precisions.
    assert np.median(np.abs(scores(profile, expected) - list(expected.values()))) < 0.01


def test_fit_reports_the_agreement_and_is_otherwise_quiet(model, tmp_path):
    (tmp_path / "data.txt").write_text("\n".join(REFERENCE), encoding="utf-8")
    options = ["--model", model, "--data", tmp_path / "data.txt", "--out", tmp_path / "out"]
    command = [
        sys.executable,
        "-m",
        "layerwatch",
        "fit",
        *options,
        "--reference-unseen",
        "--precision",
        "int8",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "predicts the same label as fp32 for" in done.stdout
    announcement, _, rest = done.stderr.partition("\n")
    assert announcement == "Loading torch"
    assert not any(word in rest.lower() for word in ("onnx", "torch"))


def test_what_cannot_be_int8_is_refused_with_the_reason(model, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"cannot be converted to int8: it has no linear layers.*Use fp32"):
        Encoder(make_model(tmp_path, "gpt2"), precision="int8", int8_from=REFERENCE)
    with pytest.raises(InputError, match="needs dropout"):
        layerwatch.fit(model, REFERENCE, detector="dropout-mean", precision="int8", reference_unseen=True)
    with pytest.raises(InputError, match="normal texts"):
        Encoder(model, precision="int8")
    monkeypatch.setattr(runtime, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'layerwatch\[int8\]'"):
        layerwatch.fit(model, REFERENCE, precision="int8", reference_unseen=True)


def test_a_graph_that_computes_something_else_is_refused(model, int8):
    too_fine = {key: scales * torch.tensor([[1e-3], [1], [0]]) for key, scales in int8.encoder.scales.items()}
    with pytest.raises(InputError, match=r"come out \d+% off"):
        Encoder(model, precision="int8", int8_from=too_fine)


@pytest.mark.parametrize("seed", range(20))
def test_scales_fit_all_that_was_seen_into_eight_bits(seed):
    torch.manual_seed(seed)
    layers = torch.nn.ModuleList([torch.nn.Linear(12, 5), torch.nn.Linear(12, 7)])
    sizes = torch.randn(12).mul(3).exp() * (torch.rand(12) > 0.2)  # outliers, and inputs that are always 0
    batches = [torch.randn(3, 4, 12).clamp(min=-10 * (seed % 2)) * sizes for _ in range(3)]
    found = observe(layers, lambda: [layer(batch) for batch in batches for layer in layers])
    (steps, zero, usual), shared = (found[layer_key(layer)] for layer in layers)
    rounded = (torch.cat(batches) / steps).round() + zero
    assert (rounded.min(), rounded.max()) == pytest.approx((0, 255), abs=1)
    assert torch.equal(shared[0], steps)
    torch.testing.assert_close(usual, torch.cat(batches).mean((0, 1)), rtol=1e-4, atol=1e-4)
