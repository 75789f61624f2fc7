"""Turns a file's labels into the classes that a detector groups the reference by."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from layerwatch.errors import InputError


def map_labels(found: Collection[str], names: Sequence[str]) -> dict[str, int]:
    """A class number for each label: the model's own where they can be matched.

    Labels match the model's `names` whatever their case, or else as its class numbers. A model
    that has no head or no real names has nothing to match, so its labels get numbers from
    `len(names)` on.
    """
    exact = {name: i for i, name in enumerate(names)}
    folded = {_fold(name): i for name, i in exact.items()}
    by_name = {label: exact.get(label, folded.get(_fold(label), -1)) for label in found}
    by_number = {label: _class_number(label, len(names)) for label in found}
    for mapping in (by_name, by_number):
        if -1 not in mapping.values():
            return mapping
    unnamed = all(re.fullmatch(r"LABEL_\d+", name) for name in names)
    spellings = {label: _fold(label) for label in sorted(found)}
    classes = {name: len(names) + i for i, name in enumerate(dict.fromkeys(spellings.values()))}
    if unnamed and (len(names) < 2 or len(classes) <= len(names)):
        return {label: classes[name] for label, name in spellings.items()}

    unknown = sorted(label for label in found if by_name[label] == by_number[label] == -1)
    problem = f"the model has no class {listed(unknown)}" if unknown else "they mix names and numbers"
    raise InputError(
        f"The reference's labels do not fit the model: {problem}. Its classes are {listed(names)}, or the "
        f"numbers 0 to {len(names) - 1}. Mend the labels, or pass --ignore-labels to use its predictions."
    )


def output_numbers(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """The logit that is right for each label, for judging the classifier's answers."""
    unknown = InputError(
        f"The labels {listed(sorted(set(labels)))} do not all say which of the model's outputs is right. "
        f"Use its class names ({listed(names)}), or the numbers 0 to {len(names) - 1}."
    )
    try:
        numbers = map_labels(set(labels), names)
    except InputError:
        raise unknown from None
    if max(numbers.values()) >= len(names):
        raise unknown
    return [numbers[label] for label in labels]


def match_label(label: str, names: Sequence[str], reference: Mapping[str, int]) -> int | None:
    """The class that a further label means: the model's, or one that `map_labels` gave the reference."""
    known = {**reference, **{name: i for i, name in enumerate(names)}}
    folded = {_fold(name): number for name, number in known.items()}
    number = known.get(label, folded.get(_fold(label), _class_number(label, len(names))))
    return None if number < 0 else number


def _fold(label: str) -> str:
    """Equal for Spam, `spam.` and its full-width letters, and for 1, 1.0 and 1E+00."""
    label = unicodedata.normalize("NFKC", label).casefold()
    whole = re.fullmatch(r"(\d{1,9})[.,]0+|(\d(?:[.,]\d{1,9})?e\+?0?\d)", label)
    if whole and (number := float((whole[1] or whole[2]).replace(",", "."))).is_integer():
        return str(int(number))
    return label.rstrip(".") or label


def _class_number(label: str, count: int) -> int:
    whole = re.fullmatch(r"\d{1,9}", _fold(label))
    return int(whole[0]) if whole and int(whole[0]) < count else -1


def listed(labels: Sequence[str]) -> str:
    return ", ".join(repr(label[:40]) for label in labels[:6]) + (", ..." if len(labels) > 6 else "")
