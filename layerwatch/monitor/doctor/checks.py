"""Runs the checks in order, skips those that an earlier failure rules out, and limits each wait."""

import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import TypeAlias

from layerwatch.connectors.kafka.cluster import Cluster
from layerwatch.connectors.kafka.timeouts import call_in_background
from layerwatch.connectors.web import guarded_address
from layerwatch.errors import InputError
from layerwatch.monitor.cluster import cluster_for
from layerwatch.monitor.cluster.other_monitors import OtherMonitors
from layerwatch.monitor.config.loading import load_settings
from layerwatch.monitor.config.section import host_and_port
from layerwatch.monitor.config.serve import ServeSettings
from layerwatch.monitor.config.settings import Settings
from layerwatch.monitor.doctor.access import check_broker, check_group, check_transactions
from layerwatch.monitor.doctor.finding import Finding, Severity, from_error, ok, unavailable, warning
from layerwatch.monitor.doctor.labels import check_labels
from layerwatch.monitor.doctor.messages import check_decoding
from layerwatch.monitor.doctor.topics import check_topic, needed_operations
from layerwatch.monitor.messages.decoding import Decoder, Message
from layerwatch.monitor.watcher.receivers import receivers

TIMEOUT_SECONDS = 25.0  # for a check of a service. Kafka's own timeouts mostly end it sooner
_INPUT_READERS = ("all", "scorer")

Check: TypeAlias = tuple[str, Callable[[], Finding]]  # with its name
Result: TypeAlias = tuple[str, Finding]


def run_checks(config: Path, role: str = "all", create_topics: bool = False) -> Iterator[Result]:
    """Joins no group, writes no record and commits no offset."""
    try:
        settings, role, finding = _load(config, role)
    except InputError as error:
        yield "config", from_error(error)
        return
    yield "config", finding
    if role == "serve" or (role == "all" and settings.serve != ServeSettings()):
        yield from _run(("serve", partial(_check_server, settings.serve)))
    if role in ("all", "watcher") and settings.webhook.url:
        yield from _run(("webhook", partial(_check_webhook, settings)))
    decoder = None
    if role in _INPUT_READERS:
        try:
            decoder = Decoder(settings.message, settings.redact)
        except InputError as error:
            yield "registry", from_error(error)
    if decoder and settings.message.registry.url:
        yield from _run(("registry", lambda: ok(f"The {decoder.check()} answers.")))
    messages: list[Message] = []
    if role != "serve" or settings.serve.publish:
        messages = yield from _check_kafka(settings, role, create_topics, decoder)
    if role != "watcher":
        from layerwatch.monitor.doctor.model import check_model  # a watcher has no use for torch

        yield from check_model(settings, messages, role in _INPUT_READERS).items()


def _load(config: Path, role: str) -> tuple[Settings, str, Finding]:
    """With the role to check. All that a config without Kafka can run is `serve`."""
    try:
        settings = load_settings(config, needs_kafka=role != "serve")
    except InputError:
        if role != "all":
            raise
        settings = load_settings(config, needs_kafka=False)  # raises any other mistake
        return (
            settings,
            "serve",
            warning(f"{config} has no kafka section, so it suits `serve` but not `run`."),
        )
    return settings, role, ok(f"{config} describes the monitor {settings.name}.")


def _check_server(serve: ServeSettings) -> Finding:
    """It binds no port, which a running server would hold."""
    address = guarded_address("serve", *host_and_port(serve.listen), serve.token is not None)
    access = "asks for its token" if serve.token else "answers only this machine"
    publishing = "publishes its verdicts" if serve.publish else "publishes nothing"
    return ok(f"On {address}, it {access}, and {publishing}.")


def _check_webhook(settings: Settings) -> Finding:
    receivers(settings)
    return ok("Its URL is well formed. Nothing was sent to it.")


def _check_kafka(
    settings: Settings, role: str, create: bool, decoder: Decoder | None
) -> Generator[Result, None, list[Message]]:
    """Returns the input topic's newest messages."""
    try:
        cluster = cluster_for(settings.kafka)
        ((_, broker),) = _run(("broker", partial(check_broker, cluster, settings.kafka)))
    except InputError as error:
        broker = from_error(error)
    yield "broker", broker
    if broker.severity != Severity.OK:
        yield "topics", warning("Without the broker, no topic, right or message is checked.")
        return []
    has_input = False
    for name, finding in _run(*_cluster_checks(cluster, settings, role, create)):
        has_input |= name == "input" and finding.severity <= Severity.WARNING
        yield name, finding
    messages: list[Message] = []
    if decoder and has_input:
        yield from _run(("messages", partial(check_decoding, cluster, decoder, settings, messages)))
    elif role in _INPUT_READERS:
        yield "messages", warning("None can be tried until the failures above are mended.")
    return messages


def _cluster_checks(cluster: Cluster, settings: Settings, role: str, create: bool) -> Iterator[Check]:
    kafka = settings.kafka
    for key, needed in needed_operations(settings, role).items():
        yield key, partial(check_topic, cluster, kafka, key, needed, create)
    if kafka.topics.labels and role in ("all", "watcher"):
        yield "true labels", partial(check_labels, cluster, settings, role)
    for user, group in (("scorer", kafka.group_id), ("watcher", kafka.watcher_group_id)):
        if role in ("all", user):
            # One look for other monitors covers both groups, and the name.
            others = None if (role, user) == ("all", "watcher") else OtherMonitors(cluster, settings, role)
            yield f"{user} group", partial(check_group, cluster, group, others)
            if settings.delivery == "exactly_once":
                yield "transactions", partial(check_transactions, cluster, group)


def _run(*checks: Check) -> Iterator[Result]:
    """All at once, so that their waits do not add up. One that hangs or raises does not stop the others."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    for name, future in [(name, call_in_background(check)) for name, check in checks]:
        if wait([future], deadline - time.monotonic()).done:
            yield name, from_error(error) if (error := future.exception()) else future.result()
        else:
            advice = "Check that the service is up, and can be reached from here."
            yield name, unavailable(f"No answer in {TIMEOUT_SECONDS:g} seconds. {advice}")
