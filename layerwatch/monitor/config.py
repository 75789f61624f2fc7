"""Reads the config file, with the environment on top."""

import difflib
import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from layerwatch.errors import InputError
from layerwatch.monitor.settings import Settings


class _Environment(BaseSettings, Settings):
    model_config = SettingsConfigDict(env_prefix="LAYERWATCH_", env_nested_delimiter="__")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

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
    try:
        overrides = EnvSettingsSource(_Environment)()
    except SettingsError as error:
        raise InputError(f"A LAYERWATCH_ environment variable is wrong: {error}.") from None
    try:
        settings = Settings.model_validate(_merged(_read(path), overrides))
    except ValidationError as error:
        # Neither a value nor the original error is shown, since either may hold a password.
        source = f"{path} (with LAYERWATCH_ variables)" if overrides else path
        raise InputError(f"{source}: {'; '.join(map(_describe, error.errors()))}.") from None
    folder = path.absolute().parent

    def located(model: str) -> str:
        is_folder = model.startswith((".", "~")) or (folder / model).is_dir()
        return str(folder / Path(model).expanduser()) if is_folder else model

    review = settings.review.model_copy(update={"store": folder / settings.review.store.expanduser()})
    return settings.model_copy(
        update={
            "profile": folder / settings.profile.expanduser(),
            "model": settings.model and located(settings.model),
            "members": tuple(map(located, settings.members)),
            "review": review,
        }
    )


def _read(path: Path) -> dict[str, Any]:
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
    return values or {}


def _merged(values: Any, overrides: Any) -> Any:
    if not (isinstance(values, dict) and isinstance(overrides, dict)):
        return overrides
    return values | {key: _merged(values.get(key), value) for key, value in overrides.items()}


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
