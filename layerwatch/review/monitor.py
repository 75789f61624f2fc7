"""One monitor's part of a console: its store, and the jobs that keep that up to date."""

import logging
import time
from collections.abc import Callable
from functools import partial
from threading import Event
from typing import Any

from layerwatch.errors import ServiceError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.config.review import folder_of
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.metrics import Metrics
from layerwatch.review.alerts import open_incidents
from layerwatch.review.feeds import TOPICS, Feeds
from layerwatch.review.labels import choices
from layerwatch.review.listed import Listed
from layerwatch.review.liveness import Liveness
from layerwatch.review.outbox import send_labels
from layerwatch.review.overview import findings
from layerwatch.review.retention import expire
from layerwatch.review.store import Store
from layerwatch.review.words import Explainer
from layerwatch.times import now

log = logging.getLogger(__name__)

_EXPIRY_SECONDS = 600
_EXPIRY_SHARE = 0.001  # of the time, at most: erasing rewrites the store, and decisions wait for that
_LONGEST_PAUSE_SECONDS = 86_400


class Monitor:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.folder = settings, folder_of(settings.name)
        self.health, self.metrics = Health(), Metrics(settings.name)
        self._cluster = cluster_for(settings.kafka)
        self.store = Store(settings.review.store, create=True)
        self.listed = Listed(self.store)
        self.explainer = Explainer(settings)
        self._feeds = Feeds(settings, self._cluster, self.store, self.listed, self.health, self.metrics)
        self._liveness = Liveness(settings, self._cluster, self.store)

    def close(self) -> None:
        self.explainer.close()
        self.store.close()

    def jobs(self, stop: Event) -> dict[str, Callable[[], None]]:
        """Each runs in a thread of its own, until `stop` is set."""
        return {
            "labels": partial(send_labels, self.settings, self._cluster, self.store, self.health, stop),
            "retention": partial(self._keep_expiring, stop),
            "heartbeat": partial(self._liveness.run, stop),
            **{f"{key} topic": partial(self._feeds.run, key, stop) for key in TOPICS},
        }

    def status(self) -> dict[str, Any]:
        """What every page shows."""
        with self.store.reading() as database:
            stored = findings(database) | {"open_incidents": open_incidents(database)}
        return stored | {
            "monitor": self.settings.name,
            "now": now(),
            "health": self._liveness.status(),
            "problems": self.health.not_ready(),
            "unreadable": sum(self._feeds.unreadable.values()),
            "max_per_hour": self.settings.review.max_per_hour,
        }

    def _keep_expiring(self, stop: Event) -> None:
        review = self.settings.review
        days = review.retention_days, review.decided_retention_days, review.history_days
        while not stop.is_set():
            started, pause = time.monotonic(), 0.0
            try:
                with self.store.reading() as database:
                    classes = choices(self.settings.profile, database)["names"]
                if deleted := expire(self.store, now(), *days, classes):
                    log.info("%d items of %s expired.", deleted, self.settings.name)
                pause = min((time.monotonic() - started) / _EXPIRY_SHARE, _LONGEST_PAUSE_SECONDS)
            except ServiceError as error:
                log.warning("%s", error)
            stop.wait(max(_EXPIRY_SECONDS, pause))
