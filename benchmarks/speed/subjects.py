"""The models, profiles and messages that are measured."""

import random
import sys
from dataclasses import dataclass
from pathlib import Path

import layerwatch
from benchmarks.common import SST2_MODEL, rows, texts
from benchmarks.quality.cache import HOME

CALIBRATION_ROWS = 900
PRECISIONS = ("fp32", "int8")
SETS = ("sst2", "clinc150", "imdb")


@dataclass(frozen=True)
class Subject:
    name: str
    model: str
    short: int  # messages in a round
    long: int

    def messages(self, data: str) -> list[str]:
        """None of them is in a profile."""
        unseen = texts(f"{data}/test")[CALIBRATION_ROWS if data == "sst2" else 0 :]
        return random.Random(0).sample(unseen, self.long if data == "imdb" else self.short)

    def profile(self, precision: str) -> Path:
        """Fitted on sst2 once, and kept."""
        folder = HOME.parent / "speed" / f"{self.name}-{precision}"
        if not (folder / "profile.json").exists():
            print(f"Fitting {folder.name}", file=sys.stderr, flush=True)
            unseen = texts("sst2/test")[:CALIBRATION_ROWS]
            options = {"calibration": unseen, "precision": precision, "device": "cpu"}
            layerwatch.fit(self.model, rows("sst2/train"), **options).save(folder)
        return folder


DISTILBERT = Subject("distilbert", SST2_MODEL, short=512, long=48)
SUBJECTS = (DISTILBERT, Subject("bert-base", "google-bert/bert-base-uncased", short=384, long=32))
