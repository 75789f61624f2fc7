"""Whether Kafka answers, and lets this login join its groups and use transactions."""

from contextlib import closing

from layerwatch.connectors.kafka.client import KafkaFailure
from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.transport import transactional_id
from layerwatch.monitor.config.kafka import Kafka
from layerwatch.monitor.doctor.finding import Finding, Grade
from layerwatch.text import counted

BROKER_SECONDS = 5.0


def check_broker(cluster: Cluster, kafka: Kafka) -> Finding:
    try:
        names = cluster.topic_names(BROKER_SECONDS)
    except KafkaFailure as failure:
        if failure.kind == "login":
            return Finding(
                Grade.WRONG, f"{cluster.describe_failure(failure)}. Check kafka.sasl and kafka.tls."
            )
        advice = "Check kafka.bootstrap_servers, and that kafka.tls and kafka.sasl suit that port."
        return Finding(Grade.BROKEN, f"{cluster.describe_failure(failure)}. {advice}")
    means = [name for name in (kafka.client, kafka.tls.is_on and "TLS", kafka.sasl.mechanism) if name]
    seen = counted(len(names), "topic")
    return Finding(Grade.OK, f"{cluster.servers} answers ({', '.join(means)}), and shows {seen}.")


def check_group(cluster: Cluster, group: str) -> Finding:
    try:
        operations = cluster.group_operations(group)
    except KafkaFailure as failure:
        if failure.kind != "denied":
            raise
        operations = frozenset()
    if operations is None:
        return Finding(Grade.WARNING, f"Kafka does not say who may join {group}. The login needs READ on it.")
    if "READ" not in operations:
        return Finding(Grade.WRONG, f"This login may not join {group}. Grant it READ on the group.")
    return Finding(Grade.OK, f"{group} may be joined.")


def check_transactions(cluster: Cluster, group: str) -> Finding:
    """The id is a new one, so no running replica is fenced."""
    ids = f'ids that start with "{group}."'
    try:
        with closing(cluster.sender(transactional_id(group))) as sender:
            sender.begin()
            sender.abort()
    except KafkaFailure as failure:
        if failure.kind == "denied":
            return Finding(Grade.WRONG, f"This login may not use {ids} Grant it WRITE on that prefix.")
        return Finding(
            Grade.BROKEN if failure.kind == "transient" else Grade.WRONG,
            f"Cannot begin one: {failure}. Check the brokers' transaction.* settings, "
            "or set delivery to at_least_once.",
        )
    return Finding(Grade.OK, f"An empty one was begun and aborted, as a trial of {ids}")
