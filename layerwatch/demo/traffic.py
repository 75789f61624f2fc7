"""The texts of the demo."""

import random
from dataclasses import dataclass
from pathlib import Path

from layerwatch.connectors.files import read_rows
from layerwatch.connectors.tables import Columns
from layerwatch.errors import InputError
from layerwatch.text import Text

_SAMPLE = Path(__file__).parent / "sample"
_MOST = 1200  # normal texts used, which keeps the demo short
_FEWEST = 150


@dataclass(frozen=True)
class Traffic:
    description: str
    reference: list[Text]
    calibration: list[Text]
    normal: list[Text]
    drifting: list[tuple[Text, bool]]  # and whether each is from elsewhere


def load_traffic(data: Path | None, drift: Path | None) -> Traffic:
    """Disjoint texts for each purpose. In the second phase, more and more are from elsewhere."""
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
    others = _texts(drift or _SAMPLE / "other_domains.txt")
    if not others:
        raise InputError(f"{drift} has no texts.")

    first, second = len(unseen) * 9 // 20, len(unseen) * 8 // 10
    chance, remaining = random.Random(0), unseen[second:]
    drifting: list[tuple[Text, bool]] = []
    while remaining and others:
        strange = chance.random() < min(0.6, 0.2 + len(drifting) / 300)
        drifting.append(((others if strange else remaining).pop(), strange))
    description = str(data) if data else "model-written film reviews"
    return Traffic(description, reference, unseen[:first], unseen[first:second], drifting)


def _find(folder: Path, stem: str) -> Path | None:
    return min(folder.glob(f"{stem}.*"), default=None)


def _texts(path: Path) -> list[Text]:
    texts = list(dict.fromkeys(row.text for row in read_rows(path, Columns()) if row.text))
    random.Random(0).shuffle(texts)
    return texts
