"""The texts of the demo."""

import logging
import random
from dataclasses import dataclass, field
from pathlib import Path

from layerwatch.connectors.files.reader import read_rows
from layerwatch.connectors.files.tables import Columns, MissingColumn
from layerwatch.errors import InputError
from layerwatch.text import Text

log = logging.getLogger(__name__)

_SAMPLE = Path(__file__).parent / "sample"
_MOST = 1200  # normal texts used, which keeps the demo short
_FEWEST = 150
_SAMPLE_OTHERS = 100


@dataclass(frozen=True)
class Traffic:
    description: str
    reference: list[Text]
    calibration: list[Text]
    normal: list[Text]
    drifting: list[tuple[Text, bool]]  # and whether each is from elsewhere
    recovery: list[Text] = field(default_factory=list)  # normal again
    surging: list[Text] = field(default_factory=list)  # normal too, but many are on one topic


def load_traffic(data: Path | None, drift: Path | None) -> Traffic:
    """Disjoint texts for each purpose. In the second phase, over half are from elsewhere."""
    if data is not None and data.is_dir():
        train, test = _find(data, "train"), _find(data, "test")
        if train is None or test is None:
            raise InputError(f"The folder {data} needs a train and a test file, such as train.csv.")
        drift = drift or _find(data, "oos")
        reference, unseen = _texts(train)[: _MOST * 2 // 5], _texts(test)[: _MOST * 3 // 5]
    else:
        texts = _texts(data or _SAMPLE / "film_reviews.txt")[:_MOST]
        reference, unseen = texts[: len(texts) * 2 // 5], texts[len(texts) * 2 // 5 :]
    if len(unseen) < _FEWEST * 3 // 5:
        raise InputError(f"{data} has too few texts for the demo, which needs {_FEWEST}.")
    # The sample's first subjects only, since a real shift is about a few things.
    others = _texts(drift) if drift else _texts(_SAMPLE / "other_domains.txt", _SAMPLE_OTHERS)
    if not others:
        raise InputError(f"{drift} has no texts.")

    first, second, third = (len(unseen) * percent // 100 for percent in (45, 60, 72))
    chance, remaining = random.Random(0), unseen[second:third]
    drifting: list[tuple[Text, bool]] = []
    while remaining and others:
        strange = chance.random() < 0.6
        drifting.append(((others if strange else remaining).pop(), strange))
    description = str(data) if data else "model-written film reviews"
    # Among a user's own texts, the sample's surge would be out of scope, and so another drift.
    surging = [] if data else (_SAMPLE / "surge.txt").read_text(encoding="utf-8").splitlines()
    recovery = remaining + unseen[third:]
    return Traffic(
        description, reference, unseen[:first], unseen[first:second], drifting, recovery, list(surging)
    )


def _find(folder: Path, stem: str) -> Path | None:
    files = sorted(path for path in folder.iterdir() if path.name.lower().startswith(f"{stem}."))
    if len(files) > 1:
        log.warning("%s has several %s files. Reading %s.", folder, stem, files[0].name)
    return files[0] if files else None


def _texts(path: Path, most: int | None = None) -> list[Text]:
    try:
        texts = list(dict.fromkeys(row.text for row in read_rows(path, Columns()) if row.text))[:most]
    except MissingColumn as error:
        raise InputError(f"{error.problem} For the demo, head the texts' column 'text'.") from error
    random.Random(0).shuffle(texts)
    return texts
