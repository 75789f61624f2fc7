"""The sums behind a window's figures on answers, for all its messages or for one version's."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from layerwatch.detectors.wilson import wilson_interval
from layerwatch.monitor.records.columns import Columns
from layerwatch.monitor.records.window import FlagRate, VersionFigures, WindowRecord
from layerwatch.monitor.watcher.accuracy import Accuracy

_MAX_VALUE = 1e100  # so that a sum of served values stays finite


def flag_rate(scored: int, flagged: int) -> FlagRate:
    interval = [round(end, 6) for end in wilson_interval(flagged, scored)]
    return {"scored": scored, "flagged": flagged, "ood_rate": flagged / scored, "ood_rate_interval": interval}


@dataclass
class AnswerSums:
    """Each sum is over the messages that have that field."""

    confidences: int = 0
    confidence: int = 0  # millionths, so that order cannot matter
    values: int = 0
    value: float = 0.0
    compared: int = 0
    disagreed: int = 0

    def add(self, columns: Columns) -> None:
        millionths = np.rint(np.array(columns.confidence, float) * 1e6)  # NaN for none
        values = [max(-_MAX_VALUE, min(each, _MAX_VALUE)) for each in columns.value if each is not None]
        compared = [each for each in columns.disagrees if each is not None]
        self.confidences += int(np.isfinite(millionths).sum())
        self.confidence += int(np.nansum(millionths))
        self.values += len(values)
        self.value += sum(values)
        self.compared += len(compared)
        self.disagreed += sum(compared)

    def fill(self, record: WindowRecord | VersionFigures) -> None:
        if self.confidences:
            record["mean_confidence"] = round(self.confidence / self.confidences / 1e6, 6)
        if self.values:
            record["mean_value"] = round(self.value / self.values, 6)
        if compared := self.compared:
            rate = self.disagreed / compared
            record["disagreement"] = {"compared": compared, "disagreed": self.disagreed, "rate": rate}


@dataclass
class VersionSums:
    scored: int = 0
    flagged: int = 0
    classes: dict[str, int] = field(default_factory=dict)
    answers: AnswerSums = field(default_factory=AnswerSums)
    accuracy: Accuracy = field(default_factory=Accuracy)

    def add(self, columns: Columns, classes: Sequence[tuple[str, ...]]) -> None:
        self.scored += len(columns)
        self.flagged += sum(columns.flagged)
        self.classes = dict(Counter(self.classes) + Counter(chain.from_iterable(classes)))
        self.answers.add(columns)

    def figures(self) -> VersionFigures:
        rate = flag_rate(self.scored, self.flagged)
        figures: VersionFigures = {
            "scored": self.scored,
            "flagged": self.flagged,
            "ood_rate": rate["ood_rate"],
            "ood_rate_interval": rate["ood_rate_interval"],
            "classes": dict(sorted(self.classes.items())),
            "accuracy": self.accuracy.estimate(rate["ood_rate"]),
        }
        self.answers.fill(figures)
        return figures
