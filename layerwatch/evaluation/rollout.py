"""What would change if a new profile took an old one's place."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from layerwatch.connectors.files import Row
from layerwatch.detectors.wilson import wilson_interval
from layerwatch.errors import InputError
from layerwatch.monitor.encoder.encoder import Encoder
from layerwatch.monitor.encoder.fingerprint import mismatch
from layerwatch.monitor.fitting.feedback import Feedback
from layerwatch.monitor.profile.fitted import digest_set
from layerwatch.monitor.profile.inputs import Texts, as_rows
from layerwatch.monitor.profile.profile import EXAMPLE_CHARS, Profile
from layerwatch.monitor.profile.verdict import SCHEMA, Verdict
from layerwatch.text import Text, digest, joined

Figures = dict[str, Any]

_KINDS = {
    (True, True): "both",
    (True, False): "only_old",
    (False, True): "only_new",
    (False, False): "neither",
}


class _Tally:
    """Rows, by which profiles flag them."""

    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()

    def add(self, old: Verdict, new: Verdict) -> None:
        self.kinds[_KINDS[old.flagged, new.flagged]] += 1

    def record(self) -> Figures:
        rows, flags = (
            self.kinds.total(),
            {kind: self.kinds[kind] for kind in ("both", "only_old", "only_new")},
        )
        rates = {side: _rate(flags["both"] + flags[f"only_{side}"], rows) for side in ("old", "new")}
        return {"rows": rows, **rates, **flags}


class _Strangest:
    """The distinct texts that one profile scores highest."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: dict[bytes, tuple[float, Text, Verdict, Verdict]] = {}

    def add(self, score: float, text: Text, old: Verdict, new: Verdict) -> None:
        self._kept.setdefault(digest(text), (score, text, old, new))
        if len(self._kept) > self._limit:
            del self._kept[min(self._kept, key=lambda key: self._kept[key][0])]

    def records(self, redact: Callable[[str], str]) -> list[Figures]:
        return [
            {"text": redact(joined(text))[:EXAMPLE_CHARS], "old": old.fields(), "new": new.fields()}
            for _, text, old, new in sorted(self._kept.values(), key=lambda kept: -kept[0])
        ]


class Rollout:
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
        every, calibrating = _Tally(), 0
        classes: defaultdict[str, _Tally] = defaultdict(_Tally)
        only_old, only_new = _Strangest(examples), _Strangest(examples)
        for text, old, new in self._verdicts(self._unlearned(as_rows(traffic), left_out, advance)):
            every.add(old, new)
            calibrating += digest(text) in self._calibrated
            if (label := new.prediction or old.prediction) is not None:
                classes[label].add(old, new)
            if old.flagged and not new.flagged:
                only_old.add(old.score, text, old, new)
            elif new.flagged and not old.flagged:
                only_new.add(new.score, text, old, new)
        if not every.kinds:
            learned = left_out["in_reference"] + left_out["reviewed"]
            why = f": a profile learned from all {learned:,} of its texts" * bool(learned)
            raise InputError(f"The traffic has no text to compare the profiles on{why}.")
        by_class = [{"class": label, **tally.record()} for label, tally in sorted(classes.items())]
        record = {
            "schema": SCHEMA,
            "profiles": {"old": _described(self._old), "new": _described(self._new)},
            "traffic": every.record(),
            "left_out": left_out,
            "examples": {"only_old": only_old.records(redact), "only_new": only_new.records(redact)},
            "classes": sorted(by_class, key=lambda each: -each["only_old"] - each["only_new"]),
            "reviewed": feedback and self._on_reviewed(feedback),
        }
        return record | {"notes": _cautions(record, calibrating)}

    def _on_reviewed(self, feedback: Feedback) -> Figures:
        normal, ood, disputed = feedback.settled()
        record: Figures = {
            "learned": len((normal.keys() | ood.keys()) & self._learned),
            "disputed": len(disputed),
        }
        for kind, rows in (("normal", normal), ("ood", ood)):
            tally = _Tally()
            for _, old, new in self._verdicts(
                row.text for key, row in rows.items() if key not in self._learned
            ):
                tally.add(old, new)
            record[kind] = tally.record()
        return record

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

    def _verdicts(self, texts: Iterator[Text]) -> Iterator[tuple[Text, Verdict, Verdict]]:
        old, new = self._old, self._new
        once = _interchangeable(old.encoder, new.encoder)
        while chunk := list(islice(texts, old.encoder.chunk)):
            features = old.encoder.encode(chunk)
            theirs = features if once else new.encoder.encode(chunk)
            yield from zip(chunk, old.judge(features), new.judge(theirs), strict=True)


def _interchangeable(one: Encoder, other: Encoder) -> bool:
    """Whether they give the same features. Each int8 profile has scales of its own."""
    return (
        mismatch(one.fingerprint, other.fingerprint) is None
        and (one.precision, one.max_tokens, one.device) == (other.precision, other.max_tokens, other.device)
        and not (one.scales or one.voters or other.voters)
    )


def _rate(flagged: int, rows: int) -> Figures:
    return {
        "flagged": flagged,
        "rate": flagged / rows if rows else None,
        "interval": list(wilson_interval(flagged, rows)) if rows else None,
    }


def _described(profile: Profile) -> Figures:
    return {
        "id": profile.id,
        "model": profile.encoder.source,
        "detector": profile.fit.detector_name,
        "stated_false_flag_rate": profile.calibration.false_flag_rate,
    }


def _cautions(record: Figures, calibrating: int) -> list[str]:
    notes, rows, reviewed = [], record["traffic"]["rows"], record["reviewed"]
    if count := record["left_out"]["reviewed"]:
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
