"""`layerwatch serve`"""

import gc

from layerwatch.cli import logs, options
from layerwatch.cli.run import reload_on_signal, stop_on_signal


def serve(config: options.Config) -> None:
    """Score texts over HTTP, at POST /v1/score. SIGHUP loads the profile again."""
    stop, reload = stop_on_signal(), reload_on_signal()

    from layerwatch.monitor.config.loading import load_settings
    from layerwatch.serving.http.service import ScoringService

    settings = load_settings(config, needs_kafka=False)
    logs.for_a_service(settings.log.format, settings.log.level)
    gc.set_threshold(50_000)  # a full collection stops every request, for as long as several batches take
    ScoringService(settings, reload).run(stop)
