"""The web application: its routes, its answers to errors, and the headers of every answer."""

import logging
from dataclasses import asdict
from threading import BoundedSemaphore
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pacsnode import __version__
from pacsnode.console import login, monitoring, pages, stow
from pacsnode.console.api import images, models, operations, runs, studies, users
from pacsnode.console.rendering import render
from pacsnode.console.throttle import Throttle
from pacsnode.problems import Failed, Problem, Reason
from pacsnode.runs.context import Context

log = logging.getLogger(__name__)

ROUTERS = (
    *(login.entering, login.leaving, pages.assets, pages.reading, pages.managing),
    *(studies.reading, studies.changing, runs.reading, runs.changing, images.reading),
    *(operations.reading, operations.managing, models.reading, models.managing),
    *(users.own, users.managing, monitoring.probing, monitoring.scraping, stow.router),
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; object-src 'none'; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_FOR_PROGRAMS = "/api/", "/dicom-web/", "/metrics"


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        schema = super().openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema


def make_app(context: Context) -> FastAPI:
    app = _App(title="pacsnode", version=__version__, docs_url=None, redoc_url=None)
    app.state.context, app.state.throttle = context, Throttle()
    app.state.hashing = BoundedSemaphore(2)  # each check of a password takes 64 MB
    for router in ROUTERS:
        app.include_router(router)
    for kind in (Problem, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer)
    app.add_middleware(_with_headers)
    return app


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def adding(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, adding)

    return wrapped


def _answer(request: Request, error: Exception) -> Response:
    status, reason = _explain(error)
    if request.url.path.startswith(_FOR_PROGRAMS):
        return JSONResponse(asdict(reason), status, getattr(error, "headers", None))
    if status == 401:
        here = f"{request.url.path}?{request.url.query}".rstrip("?")
        return RedirectResponse(f"/login?{urlencode({'to': here})}", 303)
    return render(request, "error", status, reason=reason)


def _explain(error: Exception) -> tuple[int, Reason]:
    match error:
        case Failed():
            return 503, error.reason
        case Problem():
            return 404 if error.reason.code.startswith("no_such_") else 422, error.reason
        case HTTPException():
            return error.status_code, Reason(f"http_{error.status_code}", error.detail)
        case RequestValidationError():
            faults = (f"{each['loc'][-1]}: {each['msg']}." for each in error.errors())
            return 422, Reason("bad_request", " ".join(faults))
        case ClientDisconnect():
            return 400, Reason("cut_short", "The request was cut short.")
    return 500, Reason("error", "The node could not answer.", "Its log says where it failed.")
