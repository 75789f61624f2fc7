"""What is reported to the user as one message, without a traceback."""


class InputError(ValueError):
    """The user's file, option or config is wrong. Commands exit with status 2.

    Its one argument is a message that names the file, row or key.

    >>> import layerwatch
    >>> layerwatch.Feedback(ood="one string")
    Traceback (most recent call last):
    layerwatch.errors.InputError: Give a list of texts, or a file as a pathlib.Path, not one string.
    """


class ServiceError(RuntimeError):
    """Kafka, Grafana or another outside system failed. Commands exit with status 1.

    Its one argument is a message that names the system, and holds no secret. The same call may work later.

    >>> str(ServiceError("Cannot reach Grafana at http://localhost:3000."))
    'Cannot reach Grafana at http://localhost:3000.'
    """


class Routine(str):
    """A reason for not being ready that is a normal step, such as joining a group, and not a fault."""


def missing_extra(what: str, extra: str) -> InputError:
    return InputError(f"{what} needs an extra: pip install 'layerwatch[{extra}]'")
