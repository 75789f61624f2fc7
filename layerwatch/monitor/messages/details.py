"""What a record says of its texts: segment, author, id, and how production answered."""

from collections.abc import Callable
from typing import Any

from layerwatch.monitor.config.message import MessageSettings
from layerwatch.monitor.heads import Served
from layerwatch.monitor.messages.paths import JsonPath
from layerwatch.text import author_name, id_name, segment_name, version_name

UNMATCHED = object()  # one answer is not every text's. No head reads this, where None may mean "no label"


class DetailFinder:
    """Gives the fields of a `Message` that follow its text, by name.

    A path that finds nothing, or fails, is no reason to leave a text unscored.
    """

    def __init__(self, settings: MessageSettings) -> None:
        self._keeps_source, self._is_served = bool(settings.fields), bool(settings.prediction)
        self._prediction, self._confidence = _finder(settings.prediction), _finder(settings.confidence)
        self._id, self._version = _finder(settings.id), _finder(settings.model_version)
        names = (
            ("segment", settings.segment, segment_name),
            ("author", settings.author, author_name),
            ("id", settings.id, id_name),
            ("version", settings.model_version, version_name),
        )
        self._names = [(field, _finder(path), name) for field, path, name in names if path]

    def __bool__(self) -> bool:
        """Whether the settings ask for any."""
        return self._keeps_source or self._is_served or bool(self._names)

    def of_text(self, value: Any) -> dict[str, Any]:
        """For a value that holds one text."""
        details: dict[str, Any] = {"source": value} if self._keeps_source else {}
        for field, find, name in self._names:
            details[field] = name(find(value))
        if self._is_served:
            details["served"] = Served(self._prediction(value), self._confidence(value))
        return details

    def of_list(self, value: Any, count: int) -> list[dict[str, Any]]:
        """For a value that holds a list of texts. A path may find a list that has an item for each."""
        ids, versions, predictions = self._id(value), self._version(value), self._prediction(value)
        shared, shared_id = self.of_text(value), id_name(ids)
        columns = (
            _each(ids, count) or [shared_id and f"{shared_id}/{item}" for item in range(count)],
            _each(predictions, count) or [None if predictions is None else UNMATCHED] * count,
            _each(self._confidence(value), count) or [None] * count,
            _each(versions, count) or [versions] * count,
        )
        return [
            shared
            | {"id": id_name(id_), "version": version_name(version)}
            | {"served": Served(prediction, confidence) if self._is_served else None}
            for id_, prediction, confidence, version in zip(*columns, strict=True)
        ]


def _finder(expression: str | None) -> Callable[[Any], Any]:
    if expression is None:
        return lambda _: None
    path = JsonPath(expression)

    def find(value: Any) -> Any:
        try:
            return path.search(value)
        except Exception:  # JMESPath's functions raise many kinds
            return None

    return find


def _each(found: Any, count: int) -> list[Any] | None:
    if isinstance(found, list) and len(found) == count:
        return found
    return [found] if count == 1 else None
