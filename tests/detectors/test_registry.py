import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

import layerwatch
from layerwatch import InputError
from layerwatch.connectors.files import Row
from layerwatch.detectors.base import Detector
from layerwatch.detectors.registry import DETECTORS, method_names, new_detector
from layerwatch.evaluation import comparison, conformance
from tests.support.models import CALIBRATION, NORMAL, OTHERS, REFERENCE
from tests.support.paths import ROOT

DOCS = (ROOT / "docs" / "detectors.md").read_text(encoding="utf-8")


def test_options_reach_the_detector():
    detector = new_detector("irw-iforest: seed=7, pooling=first,logits=true,scope=global")
    assert (detector.layer_score.seed, detector.logit_score.seed, detector.aggregator.seed) == (7, 7, 7)
    assert (detector.pooling, detector.per_class) == ("first", False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("cosine-irv", "no detector named 'cosine-irv'. Did you mean cosine-irw?"),
        (
            "cosine-mean:scope=global",
            "no option 'scope'. Its options: pooling=mean|first, logits=false|true.",
        ),
        ("energy:seed=1", "Its options: none"),
        ("cosine-irw:pooling=cls", "pooling must be mean or first, not 'cls'"),
        ("cosine-irw:logits", "logits must be false or true"),
        ("cosine-irw:seed=1.5", "seed must be a whole number"),
        ("cosine-irw:seed=-1", "seed must be from 0"),
        ("cosine-irw:seed=1,seed=2", "sets seed twice"),
        ("cosine-pmean:power=nan", "power must be from"),
        ("dropout-mean:passes=1", "from 2 to 100 passes"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=re.escape(message)):
        new_detector(name)


@given(
    st.sampled_from(sorted(DETECTORS)),
    st.lists(
        st.sampled_from(
            ["seed", "power", "layer", "passes", "logits", "true", "=", ",", ":", "-", "9", "e", " "]
        )
    ),
)
def test_any_options_give_a_detector_or_an_input_error(method, pieces):
    with contextlib.suppress(InputError):
        assert isinstance(new_detector(f"{method}:{''.join(pieces)}"), Detector)


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    """The docs' example as an installed package, beside some broken entry points."""
    (tmp_path / "my_detectors.py").write_text(re.search(r"```python\n(.*?)```", DOCS, re.DOTALL)[1])
    (tmp_path / "wild_one.py").write_text("from my_detectors import *\nclass Wild(Centroid): total = None")
    (info := tmp_path / "my_detectors-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-detectors\nVersion: 1.0\n")
    group, entry = re.search(r'\[project.entry-points."(.*?)"\]\n(.*)', DOCS).groups()
    entries = [
        entry.replace('"', ""),
        "energy = my_detectors:Centroid",
        "gone = nowhere:X",
        "needy = os:getenv",
        "wild = wild_one:Wild",
        "odd = os:getcwd",
    ]
    (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *entries]))
    monkeypatch.syspath_prepend(tmp_path)


def test_a_plug_in_is_found_checked_fitted_and_loaded(plug_in, model, tmp_path, cli):
    assert method_names()[len(DETECTORS) :] == ["centroid", "gone", "needy", "odd", "wild"]
    for check in conformance.CHECKS:
        check("centroid")
    fitted = layerwatch.fit(model, REFERENCE, calibration=CALIBRATION, detector="centroid:layer=1")
    fitted.save(tmp_path / "profile")
    loaded = layerwatch.Profile.load(tmp_path / "profile")
    assert loaded.fit.detector.layer == 1
    assert layerwatch.score(loaded, OTHERS) == layerwatch.score(fitted, OTHERS)
    status, out, err = cli("detectors")
    assert status == 0
    assert re.search(r"^centroid +layer=-1$", out, re.MULTILINE)
    assert all(f"\n{name}" in out for name in DETECTORS)
    assert "nowhere:X" in err


def test_a_broken_plug_in_is_named_and_none_replaces_ours(plug_in):
    assert type(new_detector("energy")).__name__ == "Energy"
    with pytest.raises(InputError, match="'gone' from nowhere:X: ModuleNotFoundError"):
        new_detector("gone")
    with pytest.raises(InputError, match="gives a str, not a Detector"):
        new_detector("odd")


def test_a_comparison_ranks_a_plug_in_and_outlives_broken_ones(plug_in, profile, monkeypatch):
    monkeypatch.setattr(comparison, "method_names", lambda: method_names()[len(DETECTORS) :])
    labelled = [Row(text, "not the model's") for text in REFERENCE]
    record = layerwatch.evaluate(
        profile, NORMAL, {"others": OTHERS}, compare=comparison.Compare(labelled)
    ).record
    assert {entry["detector"] for entry in record["comparison"]["methods"]} == {
        record["detector"],
        "centroid",
    }
    assert [skip["detectors"] for skip in record["comparison"]["skipped"]] == [
        ["gone"],
        ["needy"],
        ["odd"],
        ["wild"],
    ]
