"""Counts what became of the rows, for the summary at the end."""

import logging
import sys
from dataclasses import dataclass, field

from layerwatch.backfill.inputs import SourceRow
from layerwatch.backfill.judging import Outcome
from layerwatch.monitor.heads import Answer

log = logging.getLogger(__name__)

_WARNINGS = {
    "blank": "no text, and so no verdict",
    "failed": "a text on which the model fails, and so no verdict",
    "unanswered": "no prediction that the profile's head can read, and so their verdicts have none",
    "unsure": "a confidence that is no probability, and so their verdicts have none",
}


@dataclass
class Tally:
    """Each part stores its own, so these names are part of the format."""

    counts: dict[str, int] = field(default_factory=dict)
    first: dict[str, tuple[str, int]] = field(default_factory=dict)  # the file and row of each kind

    def add(self, item: SourceRow, outcome: Outcome, served: bool) -> None:
        kinds = {"failed" if item.row.text else "blank": True}
        if verdict := outcome.verdict:
            kinds = {
                "scored": True,
                "flagged": verdict.flagged,
                "unanswered": served and verdict.answer == Answer(),
                "unsure": bool(served and item.row.confidence and verdict.prediction)
                and verdict.confidence is None,
                "compared": verdict.disagrees is not None,
                "disagrees": bool(verdict.disagrees),
            }
        for kind in filter(kinds.get, kinds):
            self.counts[kind] = self.counts.get(kind, 0) + 1
            self.first.setdefault(kind, (item.source, item.number))

    def extend(self, later: "Tally") -> None:
        self.counts |= {kind: self.counts.get(kind, 0) + count for kind, count in later.counts.items()}
        self.first = later.first | self.first

    def report(self, stated_rate: float) -> None:
        for kind, what in _WARNINGS.items():
            if kind in self.first:
                source, row = self.first[kind]
                place = f"row {row} of {source}" if source else f"row {row}"
                log.warning("%d rows have %s. The first is %s.", self.counts[kind], what, place)
        flagged, scored, disagrees, compared = (
            self.counts.get(kind, 0) for kind in ("flagged", "scored", "disagrees", "compared")
        )
        if compared:
            print(
                f"The file's predictions disagree with the model's on {disagrees:,} of {compared:,} texts "
                f"({disagrees / compared:.1%}).",
                file=sys.stderr,
            )
        print(
            f"Flagged {flagged:,} of {scored:,} texts ({flagged / max(scored, 1):.1%}); "
            f"normal text gives about {stated_rate:.1%}.",
            file=sys.stderr,
        )
