"""What a profile says about a message."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

SCHEMA = 1  # of every JSON record
NO_VERDICT = {"score": None, "p_value": None, "flagged": False, "prediction": None, "confidence": None}


class Neighbour(NamedTuple):
    text: str
    label: str | None
    similarity: float


@dataclass(slots=True)
class Verdict:
    score: float  # higher is stranger
    p_value: float  # the share of normal messages that score at least as high
    flagged: bool
    prediction: str | None  # None for an encoder without a head
    confidence: float | None
    layers: list[float]  # from the embeddings up, in standard deviations of normal text
    neighbours: Sequence[Neighbour] = ()  # the nearest reference texts; for flags only
    embedding: Sequence[int] = ()  # for flags only

    def fields(self) -> dict[str, Any]:
        """The part that every record of a verdict holds."""
        return {
            "score": self.score,
            "p_value": self.p_value,
            "flagged": self.flagged,
            "prediction": self.prediction,
            "confidence": self.confidence,
        }

    def explanation(self) -> dict[str, Any]:
        return {"layers": self.layers, "neighbours": [neighbour._asdict() for neighbour in self.neighbours]}
