"""kafka-python's errors as KafkaFailure."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from ssl import SSLEOFError, SSLError, SSLSyscallError, SSLZeroReturnError

from kafka import errors

from layerwatch.connectors.kafka.client import ErrorKind, KafkaFailure

_KINDS: dict[ErrorKind, tuple[type[BaseException], ...]] = {
    "transient": (SSLEOFError, SSLSyscallError, SSLZeroReturnError),  # a hang-up, as when a broker restarts
    "denied": (errors.AuthorizationError,),
    "no_topic": (errors.UnknownTopicOrPartitionError,),
    "login": (errors.SaslAuthenticationFailedError, errors.UnsupportedSaslMechanismError, SSLError),
    "fatal": (
        errors.MessageSizeTooLargeError,
        errors.RecordListTooLargeError,
        errors.InvalidRecordError,
        errors.InvalidTransactionTimeoutError,
        errors.InvalidTimestampError,
        errors.PolicyViolationError,
        errors.UnsupportedCodecError,
        errors.CorruptRecordError,
    ),
}


def to_failure(error: BaseException) -> KafkaFailure:
    if isinstance(error, KafkaFailure):
        return error
    inner = error.__cause__ or next((arg for arg in error.args if isinstance(arg, BaseException)), None)
    if inner is None and isinstance(error, errors.KafkaConnectionError):
        inner = error.__context__  # of a failed handshake
    if inner is not None and (cause := to_failure(inner)).kind != "transient":
        return cause
    kind: ErrorKind = next((each for each, types in _KINDS.items() if isinstance(error, types)), "transient")
    if isinstance(error, SSLError):
        return KafkaFailure("TLS failed: " + re.sub(r"^\[.*?\] | \(_ssl\.c:\d+\)", "", str(error)), kind)
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", type(error).__name__.removesuffix("Error")).lower()
    detail = "" if not error.args else f" ({error if isinstance(error, OSError) else error.args[0]})"
    return KafkaFailure(name + detail, kind)


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        raise to_failure(error) from error
