"""Reads the config file, with the environment on top."""

import difflib
import re
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from layerwatch.errors import InputError
from layerwatch.monitor.config.section import Section
from layerwatch.monitor.config.settings import Settings

_S = TypeVar("_S", bound=Section)
_MAX_SECRET_BYTES = 65_536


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
    folder = path.absolute().parent
    values = _merged(_read(path), overrides)
    try:
        settings = _placed(Settings.model_validate(_with_secrets(Settings, values, folder)), folder)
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


def _with_secrets(section: Any, values: Any, folder: Path, place: str = "") -> Any:
    """Puts the content of each `NAME_file` under the secret's own name."""
    if not isinstance(values, dict):
        return values
    values = dict(values)
    for name, field in section.model_fields.items():
        if name in values and hasattr(field.annotation, "model_fields"):
            values[name] = _with_secrets(field.annotation, values[name], folder, f"{place}{name}.")
        elif SecretStr in get_args(field.annotation) and (file := values.pop(f"{name}_file", None)):
            if values.get(name) is not None:
                raise InputError(f"Give {place}{name} or {name}_file, not both.")
            values[name] = _secret(folder / Path(str(file)).expanduser(), f"{place}{name}_file")
    return values


def _secret(path: Path, key: str) -> str:
    # The path is not shown, in case it is the secret itself under the wrong key.
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_SECRET_BYTES + 1)
        secret = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the file that {key} names: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"The file that {key} names is not text.") from None
    if len(content) > _MAX_SECRET_BYTES or not (secret := secret.rstrip("\r\n")):
        raise InputError(f"The file that {key} names must hold 1 to {_MAX_SECRET_BYTES} bytes.")
    return secret


def _placed(section: _S, folder: Path) -> _S:
    """With each path taken from `folder`."""
    update: dict[str, object] = {}
    for name, value in section:
        if isinstance(value, Path):
            update[name] = folder / value.expanduser()
        elif isinstance(value, Section):
            update[name] = _placed(value, folder)
    return section.model_copy(update=update)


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
    # A secret from the environment replaces the file's, whichever way each is given.
    twins = {key.removesuffix("_file") if key.endswith("_file") else f"{key}_file" for key in overrides}
    values = {key: value for key, value in values.items() if key not in twins}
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
