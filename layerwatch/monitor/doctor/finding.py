"""The outcome of one check."""

from enum import IntEnum
from typing import NamedTuple

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.errors import InputError, ServiceError


class Grade(IntEnum):
    """The higher, the worse."""

    OK = 0
    WARNING = 1
    BROKEN = 2  # a service fails, and the same set-up may work later
    WRONG = 3  # the config or the set-up must change


class Finding(NamedTuple):
    grade: Grade
    words: str  # whole sentences: what was found and, unless it is fine, what to do


def together(findings: list[Finding], otherwise: str) -> Finding:
    """All that is amiss with one thing, the worst first."""
    if not findings:
        return Finding(Grade.OK, otherwise)
    findings = sorted(findings, key=lambda finding: -finding.grade)
    return Finding(findings[0].grade, " ".join(finding.words for finding in findings))


def of_error(error: Exception) -> Finding:
    if isinstance(error, InputError):
        return Finding(Grade.WRONG, str(error))
    words = str(error).strip().partition("\n")[0].rstrip(".")
    if not isinstance(error, ServiceError):
        return Finding(Grade.BROKEN, f"The check raised {type(error).__name__}: {words}.")
    if not isinstance(failure := error if isinstance(error, KafkaFailure) else error.__cause__, KafkaFailure):
        return Finding(Grade.BROKEN, f"{words}.")
    if failure.kind != "transient":
        return Finding(Grade.WRONG, f"{words}.")
    return Finding(Grade.BROKEN, f"{words}. Check that each broker is up, and can be reached as advertised.")
