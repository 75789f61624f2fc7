"""What layerwatch asks of a Kafka client library. Each call raises KafkaFailure, and none waits for ever."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from layerwatch.connectors.kafka.interface import Output, Record
from layerwatch.errors import ServiceError

REQUEST_SECONDS = 10.0
# A killed replica's open transaction holds up `read_committed` readers for this long.
TRANSACTION_MS = 15_000
OVERHEAD_BYTES = 1000  # Kafka's size limits also count a record's key and its batch's header

Starts: TypeAlias = Mapping[int, int | None]  # by partition; None is the beginning
Kind: TypeAlias = Literal["transient", "unconfirmed", "login", "denied", "no_topic", "fatal"]


class KafkaFailure(ServiceError):
    """`str()` gives a reason without a full stop. Only a `transient` one is worth trying again as it is."""

    def __init__(self, reason: str, kind: Kind = "transient") -> None:
        super().__init__(reason.rstrip("."))
        self.kind = kind


@dataclass(frozen=True)
class NewTopicSettings:
    partitions: int = -1  # the broker's default
    config: dict[str, str] = field(default_factory=dict)


class TopicFacts(NamedTuple):
    partitions: int
    operations: frozenset[str] | None  # READ, WRITE and so on; None if the broker does not tell
    config: Mapping[str, str]  # empty without the right to see it


class Reached(NamedTuple):
    """All before this offset has been read. It may lie past transaction markers."""

    partition: int
    offset: int


class Keyed(NamedTuple):
    key: bytes | None
    record: Record


class Reader(Protocol):
    """A consumer of one topic that neither joins its group nor commits."""

    def partitions(self) -> int:
        """0 if the topic does not exist."""

    def committed(self, partitions: Iterable[int]) -> dict[int, int]:
        """The group's offsets, where it has any, once no transaction on them is open."""

    def watermarks(self, partition: int) -> tuple[int, int]:
        """A partition's first offset, and the one after its last."""

    def offsets_at(self, partitions: Iterable[int], time: int) -> dict[int, int]:
        """The first offset with a timestamp from `time` on, where there is one."""

    def assign(self, starts: Mapping[int, int]) -> None: ...

    def pause(self, partition: int) -> None: ...

    def poll(self, seconds: float) -> Keyed | Reached | None: ...

    def close(self) -> None: ...


Trouble: TypeAlias = Literal["no_broker", "no_login", "no_topic"]


class Listener(Protocol):
    """Every call comes from inside `Member.poll`."""

    def gain(self, partitions: list[int]) -> Starts:
        """Ends each rebalance, even one that brings nothing."""

    def lose(self, partitions: list[int]) -> None: ...

    def trouble(self, what: Trouble | None) -> None: ...


class Member(Protocol):
    """A consumer of one topic, in a group that rebalances cooperatively."""

    @property
    def membership(self) -> object:
        """As of the last rebalance that the listener heard of, so that a later one fences a transaction."""

    def poll(self, seconds: float) -> Record | Reached | None: ...

    def seek(self, starts: Starts) -> None: ...

    def commit(self, offsets: Mapping[int, int]) -> None: ...

    def low(self, partition: int) -> int:
        """The log's start as last heard, or -1."""

    def high(self, partition: int, fresh: bool) -> int:
        """The log's end, or -1. `fresh` asks the broker."""

    def close(self) -> None: ...


Report: TypeAlias = Callable[[str, KafkaFailure | None], None]  # of one output: its topic, and how it went


class Sender(Protocol):
    """An idempotent producer. The last three calls need one that was made with a transactional id."""

    def send(self, output: Output, report: Report) -> bool:
        """False if it cannot take the output yet. `report` may be called from another thread."""

    def wait(self, seconds: float) -> int:
        """Returns how many outputs are still not reported on."""

    def close(self) -> None:
        """Gives up what has not been sent."""

    def begin(self) -> None: ...

    def commit(self, topic: str, offsets: Mapping[int, int], membership: object) -> None: ...

    def abort(self) -> None: ...
