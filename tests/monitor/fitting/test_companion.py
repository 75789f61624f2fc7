"""A companion encoder, from `fit` to every reader of its profile."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
import transformers

import layerwatch
from layerwatch import InputError, Profile
from layerwatch.evaluation.profile_diff import ProfileDiff
from layerwatch.monitor.config.loading import load_settings
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.model import check_model
from layerwatch.monitor.fitting.companion import ENGLISH, MULTILINGUAL, estimated_cost, suitable_companion
from layerwatch.monitor.profile.folder import read_manifest
from layerwatch.monitor.scorer.profile_swaps import profile_sources
from tests.support.feedback import every_change_wins
from tests.support.models import (
    CALIBRATION,
    NORMAL,
    OTHERS,
    REFERENCE,
    STRANGE,
    assert_alike,
    load_live,
    make_model,
    make_tokenizer,
    quick_profile,
)

TEXTS = [*NORMAL[:12], *STRANGE[:3], " ".join(NORMAL), (" ".join(NORMAL), NORMAL[0]), ("Good.", "Bad."), "😀"]


def make_companion(folder, seed=3):
    """It differs from the classifier in its shape, tokenizer, token limit and prompt."""
    make_model(folder, "distilbert", loader=transformers.AutoModel, seed=seed, dim=24, n_layers=1)
    make_tokenizer(types=False, lowercase=False).save_pretrained(folder)
    files = {
        "modules.json": [{"path": "", "type": "sentence_transformers.models.Transformer"}],
        "sentence_bert_config.json": {"max_seq_length": 40},
        "config_sentence_transformers.json": {"prompts": {"query": "film "}, "default_prompt_name": "query"},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder


@pytest.fixture(scope="module")
def companion(tmp_path_factory):
    return make_companion(tmp_path_factory.mktemp("companion"))


@pytest.fixture(scope="module")
def moved(model, tmp_path_factory):
    """A profile's folder, the profile, and where its companion has gone since."""
    root = tmp_path_factory.mktemp("moved")
    fitted = quick_profile(model, root / "profile", companion=make_companion(root / "before"))
    return root / "profile", fitted, (root / "before").rename(root / "after")


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_a_saved_profile_gives_the_same_verdicts_whatever_the_batch(
    model, companion, tmp_path, precision, device
):
    device = "cpu" if precision == "int8" else device
    fitted = layerwatch.fit(
        model, REFERENCE[:120], reference_unseen=True, companion=companion, precision=precision, device=device
    )
    fitted.save(tmp_path)
    loaded = Profile.load(tmp_path, device=device)
    its = loaded.encoder.companion
    assert read_manifest(tmp_path)["format"] == (6 if precision == "int8" else 5)
    assert (its.precision, its.device.type) == (precision, device)
    assert bool(its.scales) == (precision == "int8")
    expected = layerwatch.score(fitted, TEXTS)
    assert layerwatch.score(loaded, TEXTS) == expected
    if precision != "bf16":  # whose rounding random weights magnify
        assert_alike([layerwatch.score(loaded, [text])[0] for text in TEXTS], expected)


def test_a_new_rate_keeps_its_files(cli, model, companion, tmp_path):
    feedback = layerwatch.Feedback(NORMAL[:5])
    with every_change_wins():
        old = quick_profile(model, tmp_path / "old", companion=companion, precision="int8", feedback=feedback)
    assert (
        cli("calibrate", "--profile", tmp_path / "old", "--out", tmp_path / "new", "--false-flag-rate", 0.1)[
            0
        ]
        == 0
    )
    before, after = (read_manifest(tmp_path / name)["files"] for name in ("old", "new"))
    assert after == before
    assert after.keys() >= {"scales.safetensors", "companionscales.safetensors", "confirmed.safetensors"}
    new = Profile.load(tmp_path / "new", device="cpu")
    assert layerwatch.score(new, TEXTS) == layerwatch.score(
        layerwatch.calibrate(old, false_flag_rate=0.1), TEXTS
    )


def test_it_reads_texts_as_it_does_alone_and_changes_the_scores(model, companion, moved, tmp_path):
    _, fitted, _ = moved
    ours, alone = fitted.encoder.encode(TEXTS), layerwatch.Encoder(companion, device="cpu").encode(TEXTS)
    assert torch.equal(ours.companion.mean, alone.mean)
    assert (ours.lengths.max(), ours.companion.lengths.max()) == (66, 40)
    own = quick_profile(model, tmp_path).fit.detector.score(ours).total
    assert torch.corrcoef(torch.stack([own, fitted.fit.detector.score(ours).total]))[0, 1] < 0.9999


def test_a_token_limit_holds_for_both(model, companion, tmp_path):
    for asked, its in ((20, 20), (60, 40)):
        encoder = quick_profile(model, tmp_path, companion=companion, max_tokens=asked).encoder
        assert (encoder.max_tokens, encoder.companion.max_tokens) == (asked, its)


def test_a_changed_one_is_refused_but_a_moved_one_is_not(moved, profile_folder, tmp_path):
    folder, fitted, place = moved
    assert Profile.load(folder, companion=place).id == fitted.id
    with pytest.raises(InputError, match=r"companion in .*before, which is not there.*--companion"):
        Profile.load(folder)
    with pytest.raises(InputError, match=r"The companion .* its weights differ"):
        Profile.load(folder, companion=make_companion(tmp_path, seed=4))
    with pytest.raises(InputError, match="has no companion"):
        Profile.load(profile_folder, companion=place)


def test_every_command_takes_a_moved_one(cli, moved, profile_folder, tmp_path):
    folder, _, place = moved
    (normal := tmp_path / "normal.txt").write_text("\n".join(NORMAL[:60]))
    (strange := tmp_path / "strange.txt").write_text("\n".join(STRANGE))
    for *command, said in (
        ("score", "--profile", folder, normal, "p_value"),
        ("replay", "--profile", folder, normal, "window"),
        (
            "calibrate",
            "--profile",
            folder,
            "--data",
            normal,
            "--out",
            tmp_path / "new",
            f"Companion  {place}",
        ),
        ("evaluate", "--profile", folder, "--known", normal, "--ood", strange, "multiview+companion"),
        ("compare", "--old", folder, "--new", profile_folder, normal, "--json", "multiview+companion"),
        ("compare", "--old", profile_folder, "--new", folder, normal, "--json", "multiview+companion"),
    ):
        status, output, errors = cli(*command, "--companion", place)
        assert status == 0, errors
        assert said in output
    assert Profile.load(tmp_path / "new").encoder.companion.source == str(place)


def test_versions_share_one_and_the_config_says_where_it_is(
    model, members, moved, companion, tmp_path, caplog
):
    folder, _, place = moved
    quick_profile(members[0], tmp_path / "same", companion=shutil.copytree(companion, tmp_path / "gone"))
    shutil.rmtree(tmp_path / "gone")
    quick_profile(model, tmp_path / "other", companion=members[1])
    assert caplog.text.count("is a classifier, and is read without its head") == 1
    quick_profile(model, tmp_path / "none")
    config = {
        "profile": str(folder),
        "profiles": {name: name for name in ("same", "other", "none")},
        "companion": str(place),
        "message": {"model_version": "version"},
        "kafka": {"topics": {"input": "texts"}},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    sources = profile_sources(load_settings(tmp_path / "config.yaml"))
    main, same, other, none = (source.load().encoder for source in sources.values())
    assert same.companion is main.companion is not None
    assert (other.companion.source, other.companion.labels, none.companion) == (str(members[1]), (), None)


def test_attached_it_runs_after_the_block_and_in_any_thread(model, moved, monkeypatch):
    folder, fitted, place = moved
    network, tokenizer = load_live(model)
    with layerwatch.attach(network, tokenizer, profile=folder, companion=place) as monitor:

        def serve(texts):
            with monitor.watch(texts) as watch:
                network(**tokenizer(texts, padding=True, return_tensors="pt"))
            return watch

        batches = [NORMAL[start : start + 5] for start in range(0, 40, 5)]
        with monkeypatch.context() as patch:
            patch.setattr(monitor.profile.encoder.companion, "encode", None)
            watches = [serve(batch) for batch in batches]
        monkeypatch.setattr("layerwatch.monitor.encoder.pooling.sdpa_kernel", None)  # the server's setting
        with ThreadPoolExecutor(4) as threads:
            verdicts = [verdict for some in threads.map(lambda w: w.verdicts, watches) for verdict in some]
    monkeypatch.undo()
    assert_alike(verdicts, layerwatch.score(fitted, NORMAL[:40]))


def test_it_works_with_feedback_and_a_learned_calibration(model, companion):
    fitted = layerwatch.fit(
        model,
        REFERENCE[:120],
        calibration=CALIBRATION[:60],
        learn_calibration=True,
        trust_calibration=True,
        feedback=layerwatch.Feedback(normal=NORMAL[:10], ood=OTHERS[:40]),
        companion=companion,
        device="cpu",
    )
    record = layerwatch.evaluate(fitted, NORMAL[10:70], {"strange": STRANGE}, importance=True).record
    assert record["ood"][0]["auroc"] > 0.9
    assert record["ood"][0]["importance"]["companion"] != 0


def test_feedback_gives_a_calibration_row_the_score_of_a_fit_without_it(model, companion):
    fit = partial(
        layerwatch.fit,
        model,
        REFERENCE[:120],
        calibration=CALIBRATION[:40],
        companion=companion,
        device="cpu",
    )
    with every_change_wins():
        old, new = fit(), fit(feedback=layerwatch.Feedback(CALIBRATION[:1]))
    (learned,) = layerwatch.score(new, CALIBRATION[:1])
    assert new.calibration.scores[0] == pytest.approx(old.calibration.scores[0], abs=1e-3)
    assert learned.score < new.calibration.scores[0] - 0.5


def test_a_swap_adds_and_removes_it_while_the_old_profile_still_scores(model, companion, tmp_path):
    settings = Settings(profile=tmp_path, device="cpu", kafka={"topics": {"input": "texts"}})
    source, served = profile_sources(settings)[None], []
    for options in ({}, {"companion": companion}, {}):
        served.append((quick_profile(model, tmp_path, **options), source.load()))
        described = check_model(settings, [])["profile"]
        assert (described.severity, str(companion) in str(described)) == (0, bool(options))
    for fitted, loaded in served:
        assert layerwatch.score(loaded, TEXTS) == layerwatch.score(fitted, TEXTS)
    (plain, _), (accompanied, _), _ = served
    compared = ProfileDiff(plain, accompanied).compare(OTHERS[:40])["traffic"]
    for side, profile in (("old", plain), ("new", accompanied)):
        assert compared[side]["flagged"] == sum(v.flagged for v in layerwatch.score(profile, OTHERS[:40]))


def test_a_wrong_one_is_refused(model, companion, tmp_path):
    for options, message in (
        ({"companion": shutil.copytree(model, tmp_path / "copy")}, "same layers as the model"),
        ({"companion": tmp_path / "nowhere"}, "--companion: .*nowhere does not exist"),
        ({"companion": companion, "detector": "dropout-mean"}, "needs dropout"),
        ({"detector": "multiview+companion"}, "--companion"),
    ):
        with pytest.raises(InputError, match=message):
            quick_profile(model, tmp_path / "profile", **options)


def test_fit_recommends_one_and_then_gives_its_weight_and_cost(cli, model, companion, tmp_path):
    (data := tmp_path / "train.txt").write_text("\n".join(REFERENCE[:120]))
    fit = "fit", "--data", data, "--reference-unseen", "--out", tmp_path / "profile", "--model"
    assert f"--companion {ENGLISH}" in cli(*fit, model)[1]
    assert "Companion" not in cli(*fit, companion)[1]
    output = cli(*fit, model, "--companion", companion)[1]
    share = Profile.load(tmp_path / "profile").fit.detector.share
    assert f"Companion  {companion} gives {share:.0%} of the score, and takes " in output
    assert f"To keep it, add --companion {companion}" in cli(*fit, model)[2]


def test_the_estimated_cost_allows_for_more_than_the_matrix_products():
    """Beside DistilBERT the products alone are a quarter, and the benchmark measures 30%."""
    assert estimated_cost(ENGLISH, 6, 768) == pytest.approx(0.30, abs=0.01)
    assert (estimated_cost(ENGLISH, 6, 384), estimated_cost(MULTILINGUAL, 6, 384)) == (1, 2)


def test_the_recommended_one_suits_the_language():
    german = ["Ich warte seit drei Wochen auf mein Paket und niemand antwortet mir."] * 100
    assert suitable_companion(REFERENCE) == suitable_companion(["lost my card", "what is it"]) == ENGLISH
    for texts in (german, REFERENCE[:100] + german, ["荷物はどこですか"]):
        assert suitable_companion(texts) == MULTILINGUAL
