"""Who is told of an incident, beside the alerts topic, and in what form."""

import logging

from layerwatch.connectors.grafana import Grafana
from layerwatch.connectors.webhook import Webhook, slack_message
from layerwatch.errors import InputError
from layerwatch.monitor.config.section import revealed
from layerwatch.monitor.config.settings import GrafanaSettings, Settings, WebhookSettings
from layerwatch.monitor.records.alerts import Alert
from layerwatch.monitor.records.incident_text import details, headline
from layerwatch.monitor.watcher.outbox import Receiver
from layerwatch.times import parse_time

log = logging.getLogger(__name__)


def receivers(settings: Settings) -> dict[str, Receiver]:
    found = {"webhook": _webhook(settings.webhook), "grafana": _grafana(settings.grafana)}
    return {name: receiver for name, receiver in found.items() if receiver is not None}


def _webhook(settings: WebhookSettings) -> Receiver | None:
    if not settings.url:
        return None
    webhook = Webhook(settings.url.get_secret_value(), revealed(settings.token), settings.timeout_seconds)

    def send(record: Alert) -> None:
        assert record["type"] == "incident"
        key = record["idempotency_key"]
        if settings.format == "slack":
            webhook.post(slack_message(headline(record), details(record), f"Incident {key}"), key)
        else:
            webhook.post(record, key)

    return send


def _grafana(settings: GrafanaSettings) -> Receiver | None:
    if not (settings.url and settings.annotations):
        return None
    token = revealed(settings.token)
    # The section may be there for `grafana push` alone, so what is lacking must not stop the monitor.
    try:
        if not token and "@" not in settings.url:
            raise InputError("grafana.token is not set.")
        grafana = Grafana(settings.url, token)
    except InputError as error:
        log.warning("Incidents will not be annotated in Grafana: %s", error)
        return None

    def send(record: Alert) -> None:
        assert record["type"] == "incident"
        grafana.put_annotation(
            f"incident-{record['id']}",
            ["layerwatch", record["monitor"]],
            parse_time(record["onset"]),
            parse_time(record["end"] or record["onset"]),
            [headline(record), *details(record)],
        )

    return send
