"""One `serve` process: its start, its loop and its orderly stop."""

import logging
from threading import Event, Thread
from typing import TYPE_CHECKING

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.web import listen
from layerwatch.errors import Routine, ServiceError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.config.section import host_and_port
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.metrics import Metrics
from layerwatch.serving.http.api import Api
from layerwatch.serving.http.connections import WebServer

if TYPE_CHECKING:
    from layerwatch.serving.http.scoring import Scoring

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.1  # for a stop or a new profile, while no request comes


class ScoringService:
    """It loads a profile again when that changes, or when `reload` is set."""

    def __init__(self, settings: Settings, reload: Event) -> None:
        self._settings, self._reload = settings, reload
        self._metrics, self._health = Metrics(settings.name), Health()
        self._api = Api(settings.serve, self._metrics, self._health)
        self.url: str | None = None

    def run(self, stop: Event) -> None:
        """Serves until `stop` is set. Requests under way are then answered, and their verdicts published."""
        serve = self._settings.serve
        cluster = cluster_for(self._settings.kafka) if serve.publish else None
        with listen("serve", *host_and_port(serve.listen), serve.token is not None) as listener:
            self._health.report("server", Routine("loading"))
            self.url = f"http://{serve.listen.rpartition(':')[0]}:{listener.getsockname()[1]}"
            web = Thread(target=WebServer(self._api, stop).run, args=(listener,), name="web", daemon=True)
            web.start()
            scoring = None
            try:
                # The model loads and runs in this thread. In two, torch would start two pools of threads.
                self._serve(scoring := self._load(cluster), web, stop)
            finally:
                stop.set()
                if scoring:
                    scoring.close()
                web.join(1)

    def _load(self, cluster: Cluster | None) -> "Scoring":
        from layerwatch.serving.http.scoring import Scoring  # here, so that probes need not wait for torch

        return Scoring(self._settings, self._metrics, cluster, self._reload, self._api.finish)

    def _serve(self, scoring: "Scoring", web: Thread, stop: Event) -> None:
        self._api.scoring = scoring
        self._health.report("server", None)
        scores = self._settings.kafka.topics.scores
        publishing = f"publishing to {scores}" if self._settings.serve.publish else "without publishing"
        log.info("Serving %s/v1/score, %s.", self.url, publishing)
        while web.is_alive():  # after a stop, until the last request is answered
            if stop.is_set():
                self._health.report("stop", Routine("answering the requests under way"))
            else:
                scoring.swap_profiles()
            scoring.score_batch(_LOOK_SECONDS)
            self._health.beat("scorer")
        if not stop.is_set():
            raise ServiceError("The web server has failed.")
