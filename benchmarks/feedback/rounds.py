"""One round of review: fit, flag some traffic, let the data set's labels decide, and fit again."""

import copy
import random
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

import layerwatch
from benchmarks.common import rows
from benchmarks.quality.cache import Prepared
from benchmarks.quality.tasks import TASKS
from benchmarks.remembering import Remembering
from layerwatch.connectors.files import Row
from layerwatch.evaluation.separation import Separation
from layerwatch.monitor.profile.profile import Profile
from layerwatch.text import digest

# How many OOD rows join the traffic: enough for 200 flags where the set has them, or else half of all.
DEVELOPMENT = {"hint3-curekart": None, "banking77": 400}
REPORTED = {"clinc150": 200, "hint3-powerplay11": None, "hint3-sofmattress": None}
BEFORE = "Before"
DECISIONS = 200
_FEW = 10
_FAR = ("far/sst2", "far/trec", "far/emotion")


@dataclass(frozen=True)
class Round:
    sizes: dict[str, int]
    results: dict[str, dict[str, float]]  # by profile and measure


class Rounds:
    def __init__(self, name: str) -> None:
        prepared = Prepared(next(task for task in TASKS if task.name == name))
        parts = prepared.rows
        used = {
            digest(r.text) for p in ("reference", "standardising", "calibration", "known") for r in parts[p]
        }
        classes = {row.label for row in parts["reference"]}
        parts["spare"] = [
            r for r in rows(f"{name}/test") if r.label in classes and digest(r.text) not in used
        ]
        normal = [part for part in ("calibration", "known", "spare") if parts[part]]
        self._encoder = Remembering(prepared, ["reference", "standardising", *normal, "near", *_FAR])
        self._reference = parts["reference"] + parts["standardising"]
        seen: set[bytes] = set()
        self._normal = _distinct((row for part in normal for row in parts[part]), seen)
        self._ood = _distinct(parts["near"], seen)
        self._far = _distinct((row for part in _FAR for row in parts[part]), seen)
        self._ood_traffic = (DEVELOPMENT | REPORTED)[name] or len(self._ood) // 2

    def run(self, seed: int) -> Round:
        chance = random.Random(seed)
        normal, ood = (chance.sample(pool, len(pool)) for pool in (self._normal, self._ood))
        calibration, traffic, known = normal[0::3], normal[1::3], normal[2::3]
        traffic, strange = traffic + ood[: self._ood_traffic], ood[self._ood_traffic :]

        old = self._fit(calibration)
        verdicts = layerwatch.score(old, traffic)
        flags = [row for row, verdict in zip(traffic, verdicts, strict=True) if verdict.flagged]
        feedback = _decide(chance.sample(flags, min(len(flags), DECISIONS)), set(ood))
        strangest = [traffic[i] for i in np.argsort([-verdict.score for verdict in verdicts])[:_FEW]]
        new = self._fit(calibration, feedback)
        reweighted = copy.deepcopy(old.fit.detector)
        reweighted.extra = new.fit.detector.extra
        profiles = {
            BEFORE: old,
            "**After**": new,
            "Normal texts only": self._fit(calibration, replace(feedback, ood=())),
            "Weights only": layerwatch.calibrate(
                Profile(old.encoder, replace(old.fit, detector=reweighted), old.calibration), calibration
            ),
            "OOD texts only": self._fit(calibration, replace(feedback, normal=())),
            f"Only the {_FEW} strangest": self._fit(calibration, _decide(strangest, set(ood))),
        }
        sizes = {
            "calibration rows": len(calibration),
            "traffic rows": len(traffic),
            "confirmed normal": len(feedback.normal),
            "confirmed OOD": len(feedback.ood),
            "normal test rows": len(known),
            "OOD test rows": len(strange),
        }
        return Round(sizes, {name: self._measure(each, known, strange) for name, each in profiles.items()})

    def _fit(self, calibration: list[Row], feedback: layerwatch.Feedback | None = None) -> Profile:
        return self._encoder.fit(self._reference, calibration=calibration, feedback=feedback)

    def _measure(self, profile: Profile, known: list[Row], strange: list[Row]) -> dict[str, float]:
        normal, near, far = (layerwatch.score(profile, some) for some in (known, strange, self._far))
        return {
            "false flags": np.mean([verdict.flagged for verdict in normal]),
            "recall": np.mean([verdict.flagged for verdict in near]),
            "AUROC": Separation.of(*([verdict.score for verdict in some] for some in (normal, near))).auroc,
            "far recall": np.mean([verdict.flagged for verdict in far]),
        }


def _decide(flags: list[Row], ood: set[Row]) -> layerwatch.Feedback:
    return layerwatch.Feedback([row for row in flags if row not in ood], [row for row in flags if row in ood])


def _distinct(candidates: Iterable[Row], seen: set[bytes]) -> list[Row]:
    """So that no text is on two sides of a split."""
    fresh = {key: row for row in candidates if (key := digest(row.text)) not in seen}
    seen.update(fresh)
    return list(fresh.values())
