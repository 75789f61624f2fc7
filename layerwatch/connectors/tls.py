"""Certificates for a connection to Kafka or a schema registry."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from layerwatch.errors import InputError


@dataclass(frozen=True)
class Tls:
    """The authorities to trust, and our own certificate for mutual TLS."""

    ca_file: Path | None = None  # None: the system's authorities
    cert_file: Path | None = None
    key_file: Path | None = None  # None: in the certificate's file
    key_password: str | None = field(default=None, repr=False)
    check_hostname: bool = True

    def context(self, section: str) -> ssl.SSLContext:
        """Raises InputError, naming the config's `section` and the key of a file that cannot be used."""

        def unusable(files: str, error: OSError, otherwise: str) -> InputError:
            why = otherwise if isinstance(error, ssl.SSLError) else error.strerror
            return InputError(f"{section}: cannot use {files}: {why}.")

        try:
            context = ssl.create_default_context(cafile=self.ca_file)
        except OSError as error:
            raise unusable(f"ca_file {self.ca_file}", error, "it holds no certificate in PEM") from None
        context.check_hostname = self.check_hostname
        if self.cert_file:
            try:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
            except OSError as error:
                or_key = f" or key_file {self.key_file}" if self.key_file else ""
                why = "they must be a certificate and its key in PEM, with key_password if it is encrypted"
                raise unusable(f"cert_file {self.cert_file}{or_key}", error, why) from None
        return context
