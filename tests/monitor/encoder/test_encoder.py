import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

import layerwatch
from layerwatch import Encoder, InputError, Profile
from layerwatch.detectors.products import HAS_ONEDNN
from layerwatch.monitor.encoder import devices
from layerwatch.monitor.encoder.batches import plan_batches
from layerwatch.monitor.encoder.cuda_graphs import graph_shape, round_up
from layerwatch.monitor.encoder.linears import pack_linears
from layerwatch.monitor.encoder.model import bf16_digest
from layerwatch.monitor.profile.folder import read_folder, write_folder
from layerwatch.text import parts
from tests.support.models import ARCHITECTURES, FILMS, OTHERS, load_live, make_model


def one_at_a_time(folder, texts, max_tokens, loader=transformers.AutoModelForSequenceClassification):
    """The oracle: transformers' own hidden states, without padding."""
    network, tokenizer = loader.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)
    for text in texts:
        inputs = tokenizer(*parts(text), truncation=True, max_length=max_tokens, return_tensors="pt")
        with torch.no_grad():
            output = network(**inputs, output_hidden_states=True)
        yield torch.cat(output.get("encoder_hidden_states") or output.hidden_states), output.get("logits")


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_batched_features_equal_those_of_transformers(kind, tmp_path, device):
    encoder = Encoder(make_model(tmp_path, kind), device=device, precision="fp32", token_budget=256)
    texts = [*FILMS[:20], "a", "very long " * 500]
    if kind != "bart":  # its head refuses a batch whose rows have different numbers of separators
        texts += [(FILMS[0], OTHERS[0]), ("long " * 300, "pair " * 300)]
    features = encoder.encode(texts)
    for row, (states, logits) in enumerate(one_at_a_time(tmp_path, texts, encoder.max_tokens)):
        close = {"atol": 1e-4, "rtol": 1e-3, "check_device": False}
        torch.testing.assert_close(features.mean[row], states.mean(1), **close)
        torch.testing.assert_close(features.first[row], states[:, -1 if kind == "gpt2" else 0], **close)
        torch.testing.assert_close(features.logits[row], logits[0], **close)


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta"])
def test_common_architectures_are_pooled_as_they_go_in_padded_batches(kind, tmp_path):
    encoder = Encoder(make_model(tmp_path, kind), device="cpu")
    assert encoder._pass.hooked
    assert encoder._pass.allows_padding
    assert encoder.max_tokens == (64 if "roberta" in kind else 66)


@pytest.mark.parametrize(
    "loader",
    [transformers.AutoModel, transformers.AutoModelForMaskedLM, transformers.AutoModelForTokenClassification],
)
def test_other_checkpoints_get_no_invented_head(loader, tmp_path):
    make_model(tmp_path, loader=loader)
    first, second = Encoder(tmp_path, device="cpu"), Encoder(tmp_path, device="cpu")
    features = first.encode(FILMS[:2])
    assert first.labels == ()
    assert features.logits.shape == (2, 0)
    assert first.fingerprint == second.fingerprint  # though a missing pooler is filled at random
    states, _ = next(one_at_a_time(tmp_path, FILMS[:1], 64, loader))
    torch.testing.assert_close(features.mean[0], states.mean(1), atol=1e-4, rtol=1e-3)


def test_a_classifier_without_its_head_is_refused(tmp_path):
    config = make_model(tmp_path, loader=transformers.AutoModel) / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"architectures": ["BertForSequenceClassification"]})
    )
    with pytest.raises(InputError, match=r"lacks the weights classifier\."):
        Encoder(tmp_path)


def test_a_folder_without_a_tokenizer_is_refused(tmp_path):
    for path in make_model(tmp_path).glob("tokenizer*"):
        path.unlink()
    with pytest.raises(InputError, match="tokenizer"):
        Encoder(tmp_path)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "tpu"}, "auto, cpu, cuda"),
        ({"device": "cuda:99"}, "CUDA devices"),
        ({"precision": "int4"}, "fp32 or bf16"),
        ({"max_tokens": 5000}, "from 8 to 66"),
    ],
)
def test_bad_settings_are_named(model, settings, message):
    with pytest.raises(InputError, match=message):
        Encoder(model, **settings)


def test_a_tokenizer_without_a_rust_backend_gives_the_same_tokens(model):
    encoder, texts = Encoder(model), [FILMS[0], (FILMS[1], "pair " * 300)]
    fast = encoder._tokenizer(texts)
    encoder._tokenizer._backend = None
    plain = encoder._tokenizer(texts)
    np.testing.assert_array_equal([fast.ids, fast.types], [plain.ids, plain.types])


def test_running_out_of_memory_halves_the_batch(model, caplog):
    encoder = Encoder(model, device="cpu")
    expected, forward = encoder.encode(FILMS[:200]), encoder._forward

    def small_device(tokens, rows):
        if tokens.lengths[rows].sum() > 100:
            raise torch.OutOfMemoryError
        return forward(tokens, rows)

    encoder._forward = small_device
    torch.testing.assert_close(encoder.encode(FILMS[:200]).mean, expected.mean, atol=1e-4, rtol=1e-3)
    assert "Out of device memory" in caplog.text


def test_pieces_that_are_tokenised_apart_come_back_in_order(model, device):
    encoder = Encoder(model, device=device, precision="fp32")
    expected = encoder.encode(FILMS[:50])
    encoder._limits = replace(encoder._limits, piece=7)
    torch.testing.assert_close(encoder.encode(FILMS[:50]).mean, expected.mean, atol=1e-4, rtol=1e-3)
    assert len(encoder.encode([])) == 0


def test_packing_is_undone_for_a_network_that_reads_its_layers_weights():
    network = torch.nn.Sequential(layer := torch.nn.Linear(4, 4))
    assert not pack_linears(network, lambda: False)
    assert network[0] is layer


@pytest.mark.parametrize(("chosen", "threads"), [("", 1), ("4", 4)])
@pytest.mark.usefixtures("four_threads")
def test_threads_keep_to_the_cpu_limit_unless_they_are_chosen(model, monkeypatch, chosen, threads):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib takes the least of this, affinity and the cgroup
    monkeypatch.setenv("OMP_NUM_THREADS", chosen)
    Encoder(model, device="cpu")
    assert torch.get_num_threads() == threads


@given(st.lists(st.integers(1, 600), max_size=200), st.integers(1, 2000), st.integers(0, 100))
def test_a_plan_holds_every_row_once_within_its_budgets(lengths, budget, max_padding):
    lengths = np.array(lengths, dtype=np.int64)
    batches = list(plan_batches(lengths, budget, max_padding))
    assert sorted(row for rows in batches for row in rows) == list(range(len(lengths)))
    for rows in batches:
        padded = lengths[rows[0]] * len(rows)
        assert lengths[rows[0]] == lengths[rows].max()
        assert padded <= budget or len(rows) == 1
        assert padded - lengths[rows].sum() <= max_padding


@given(st.integers(1, 5000))
def test_graph_sizes_waste_little(size):
    assert size <= round_up(size) <= max(size + 7, size * 1.25)
    assert round_up(round_up(size)) == round_up(size)


@given(st.integers(1, 5000), st.integers(1, 8192), st.integers(1, 40_000))
def test_a_graph_holds_its_batch_within_the_token_budget(rows, width, budget):
    if shape := graph_shape(rows, width, 8192, budget):
        assert rows <= shape[0] < 2 * rows
        assert width <= shape[1] <= 8192
        assert shape[0] * shape[1] <= budget
    else:
        assert rows > 4096 or rows * width > min(budget, 32768) / 16


def test_graphs_are_dropped_before_one_long_text_is_given_up(model):
    def full(batch):
        raise torch.OutOfMemoryError

    encoder, text = Encoder(model, device="cpu", max_tokens=64, token_budget=64), ["long " * 100]
    expected = encoder.encode(text).mean
    encoder._graphs = full
    assert torch.equal(encoder.encode(text).mean, expected)
    assert (encoder._graphs, encoder.token_budget) == (None, 64)


@pytest.mark.parametrize(("capability", "precision"), [((7, 0), "fp32"), ((7, 5), "fp32"), ((8, 0), "bf16")])
def test_the_default_precision_is_one_that_the_gpu_has(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert devices.choose("cuda", None)[1] == precision


@pytest.fixture
def llama(tmp_path, monkeypatch):
    monkeypatch.setitem(ARCHITECTURES, "llama", ARCHITECTURES["bert"])
    return make_model(tmp_path / "llama", "llama", max_position_embeddings=32768)


def test_the_default_token_limit_fits_in_memory(llama):
    text = ["long " * 40_000]
    assert Encoder(llama, device="cpu").encode(text).lengths.tolist() == [2048]
    assert Encoder(llama, device="cpu", max_tokens=2100).encode(text).lengths.tolist() == [2100]


@pytest.mark.parametrize("kind", ["llama", "modernbert", "deberta-v2", "bart", "gpt2"])
def test_bf16_is_the_model_that_transformers_loads_at_bf16(llama, tmp_path, kind, monkeypatch):
    monkeypatch.setattr("layerwatch.monitor.encoder.linears.HAS_ONEDNN", False)  # it hides the weights
    folder = llama if kind == "llama" else make_model(tmp_path / kind, kind)
    ours = Encoder(folder, device="cpu", precision="bf16").torch_pass.network
    theirs, _ = load_live(folder, dtype=torch.bfloat16)
    tensors = [dict(each.named_parameters()) | dict(each.named_buffers()) for each in (ours, theirs)]
    torch.testing.assert_close(*tensors, rtol=0, atol=0)


@pytest.mark.skipif(not HAS_ONEDNN, reason="needs x86")
@pytest.mark.parametrize("is_native", {False, torch.cpu._is_avx512_bf16_supported()})
def test_bf16_gives_transformers_states_with_or_without_a_cpu_that_has_it(model, is_native, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_native)
    encoder = Encoder(model, device="cpu", precision="bf16")
    assert encoder._packed is not None
    assert not any(type(layer) is torch.nn.Linear for layer in encoder.torch_pass.network.modules())
    theirs, tokenizer = load_live(model, dtype=torch.bfloat16)
    assert encoder.bf16_weights == bf16_digest(theirs)
    for text, ours in zip(FILMS[:5], encoder.encode(FILMS[:5]).mean, strict=True):
        states = theirs(**tokenizer(text, return_tensors="pt"), output_hidden_states=True).hidden_states
        expected = torch.cat(states).float().mean(1)
        assert (ours - expected).norm() < 0.01 * expected.norm()


def test_a_stored_profile_keeps_the_rounding_that_it_was_fitted_with(llama, tmp_path):
    def frequencies(profile):
        return profile.encoder.torch_pass.network.model.rotary_emb.inv_freq.dtype

    options = {"calibration": FILMS[200:300], "device": "cpu", "precision": "bf16", "trust_calibration": True}
    layerwatch.fit(llama, FILMS[:200], **options).save(folder := tmp_path / "profile")
    assert frequencies(Profile.load(folder, device="cpu")) == torch.float32
    manifest, stored = read_folder(folder)
    del manifest["model"]["round_buffers"]
    write_folder(folder, manifest, stored)
    Profile.load(folder, device="cpu").save(folder)
    assert frequencies(Profile.load(folder, device="cpu")) == torch.bfloat16
