"""Every detector, under the name that `--detector` and profiles use."""

from collections.abc import Callable

from layerwatch.detectors.base import Detector
from layerwatch.detectors.cosine import Cosine
from layerwatch.detectors.fusion import Fusion
from layerwatch.detectors.irw import IRW
from layerwatch.detectors.isolation_forest import IsolationForest
from layerwatch.detectors.layerwise import LayerWise
from layerwatch.detectors.mahalanobis import Mahalanobis
from layerwatch.errors import InputError

# A saved profile is rebuilt from its name, so a name must keep its meaning for good.
DETECTORS: dict[str, Callable[[], Detector]] = {
    "fusion": Fusion,
    "cosine-irw": lambda: LayerWise(Cosine(), IRW()),
    "mahalanobis-iforest": lambda: LayerWise(Mahalanobis(), IsolationForest()),
}


def new_detector(name: str) -> Detector:
    if name not in DETECTORS:
        raise InputError(f"There is no detector named {name!r}. Choose from: {', '.join(DETECTORS)}.")
    return DETECTORS[name]()
