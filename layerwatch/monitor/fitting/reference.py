"""The reference as a detector learns from it: features and classes."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from layerwatch.connectors.files import Row
from layerwatch.detectors.base import Features
from layerwatch.errors import InputError
from layerwatch.monitor.encoder.encoder import Encoder


def encode_rows(encoder: Encoder, rows: Sequence[Row], advance: Callable[[int], None]) -> Features:
    features = encoder.encode_all([row.text for row in rows], advance)
    if not all(part.sum().isfinite() for part in vars(features).values()):
        raise InputError(f"The model {encoder.source} gives NaN or infinity at {encoder.precision}.")
    return features


def class_numbers(
    rows: Sequence[Row], numbers: dict[str, int], encoder: Encoder, features: Features
) -> Tensor:
    """The number of each row's label, or else of its prediction; -1 with neither."""
    _, predicted = encoder.predict(features)
    pairs = zip(rows, predicted.tolist(), strict=True)
    return predicted.new_tensor([guess if row.label is None else numbers[row.label] for row, guess in pairs])


def class_ids(numbers: Tensor) -> Tensor:
    """From 0, with none unused."""
    ids: Tensor = numbers.unique(return_inverse=True)[1]
    return ids


def stream_rows(
    encoder: Encoder, rows: Sequence[Row], numbers: dict[str, int], advance: Callable[[int], None]
) -> Iterator[tuple[Features, Tensor]]:
    """Features and class numbers, a chunk at a time."""
    for start in range(0, len(rows), encoder.chunk):
        some = rows[start : start + encoder.chunk]
        features = encode_rows(encoder, some, advance)
        yield features, class_numbers(some, numbers, encoder, features)
