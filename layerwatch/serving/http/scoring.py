"""The model's side of `serve`: takes a batch of waiting texts, scores it, and answers their requests."""

import logging
import time
from dataclasses import replace
from threading import Event

from msgspec import structs
from prometheus_client import Gauge

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.health import Health
from layerwatch.monitor.messages.decoding import Message
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.metrics import Metrics
from layerwatch.monitor.profile.profile import EXAMPLE_CHARS, Profile
from layerwatch.monitor.profile.verdict import Verdict
from layerwatch.monitor.scorer.metrics import ScorerMetrics
from layerwatch.monitor.scorer.profile_swaps import ProfileSwaps, profile_sources
from layerwatch.monitor.scorer.profiles import Judge, judge_by_version
from layerwatch.monitor.scorer.served import with_served
from layerwatch.serving.http.batching import Batcher, Finish, Job, Outcome, Turn, estimated_tokens
from layerwatch.serving.http.bodies import Refusal
from layerwatch.serving.http.publishing import VerdictPublisher

log = logging.getLogger(__name__)

_WARM_UP_TEXTS = 16
_CUT_MARGIN = 64  # a reference text may have been cut in the middle of personal data
_FLUSH_SECONDS = 10.0
_PUBLISHED_TOGETHER = 1024


class Scoring:
    """Any thread may call `takes_pairs`, `submit` and `drop`. The rest is for the one that loaded the model.

    It loads the profiles, and loads them again when they change or `reload` is set. Without a `cluster`,
    nothing is published. `finish` gets the outcomes of requests.
    """

    def __init__(
        self, settings: Settings, metrics: Metrics, cluster: Cluster | None, reload: Event, finish: Finish
    ) -> None:
        sources = profile_sources(settings, reads_topic=False)
        profiles = {version: source.load() for version, source in sources.items()}
        self._settings, self._redactor, main = settings, Redactor(settings.redact), profiles[None]
        self._batcher = Batcher(settings.serve.max_wait_seconds, finish)
        self.drop = self._batcher.drop
        self._time_model(main)
        self._metrics = ScorerMetrics(
            metrics, main.id, main.fit.detector_name, main.calibration.false_flag_rate
        )
        waiting = metrics.single(Gauge, "serve_waiting_texts", "Texts that wait for the model")
        waiting.set_function(self._batcher.waiting_texts)
        # With a health of its own, which only logs: an outage of Kafka must not take the server out of use.
        self._publisher = cluster and VerdictPublisher(
            settings, cluster, metrics, self._metrics, Health(), main.id, _PUBLISHED_TOGETHER
        )
        self._judges: dict[str | None, Judge] = {}
        for version, profile in profiles.items():
            self._use(profile, version)
        self.swap_profiles = ProfileSwaps(sources, reload, self._use, self._metrics.count_swap).poll

    def takes_pairs(self, version: str | None) -> bool:
        return self._profile(version).fit.counts["pairs"] > 0

    def submit(self, messages: list[Message]) -> Job:
        """Raises Refusal when overloaded."""
        tokens = estimated_tokens([message.text for message in messages], self._profile().encoder.max_tokens)
        self._batcher.submit(job := Job(messages, tokens / len(messages)))
        return job

    def score_batch(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for a text. Raises ServiceError if the model has broken down."""
        asked, most = time.perf_counter(), self._settings.batch.max_messages or self._profile().encoder.chunk
        batch = self._batcher.take(most, timeout)
        if not batch:
            return
        started = time.perf_counter()
        outcomes = self._score(batch, waited=started - asked)
        self._batcher.done(sum(turn.job.tokens for turn in batch), time.perf_counter() - started, outcomes)

    def close(self) -> None:
        self._batcher.close("The server is stopping.")
        if self._publisher:
            self._publisher.close(_FLUSH_SECONDS)

    def _use(self, profile: Profile, version: str | None) -> None:
        self._judges[version] = Judge(self._settings, profile, self._metrics.stage)
        self._metrics.show_profile(
            profile.id, profile.fit.detector_name, profile.calibration.false_flag_rate, version
        )
        if self._publisher:
            self._publisher.use_profile(profile, version)

    def _score(self, batch: list[Turn], waited: float) -> dict[Job, Outcome]:
        """Returns the outcomes of the requests that this batch ends."""
        # Served answers go in afterwards, since a verdict that disagrees also shows the model's own.
        plain = [
            structs.replace(turn.message, served=None) if turn.message.served else turn.message
            for turn in batch
        ]
        judged = judge_by_version(self._judges, plain, [])
        failures = {reject.record.offset: reject.reason for reject in judged.rejects}
        outcomes: dict[Job, Outcome] = {}
        own_verdicts, messages, verdicts = iter(judged.verdicts), [], []
        for job, index, message in batch:
            if (why := failures.get(message.record.offset)) is not None:
                log.warning("A text was not scored: %s.", why.partition(":")[0])  # the rest may quote it
                outcomes.setdefault(job, Refusal(422, f"texts[{index}] was not scored: {why}.", index))
                continue
            own = next(own_verdicts)
            verdict = with_served(self._profile(message.version).head, message, own)
            messages.append(message)
            verdicts.append(verdict)
            job.verdicts.append(
                verdict.fields() | verdict.disagreement(own) | self._redacted(verdict).explanation()
            )
            if len(job.verdicts) == len(job.messages):
                outcomes[job] = job.verdicts
        judged = judged._replace(messages=messages, verdicts=verdicts, rejects=[])
        self._metrics.count([message.record for message in messages], judged, waited)
        if self._publisher and messages:
            self._publisher.submit(judged)
        return outcomes

    def _redacted(self, verdict: Verdict) -> Verdict:
        """Its neighbours are other people's texts."""
        if not (self._redactor and verdict.neighbours):
            return verdict
        neighbours = [
            near._replace(text=self._redactor.perhaps_truncated(near.text, EXAMPLE_CHARS, _CUT_MARGIN))
            for near in verdict.neighbours
        ]
        return replace(verdict, neighbours=neighbours)

    def _profile(self, version: str | None = None) -> Profile:
        return (self._judges.get(version) or self._judges[None]).profile

    def _time_model(self, profile: Profile) -> None:
        """So that even the first burst of requests meets an estimate of its wait."""
        texts = [text for text, _ in profile.fit.examples[:_WARM_UP_TEXTS]]
        for _ in range(2):  # the first pass of a shape is slow, above all on a GPU
            started = time.perf_counter()
            profile.judge(profile.encoder.encode(texts))
        self._batcher.done(
            estimated_tokens(texts, profile.encoder.max_tokens), time.perf_counter() - started, {}
        )
