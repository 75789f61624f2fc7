"""The outcome of one check."""

from collections.abc import Iterable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.schema_registry import RegistryError
from layerwatch.errors import InputError, ServiceError


class Severity(IntEnum):
    OK = 0
    WARNING = 1
    UNAVAILABLE = 2  # a service fails, and the same set-up may work later
    MISCONFIGURED = 3  # the config or the set-up must change


class Finding(NamedTuple):
    severity: Severity
    message: str  # whole sentences: what was found and, unless it is fine, what to do


ok = partial(Finding, Severity.OK)
warning = partial(Finding, Severity.WARNING)
unavailable = partial(Finding, Severity.UNAVAILABLE)
misconfigured = partial(Finding, Severity.MISCONFIGURED)


def combine(problems: Iterable[Finding], otherwise: str) -> Finding:
    """One finding that lists the problems, worst first, or says `otherwise` if there are none."""
    problems = sorted(problems, key=lambda problem: -problem.severity) or [ok(otherwise)]
    return Finding(problems[0].severity, " ".join(problem.message for problem in problems))


def from_error(error: BaseException) -> Finding:
    if isinstance(error, InputError) or (isinstance(error, RegistryError) and error.misconfigured):
        return misconfigured(str(error))
    reason = str(error).strip().partition("\n")[0].rstrip(".")
    if not isinstance(error, ServiceError):
        return unavailable(f"The check raised {type(error).__name__}: {reason}.")
    if not isinstance(failure := error if isinstance(error, KafkaFailure) else error.__cause__, KafkaFailure):
        return unavailable(f"{reason}.")
    if failure.kind != "transient":
        return misconfigured(f"{reason}.")
    return unavailable(f"{reason}. Check that each broker is up, and can be reached as advertised.")
