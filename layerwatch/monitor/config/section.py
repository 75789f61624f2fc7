"""What every section of the config is made of."""

import re
from typing import Annotated, Any

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import AfterValidator, BaseModel, ConfigDict, SecretStr, model_validator


def _expression(value: str) -> str:
    try:
        jmespath.compile(value)
    except JMESPathError as error:
        raise ValueError(f"is not a JMESPath expression: {str(error).splitlines()[0].rstrip(':')}") from None
    return value


def _address(value: str) -> str:
    if not re.fullmatch(r"[^\s/]+:\d{1,5}", value) or host_and_port(value)[1] > 65535:
        raise ValueError("must be host:port, such as 127.0.0.1:9464")
    return value


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def revealed(secret: SecretStr | None) -> str | None:
    """None for an empty one too."""
    return secret.get_secret_value() if secret else None


Address = Annotated[str, AfterValidator(_address)]
Expression = Annotated[str, AfterValidator(_expression)]


class Section(BaseModel):
    """Read from a file, a `Path` is relative to it, and a secret may be given as `NAME_file`."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, values: Any) -> Any:
        """As in a YAML section whose keys are all commented out."""
        if not isinstance(values, dict):
            return values
        return {
            key: value for key, value in values.items() if value is not None or key not in cls.model_fields
        }
