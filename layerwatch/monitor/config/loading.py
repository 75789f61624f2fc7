"""Reads the config file, with the environment on top."""

import difflib
import re
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import SecretStr, ValidationError
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from layerwatch.errors import InputError
from layerwatch.monitor.config.section import Section
from layerwatch.monitor.config.settings import Settings

_S = TypeVar("_S", bound=Section)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key. pydantic-settings' YAML source would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# Numbers and dates stay as typed until their key's type is known: a password 012345 is not octal.
for _kind in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def load_settings(path: Path) -> Settings:
    """Paths in it are relative to its folder, and each secret may be given as `NAME_file`."""
    folder = path.absolute().parent

    class Merged(BaseSettings, Settings):
        model_config = SettingsConfigDict(case_sensitive=True)

        @classmethod
        def settings_customise_sources(cls, *_: Any, **__: Any) -> tuple[InitSettingsSource, ...]:
            sources = overrides, _read_yaml(path)  # the first wins
            return tuple(InitSettingsSource(cls, _secret_paths(cls, values, folder)) for values in sources)

    try:
        overrides = EnvSettingsSource(
            Merged, case_sensitive=False, env_prefix="LAYERWATCH_", env_nested_delimiter="__"
        )()
        settings = _absolute_paths(Settings.model_construct(**dict(Merged())), folder)
    except SettingsError as error:
        raise InputError(f"A LAYERWATCH_ environment variable is wrong: {error}.") from None
    except ValidationError as error:
        # Neither a value nor the original error is shown, since either may hold a password.
        source = f"{path} (with LAYERWATCH_ variables)" if overrides else path
        raise InputError(f"{source}: {'; '.join(map(_describe, error.errors()))}.") from None

    def located(model: str) -> str:
        is_folder = model.startswith((".", "~")) or (folder / model).is_dir()
        return str(folder / Path(model).expanduser()) if is_folder else model

    return settings.model_copy(
        update={
            "model": settings.model and located(settings.model),
            "members": tuple(map(located, settings.members)),
        }
    )


def check_config(text: str, heading: str) -> None:
    """Raises InputError for a config's text that would not load."""
    try:
        Settings.model_validate(yaml.load(text, _Loader))
    except yaml.YAMLError:
        raise InputError(f"{heading}: a value holds a character that YAML cannot.") from None
    except ValidationError as error:
        raise InputError(f"{heading}: {_describe(error.errors()[0])}.") from None


def _secret_paths(section: Any, values: Any, folder: Path, prefix: str = "") -> Any:
    """Turns each secret's `NAME_file` into a Path under `NAME`, so that either form overrides the other."""
    if not isinstance(values, dict):
        return values
    values = dict(values)
    for name, field in section.model_fields.items():
        if name in values and hasattr(field.annotation, "model_fields"):
            values[name] = _secret_paths(field.annotation, values[name], folder, f"{prefix}{name}.")
        elif SecretStr in get_args(field.annotation) and (file := values.pop(f"{name}_file", None)):
            if values.get(name) is not None:
                raise InputError(f"Give {prefix}{name} or {name}_file, not both.")
            values[name] = folder / Path(str(file)).expanduser()
    return values


def _absolute_paths(section: _S, folder: Path) -> _S:
    update: dict[str, object] = {}
    for name, value in section:
        if isinstance(value, Path):
            update[name] = folder / value.expanduser()
        elif isinstance(value, Section):
            update[name] = _absolute_paths(value, folder)
    return section.model_copy(update=update)


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = re.sub(r"(alias|tag|handle) .*", r"\1", str(error.problem))  # the rest may be a password
        raise InputError(f"{path}{line}: not valid YAML: {problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{path} is not valid YAML in UTF-8 or UTF-16.") from None
    if not isinstance(values, dict | None):
        raise InputError(f"{path} must hold keys and values, such as `profile: profiles/mine`.")
    return {str(key): value for key, value in (values or {}).items()}  # YAML reads the key `on` as True


def _describe(error: Any) -> str:
    *parents, last = error["loc"]
    # Without a space after its colon, a value becomes part of its key.
    key = re.sub(r"([:= ]).*", r"\1...", ".".join(map(str, error["loc"])), flags=re.DOTALL)
    if error["type"] == "missing":
        return f"{key} is missing"
    if error["type"] == "model_type":
        return f"{key} must hold keys and values"
    if error["type"] != "extra_forbidden":
        return f"{key}: {error['msg'].removeprefix('Value error, ')}"
    section: Any = Settings
    for name in parents:
        section = section.model_fields[name].annotation
    close = difflib.get_close_matches(str(last), section.model_fields, n=1)
    return f"{key} is not a known key" + (f" (did you mean {close[0]}?)" if close else "")
