"""Whether a topic exists, may be used as a role uses it, and has settings that suit it."""

import difflib
from collections.abc import Iterator, Mapping

from layerwatch.connectors.kafka.client import OVERHEAD_BYTES, KafkaFailure, TopicDescription
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.errors import ServiceError
from layerwatch.monitor.cluster import output_topics
from layerwatch.monitor.cluster.own_topics import flaws, mend
from layerwatch.monitor.config.kafka import KafkaSettings
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.finding import Finding, combine, misconfigured, ok, warning
from layerwatch.text import counted

_SCORER = {"input": {"READ"}, "review": {"WRITE"}, "dead_letter": {"WRITE"}, "scores": {"WRITE"}}
_SERVER = {"review": {"WRITE"}, "scores": {"WRITE"}}
_WATCHER = {"scores": {"READ"}, "windows": {"WRITE"}, "alerts": {"WRITE"}, "state": {"READ", "WRITE"}}


def needed_operations(settings: Settings, role: str) -> dict[str, set[str]]:
    """By the topic's key in the config."""
    watcher = _WATCHER | ({"labels": {"READ"}} if settings.kafka.topics.labels else {})
    if settings.kafka.topics.labels or settings.review.sample_rate:  # it revises what it has published
        watcher["windows"] = {"READ", "WRITE"}
    both = {key: _SCORER.get(key, set()) | watcher.get(key, set()) for key in _SCORER | watcher}
    return {"scorer": _SCORER, "serve": _SERVER, "watcher": watcher, "all": both}[role]


def check_topic(cluster: Cluster, kafka: KafkaSettings, key: str, needed: set[str], create: bool) -> Finding:
    name: str = getattr(kafka.topics, key)
    try:
        topic, verb = cluster.describe(name), "has"
    except KafkaFailure as failure:
        if failure.kind == "denied":
            return misconfigured(f"This login may not see {name}. Grant it {_join(needed)} on the topic.")
        if failure.kind != "no_topic":
            raise
        if key in ("input", "labels"):  # never created, since that would hide a mistake in its name
            return _missing_input(cluster, key, name)
        if not create:
            return warning(
                f"{name} does not exist. Add --create-topics, or the monitor will try to create it."
            )
        if refusal := _create(cluster, kafka, name):
            return refusal
        topic, verb = cluster.describe(name), "was created with"
    problems = [*_check_rights(name, topic, needed)]
    summary = f"{name} {verb} {counted(topic.partitions, 'partition')}, and allows {_join(needed)}."
    if "WRITE" in needed:
        problems += _check_size(name, topic.config, kafka.max_record_bytes + OVERHEAD_BYTES)
        if not topic.config:
            summary += " Its size limit is hidden without DESCRIBE_CONFIGS."
    if key == "state" and not topic.config:
        problems.append(warning(f"Cannot see if {name} is compacted. Grant DESCRIBE_CONFIGS on it."))
    for flaw in flaws(key, name, topic):
        if flaw.policy is None:
            problems.append(warning(flaw.message))
        elif create and mend(cluster, kafka, name, flaw.policy):
            problems.append(ok(f"The cleanup.policy of {name} was changed to {flaw.policy}."))
        else:
            hint = "" if create else " --create-topics and `run` both try to."
            problems.append(misconfigured(flaw.message + hint))
    return combine(problems, summary)


def _missing_input(cluster: Cluster, key: str, name: str) -> Finding:
    similar = difflib.get_close_matches(name, cluster.topic_names(), n=1, cutoff=0.8)
    guess = f" (did you mean {similar[0]}?)" if similar else ""
    advice = f"Correct kafka.topics.{key}, or create the topic: layerwatch only creates its outputs."
    return misconfigured(f"{name} does not exist{guess}. {advice}")


def _create(cluster: Cluster, kafka: KafkaSettings, name: str) -> Finding | None:
    wanted = output_topics(kafka.topics)[name]
    try:
        cluster.ensure_topics({name: wanted})
    except ServiceError as error:
        if isinstance(error.__cause__, KafkaFailure):  # Kafka did not answer, as opposed to refusing
            raise
        config = ", ".join(f"{key}={value}" for key, value in wanted.config.items())
        advice = f"Grant this login CREATE on it, or have it created{f' with {config}' if config else ''}."
        return misconfigured(f"{name} does not exist, and Kafka will not create it. {advice}")
    return None


def _check_rights(name: str, topic: TopicDescription, needed: set[str]) -> Iterator[Finding]:
    if topic.operations is None:
        yield warning(f"Kafka does not say who may use {name}. It needs {_join(needed)}.")
    elif lacking := _join(needed - topic.operations):
        yield misconfigured(f"This login may not {lacking.lower()} {name}. Grant it {lacking} on the topic.")


def _check_size(name: str, config: Mapping[str, str], least: int) -> Iterator[Finding]:
    if (limit := int(config.get("max.message.bytes") or least)) < least:
        yield misconfigured(
            f"{name} takes {limit} bytes at most, and a larger record would stop the monitor. "
            f"Raise its max.message.bytes to {least}, to fit kafka.max_record_bytes."
        )


def _join(operations: set[str]) -> str:
    return " and ".join(sorted(operations))
