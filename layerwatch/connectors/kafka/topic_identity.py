"""Tells a topic from an earlier or later one of the same name."""

from contextlib import suppress
from functools import partial
from typing import Literal, TypeAlias

from layerwatch.connectors.kafka.client import KafkaFailure, StandaloneConsumer
from layerwatch.connectors.kafka.cluster import Cluster

TopicState: TypeAlias = Literal["same", "deleted", "recreated"]


class TopicIdentity:
    """Neither client says which topic a record came from, and both read on in a recreated one.

    But an id never comes back. So a record that was fetched between two checks with the same id is of
    that topic. A broker without ids still deletes a group's offsets with their topic, which then tells.
    """

    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self.topic = topic
        self._connect = partial(cluster.standalone_consumer, topic, group)
        self._ask_admin = partial(cluster.topic_id, topic)
        self._consumer: StandaloneConsumer | None = None  # its own, so that no check waits behind a fetch
        self.id: str | None = None
        self.committed: set[int] = set()  # partitions in which the group is known to have had an offset

    @property
    def consumer(self) -> StandaloneConsumer:
        """Others may borrow it, for requests that must not wait behind a fetch either."""
        self._consumer = self._consumer or self._connect()
        return self._consumer

    def check(self) -> TopicState:
        """What has become of the topic since the last check. Raises KafkaFailure."""
        try:
            live = self.consumer.topic_id(self._ask_admin)
            if live and self.id:
                is_same = live == self.id
            else:
                is_same = not self.committed or self.committed <= {*self.consumer.committed(self.committed)}
        except KafkaFailure as failure:
            if failure.kind == "no_topic":
                return "deleted"
            self.close()
            raise
        if is_same:
            self.id = live or self.id
            return "same"
        self.id, self.committed = live, set()
        return "recreated"

    def close(self) -> None:
        if (consumer := self._consumer) is not None:
            self._consumer = None
            with suppress(KafkaFailure):
                consumer.close()
