"""Judges the watched calls of a live model in the background, and publishes their verdicts."""

import logging
import time
from contextlib import ExitStack
from threading import Thread

import torch

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.prometheus import serve_metrics
from layerwatch.errors import InputError
from layerwatch.monitor.config.section import host_and_port
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.profile.flag_probabilities import FlagProbabilities
from layerwatch.monitor.profile.profile import Profile
from layerwatch.monitor.scorer.failing_texts import Judged
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from layerwatch.serving.publisher import Publisher
from layerwatch.serving.watch import Watch, judge_together

log = logging.getLogger(__name__)


class WatchPublisher(Publisher[Watch]):
    kind, losses = "attached", ("unread", *Publisher.losses)

    def __init__(
        self, profile: Profile, settings: Settings, cluster: Cluster, version: str | None, main_id: str
    ) -> None:
        """`main_id` names the monitor's main profile. It differs if `profile` is the version's own."""
        metrics, health = Metrics(settings.name), Health()
        scorer_metrics = ScorerMetrics(
            metrics, profile.id, profile.fit.detector_name, profile.calibration.false_flag_rate
        )
        batch = settings.batch.max_messages or profile.encoder.chunk // 2
        super().__init__(settings, cluster, metrics, scorer_metrics, health, main_id, batch)
        self._profile, self._version = profile, version
        self.use_profile(profile, None if profile.id == main_id else version)
        self._idle_since = time.perf_counter()
        self._probabilities = FlagProbabilities(profile.calibration)
        self._server = ExitStack()
        try:
            checks = {"/healthz": health.not_alive, "/readyz": health.not_ready}
            address = host_and_port(settings.metrics.listen)
            self._server.enter_context(serve_metrics(*address, metrics.registry, checks))
        except InputError as error:
            log.warning("%s This process publishes without serving metrics.", error)

    def submit(self, watch: Watch) -> None:
        texts = len(watch.texts)
        if not self._submit(watch, texts, size=texts, limit=8 * self._batch):  # each holds all its features
            self.lose("backlog", texts, "they come faster than they can be judged")

    def close(self, seconds: float) -> None:
        super().close(seconds)
        self._server.close()

    def _run(self) -> None:
        _keep_to_one_thread()
        super()._run()

    def _judged(self, work: list[Watch]) -> Judged:
        waited = time.perf_counter() - self._idle_since
        with self._metrics.stage("score"):
            judge_together(self._profile, work)
        messages = [
            Message(
                self._record(watch.time), None, text, segment, author=author, id=id_, version=self._version
            )
            for watch in work
            for text, segment, author, id_ in zip(
                watch.texts, watch.segments, watch.authors, watch.ids, strict=True
            )
        ]
        verdicts = [verdict for watch in work for verdict in watch.verdicts]
        verdicts = self._probabilities.add((message.text for message in messages), verdicts)
        judged = Judged(messages, verdicts, [], 0)
        self._metrics.count([message.record for message in messages], judged, waited)
        self._idle_since = time.perf_counter()
        return judged


def _keep_to_one_thread() -> None:
    """A second OpenMP pool would make the model's own sleep between operations, and so slow its passes."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    # That also became the default of threads yet to start. Setting it back in another leaves this one at 1.
    (other := Thread(target=torch.set_num_threads, args=(usual,))).start()
    other.join()
