"""The messages of a scores record, with a list for each field."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from operator import itemgetter
from typing import Annotated, Any, NotRequired, Self, TypedDict, TypeVar, cast

from msgspec import Meta, Struct
from msgspec.structs import astuple

from layerwatch.monitor.records.fields import Count, Embedding, MessageKey, Millis, Share

Hash = Annotated[str, Meta(max_length=32)]
Name = Annotated[str, Meta(max_length=64)]
Author = Annotated[str, Meta(max_length=8)]
Layers = list[Annotated[float, Meta(ge=-1e9, le=1e9)]]

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


class ScoredMessage(TypedDict):
    """One row of `Columns`. Checkpoints and scores records of schema 1 hold these."""

    offset: Count
    item: NotRequired[int]
    time: Millis
    score: float
    p_value: float
    flagged: bool
    prediction: str | None
    confidence: Share | None
    hash: Hash
    segment: Name | None
    layers: Layers
    snippet: NotRequired[str]
    author: NotRequired[Author]
    embedding: NotRequired[Embedding]
    labels: NotRequired[list[str]]
    value: NotRequired[float]
    disagrees: NotRequired[bool]
    version: NotRequired[Name]
    profile: NotRequired[str]
    id: NotRequired[MessageKey]


class Columns(Struct, omit_defaults=True):
    """Each list has an item for each message. An optional one may be empty, if all its items would be None.

    >>> row = {"offset": 7, "time": 0, "score": 0.3, "p_value": 0.6, "flagged": False, "prediction": "a"}
    >>> row |= {"confidence": 0.9, "hash": "f3", "segment": None, "layers": []}
    >>> columns = Columns.of([row, row | {"offset": 8, "version": "v2"}])
    >>> columns.offset, columns.version, columns.author, columns[:1].rows() == [row]
    ([7, 8], [None, 'v2'], [], True)
    """

    offset: list[Count]
    time: list[Millis]
    score: list[float]
    p_value: list[float]
    flagged: list[bool]
    prediction: list[str | None]
    confidence: list[Share | None]
    hash: list[Hash]
    segment: list[Name | None]
    layers: list[Layers]
    item: list[int | None] = []  # its place in the input record's list of texts
    snippet: list[str | None] = []  # with surges off, and from older scorers, only a flag has it
    author: list[Author | None] = []  # a short hash
    embedding: list[Embedding | None] = []  # only a flag has it
    labels: list[list[str] | None] = []  # of a sigmoid head
    value: list[float | None] = []  # of a regression
    disagrees: list[bool | None] = []  # production's answer with our model's, where there are both
    version: list[Name | None] = []  # of the model that served it
    profile: list[str | None] = []  # its version's own, where that is not the record's
    id: list[MessageKey | None] = []  # only with message.id

    @property
    def is_whole(self) -> bool:
        """Whether the lists have the lengths that they should."""
        lengths, size = list(map(len, astuple(self))), len(self.offset)
        return lengths[:_REQUIRED] == [size] * _REQUIRED and {0, size}.issuperset(lengths)

    @classmethod
    def of(cls, rows: Sequence[ScoredMessage]) -> Self:
        names: set[str] = set().union(_NAMES[:_REQUIRED], *rows)
        return cls(**{name: [row.get(name) for row in rows] for name in names})  # type: ignore[arg-type]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The messages of each part in turn."""
        if len(parts) == 1:
            return parts[0]
        sizes, columns = [len(part.offset) for part in parts], []
        for pieces in zip(*map(astuple, parts), strict=True):
            column: list[Any] = []
            if any(pieces):
                for piece, size in zip(pieces, sizes, strict=True):
                    column += piece or [None] * size
            columns.append(column)
        return cls(*columns) if parts else cls.of([])

    def __len__(self) -> int:
        return len(self.offset)

    def __getitem__(self, part: slice) -> Self:
        return type(self)(*[column[part] for column in astuple(self)])

    def take(self, indexes: Sequence[int]) -> Self:
        """Those messages, in that order."""
        if len(indexes) < 2:  # `itemgetter` would give no tuple
            return self[indexes[0] : indexes[0] + 1] if indexes else self[:0]
        pick = itemgetter(*indexes)
        return type(self)(*[list(pick(column)) if column else [] for column in astuple(self)])

    def grouped(self, keys: Iterable[_Key]) -> dict[_Key, Self]:
        """The messages that have each key, in order of their first."""
        rows = defaultdict(list)
        for row, key in enumerate(keys):
            rows[key].append(row)
        return {key: self.take(own) if len(rows) > 1 else self for key, own in rows.items()}

    def row(self, index: int) -> ScoredMessage:
        row = {
            name: column[index]
            for name, column in zip(_NAMES, astuple(self), strict=True)
            if column and (column[index] is not None or name in _NULLABLE)
        }
        return cast(ScoredMessage, row)

    def rows(self) -> list[ScoredMessage]:
        return list(map(self.row, range(len(self))))


def item_at(column: Sequence[_Item | None], row: int) -> _Item | None:
    """Of an optional column."""
    return column[row] if column else None


_NAMES = Columns.__struct_fields__
_REQUIRED = _NAMES.index("item")
_NULLABLE = frozenset(("prediction", "confidence", "segment"))
