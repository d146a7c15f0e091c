"""Serving the console from a thread of the node's process."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from pacsnode.console.app import make_app
from pacsnode.problems import Failed, UsageError
from pacsnode.runs.context import Context

log = logging.getLogger(__name__)

_LAST_REQUEST_S = 3


@contextmanager
def serving(context: Context) -> Iterator[str | None]:
    """Serve for the length of the block, whose value is the console's URL if there is one."""
    settings = context.config.console
    if not settings.enabled or (listener := _listen(context)) is None:
        yield None
        return
    config = uvicorn.Config(
        make_app(context),
        ssl_certfile=settings.certificate,
        ssl_keyfile=settings.key,
        proxy_headers=bool(settings.public_url),
        forwarded_allow_ips=settings.proxy,
        log_config=None,
        log_level="error",
        access_log=False,  # a search has a patient's name in its address
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_LAST_REQUEST_S,
    )
    with listener:
        try:
            config.load()
        except OSError as error:
            message = f"console.certificate and console.key cannot be used ({error})."
            raise UsageError("bad_config", message, "Give two PEM files.") from error
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield (settings.public_url or _url(listener, config.is_ssl)).rstrip("/")
        finally:
            server.should_exit = True
            thread.join(_LAST_REQUEST_S + 1)


def _listen(context: Context) -> socket.socket | None:
    settings = context.config.console
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        if not settings.model_fields_set:  # nobody asked for it, so it must not stop the images
            log.error("console_off reason=port_in_use port=%d", settings.port)
            return None
        raise Failed(
            "cannot_listen",
            f"The console cannot listen on {settings.host}:{settings.port} ({error.strerror}).",
            "Change console.host or console.port, or stop what is using the port.",
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket, is_encrypted: bool) -> str:
    host, port = listener.getsockname()[:2]
    host = (
        socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    )
    return f"{'https' if is_encrypted else 'http'}://{host}:{port}"
