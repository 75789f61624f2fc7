"""The published SST-2 classifier on real text."""

import math

import numpy as np
import pytest
from huggingface_hub import hf_hub_download

import layerwatch
from layerwatch.connectors.files import read_rows
from layerwatch.connectors.tables import Columns
from tests.support import needs

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_sst2_is_flagged_at_the_stated_rate_and_banking_far_more():
    train, test, banking = (
        list(read_rows(needs.data(f"{name}.jsonl.gz"), Columns()))
        for name in ("sst2/train", "sst2/test", "banking77/test")
    )
    try:
        hf_hub_download(MODEL, "config.json")
    except OSError:
        needs.lacking(f"the model {MODEL}")
    profile = layerwatch.fit(MODEL, train[:1000], calibration=test[:400])
    normal, strange = layerwatch.score(profile, test[400:800]), layerwatch.score(profile, banking[:200])
    error = math.sqrt(0.05 * 0.95 * 2 / 400)
    assert np.mean([v.flagged for v in normal]) == pytest.approx(0.05, abs=3 * error)
    assert np.mean([v.flagged for v in strange]) > 0.25
    assert (
        np.mean([v.prediction.lower() == row.label for v, row in zip(normal, test[400:], strict=False)])
        > 0.85
    )
