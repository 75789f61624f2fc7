"""The TLS and SASL settings of a cluster, which each client turns into its own options."""

from dataclasses import dataclass, field

from layerwatch.connectors.tls import Tls


@dataclass(frozen=True)
class Login:
    mechanism: str
    username: str | None = None  # with OAuth, the client's id
    password: str | None = field(default=None, repr=False)  # with OAuth, the client's secret
    token_url: str | None = field(default=None, repr=False)
    scope: str | None = None
    service_name: str = "kafka"


@dataclass(frozen=True)
class Security:
    tls: Tls | None = None
    login: Login | None = None

    @property
    def protocol(self) -> str:
        channel = "SSL" if self.tls else "PLAINTEXT"
        return f"SASL_{channel}" if self.login else channel
