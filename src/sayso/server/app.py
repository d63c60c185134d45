"""The server as one ASGI app."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sayso.core.errors import SaysoError
from sayso.project import Project
from sayso.server import api, monitoring, ui
from sayso.server.app_state import AppState
from sayso.server.endpoints import Endpoints
from sayso.server.middleware import SecurityMiddleware
from sayso.server.refusals import as_json, refusal_for
from sayso.server.webhook import Webhook
from sayso.workers import background
from sayso.workers.periodic import running


def create_app(project: Project, *, host: str | None = None) -> SecurityMiddleware:
    """Return the app with the UI, the API, the gateway and the A2A endpoint. `host` is one more name to answer to.

    During its lifespan, the app advances background runs. Closing the project is left to the caller.
    """
    app_state = AppState(project)
    endpoints = Endpoints(app_state)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await app_state.runtime.catalog.config()  # a lost key stops the start, before any request is answered
        webhook = running(Webhook(app_state).run()) if app_state.config.webhook_url else nullcontext()
        async with background(project) as app_state.background, aclosing(endpoints), webhook:
            yield

    app = FastAPI(
        title="Sayso",
        summary="Runs, approvals, policy and the worklog. Send `Authorization: Bearer TOKEN`.",
        version=version("sayso"),
        lifespan=lifespan,
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        # Its spans and logs would hold addresses and bodies. Sayso traces runs and calls itself.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.app_state = app_state
    for router in (*api.ROUTERS, monitoring.router, *ui.ROUTERS):
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=Path(ui.__file__).with_name("static")))
    for kind in (SaysoError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(ClientDisconnect, _client_disconnected)
    return SecurityMiddleware(app_state, app, endpoints, host)


async def _client_disconnected(request: Request, _: Exception) -> Response:
    """Answer a client that left before its body had arrived, only to keep a traceback out of the log."""
    return Response(status_code=400)


async def _refuse(request: Request, error: Exception) -> Response:
    """Answer an error with JSON for a program or a page's script, and with an error page for a person."""
    refusal = _validation_refusal(request, error) if isinstance(error, RequestValidationError) else refusal_for(error)
    refusal.detail = request.app.state.app_state.store.secrets.scrub(refusal.detail)
    for_program = (
        request.scope["path"].startswith(("/api/", "/metrics", "/healthz")) or "x-csrf-token" in request.headers
    )
    return as_json(refusal) if for_program else ui.error_page(request, refusal)


def _validation_refusal(request: Request, error: RequestValidationError) -> HTTPException:
    """Return the refusal of an invalid request. It never repeats the input, which may be a password."""
    if isinstance(error.body, bytes) and error.body:
        return HTTPException(415, "Send the body as JSON, with the header `Content-Type: application/json`.")
    problem = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
    if isinstance(cause := problem.get("ctx", {}).get("error"), SaysoError):
        return HTTPException(422, str(cause))
    place = ".".join(map(str, problem["loc"][1:]))[:200] or "The body"
    faults = {"extra_forbidden": f"There is no key {place!r}.", "missing": f"{place} is missing."}
    return HTTPException(422, faults.get(problem["type"], f"{place}: {problem['msg']}."))
