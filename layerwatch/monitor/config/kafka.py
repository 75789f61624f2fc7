"""The config's `kafka` section."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from layerwatch.monitor.config.section import Secret, Section


def _topic(value: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,249}", value, re.ASCII):
        raise ValueError("must be 1 to 249 letters, digits, dots, hyphens or underscores")
    return value


def _flag_as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


Topic = Annotated[str, AfterValidator(_topic)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"]


class TopicSettings(Section):
    """Each topic that is not set is named after the input topic."""

    input: Topic
    review: Topic
    scores: Topic
    windows: Topic
    alerts: Topic
    dead_letter: Topic
    state: Topic

    @model_validator(mode="before")
    @classmethod
    def _named_after_the_input(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        stem = values.get("input") or "input"
        unset = (key for key in cls.model_fields if key != "input" and values.get(key) is None)
        return values | {key: f"{stem}.{key.removesuffix('_letter')}" for key in unset}

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        users: dict[str, str] = {}
        for key, topic in self:
            if (other := users.setdefault(topic, key)) != key:
                raise ValueError(f"{other} and {key} must be different topics")
        return self


class TlsSettings(Section):
    enabled: bool | None = None  # None: if a file is given
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    key_password: Secret = None
    check_hostname: bool = True

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if (self.key_file or self.key_password) and not self.cert_file:
            raise ValueError("a key needs its cert_file")
        return self

    @property
    def is_on(self) -> bool:
        return bool(self.ca_file or self.cert_file) if self.enabled is None else self.enabled


class SaslSettings(Section):
    mechanism: Annotated[Mechanism | None, BeforeValidator(lambda name: str(name).upper())] = None
    username: str | None = None
    password: Secret = None
    # The pattern refuses a login inside it, since librdkafka logs the URL.
    token_url: str | None = Field(None, pattern=r"^https?://[^\s/@]+(/\S*)?$", repr=False)
    client_id: str | None = None
    client_secret: Secret = None
    scope: str | None = None
    service_name: str = "kafka"

    @model_validator(mode="after")
    def _complete(self) -> Self:
        given = [key for key, value in self if value and key not in ("mechanism", "service_name")]
        if self.mechanism is None and given:
            raise ValueError(f"{given[0]} needs a mechanism")
        needs = {None: [], "GSSAPI": [], "OAUTHBEARER": ["token_url", "client_id", "client_secret"]}
        for key in needs.get(self.mechanism, ["username", "password"]):
            if key not in given:
                raise ValueError(f"{self.mechanism} needs {key}")
        return self


class KafkaSettings(Section):
    bootstrap_servers: str = Field("localhost:9092", min_length=1)
    client: Literal["confluent-kafka", "kafka-python"] = "confluent-kafka"
    group_id: str = Field("layerwatch", min_length=1)
    start: Literal["earliest", "latest"] = "earliest"
    topics: TopicSettings
    max_record_bytes: int = Field(900_000, ge=600_000, le=50_000_000)
    tls: TlsSettings = TlsSettings()
    sasl: SaslSettings = SaslSettings()
    options: dict[str, Annotated[str, BeforeValidator(_flag_as_text)]] = Field({}, repr=False)

    @property
    def watcher_group_id(self) -> str:
        return f"{self.group_id}.watcher"

    @property
    def console_group_id(self) -> str:
        return f"{self.group_id}.review"
