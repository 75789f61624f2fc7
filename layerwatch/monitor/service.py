"""One monitor process: its roles, and their orderly stop."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from threading import Event
from typing import TYPE_CHECKING, Literal, TypeAlias

from layerwatch.connectors.kafka import KafkaTransport
from layerwatch.connectors.kafka_cluster import Cluster, NewTopicSettings
from layerwatch.connectors.prometheus import serve_metrics
from layerwatch.errors import InputError
from layerwatch.monitor.health import Health
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.outbox import Outbox
from layerwatch.monitor.receivers import receivers
from layerwatch.monitor.settings import Settings, host_and_port
from layerwatch.monitor.watcher import Watcher

if TYPE_CHECKING:
    from layerwatch.monitor.profile import Profile
    from layerwatch.monitor.scorer import Scorer

log = logging.getLogger(__name__)

Role: TypeAlias = Literal["all", "scorer", "watcher"]

# Small segments, because compaction never touches the one being written.
_COMPACTED = {"cleanup.policy": "compact", "segment.bytes": str(16 * 2**20)}


class Service:
    def __init__(self, settings: Settings, role: Role = "all", profile: "Profile | None" = None) -> None:
        """Without `profile`, a scorer loads the one that the settings name."""
        self._settings = settings
        self._role = role
        self._profile = profile
        kafka = settings.kafka
        self._cluster = Cluster(kafka.bootstrap_servers, kafka.options, kafka.max_record_bytes)
        self._receivers = {} if role == "scorer" else receivers(settings)
        self._metrics = Metrics(settings.name)
        self.health = Health()
        self.health.report("monitor", "loading")
        self.metrics_url: str | None = None

    def run(self, stop: Event, until_idle: float | None = None) -> None:
        """Serve until `stop` is set, or until caught up and idle for `until_idle` seconds."""
        host, port = host_and_port(self._settings.metrics.listen)
        checks = {"/healthz": self.health.not_alive, "/readyz": self.health.not_ready}
        with serve_metrics(host, port, self._metrics.registry, checks) as port:
            self.metrics_url = f"http://{self._settings.metrics.listen.rpartition(':')[0]}:{port}/metrics"
            log.info("Serving %s, /healthz and /readyz.", self.metrics_url)
            # The model loads before the group is joined, so it cannot outlast the poll interval.
            profile = None if self._role == "watcher" else self._profile or self._load_profile()
            self._prepare_topics(stop)
            if not stop.is_set():
                self._run_roles(profile, stop, until_idle)

    def _load_profile(self) -> "Profile":
        from layerwatch.monitor.profile import Profile  # a watcher has no use for torch

        settings = self._settings
        profile = Profile.load(
            settings.profile,
            model=settings.model,
            members=settings.members,
            device=settings.device,
            token_budget=settings.batch.token_budget,
        )
        encoder = profile.encoder
        log.info("Profile %s: %s, %s on %s.", profile.id, encoder.source, encoder.precision, encoder.device)
        return profile

    def _prepare_topics(self, stop: Event) -> None:
        topics = self._settings.kafka.topics
        wanted = {topics.scores: NewTopicSettings(partitions=1)}
        if self._role != "watcher":
            wanted |= dict.fromkeys([topics.review, topics.dead_letter], NewTopicSettings())
        if self._role != "scorer":
            wanted |= dict.fromkeys([topics.windows, topics.alerts], NewTopicSettings(1))
            wanted[topics.state] = NewTopicSettings(1, _COMPACTED)
        waiting = partial(self.health.report, "monitor")
        waiting("connecting to Kafka")
        self._cluster.wait_for_topic(None if self._role == "watcher" else topics.input, stop, waiting)
        if not stop.is_set():
            self._cluster.ensure_topics(wanted)

    def _run_roles(self, profile: "Profile | None", stop: Event, until_idle: float | None) -> None:
        idle = Event()
        # Unwound in reverse: the scorer has drained by the time the watcher reads its last records.
        with ExitStack() as stack:
            watcher = None if self._role == "scorer" else self._start_watcher(stack, stop)
            scorer = None if profile is None else self._join_as_scorer(stack, stop, profile)
            loops = [loop for loop in (scorer, watcher) if loop is not None]

            def supervise(stop: Event) -> None:
                while not stop.wait(0.1):
                    if until_idle is not None and all(loop.idleness.at_least(until_idle) for loop in loops):
                        idle.set()
                        break
                self.health.report("monitor", "stopping")

            self.health.report("monitor", None)
            stack.enter_context(_in_thread(supervise, stop, stop))
            if scorer is not None:
                # In the thread that loaded the model. In another, torch would start a second OpenMP
                # pool, whose threads then sleep between operations, and a CPU would be slower.
                scorer.run(stop)
            stop.wait()
            if watcher is not None:
                watcher.preview_at_stop = idle.is_set()
        if idle.is_set() and scorer is not None and scorer.all_dead and not scorer.scored:
            raise InputError(f"Nothing was scored: {scorer.all_dead}.")

    def _start_watcher(self, stack: ExitStack, stop: Event) -> Watcher:
        kafka, halt = self._settings.kafka, Event()
        transport = self._transport(stack, "watcher", stop)
        read = partial(self._cluster.latest, kafka.topics.state, self._settings.name, kafka.watcher_group_id)
        outbox = stack.enter_context(closing(Outbox(self._receivers)))
        watcher = Watcher(self._settings, transport, read, self._metrics, self.health, outbox)
        transport.subscribe(kafka.topics.scores, kafka.watcher_group_id, owner=watcher)
        stack.enter_context(_in_thread(watcher.run, halt, stop))
        return watcher

    def _join_as_scorer(self, stack: ExitStack, stop: Event, profile: "Profile") -> "Scorer":
        from layerwatch.monitor.scorer import Scorer

        kafka = self._settings.kafka
        transport = self._transport(stack, "scorer", stop)
        scorer = Scorer(self._settings, profile, transport, self._metrics, self.health)
        transport.subscribe(kafka.topics.input, kafka.group_id, from_latest=kafka.start == "latest")
        return scorer

    def _transport(self, stack: ExitStack, role: str, stop: Event) -> KafkaTransport:
        return stack.enter_context(
            closing(KafkaTransport(self._cluster, stop, partial(self.health.report, role)))
        )


@contextmanager
def _in_thread(loop: Callable[[Event], None], halt: Event, ended: Event) -> Iterator[None]:
    """Run `loop(halt)` during the block, and raise its error after it. However it ends, `ended` is set."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(loop, halt)
        future.add_done_callback(lambda _: ended.set())
        try:
            yield
        finally:
            halt.set()
    future.result()
