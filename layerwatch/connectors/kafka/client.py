"""What layerwatch asks of a Kafka client library. Each call raises KafkaFailure, and none waits for ever."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from layerwatch.connectors.kafka.interface import Output, Record
from layerwatch.errors import ServiceError

REQUEST_SECONDS = 10.0
TRANSACTION_MS = 15_000  # how long a killed replica's open transaction holds up `read_committed` consumers
OVERHEAD_BYTES = 1000  # Kafka's size limits also count a record's key and its batch's header
_TOPIC_ID = "topic_id="

StartOffsets: TypeAlias = Mapping[int, int]  # by partition
# "unconfirmed": a record was reported as delivered, but without an offset, so it may be lost.
ErrorKind: TypeAlias = Literal["transient", "unconfirmed", "login", "denied", "no_topic", "fatal"]
Outage: TypeAlias = Literal["no_broker", "no_login", "no_topic"]
StatusCallback: TypeAlias = Callable[[str | None], None]  # takes what holds work up, or None if nothing does
DeliveryCallback: TypeAlias = Callable[[str, "KafkaFailure | None"], None]  # takes an output's topic first


class KafkaFailure(ServiceError):
    """An error of either client library. `str()` gives a reason without a full stop."""

    def __init__(self, reason: str, kind: ErrorKind = "transient") -> None:
        super().__init__(reason.rstrip("."))
        self.kind = kind


@dataclass(frozen=True)
class NewTopicSettings:
    partitions: int = -1  # the broker's default
    config: dict[str, str] = field(default_factory=dict)


class TopicDescription(NamedTuple):
    partitions: int
    operations: frozenset[str] | None  # what this login may do, such as READ; None if the broker does not say
    config: Mapping[str, str]  # empty without the right to see it
    own: frozenset[str] = frozenset()  # the keys of `config` that are not inherited from the broker


class Watermarks(NamedTuple):
    low: int  # a partition's first offset
    high: int  # the offset after its last


class FetchPosition(NamedTuple):
    """Says that everything before `offset` has been read, including any transaction markers."""

    partition: int
    offset: int


def take_following(items: deque[Record | FetchPosition], last: Record, count: int, room: int) -> list[Record]:
    """`GroupConsumer.following`, from a buffer."""
    run, partition = [], last.partition
    for wanted, item in zip(range(last.offset + 1, last.offset + 1 + count), items, strict=False):
        if room <= 0 or item.offset != wanted or item.partition != partition or not isinstance(item, Record):
            break
        run.append(item)
        room -= item.size
    for _ in run:
        items.popleft()
    return run


class Commit(NamedTuple):
    """A group's offset. Kafka takes one that was meant for a deleted topic, so it names its topic's id."""

    offset: int
    metadata: str = ""

    @classmethod
    def of(cls, offset: int, topic_id: str | None) -> "Commit":
        return cls(offset, _TOPIC_ID + topic_id if topic_id else "")

    def start_in(self, topic_id: str | None) -> int:
        """An offset without an id, such as one that an operator has set, holds for any topic."""
        is_stale = topic_id and self.metadata.startswith(_TOPIC_ID) and self.metadata != _TOPIC_ID + topic_id
        return 0 if is_stale else self.offset


class StandaloneConsumer(Protocol):
    """A consumer of one topic that neither joins its group nor commits."""

    def partitions(self) -> int:
        """0 if the topic does not exist."""

    def topic_id(self, ask_admin: Callable[[], str | None]) -> str | None:
        """As `Cluster.topic_id`, but cheap enough for each batch. A client may need that call for it."""

    def committed(self, partitions: Iterable[int]) -> dict[int, Commit]:
        """The group's offsets, where it has any. Waits for transactions that are open on them."""

    def watermarks(self, partition: int) -> Watermarks: ...

    def offsets_for_time(self, partitions: Iterable[int], time: int) -> dict[int, int]:
        """Each partition's first offset with a timestamp of `time` or later, where there is one."""

    def assign(self, starts: Mapping[int, int]) -> None: ...

    def pause(self, partition: int) -> None: ...

    def poll(self, seconds: float) -> Record | FetchPosition | None: ...

    def close(self) -> None: ...


class RebalanceListener(Protocol):
    """Every call comes from inside `GroupConsumer.poll` or `following`."""

    def on_partitions_assigned(self, partitions: list[int]) -> StartOffsets:
        """Called at the end of each rebalance, even one that adds no partition."""

    def on_partitions_revoked(self, partitions: list[int]) -> None: ...

    def on_outage(self, outage: Outage | None) -> None: ...


class GroupConsumer(Protocol):
    """A consumer of one topic, in a group that rebalances cooperatively."""

    @property
    def group_metadata(self) -> object:
        """From the last rebalance told to the listener, so that a later one fences transactions."""

    def poll(self, seconds: float) -> Record | FetchPosition | None: ...

    def following(self, last: Record, count: int, room: int) -> list[Record]:
        """Those at hand that follow the record just polled without a gap, until `count` or `room` bytes.

        A rebalance may come meanwhile. If it takes their partition, there are none.
        """

    def seek(self, starts: StartOffsets) -> None: ...

    def commit(self, offsets: Mapping[int, Commit]) -> None: ...

    def watermarks(self, partition: int, fresh: bool = False) -> Watermarks:
        """As last fetched, and negative where unknown. `fresh` asks the broker for the high one."""

    def close(self) -> None: ...


class PausableConsumer(GroupConsumer, Protocol):
    def pause(self, partition: int) -> None:
        """Stops fetching it. Call it only after a poll that gave one of its records."""

    def resume(self, partition: int) -> None: ...


class IdempotentProducer(Protocol):
    """`begin`, `commit` and `abort` need one that was made with a transactional id."""

    def send(self, output: Output, on_delivery: DeliveryCallback) -> bool:
        """False if it cannot take the output yet. `on_delivery` may be called from another thread."""

    def flush(self, seconds: float) -> int:
        """Returns how many outputs still have no delivery report."""

    def close(self) -> None:
        """Discards what has not been sent."""

    def begin(self) -> None: ...

    def commit(self, topic: str, offsets: Mapping[int, Commit], group_metadata: object) -> None: ...

    def abort(self) -> None: ...
