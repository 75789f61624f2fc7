"""The stream's recent past: the latest distinct messages, and the counts of terms before them."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from layerwatch.detectors.surges.bursts import Contrast
from layerwatch.detectors.surges.counts import MIN_HITS, WINDOWS, Cells, TermCounts, empty_past
from layerwatch.detectors.surges.duplicates import Originals, Wording
from layerwatch.detectors.surges.terms import Terms
from layerwatch.monitor.records.scores import ScoredMessage

LENGTH = WINDOWS[-1]
_CELLS, _STRANGE_CELLS = 2**16, 2**14
_TEXT_BYTES = 200  # bounds the checkpoint in any alphabet
_STRANGE_P = 0.15
_AUTHOR_GAP = 32  # places after an author's message in which their next one is not counted
_MIN_PAST, _MIN_STRANGE_PAST = 500, 50  # counted messages before a rise


class Kept(msgspec.Struct, array_like=True):
    """A counted message, as a checkpoint holds it."""

    place: int  # among the weighed messages, from 1
    position: int
    time: int
    text: str
    author: str | None
    score: float
    p_value: float
    flagged: bool
    prediction: str | None
    confidence: float | None
    segment: str | None
    is_spent: bool = False  # it was part of a surge that has ended

    @property
    def is_strange(self) -> bool:
        """A small new topic is lost among its usual neighbours, but stands out among strange messages."""
        return self.p_value <= _STRANGE_P


class Counted(NamedTuple):
    kept: Kept
    terms: Terms
    has: frozenset[str]  # its words and pairs


class Term(NamedTuple):
    text: str
    is_strange: bool  # it is counted in strange messages only


class Rise(NamedTuple):
    """A term's steepest rise that lasts until now."""

    term: Term
    messages: list[Counted]  # those that have it, one for each author, oldest first
    evidence: float
    span: int  # counted messages since the first of them
    usual: float  # the share of counted messages that had it before


@dataclass
class HistoryState:
    """What a checkpoint holds."""

    place: int = 0
    recent: list[Kept] = field(default_factory=list)
    past: bytearray = field(default_factory=lambda: empty_past(_CELLS))
    strange_past: bytearray = field(default_factory=lambda: empty_past(_STRANGE_CELLS))


class History:
    """Every weighed message takes a place. Repeats, near-duplicates and an author's run are not counted."""

    def __init__(self, state: HistoryState) -> None:
        self._state = state
        self.counts, self._strange_counts = TermCounts(state.past), TermCounts(state.strange_past)
        self._originals = Originals(len(state.past) // 2, LENGTH)
        self._authors: deque[str | None] = deque(maxlen=_AUTHOR_GAP)
        self.recent: deque[Counted] = deque()
        self._newest: list[tuple[TermCounts, Cells]] = []
        by_place = {kept.place: kept for kept in state.recent}
        for place in range(state.place - LENGTH + 1, state.place + 1):
            if kept := by_place.get(place):
                terms = Terms.of(kept.text)
                self._count(kept, terms, self.counts.cells(terms.words + terms.pairs))
            else:
                self._pass()

    @property
    def place(self) -> int:
        return self._state.place

    def add(self, message: ScoredMessage, position: int) -> Counted | None:
        """None if it is not counted."""
        self._advance()
        text, author = (
            message["snippet"].encode()[:_TEXT_BYTES].decode(errors="ignore"),
            message.get("author"),
        )
        terms = Terms.of("" if author and author in self._authors else text)
        cells = self.counts.cells(terms.words + terms.pairs)
        if not terms.words or self._originals.has_copy(Wording.of(terms), cells):
            self._pass()
            return None
        confidence = message["confidence"]
        kept = Kept(
            place=self.place,
            position=position,
            time=message["time"],
            text=text,
            author=author,
            score=round(message["score"], 3),
            p_value=round(message["p_value"], 4),
            flagged=message["flagged"],
            prediction=message["prediction"],
            confidence=confidence and round(confidence, 3),
            segment=message["segment"],
        )
        self._state.recent.append(kept)
        self._count(kept, terms, cells)
        return self.recent[-1]

    def rising(self, evidence: float) -> list[Term]:
        """The newest counted message's terms that may have risen. `rise` tells for certain."""
        if self.counts.total < _MIN_PAST:
            return []
        words, pairs = self.recent[-1].terms
        return [
            Term((words + pairs)[index], counts is self._strange_counts)
            for counts, cells in self._newest
            for index in counts.rising(cells, evidence)
        ]

    def rise(self, term: Term) -> Rise | None:
        """Tries each of the term's messages as the onset."""
        counts, least = self.counts, _MIN_PAST
        if term.is_strange:
            counts, least = self._strange_counts, _MIN_STRANGE_PAST
        whole = counts.against_rest(term.text, 0, 0)
        messages: dict[str | int, Counted] = {}  # by author, newest first
        hits = size = 0
        best, onset = 0.0, None
        for span, message in enumerate(reversed(self.recent), 1):
            if term.is_strange and not message.kept.is_strange:
                continue
            size += 1
            if term.text not in message.has:
                continue
            hits, kept = hits + 1, message.kept
            if kept.is_spent or kept.author in messages:
                continue
            messages[kept.author or kept.place] = message
            contrast = Contrast(len(messages), size, whole.other_hits - hits, whole.other_size - size)
            if len(messages) < MIN_HITS or contrast.other_size < least:
                continue
            if (evidence := contrast.evidence) > best:
                best, onset = evidence, (contrast, span)
        if onset is None:
            return None
        contrast, span = onset
        usual = (contrast.other_hits + 1) / (self.counts.total - span + 2)
        return Rise(term, list(messages.values())[: contrast.hits][::-1], best, span, usual)

    def split(self, term: Term) -> Contrast:
        return (self._strange_counts if term.is_strange else self.counts).split(term.text)

    def _advance(self) -> None:
        state = self._state
        state.place += 1
        if state.recent and state.recent[0].place <= state.place - LENGTH:
            del state.recent[0], self.recent[0]
        self._originals.expire(state.place)
        self.counts.age(state.place)
        self._strange_counts.age(state.place)

    def _count(self, kept: Kept, terms: Terms, cells: Cells) -> None:
        every = terms.words + terms.pairs
        self.recent.append(Counted(kept, terms, frozenset(every)))
        self._originals.add(kept.place, Wording.of(terms), cells)
        self._authors.append(kept.author)
        self.counts.push(cells)
        self._newest = [(self.counts, cells)]
        strange = self._strange_counts.cells(every) if kept.is_strange else None
        self._strange_counts.push(strange)
        if strange is not None:
            self._newest.append((self._strange_counts, strange))

    def _pass(self) -> None:
        self._authors.append(None)
        self.counts.push(None)
        self._strange_counts.push(None)
