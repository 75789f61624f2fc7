"""Tells when a loop is out of work, for `run --until-idle`."""

import time

from layerwatch.connectors.kafka.interface import ConsumerLag


class Idleness:
    """How long a loop has had nothing to do, for `--until-idle`."""

    def __init__(self) -> None:
        self._since: float | None = None
        self._caught_up = False

    def working(self) -> None:
        self._since = None

    def resting(self, lag: ConsumerLag | None) -> None:
        self._caught_up = lag is not None and lag.caught_up
        if self._caught_up and self._since is None:
            self._since = time.monotonic()

    def at_least(self, seconds: float) -> bool:
        since = self._since
        return self._caught_up and since is not None and time.monotonic() - since >= seconds
