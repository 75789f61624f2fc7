"""A method's options, and how a name such as `cosine-irw:pooling=first,seed=3` sets them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from layerwatch.detectors.base import Detector
from layerwatch.errors import InputError

Default = bool | int | float | str | tuple[str, ...]
"""An option's default, which also gives its type. A tuple lists the choices, the default first."""


@dataclass(frozen=True)
class Method:
    """Builds one kind of detector from its options."""

    build: Callable[..., Detector]
    options: Mapping[str, Default]

    @classmethod
    def of(cls, build: Callable[..., Detector]) -> Self:
        """With the options that `build` has: its arguments whose default is a number, string or flag."""
        arguments = inspect.signature(build).parameters.values()
        return cls(build, {a.name: a.default for a in arguments if isinstance(a.default, int | float | str)})

    def __call__(self, settings: str = "") -> Detector:
        """A new detector, from settings such as `pooling=first,seed=3`."""
        values: dict[str, Any] = {}
        for setting in settings.split(",") if settings.strip() else ():
            key, _, value = (part.strip() for part in setting.partition("="))
            if key not in self.options:
                raise InputError(f"It has no option {key!r}. Its options: {self.usage() or 'none'}.")
            if key in values:
                raise InputError(f"It sets {key} twice.")
            values[key] = _parse(key, value, self.options[key])
        defaults = {key: d[0] if isinstance(d, tuple) else d for key, d in self.options.items()}
        return self.build(**defaults | values)

    def usage(self) -> str:
        return ", ".join(f"{key}={'|'.join(choices(d) or [str(d)])}" for key, d in self.options.items())


def choices(default: Default) -> tuple[str, ...]:
    """The values that a flag or choice takes, the default first; none for a number."""
    if isinstance(default, bool):
        return str(default).lower(), str(not default).lower()
    return default if isinstance(default, tuple) else ()


def _parse(key: str, value: str, default: Default) -> bool | int | float | str:
    if allowed := choices(default):
        if value not in allowed:
            raise InputError(f"Its {key} must be {' or '.join(allowed)}, not {value!r}.")
        return value == "true" if isinstance(default, bool) else value
    try:
        return value if isinstance(default, str) else int(value) if isinstance(default, int) else float(value)
    except ValueError:
        kind = "a whole number" if isinstance(default, int) else "a number"
        raise InputError(f"Its {key} must be {kind}, not {value!r}.") from None
