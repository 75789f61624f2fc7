"""Whether the input's newest messages can be decoded."""

from collections import Counter

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.ranges import read_last
from layerwatch.errors import ServiceError
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.finding import Finding, Grade, together
from layerwatch.monitor.messages.decoding import Decoder, Message, Reject
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.text import counted, parts

_RECORDS = 20
_TEXTS = 60  # a record may hold a list
_SHOWN_CHARS = 60


def check_registry(decoder: Decoder) -> Finding:
    try:
        return Finding(Grade.OK, f"The {decoder.check()} answers.")
    except ServiceError as error:
        if "message.registry" in str(error):  # it names the key when the URL or the login is at fault
            return Finding(Grade.WRONG, str(error))
        if "CERTIFICATE" in str(error):
            return Finding(Grade.WRONG, f"{error} Check ca_file and cert_file in message.registry.")
        return Finding(Grade.BROKEN, f"{error} Check that it is up, and message.registry.url.")


def check_decoding(cluster: Cluster, decoder: Decoder, settings: Settings, found: list[Message]) -> Finding:
    """Adds the messages that have a text to `found`."""
    topic = settings.kafka.topics.input
    records = [r for r in read_last(cluster, topic, settings.kafka.group_id, _RECORDS) if r.value is not None]
    if not records:
        advice = "Run this again once it has some, to try message.text."
        return Finding(Grade.WARNING, f"{topic} has no recent messages. {advice}")
    messages, rejects = decoder(records)
    found += messages[:_TEXTS]
    newest = f"the newest {counted(len(records), 'message')}"
    if not messages:
        return Finding(Grade.WRONG, f"No text in {newest}: {commonest(rejects)}. Change `message` to suit.")
    amiss = []
    if rejects:
        words = f"{len(rejects)} of {newest} would be dead letters: {commonest(rejects)}."
        amiss.append(Finding(Grade.WARNING, f"{words} Check `message`, and their producer."))
    if settings.message.segment and all(message.segment is None for message in messages):
        amiss.append(Finding(Grade.WARNING, f"message.segment finds nothing in {newest}. Check its path."))
    example = shown(messages[0], Redactor(settings.redact))
    return together(amiss, f"{counted(len(messages), 'text')} in {newest}, such as {example}.")


def commonest(rejects: list[Reject]) -> str:
    ((cause, _),) = Counter(reject.cause for reject in rejects).most_common(1)
    record, _, reason = next(reject for reject in rejects if reject.cause == cause)
    return f"{reason} (partition {record.partition}, offset {record.offset})"


def shown(message: Message, redactor: Redactor) -> str:
    heads = [redactor.head(part, _SHOWN_CHARS + 1) for part in parts(message.text) if part is not None]
    return " and ".join(f'"{head[:_SHOWN_CHARS]}{"..." * (len(head) > _SHOWN_CHARS)}"' for head in heads)
