"""TLS 1.2 or later with forward secrecy and authenticated encryption, as BCP 195 recommends."""

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pacsnode.config.peers import Remote, Tls
from pacsnode.problems import UsageError

CIPHERS = "ECDHE+AESGCM:ECDHE+CHACHA20:DHE+AESGCM:!aDSS:!aNULL"
"""For TLS 1.2. All those of TLS 1.3 qualify."""

_PEM = re.compile("-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_VALIDITY = re.compile(rb"(?:\x17\x0d\d{12}|\x18\x0f\d{14})Z(?:\x17\x0d|\x18\x0f)(\d{12,14})Z")
"""Two times in a row, which in a certificate are notBefore and notAfter (RFC 5280 4.1.2.5)."""


class _RememberingSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        with self._remembering():
            super().do_handshake(block)

    def read(self, *arguments: Any) -> bytes:
        with self._remembering():  # under TLS 1.3 a refusal comes after the handshake
            return super().read(*arguments)

    @contextmanager
    def _remembering(self) -> Iterator[None]:
        try:
            yield
        except (ssl.SSLError, ConnectionResetError) as error:
            if isinstance(self.context, ClientContext):
                self.context.failure = error
            raise


class ClientContext(ssl.SSLContext):
    """This context keeps the error that ended its connection, which pynetdicom only logs."""

    sslsocket_class = _RememberingSocket
    failure: OSError | None = None


def as_client(remote: Remote) -> ClientContext:
    """Make the TLS context for calling another system."""
    context = ClientContext(ssl.PROTOCOL_TLS_CLIENT)
    _load(context, "", remote.certificate, remote.key, remote.ca)
    if remote.ca is None:
        context.load_default_certs()
    return context


def as_server(settings: Tls) -> ssl.SSLContext:
    """Make the TLS context for the storage SCP."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    _load(context, "node.tls.", settings.certificate, settings.key, settings.ca)
    context.verify_mode = ssl.CERT_REQUIRED if settings.ca else ssl.CERT_NONE
    context.num_tickets = 0  # a client that polls its socket would take one for a PDU
    return context


def explain(error: OSError) -> str:
    """Say in a few words why a TLS connection failed."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message.rstrip('.')}"
    return (getattr(error, "reason", None) or "connection closed").lower().replace("_", " ")


def expiry(certificate: Path) -> datetime | None:
    """Return when a file's first certificate expires. The ssl module parses only a peer's."""
    pem = _PEM.search(certificate.read_text(errors="replace"))
    found = pem and _VALIDITY.search(ssl.PEM_cert_to_DER_cert(pem[0]))
    if not found:
        return None
    digits = found[1].decode()
    century = "" if len(digits) == 14 else "20" if digits < "50" else "19"
    return datetime.strptime(century + digits, "%Y%m%d%H%M%S").replace(tzinfo=UTC)


def _load(
    context: ssl.SSLContext, table: str, certificate: Path | None, key: Path | None, ca: Path | None
) -> None:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(CIPHERS)
    if certificate:
        fix = "Give a PEM certificate and its own key, without a passphrase."
        with _naming(f"{table}certificate and {table}key: {certificate} and {key}", fix):
            context.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt
    if ca:
        with _naming(f"{table}ca: {ca}", "Give a file of PEM certificates."):
            context.load_verify_locations(ca)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it need not be a root


@contextmanager
def _naming(what: str, fix: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.reason or "not PEM") if isinstance(error, ssl.SSLError) else error.strerror
        message = f"{what} cannot be used ({str(cause).lower().replace('_', ' ')})."
        raise UsageError("bad_certificate", message, fix) from None
