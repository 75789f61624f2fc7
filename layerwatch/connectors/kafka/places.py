"""What a group member has read, what it may commit, and what it must read again. It makes no request."""

from collections.abc import Iterable, Mapping, Sequence

from layerwatch.connectors.kafka.interface import Record


class Places:
    """Offsets by partition. An assigned partition is either in `positions` or in `to_rewind`."""

    def __init__(self) -> None:
        self.partitions = 0  # in the whole topic; librdkafka may keep those of a larger, deleted one
        self.positions: dict[int, int] = {}  # the next offset to read
        # To be read again: from this offset, or with None from the group's or the store's.
        self.to_rewind: dict[int, int | None] = {}
        self.to_commit: dict[int, int] = {}  # offsets to add to the next commit, besides a batch's own
        self.settled: dict[int, int] = {}  # everything before this offset is settled
        self._gaps: dict[int, range] = {}  # the latest run of offsets that held no record
        self._uncommitted: dict[int, set[int]] = {}  # hashes of settled records whose commit failed

    @property
    def assigned(self) -> list[int]:
        return sorted({*self.positions, *self.to_rewind})

    @property
    def known(self) -> dict[int, int]:
        """Where reading goes on, in the partitions for which that need not be looked up."""
        return {p: offset for p, offset in self.to_rewind.items() if offset is not None} | self.positions

    def start_at(self, partition: int, offset: int) -> None:
        """The client has been put there."""
        self.positions[partition] = offset
        self.to_rewind.pop(partition, None)
        self._gaps.pop(partition, None)

    def revoke(self, partitions: Iterable[int]) -> None:
        for partition in partitions:
            for state in (self.positions, self.to_rewind, self.to_commit, self._gaps):
                state.pop(partition, None)

    def rewind(self, starts: Mapping[int, int | None]) -> None:
        self.to_rewind |= starts
        for partition in starts:
            self.positions.pop(partition, None)

    def furthest(self, committed: dict[int, int]) -> dict[int, int]:
        """Where a rewind ends. A commit that failed may be ahead of the group's offset, or behind it."""
        both = committed.keys() & self.to_commit.keys() & self.to_rewind.keys()
        furthest = {p: max(committed[p], self.to_commit[p]) for p in both}
        self.to_commit |= furthest
        return committed | furthest

    def forget_topic(self, start: int | None) -> None:
        self.settled = dict.fromkeys(self.known, 0)
        self.rewind(dict.fromkeys(self.known, start))
        self.to_commit, self._gaps, self._uncommitted = {}, {}, {}

    def add_gap(self, partition: int, start: int, stop: int) -> None:
        """For offsets that hold only transaction markers, or that retention has deleted."""
        earlier = self._gaps.get(partition, range(start, start))
        self._gaps[partition] = range(earlier.start if earlier.stop == start else start, stop)

    def skip_gaps(self) -> None:
        """Commits past gaps that follow settled records. Uncommitted, they count as lag, then as lost."""
        for partition, gap in list(self._gaps.items()):
            if self.settled.get(partition) == gap.start:
                self.to_commit[partition] = self.settled[partition] = gap.stop
                del self._gaps[partition]

    def commit_failed(self, records: Sequence[Record]) -> None:
        for partition in {record.partition for record in records}:
            self._uncommitted[partition] = {hash(r) for r in records if r.partition == partition}

    def skip_if_settled(self, record: Record) -> bool:
        """Scoring a record whose commit failed again could outlast the poll interval again, for ever."""
        if (hashes := self._uncommitted.get(partition := record.partition)) is None:
            return False
        if hash(record) not in hashes:
            del self._uncommitted[partition]  # a later skip would commit past this record
            return False
        self.to_commit[partition] = self.settled[partition] = record.offset + 1
        return True
