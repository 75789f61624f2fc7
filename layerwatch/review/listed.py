"""Remembers which items a reviewer may have on the screen, so that the hourly budget leaves them there."""

from collections.abc import Iterator
from contextlib import contextmanager
from sqlite3 import Connection
from threading import Lock

from layerwatch.review.store import Store


class Listed:
    """Keys only rise, so one number stands for all items that were in the store when it was last listed."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, Lock()
        with store.reading() as database:  # a page may have stayed open while the console restarted
            self._newest = _newest_key(database)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """As `Store.reading`, for a list. Whatever it can see counts as listed."""
        with self._store.reading() as database:
            with self._lock:
                self._newest = _newest_key(database)  # the first read fixes what the transaction sees
            yield database

    @contextmanager
    def newest(self) -> Iterator[int]:
        """The last listed key. No list starts until this ends, so end it after committing what gave way."""
        with self._lock:
            yield self._newest


def _newest_key(database: Connection) -> int:
    key: int = database.execute("SELECT coalesce(max(key), 0) FROM items").fetchone()[0]
    return key
