import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers

import layerwatch
from layerwatch import Encoder, InputError, Profile
from layerwatch.monitor.encoder.int8 import conversion, runtime
from layerwatch.monitor.encoder.int8.graph import Graph, run
from layerwatch.monitor.encoder.int8.scales import can_overflow, observe, round_weights, weight_key
from layerwatch.monitor.encoder.int8.threads import map_in_threads
from layerwatch.monitor.profile.folder import read_manifest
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


def error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def scores(profile, texts):
    return np.array([verdict.score for verdict in layerwatch.score(profile, texts)])


@pytest.fixture(scope="module")
def int8(model):
    return layerwatch.fit(model, REFERENCE, calibration=CALIBRATION, precision="int8")


@pytest.mark.parametrize(
    ("kind", "settings", "traced"),
    [
        ("bert", {"hidden_act": "relu"}, True),
        ("distilbert", {}, True),
        ("roberta", {"loader": transformers.AutoModel}, True),
        ("electra", {}, True),  # has a linear layer before its blocks
        ("albert", {}, False),  # shares its layers
        ("deberta-v2", {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}, False),
        ("modernbert", {"local_attention": 8}, False),  # needs its mask
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.usefixtures("four_threads")
def test_states_are_near_those_of_fp32_and_the_same_in_any_batch(kind, settings, traced, tmp_path):
    make_model(tmp_path, kind, **settings)
    encoder = Encoder(tmp_path, precision="int8", int8_from=REFERENCE)
    ours, exact = encoder.encode(TEXTS), Encoder(tmp_path, device="cpu").encode(TEXTS)
    assert 1e-4 < error(ours.mean, exact.mean) < 0.05
    assert error(ours.first, exact.first) < 0.1
    assert ours.logits.shape == exact.logits.shape
    assert torch.equal(ours.lengths, exact.lengths)
    assert any(not list(block.children()) for block in encoder._pass.blocks) == traced
    for rows in np.split(np.random.default_rng(0).permutation(len(TEXTS)), [1, 2, 4, 12, 20, 60]):
        again = encoder.encode([TEXTS[row] for row in rows])
        assert torch.equal(again.mean, ours.mean[rows])
        assert torch.equal(again.first, ours.first[rows])


def test_a_traced_block_computes_what_its_own_code_does(model, int8, monkeypatch):
    monkeypatch.setattr(conversion, "trace", lambda *_: None)
    untraced = Encoder(model, precision="int8", int8_from=int8.encoder.scales).encode(TEXTS).mean
    # In some texts, a last digit tips a rounding.
    assert (int8.encoder.encode(TEXTS).mean - untraced).abs().amax((1, 2)).median() < 1e-5


@pytest.mark.usefixtures("four_threads")
def test_passes_have_one_thread_each_and_other_threads_keep_theirs():
    for _ in range(2):  # torch's own threads end and start again
        assert torch.ones(1_000_000).sum() == 1_000_000
        assert map_in_threads(lambda _: torch.get_num_threads(), range(8)) == [1] * 8
    with ThreadPoolExecutor(1) as later:
        assert (torch.get_num_threads(), later.submit(torch.get_num_threads).result()) == (4, 4)


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize("width", [63, 64])
def test_the_largest_inputs_give_exact_products_on_this_cpu(width, is_older):
    torch.manual_seed(width)
    layer, states = torch.nn.Linear(width, 48), torch.rand(1, 20, width)
    scales, key = observe(layer, lambda: layer(states)), weight_key(layer.weight)
    scales = {key: scales[key]} if is_older else scales
    rounded, steps, lost = round_weights(layer.weight, scales, key)
    assert can_overflow(rounded) == is_older
    graph = Graph(scales, width)
    session = graph.session(graph.linear("states", layer.weight, None))
    for rows in (1, 20):
        expected = ((255 - scales[key][1]) @ rounded.T.float() * steps + lost).expand(rows, -1)
        torch.testing.assert_close(run(session, torch.full((rows, width), 1e3)), expected)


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


def test_a_saved_profile_scores_alike_also_with_unsigned_weights(int8, tmp_path, monkeypatch):
    int8.save(tmp_path)
    monkeypatch.setattr(runtime, "signed_products_overflow", lambda: True)
    monkeypatch.setattr("layerwatch.monitor.encoder.int8.graph.can_overflow", lambda _: True)
    loaded = Profile.load(tmp_path)
    assert (loaded.id, loaded.fit.label_agreement) == (int8.id, int8.fit.label_agreement)
    assert layerwatch.score(loaded, TEXTS) == layerwatch.score(int8, TEXTS)
    with pytest.raises(InputError, match="CPU only"):
        Profile.load(tmp_path, device="cuda")


@pytest.mark.parametrize("number", [1, 6])
def test_a_stored_int8_profile_scores_as_it_did_and_is_saved_as_it_was(number, tmp_path):
    fixture = FIXTURES / f"profile-{number}-int8"
    profile = Profile.load(fixture / "profile", model=make_pinned_model(tmp_path))
    expected = json.loads((fixture / "scores.json").read_text())
    # Another CPU may round a few values the other way, and then a score moves as between precisions.
    assert np.median(np.abs(scores(profile, expected) - list(expected.values()))) < 0.01
    profile.save(tmp_path / "again")
    assert read_manifest(tmp_path / "again")["format"] == number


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
    inputs = {key: scales for key, scales in int8.encoder.scales.items() if scales.dim() == 2}
    too_fine = {key: scales * torch.tensor([[1e-3], [1], [0]]) for key, scales in inputs.items()}
    with pytest.raises(InputError, match=r"come out \d+% off"):
        Encoder(model, precision="int8", int8_from=too_fine)


@pytest.mark.parametrize("seed", range(20))
def test_scales_fit_all_that_was_seen_into_eight_bits(seed):
    torch.manual_seed(seed)
    layers = torch.nn.ModuleList([torch.nn.Linear(12, 5), torch.nn.Linear(12, 7)])
    sizes = torch.randn(12).mul(3).exp() * (torch.rand(12) > 0.2)  # outliers, and inputs that are always 0
    batches = [torch.randn(3, 4, 12).clamp(min=-10 * (seed % 2)) * sizes for _ in range(3)]
    found = observe(layers, lambda: [layer(batch) for batch in batches for layer in layers])
    (steps, zero, usual), shared = (found[weight_key(layer.weight)] for layer in layers)
    rounded = (torch.cat(batches) / steps).round() + zero
    assert (rounded.min(), rounded.max()) == pytest.approx((0, 255), abs=1)
    assert torch.equal(shared[0], steps)
    torch.testing.assert_close(usual, torch.cat(batches).mean((0, 1)), rtol=1e-4, atol=1e-4)
