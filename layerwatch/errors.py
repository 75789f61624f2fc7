"""The two failures that are reported as one message, without a traceback."""


class InputError(ValueError):
    """The user's file, option or config is wrong. Commands exit with status 2."""


class ServiceError(RuntimeError):
    """Kafka, Grafana or another outside system failed. Commands exit with status 1."""
