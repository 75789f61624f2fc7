"""Scores the parts that a folder still lacks, and writes them in order."""

import sys
from contextlib import closing

import msgspec
import pyarrow as pa

from layerwatch.backfill.engines import Engine
from layerwatch.backfill.folder import Folder, Manifest
from layerwatch.backfill.parts import TALLY, VERDICT, texts
from layerwatch.backfill.place import ProfilePlace
from layerwatch.backfill.tally import Tally
from layerwatch.batches import batches
from layerwatch.monitor.profile.flag_probabilities import FlagProbabilities
from layerwatch.monitor.profile.inputs import BLOCK, Progress
from layerwatch.monitor.profile.verdict import Verdict


def run(place: ProfilePlace, folder: Folder, manifest: Manifest, engine: Engine, progress: Progress) -> None:
    """The caller holds the folder's lock."""
    calibration = place.without_model().calibration
    left = range(folder.count_finished(manifest), len(manifest.parts))
    if done := sum(manifest.parts[: left.start]):
        print(f"{done:,} of {sum(manifest.parts):,} rows are scored already.", file=sys.stderr)
    advance, probabilities, tally = (
        progress("Scoring", sum(manifest.parts)),
        FlagProbabilities(calibration),
        Tally(),
    )

    def count(part: pa.Table) -> None:
        tally.extend(msgspec.json.decode(part.schema.metadata[TALLY], type=Tally))
        advance(len(part))

    for number in range(left.start):
        count(part := folder.read_part(number, ["text", "text_pair", "score", "flagged"]))
        if left:  # a flag's probability depends on the rows before it
            _follow(part, probabilities)
    if left:
        with closing(engine(place, folder, manifest, left)) as scored:
            for number, part in zip(left, scored, strict=True):
                for name, values in _follow(part, probabilities).items():
                    part = part.set_column(part.schema.get_field_index(name), name, values)
                folder.write_part(number, part)
                count(part)
    folder.finish()
    tally.report(calibration.false_flag_rate)


def _follow(part: pa.Table, probabilities: FlagProbabilities) -> dict[str, pa.Array]:
    """Follows the part's rows, and gives the columns that depend on the traffic."""
    found: list[Verdict | None] = []
    rows = zip(texts(part), part["score"].to_pylist(), part["flagged"].to_pylist(), strict=True)
    for block in batches(rows, BLOCK):
        scored = [row for row in block if row[1] is not None]
        bare = [Verdict(score, 0.0, flagged, None, None, []) for _, score, flagged in scored]
        verdicts = iter(probabilities.add((text for text, _, _ in scored), bare))
        found += (None if score is None else next(verdicts) for _, score, _ in block)
    return {
        name: pa.array([verdict and getattr(verdict, name) for verdict in found], VERDICT[name])
        for name in ("ood_probability", "expected_precision")
    }
