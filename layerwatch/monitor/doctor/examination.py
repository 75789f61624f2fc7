"""Runs every check that can run, and waits only so long for a service."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from threading import Thread
from typing import TypeAlias

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.errors import InputError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.config.loading import load_settings
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.access import check_broker, check_group, check_transactions
from layerwatch.monitor.doctor.finding import Finding, Grade, of_error
from layerwatch.monitor.doctor.messages import check_decoding, check_registry
from layerwatch.monitor.doctor.topics import check_topic, uses
from layerwatch.monitor.messages.decoding import Decoder, Message
from layerwatch.monitor.messages.redaction import Redactor
from layerwatch.monitor.watcher.receivers import receivers

PATIENCE_SECONDS = 25.0  # for checks that run side by side. Kafka's own time limits mostly end them sooner

Check: TypeAlias = Callable[[], Finding]
Results: TypeAlias = Iterator[tuple[str, Finding]]  # each with its check's name


def examine(config: Path, role: str = "all", create_topics: bool = False) -> Results:
    """Joins no group, writes no record and commits no offset."""
    try:
        settings = load_settings(config)
    except InputError as error:
        yield "config", of_error(error)
        return
    yield "config", Finding(Grade.OK, f"{config} describes the monitor {settings.name}.")
    if role != "scorer" and settings.webhook.url:
        yield "webhook", _outcome(partial(_check_webhook, settings))
    decoder = None
    if role != "watcher":
        try:
            decoder = Decoder(settings.message, settings.redact)
        except InputError as error:
            yield "registry", of_error(error)
    if decoder and settings.message.registry.url:
        yield from _side_by_side([("registry", partial(check_registry, decoder))])
    messages: list[Message] = []
    yield from _kafka(settings, role, create_topics, decoder, messages)
    if role != "watcher":
        yield from _model(settings, messages)


def _check_webhook(settings: Settings) -> Finding:
    receivers(settings)
    return Finding(Grade.OK, "Its URL is well formed. Nothing was sent to it.")


def _kafka(
    settings: Settings, role: str, create: bool, decoder: Decoder | None, found: list[Message]
) -> Results:
    try:
        cluster = cluster_for(settings.kafka)
    except InputError as error:
        broker = of_error(error)
    else:
        ((_, broker),) = _side_by_side([("broker", partial(check_broker, cluster, settings.kafka))])
    yield "broker", broker
    if broker.grade:
        yield "topics", Finding(Grade.WARNING, "Without the broker, no topic, right or message is checked.")
        return
    has_input = False
    for name, finding in _side_by_side(list(_on_the_cluster(cluster, settings, role, create))):
        has_input |= name == "input" and finding.grade <= Grade.WARNING
        yield name, finding
    if decoder and has_input:
        yield from _side_by_side([("messages", partial(check_decoding, cluster, decoder, settings, found))])
    elif role != "watcher":
        yield "messages", Finding(Grade.WARNING, "None can be tried until the failures above are mended.")


def _on_the_cluster(
    cluster: Cluster, settings: Settings, role: str, create: bool
) -> Iterator[tuple[str, Check]]:
    kafka = settings.kafka
    for key, needed in uses(role).items():
        yield key, partial(check_topic, cluster, kafka, key, needed, create)
    for user, group in (("scorer", kafka.group_id), ("watcher", kafka.watcher_group_id)):
        if role in ("all", user):
            yield f"{user} group", partial(check_group, cluster, group)
            if settings.delivery == "exactly_once":
                yield "transactions", partial(check_transactions, cluster, group)


def _model(settings: Settings, messages: list[Message]) -> Results:
    # Imported here, since a watcher has no use for torch.
    from layerwatch.monitor.doctor.model import check_model
    from layerwatch.monitor.doctor.verdicts import check_verdicts

    profile, findings = check_model(settings)
    yield from findings.items()
    if profile and messages:
        yield "verdicts", _outcome(partial(check_verdicts, profile, messages, Redactor(settings.redact)))


def _side_by_side(checks: list[tuple[str, Check]]) -> Results:
    """So that their waits do not add up. The threads are daemons: one that is stuck cannot hold the exit."""

    def run(check: Check, result: Future[Finding]) -> None:
        result.set_result(_outcome(check))

    results = [Future[Finding]() for _ in checks]
    for (_, check), result in zip(checks, results, strict=True):
        Thread(target=run, args=(check, result), daemon=True).start()
    deadline = time.monotonic() + PATIENCE_SECONDS
    for (name, _), result in zip(checks, results, strict=True):
        try:
            finding = result.result(max(0, deadline - time.monotonic()))
        except TimeoutError:
            advice = "Check that the service is up, and can be reached from here."
            finding = Finding(Grade.BROKEN, f"No answer in {PATIENCE_SECONDS:g} seconds. {advice}")
        yield name, finding


def _outcome(check: Check) -> Finding:
    try:
        return check()
    except Exception as error:  # one check's failure must not cost the others
        return of_error(error)
