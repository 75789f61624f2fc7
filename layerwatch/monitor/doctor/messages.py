"""Whether the input's newest messages can be decoded."""

from collections import Counter

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.ranges import read_last
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.finding import Finding, combine, misconfigured, warning
from layerwatch.monitor.messages.decoding import Decoder, Message, Reject
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.text import counted, parts

_RECORDS = 20
_TEXTS = 60  # a record may hold a list of texts
_EXCERPT_CHARS = 60


def check_decoding(cluster: Cluster, decoder: Decoder, settings: Settings, found: list[Message]) -> Finding:
    """Adds the messages that have a text to `found`."""
    topic = settings.kafka.topics.input
    records = [r for r in read_last(cluster, topic, settings.kafka.group_id, _RECORDS) if r.value is not None]
    if not records:
        advice = "Run this again once it has some, to try message.text."
        return warning(f"{topic} has no recent messages. {advice}")
    messages, rejects = decoder(records)
    found += messages[:_TEXTS]
    newest = f"the newest {counted(len(records), 'message')}"
    if not messages:
        return misconfigured(f"No text in {newest}: {commonest_reason(rejects)}. Change `message` to suit.")
    problems = []
    if rejects:
        problem = f"{len(rejects)} of {newest} would be dead letters: {commonest_reason(rejects)}."
        problems.append(warning(f"{problem} Check `message`, and their producer."))
    if settings.message.segment and all(message.segment is None for message in messages):
        problems.append(warning(f"message.segment finds nothing in {newest}. Check its path."))
    example = excerpt(messages[0], Redactor(settings.redact))
    return combine(problems, f"{counted(len(messages), 'text')} in {newest}, such as {example}.")


def commonest_reason(rejects: list[Reject]) -> str:
    counts = Counter(reject.cause for reject in rejects)
    reject = max(rejects, key=lambda reject: counts[reject.cause])
    return f"{reject.reason} (partition {reject.record.partition}, offset {reject.record.offset})"


def excerpt(message: Message, redactor: Redactor) -> str:
    heads = [redactor.head(part, _EXCERPT_CHARS + 1) for part in parts(message.text) if part is not None]
    return " and ".join(f'"{h[:_EXCERPT_CHARS]}..."' if len(h) > _EXCERPT_CHARS else f'"{h}"' for h in heads)
