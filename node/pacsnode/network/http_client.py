"""HTTP to other systems. Only the configuration decides where a request goes, and with what."""

import logging
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from pacsnode.config.peers import Peer, Remote, read_secret
from pacsnode.network import tls
from pacsnode.network.associations import CONNECT_S
from pacsnode.problems import Failed, UsageError

logging.getLogger("urllib3").setLevel(logging.CRITICAL)  # it logs addresses, which hold UIDs


class _Adapter(HTTPAdapter):
    """This adapter gives HTTP the same TLS as DICOM."""

    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, _ = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {"ssl_context": self._context}

    def cert_verify(self, *_: Any, **__: Any) -> None:
        """The context verifies. requests would add its own authorities to those of `ca`."""


@contextmanager
def session(remote: Remote, url: str) -> Iterator[requests.Session]:
    """Open a session with the login and the trusted certificates of `remote`.

    An error of requests that leaves the block becomes `Failed`, without the address that it quotes.
    """
    with requests.Session() as http:
        http.trust_env = False  # no proxy variables, and no ~/.netrc
        http.max_redirects = 0
        if remote.proxy:
            http.proxies = {"http": remote.proxy, "https": remote.proxy}
        try:
            if url.startswith("https:"):
                http.mount("https://", _Adapter(tls.as_client(remote)))
            _log_in(http, remote)
        except UsageError as error:
            raise Failed(error.reason.code, error.reason.message, error.reason.action) from None
        try:
            yield http
        except requests.RequestException as error:
            raise explain(error) from None


def timeout(remote: Remote) -> tuple[float, float]:
    """Return the seconds to wait for a connection, and for each read."""
    return min(CONNECT_S, remote.timeout_seconds), remote.timeout_seconds


def explain(error: requests.RequestException) -> Failed:
    """Turn an error of requests into a `Failed` that quotes no address."""
    if isinstance(error, requests.TooManyRedirects):
        return Failed("redirected", "The server redirects elsewhere.", "Give the final url.")
    if isinstance(error, requests.HTTPError) and error.response is not None:
        code = error.response.status_code
        if code in (401, 403):
            return Failed("login_refused", f"The server refused the login (HTTP {code}).")
        return Failed(f"http_{code}", f"The server answered HTTP {code}.")
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLError):
        return Failed(
            "tls_failed", f"TLS failed ({tls.explain(cause)}).", "Check ca and certificate."
        )
    return Failed("no_answer", "No whole answer from the server.", "Check url.")


def _log_in(http: requests.Session, remote: Remote) -> None:
    if remote.token_file:
        token = read_secret(remote.token_file, "token_file")
        if not token.isascii():
            raise UsageError("bad_secret", f"token_file: {remote.token_file} is not ASCII text.")
        http.headers["Authorization"] = f"Bearer {token}"
    elif isinstance(remote, Peer) and remote.user and remote.password_file:
        password = read_secret(remote.password_file, "password_file")
        http.auth = requests.auth.HTTPBasicAuth(remote.user.encode(), password.encode())
