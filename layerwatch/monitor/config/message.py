"""The config's sections on what is read from a message, and on what is redacted."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import jmespath
import regex
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from layerwatch.monitor.config.section import Expression, Secret, Section

MAX_COPIED = 32  # fields, and as many headers


def _field_list_as_map(fields: Any) -> Any:
    if isinstance(fields, list | tuple) and all(isinstance(name, str) for name in fields):
        return {name: _path_to(name) for name in fields}
    return fields


def _path_to(name: str) -> str:
    """`user.id` may be a key or a path, and `user-id` only a key."""
    either = f"not_null({json.dumps(name)}, {name})"
    try:
        jmespath.compile(either)
    except JMESPathError:
        return json.dumps(name)
    return either


def _pattern_list_as_map(patterns: Any) -> Any:
    if isinstance(patterns, list | tuple):
        return {f"redacted-{number}": pattern for number, pattern in enumerate(patterns, 1)}
    return patterns


def _pattern(value: str) -> str:
    try:
        regex.compile(value)
    except (regex.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return value


Name = Annotated[str, Field(min_length=1, max_length=200)]
PathsByName = Annotated[dict[Name, Expression], BeforeValidator(_field_list_as_map)]
Label = Annotated[str, Field(pattern=r"^[\w -]{1,40}$")]
Pattern = Annotated[str, Field(min_length=1), AfterValidator(_pattern)]


class RegistrySettings(Section):
    url: Secret = None
    username: Secret = None
    password: Secret = None
    token: Secret = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: Secret = None
    timeout_seconds: float = Field(10, gt=0, le=60)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.token and self.username:
            raise ValueError("takes a token or a username, not both")
        needs = dict.fromkeys(("username", "token", "ca_file", "cert_file"), "url")
        needs |= {"password": "username", "key_file": "cert_file", "key_password": "cert_file"}
        for key, needed in needs.items():
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"{key} needs {needed}")
        return self


class MessageSettings(Section):
    format: Literal["auto", "json", "text"] = "auto"
    text: Expression = "text"
    text_pair: Expression = "text_pair"
    segment: Expression | None = None
    author: Expression | None = None
    fields: PathsByName = Field({}, max_length=MAX_COPIED)
    headers: tuple[Name, ...] = Field((), max_length=MAX_COPIED)
    max_bytes: int = Field(2 * 2**20, ge=1)
    registry: RegistrySettings = RegistrySettings()

    @model_validator(mode="after")
    def _registry_is_used(self) -> Self:
        if self.registry.url and self.format == "text":
            raise ValueError("format must be auto or json, to use a registry")
        return self


class RedactSettings(Section):
    """What is taken out of every text that leaves a scorer."""

    emails: bool = False
    phones: bool = False
    cards: bool = False
    patterns: Annotated[dict[Label, Pattern], BeforeValidator(_pattern_list_as_map)] = Field({}, repr=False)
