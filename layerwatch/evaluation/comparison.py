"""Ranks every method on a user's own rows, from one encoding of each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerwatch.connectors.files import Row
from layerwatch.detectors.base import Detector, Features
from layerwatch.detectors.registry import is_plug_in, method_names, new_detector
from layerwatch.errors import InputError
from layerwatch.evaluation.bootstrap import mean_auroc_interval
from layerwatch.evaluation.samples import MAX_ROWS, Sample, Scored
from layerwatch.evaluation.separation import Separation, best_column
from layerwatch.evaluation.trial import Trial, oracles, sharing_order, variants
from layerwatch.monitor.encoder.encoder import Voters
from layerwatch.monitor.encoder.extra_passes import DropoutVoters, Ensemble
from layerwatch.monitor.fitting import splits
from layerwatch.monitor.fitting.labels import map_labels
from layerwatch.monitor.fitting.reference import class_ids, class_numbers, encode_rows
from layerwatch.monitor.profile.inputs import Progress, Texts, as_rows
from layerwatch.monitor.profile.profile import EXAMPLE_CHARS, Profile, finite
from layerwatch.text import Text, digest, unjoined

_RESAMPLES = 200
# Of the labelled known rows: supervised methods learn from them, and none is ranked on them.
_TUNING_SHARE = 0.2


@dataclass(frozen=True)
class Compare:
    """What a comparison may use beside the profile."""

    reference: Texts | None = None  # by default, the texts that the profile holds
    dropout: bool = False  # rank the dropout methods too, at ten more passes a text
    members: Sequence[str | Path] = ()  # rank ensembles of these and the profile's model too


class Comparison:
    """The constructor refuses wrong input, before any time is spent on encoding."""

    def __init__(self, settings: Compare, profile: Profile, samples: Sequence[Sample]) -> None:
        self._profile = profile
        encoder = profile.encoder
        rows = _stored_reference(profile) if settings.reference is None else as_rows(settings.reference)
        tested = {digest(row.text) for sample in samples for row in sample.rows}
        reference = splits.sample_reference((row for row in rows if digest(row.text) not in tested), MAX_ROWS)
        self._fit, self._standardise, _ = splits.split_reference(reference.rows, None)
        try:
            self._numbers = map_labels(reference.labels, encoder.labels)
        except InputError:  # they only group the reference, which any labels can
            self._numbers = {
                label: len(encoder.labels) + i for i, label in enumerate(sorted(reference.labels))
            }
        self._ensemble = Ensemble(encoder, settings.members) if settings.members else None
        self._dropout = settings.dropout or profile.fit.detector.dropout_passes > 0

    def run(
        self, known: Scored, labels: dict[int, int], ood: Sequence[Scored], progress: Progress
    ) -> dict[str, Any]:
        """`labels` gives the right output by place in `known`."""
        tuning, ranked = _set_aside(known.sample.rows, labels)
        sizes = [len(ranked), *(len(each.scores) for each in ood)]
        everything = Features.join([known.features, *(each.features for each in ood)])
        queries = torch.tensor([*ranked, *range(len(known.scores), len(everything))])
        texts = [row.text for each in (known, *ood) for row in each.sample.rows]
        material = self._encode_reference(progress)
        trials: dict[Voters | None, tuple[Trial, tuple[Features, Tensor] | None]] = {}

        def prepared(voters: Voters | None) -> tuple[Trial, tuple[Features, Tensor] | None]:
            if voters not in trials:
                features = everything
                if voters and voters is not self._profile.encoder.voters:
                    features = self._with_votes(voters, texts, everything, progress)
                right = torch.tensor([labels[place] for place in tuning], device=features.mean.device)
                labelled = (features[torch.tensor(tuning)], right) if tuning else None
                trials[voters] = Trial(*material, features[queries]), labelled
            return trials[voters]

        skipped: dict[str, list[str]] = defaultdict(list)
        ranking, best_layers = [], []
        names, oracle_of = self._names(skipped), {name: oracle for oracle, name in oracles().items()}
        advance = progress("Ranking the methods", len(names))
        dropouts: dict[int, Voters] = {}
        for name in names:
            try:
                trial, labelled = prepared(self._voters(new_detector(name), dropouts))
                ranking.append(_rank(name, trial.scores(name, labelled)[:, None], sizes))
                if name in oracle_of:
                    best_layers.append(_rank(oracle_of[name], trial.by_layer(name), sizes))
            except InputError as error:
                skipped[str(error)].append(name)
            except Exception as error:
                if not is_plug_in(name):
                    raise
                skipped[f"The plug-in failed: {error!r}"].append(name)
            advance(1)
        return {
            "reference_rows": len(self._fit),
            "known_rows": len(ranked),
            "tuning_rows": len(tuning),
            "methods": sorted(ranking, key=lambda entry: -entry["auroc"]),
            "oracles": sorted(best_layers, key=lambda entry: -entry["auroc"]),
            "skipped": [{"reason": reason, "detectors": which} for reason, which in skipped.items()],
        }

    def _names(self, skipped: dict[str, list[str]]) -> list[str]:
        order = {(own := self._profile.fit.detector_name): sharing_order(own)}
        for method in method_names():
            try:
                if not method.endswith("-layer"):  # the oracles cover those
                    order |= {name: sharing_order(name) for name in variants(method)}
            except InputError as error:  # a broken plug-in
                skipped[str(error)].append(method)
        return sorted(order, key=order.__getitem__)

    def _encode_reference(self, progress: Progress) -> tuple[Features, Tensor, Features]:
        encoder = self._profile.encoder
        advance = progress("Encoding the reference", len(self._fit) + len(self._standardise))
        with encoder.without_votes():
            reference, held_out = (
                encode_rows(encoder, rows, advance) for rows in (self._fit, self._standardise)
            )
        return reference, class_ids(class_numbers(self._fit, self._numbers, encoder, reference)), held_out

    def _voters(self, detector: Detector, dropouts: dict[int, Voters]) -> Voters | None:
        encoder, passes = self._profile.encoder, detector.dropout_passes
        if detector.needs_members:
            if self._ensemble is None and not encoder.members:
                raise InputError("It needs other classifiers for the task: name each with --member.")
            return self._ensemble or encoder.voters
        if not passes:
            return None
        if passes == self._profile.fit.detector.dropout_passes:
            return encoder.voters
        if not self._dropout:
            raise InputError("It costs more passes of the model: ask for it with --dropout.")
        if passes not in dropouts:
            dropouts[passes] = DropoutVoters(encoder, passes)
        return dropouts[passes]

    def _with_votes(
        self, voters: Voters, texts: list[Text], features: Features, progress: Progress
    ) -> Features:
        advance, size, votes = progress("Running further passes", len(texts)), self._profile.encoder.chunk, []
        for start in range(0, len(texts), size):
            votes.append(voters(texts[start : start + size], features.logits[start : start + size]))
            advance(len(votes[-1]))
        return replace(features, votes=torch.cat(votes))


def _stored_reference(profile: Profile) -> list[Row]:
    examples, pairs = profile.fit.examples, profile.fit.counts["pairs"] > 0
    if (cut := sum(len(text) >= EXAMPLE_CHARS for text, _ in examples)) > len(examples) / 20:
        raise InputError(
            f"A comparison fits every method anew, but the profile holds only the start of {cut:,} of its "
            f"{len(examples):,} reference texts. Pass the reference with --data."
        )
    return [Row(unjoined(text) if pairs else text, label) for text, label in examples]


def _set_aside(rows: list[Row], labels: dict[int, int]) -> tuple[list[int], list[int]]:
    """The places of the rows to tune on, and of those to rank on. No text is in both."""
    place_of = {digest(rows[place].text): place for place in labels}
    chosen = set(sorted(place_of)[: int(len(place_of) * _TUNING_SHARE)])
    ranked = [place for place, row in enumerate(rows) if digest(row.text) not in chosen]
    return sorted(place_of[key] for key in chosen), ranked


def _rank(name: str, columns: Tensor, sizes: list[int]) -> dict[str, Any]:
    """Mean measures over the OOD files, taking for each file the column (n, k) that suits it best."""
    known, *ood = np.split(finite(columns).double().cpu().numpy(), np.cumsum(sizes)[:-1])
    chosen = [best_column(known, each) for each in ood]
    pairs = [(known[:, column], each[:, column]) for each, column in zip(ood, chosen, strict=True)]
    best = [Separation.of(*pair) for pair in pairs]
    return {
        "detector": name,
        "auroc": float(np.mean([each.auroc for each in best])),
        "fpr95": float(np.mean([each.fpr95 for each in best])),
        "intervals": {"auroc": mean_auroc_interval(pairs, _RESAMPLES)},
        "auroc_by_file": [each.auroc for each in best],
    }
