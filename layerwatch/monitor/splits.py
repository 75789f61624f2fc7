"""Divides texts into three disjoint parts: to fit, to standardise and to calibrate."""

import heapq
import random
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from layerwatch.connectors.files import Row
from layerwatch.detectors.conformal import rows_needed
from layerwatch.errors import InputError
from layerwatch.text import Text, digest

MIN_REFERENCE = 30
MAX_REFERENCE = 20_000
MAX_CALIBRATION = 50_000
_MAX_HELD_OUT = 2_000
_MAX_STANDARDISE = 1_000


@dataclass(frozen=True)
class Reference:
    """Distinct texts, in an order that is random but does not depend on the file's."""

    rows: list[Row]
    digests: set[bytes]  # of every text, also those that the sample leaves out
    labels: set[str]
    blank: int
    repeated: int


@dataclass(frozen=True)
class CalibrationTexts:
    texts: list[Text]  # repeats stay, as they do in traffic
    blank: int = 0
    in_reference: int = 0


def sample_reference(rows: Iterable[Row], limit: int) -> Reference:
    """The first row of each distinct text, at most `limit` of them, in one pass."""
    digests: set[bytes] = set()
    labels: set[str] = set()
    sample: list[tuple[bytes, Row]] = []
    blank = repeated = 0
    for row in rows:
        if not row.text:
            blank += 1
        elif (key := digest(row.text)) in digests:
            repeated += 1
        else:
            digests.add(key)
            if row.label is not None:
                labels.add(row.label)
            (heapq.heappush if len(sample) < limit else heapq.heappushpop)(sample, (key, row))
    return Reference([row for _, row in sorted(sample)], digests, labels, blank, repeated)


def sample_calibration(rows: Iterable[Row], reference: Collection[bytes], rate: float) -> CalibrationTexts:
    """The rows that are not in the reference, where each would be scored against itself."""
    texts: list[Text] = []
    blank = in_reference = usable = 0
    needed = rows_needed(rate)
    limit, chance = max(MAX_CALIBRATION, 2 * needed), random.Random(0)
    for row in rows:
        if not row.text:
            blank += 1
        elif digest(row.text) in reference:
            in_reference += 1
        else:
            usable += 1
            if usable <= limit:
                texts.append(row.text)
            elif (place := chance.randrange(usable)) < limit:
                texts[place] = row.text
    if (distinct := len(set(map(digest, texts)))) < needed:
        overlap = f", apart from {in_reference} that are in the reference" if in_reference else ""
        raise InputError(
            f"A false-flag rate of {rate:g} needs at least {needed} distinct calibration rows, "
            f"but there are {distinct}{overlap}. Add normal texts, or raise --false-flag-rate."
        )
    return CalibrationTexts(texts, blank, in_reference)


def split_reference(rows: list[Row], calibrate_at: float | None) -> tuple[list[Row], list[Row], list[Row]]:
    """Rows to fit, to standardise, and (given a false-flag rate) to calibrate."""
    for_rate = rows_needed(calibrate_at) if calibrate_at else 0
    if len(rows) < MIN_REFERENCE + for_rate:
        why = f" ({for_rate} of them to calibrate a false-flag rate of {calibrate_at:g})" if for_rate else ""
        raise InputError(
            f"The reference has too few distinct texts: {len(rows)}, "
            f"where at least {MIN_REFERENCE + for_rate} are needed{why}."
        )
    held = max(for_rate, min(len(rows) // 5, _MAX_HELD_OUT)) if for_rate else 0
    held = min(held, len(rows) - MIN_REFERENCE)
    calibration, rest = rows[:held], rows[held:]
    wanted = min(max(len(rest) * 15 // 100, 10), _MAX_STANDARDISE)
    remaining = Counter(row.label for row in rest)
    fit: list[Row] = []
    standardise: list[Row] = []
    for row in rest:
        # A class keeps its last row, unless rows to standardise cannot be found otherwise.
        spare = remaining[row.label] > 1 or len(remaining) > len(rest) - wanted
        if len(standardise) < wanted and spare:
            remaining[row.label] -= 1
            standardise.append(row)
        else:
            fit.append(row)
    return fit, standardise, calibration
