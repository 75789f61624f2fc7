"""Whether a topic exists, may be used as a role uses it, and has settings that suit it."""

import difflib
from collections.abc import Iterator, Mapping

from layerwatch.connectors.kafka.client import OVERHEAD_BYTES, KafkaFailure, TopicFacts
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.errors import ServiceError
from layerwatch.monitor.cluster import output_topics
from layerwatch.monitor.config.kafka import Kafka
from layerwatch.monitor.doctor.finding import Finding, Grade, together
from layerwatch.text import counted

_READ, _WRITE = frozenset({"READ"}), frozenset({"WRITE"})
_USES = {
    "scorer": {"input": _READ, "review": _WRITE, "dead_letter": _WRITE, "scores": _WRITE},
    "watcher": {"scores": _READ, "windows": _WRITE, "alerts": _WRITE, "state": _READ | _WRITE},
}


def uses(role: str) -> dict[str, frozenset[str]]:
    """The operations that a role needs, by the topic's key in the config."""
    needed: dict[str, frozenset[str]] = {}
    for own in _USES.values() if role == "all" else [_USES[role]]:
        needed |= {key: operations | needed.get(key, operations) for key, operations in own.items()}
    return needed


def check_topic(cluster: Cluster, kafka: Kafka, key: str, needed: frozenset[str], create: bool) -> Finding:
    """The input is never created: that would hide a mistake in its name."""
    name: str = getattr(kafka.topics, key)
    verb = "has"
    try:
        facts = _described(cluster, name)
    except KafkaFailure as failure:
        if failure.kind != "denied":
            raise
        return Finding(Grade.WRONG, f"This login may not see {name}. {_grant(needed)}")
    if facts is None:
        if key == "input":
            return _no_input(cluster, name)
        if not create:
            advice = "Add --create-topics, or `run` will try to create it."
            return Finding(Grade.WARNING, f"{name} does not exist. {advice}")
        if refusal := _create(cluster, kafka, name):
            return refusal
        facts, verb = cluster.describe(name), "was created with"
    amiss = [*_rights(name, facts, needed)]
    if "WRITE" in needed:
        amiss += _size(name, facts.config, kafka.max_record_bytes)
    if key == "state":
        amiss += _compaction(name, facts.config)
    fine = f"{name} {verb} {counted(facts.partitions, 'partition')}, and allows {_listed(needed)}."
    if "WRITE" in needed and not facts.config:
        fine += " Its size limit is hidden without DESCRIBE_CONFIGS."
    return together(amiss, fine)


def _described(cluster: Cluster, name: str) -> TopicFacts | None:
    try:
        return cluster.describe(name)
    except KafkaFailure as failure:
        if failure.kind != "no_topic":
            raise
        return None


def _no_input(cluster: Cluster, name: str) -> Finding:
    close = difflib.get_close_matches(name, cluster.topic_names(), n=1, cutoff=0.8)
    guess = f" (did you mean {close[0]}?)" if close else ""
    advice = "Correct kafka.topics.input, or create the topic: layerwatch only creates its outputs."
    return Finding(Grade.WRONG, f"{name} does not exist{guess}. {advice}")


def _create(cluster: Cluster, kafka: Kafka, name: str) -> Finding | None:
    wanted = output_topics(kafka.topics)[name]
    try:
        cluster.ensure_topics({name: wanted})
    except ServiceError as error:
        if isinstance(error.__cause__, KafkaFailure):  # Kafka did not answer, as opposed to refusing
            raise
        how = "".join(f", {key}={value}" for key, value in wanted.config.items())
        advice = f"Grant this login CREATE on it, or have it created{how.replace(',', ' with', 1)}."
        return Finding(Grade.WRONG, f"{name} does not exist, and Kafka will not create it. {advice}")
    return None


def _rights(name: str, facts: TopicFacts, needed: frozenset[str]) -> Iterator[Finding]:
    if facts.operations is None:
        yield Finding(Grade.WARNING, f"Kafka does not say who may use {name}. It needs {_listed(needed)}.")
    elif lacking := needed - facts.operations:
        yield Finding(Grade.WRONG, f"This login may not {_listed(lacking).lower()} {name}. {_grant(lacking)}")


def _size(name: str, config: Mapping[str, str], max_record_bytes: int) -> Iterator[Finding]:
    least = max_record_bytes + OVERHEAD_BYTES
    if (limit := int(config.get("max.message.bytes") or least)) < least:
        yield Finding(
            Grade.WRONG,
            f"{name} takes {limit} bytes at most, and a larger record would stop the monitor. "
            f"Raise its max.message.bytes to {least}, to fit kafka.max_record_bytes.",
        )


def _compaction(name: str, config: Mapping[str, str]) -> Iterator[Finding]:
    policy, advice = config.get("cleanup.policy"), "Set its cleanup.policy to compact."
    if policy is None:
        yield Finding(Grade.WARNING, f"Cannot see if {name} is compacted. Grant DESCRIBE_CONFIGS on it.")
    elif "compact" not in policy:
        yield Finding(Grade.WRONG, f"{name} is not compacted, so the checkpoint can expire. {advice}")
    elif "delete" in policy:
        yield Finding(Grade.WARNING, f"{name} also deletes, so the checkpoint can expire. {advice}")


def _grant(operations: frozenset[str]) -> str:
    return f"Grant it {_listed(operations)} on the topic."


def _listed(operations: frozenset[str]) -> str:
    return " and ".join(sorted(operations))
