"""What would change if a new profile took an old one's place."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from layerwatch.batches import batches
from layerwatch.connectors.files import Row
from layerwatch.detectors.wilson import wilson_interval
from layerwatch.errors import InputError
from layerwatch.evaluation.changed_answers import ChangedAnswers
from layerwatch.evaluation.tables import Figures
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.fingerprint import mismatch
from layerwatch.monitor.fitting.feedback import Feedback
from layerwatch.monitor.profile.fitted import digest_set
from layerwatch.monitor.profile.inputs import Texts, as_rows
from layerwatch.monitor.profile.profile import EXAMPLE_CHARS, Profile
from layerwatch.monitor.profile.verdict import SCHEMA, Verdict
from layerwatch.text import Text, digest, joined


class _Judged(NamedTuple):
    """A text with both profiles' verdicts."""

    text: Text
    old: Verdict
    new: Verdict

    @property
    def flagged_by(self) -> str:
        if self.old.flagged:
            return "both" if self.new.flagged else "only_old"
        return "only_new" if self.new.flagged else "neither"

    @property
    def flag_score(self) -> float:
        return self.old.score if self.old.flagged else self.new.score


class ProfileDiff:
    """Two profiles side by side. Memory does not grow with the traffic."""

    def __init__(self, old: Profile, new: Profile) -> None:
        self._old, self._new = old, new
        self._learned = digest_set(old.fit.digests) | digest_set(new.fit.digests)
        self._reviewed = {key for p in (old, new) for key in p.fit.reviewed.normal | p.fit.reviewed.ood}
        self._calibrated = digest_set(old.calibration.digests) | digest_set(new.calibration.digests)

    def compare(
        self,
        traffic: Texts,
        feedback: Feedback | None = None,
        *,
        examples: int = 5,
        redact: Callable[[str], str] = str,
        advance: Callable[[int], None] = lambda done: None,
    ) -> Figures:
        """The figures that `layerwatch compare --json` prints."""
        left_out = dict.fromkeys(("blank", "in_reference", "reviewed"), 0)
        every, calibrating = Counter[str](), 0
        classes: defaultdict[str, Counter[str]] = defaultdict(Counter)
        strangest: dict[str, dict[bytes, _Judged]] = {"only_old": {}, "only_new": {}}  # each by digest
        changed = ChangedAnswers(self._old.head, self._new.head, examples)
        for row in self._judge(self._unlearned(as_rows(traffic), left_out, advance)):
            key = digest(row.text)
            every[row.flagged_by] += 1
            calibrating += key in self._calibrated
            changed.add(*row)
            for label in (self._new.head.classes(row.new.answer) or self._old.head.classes(row.old.answer))[
                :1
            ]:
                classes[label][row.flagged_by] += 1
            if (kept := strangest.get(row.flagged_by)) is not None:
                kept.setdefault(key, row)
                if len(kept) > examples:
                    del kept[digest(min(kept.values(), key=lambda each: each.flag_score).text)]
        if not every:
            learned = left_out["in_reference"] + left_out["reviewed"]
            why = f": a profile learned from all {learned:,} of its texts" if learned else ""
            raise InputError(f"The traffic has no text to compare the profiles on{why}.")
        by_class = [{"class": label, **_flag_rates(counts)} for label, counts in sorted(classes.items())]
        figures = {
            "schema": SCHEMA,
            "profiles": {"old": _described(self._old), "new": _described(self._new)},
            "traffic": _flag_rates(every),
            "left_out": left_out,
            "examples": {side: _examples(kept.values(), redact) for side, kept in strangest.items()},
            "classes": sorted(by_class, key=lambda each: -each["only_old"] - each["only_new"]),
            "predictions": changed.figures(redact),
            "reviewed": feedback and self._on_reviewed(feedback),
        }
        return figures | {"notes": _cautions(figures, calibrating)}

    def _on_reviewed(self, feedback: Feedback) -> Figures:
        normal, ood, disputed = feedback.by_digest()
        learned = (normal.keys() | ood.keys()) & self._learned
        figures: Figures = {"learned": len(learned), "disputed": len(disputed)}
        for kind, rows in (("normal", normal), ("ood", ood)):
            judged = self._judge(row.text for key, row in rows.items() if key not in learned)
            figures[kind] = _flag_rates(Counter(row.flagged_by for row in judged))
        return figures

    def _unlearned(
        self, rows: Iterable[Row], left_out: dict[str, int], advance: Callable[[int], None]
    ) -> Iterator[Text]:
        for row in rows:
            advance(1)
            if not row.text:
                left_out["blank"] += 1
            elif (key := digest(row.text)) in self._learned:
                left_out["reviewed" if key in self._reviewed else "in_reference"] += 1
            else:
                yield row.text

    def _judge(self, texts: Iterator[Text]) -> Iterator[_Judged]:
        old, new = self._old, self._new
        once = _interchangeable(old.encoder, new.encoder)
        for chunk in batches(texts, old.encoder.chunk):
            features = old.encoder.encode(chunk)
            theirs = features if once else new.encoder.encode(chunk)
            yield from map(_Judged, chunk, old.judge(features), new.judge(theirs))


def _interchangeable(one: Encoder | None, other: Encoder | None) -> bool:
    """Whether they give the same features. Each int8 profile has scales of its own."""
    if one is None or other is None:
        return one is other
    return (
        mismatch(one.fingerprint, other.fingerprint) is None
        and (one.precision, one.max_tokens, one.device) == (other.precision, other.max_tokens, other.device)
        and not (one.scales or one.extra_passes or other.extra_passes)
        and _interchangeable(one.companion, other.companion)
    )


def _flag_rates(flagged_by: Counter[str]) -> Figures:
    figures: Figures = {"rows": (rows := flagged_by.total())}
    for side in ("old", "new"):
        flagged = flagged_by["both"] + flagged_by[f"only_{side}"]
        rate, interval = (flagged / rows, list(wilson_interval(flagged, rows))) if rows else (None, None)
        figures[side] = {"flagged": flagged, "rate": rate, "interval": interval}
    return figures | {which: flagged_by[which] for which in ("both", "only_old", "only_new")}


def _examples(rows: Iterable[_Judged], redact: Callable[[str], str]) -> list[Figures]:
    return [
        {"text": redact(joined(text))[:EXAMPLE_CHARS], "old": old.fields(), "new": new.fields()}
        for text, old, new in sorted(rows, key=lambda row: -row.flag_score)
    ]


def _described(profile: Profile) -> Figures:
    return {
        "id": profile.id,
        "model": profile.encoder.source,
        "detector": profile.fit.detector_name,
        "stated_false_flag_rate": profile.calibration.false_flag_rate,
    }


def _cautions(figures: Figures, calibrating: int) -> list[str]:
    notes, rows, reviewed = [], figures["traffic"]["rows"], figures["reviewed"]
    if count := figures["left_out"]["reviewed"]:
        notes.append(
            f"Reviewed rows are left out ({count:,}). They are mostly flags, so both rates are too low, "
            "most of all that of the profile which flagged them. Later traffic gives a fairer comparison."
        )
    if calibrating > rows / 10:
        notes.append(
            f"{calibrating:,} of the {rows:,} rows set a profile's threshold, which holds its flag rate on "
            "them at the stated one."
        )
    if reviewed and reviewed["normal"]["rows"] + reviewed["ood"]["rows"]:
        notes.append(
            "Reviewed items are mostly flags, so their rates show what a profile keeps and drops of "
            "those flags, and are not the rates of all traffic."
        )
    elif reviewed:
        notes.append(
            "The feedback has no item that is new to both profiles. Keep some decisions out of the fit."
        )
    return notes
