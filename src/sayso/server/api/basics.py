"""What the routes share: the request's project and principal, and the parameters of bodies and listings."""

import inspect
from collections.abc import Callable, Coroutine
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Header, HTTPException, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict

from sayso.core.json import Json, loads
from sayso.project import Project
from sayso.server import idempotency
from sayso.server.app_state import AppState
from sayso.server.credentials import principal_of
from sayso.services import versions
from sayso.services.paging import Filter
from sayso.services.principal import Principal
from sayso.services.sessions import NotSignedIn

_LATEST = datetime(2100, 1, 1, tzinfo=UTC)


class Body(BaseModel):
    """A request's JSON. An unknown key is an error, never a default."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class ErrorBody(BaseModel):
    detail: str


class _StrictJsonRequest(Request):
    async def json(self) -> Json:
        """Parse the body as the rest of Sayso parses JSON, which refuses NaN, lone surrogates and endless nesting."""
        try:
            return loads((await self.body()).decode("utf-8-sig"))
        except ValueError as error:
            raise HTTPException(400, f"The body is not JSON: {error}.") from None


class Route(APIRoute):
    """A route whose body is read as Sayso reads JSON. An action of the API also honours `Idempotency-Key`."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        starts_run = "idempotency_key" in inspect.signature(self.endpoint).parameters

        async def handle(request: Request) -> Response:
            request = _StrictJsonRequest(request.scope, request.receive)
            if request.method in ("GET", "HEAD") or not request.scope["path"].startswith("/api/"):
                return await handler(request)
            return await idempotency.answer_once(request, handler, starts_run=starts_run)

        return handle


IdempotencyKey = Annotated[
    str | None, Header(min_length=1, max_length=255, description="A repeat with this key gets the first one's result.")
]
"""Only a route that starts a run takes this as `idempotency_key`, and hands it to the runtime."""


async def _takes_key(idempotency_key: IdempotencyKey = None) -> None:
    """Put the header in the OpenAPI document, and check its length."""


class _ApiRouter(APIRouter):
    def add_api_route(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        if "GET" not in options["methods"]:
            options["dependencies"] = [*(options.get("dependencies") or ()), Depends(_takes_key)]
        super().add_api_route(path, endpoint, **options)


async def _version(
    if_match: Annotated[str | None, Header(max_length=64, description="The `version` that was read.")] = None,
    if_none_match: Annotated[Literal["*"] | None, Header(description="The thing must not exist yet.")] = None,
) -> str | None:
    if if_none_match:
        return versions.ABSENT
    return None if if_match is None else if_match.strip().strip('"')


Version = Annotated[str | None, Depends(_version)]
"""The version that the caller's change is based on. A route hands it to the write, which refuses a stale one."""


def api_router(tag: str) -> APIRouter:
    """Return a router for routes below /api/v1."""
    return _ApiRouter(
        prefix="/api/v1",
        tags=[tag],
        route_class=Route,
        dependencies=[Depends(HTTPBearer(auto_error=False))],  # only for OpenAPI: the middleware checks
        responses={status: {"model": ErrorBody, "description": "Refused"} for status in ("4XX", "5XX")},
    )


async def _app_state(request: Request) -> AppState:
    app_state: AppState = request.app.state.app_state
    return app_state


async def _project(request: Request) -> Project:
    project: Project = request.app.state.app_state.project
    return project


async def _principal(request: Request) -> Principal:
    principal = principal_of(request)
    if principal is None:
        raise NotSignedIn("Sign in first.")
    return principal


CurrentAppState = Annotated[AppState, Depends(_app_state)]
CurrentProject = Annotated[Project, Depends(_project)]
Anyone = Annotated[Principal, Depends(_principal)]


async def _client(principal: Anyone) -> Principal:
    principal.require_user_or_agent()
    return principal


async def _person(principal: Anyone) -> Principal:
    principal.require_user()
    return principal


async def _admin(principal: Anyone) -> Principal:
    principal.require_admin()
    return principal


# The services check the principal. These only refuse sooner, so that a 403 goes before a fault in the body.
Client = Annotated[Principal, Depends(_client)]
"""A user or an agent's token."""
Person = Annotated[Principal, Depends(_person)]
Admin = Annotated[Principal, Depends(_admin)]
Before = Annotated[str | None, Query(max_length=64, description="The `next` of the page before.")]
PageSize = Annotated[int, Query(ge=1, le=200)]
Name = Annotated[str | None, Query(max_length=300)]


async def wanted_by(
    agent: Name = None,
    user: Name = None,
    tool: Name = None,
    status: Name = None,
    since: datetime | None = None,
    until: datetime | None = None,
    before: Before = None,
    limit: PageSize = 50,
    search: Name = None,
) -> Filter:
    """Return the filter that a listing's query asks for. A time with no zone is in UTC."""
    agent, user, tool, status, search = ((text or "").strip() or None for text in (agent, user, tool, status, search))
    since, until = (at and min(at if at.tzinfo else at.replace(tzinfo=UTC), _LATEST) for at in (since, until))
    return Filter(
        agent=agent,
        user=user,
        tool=tool,
        status=status,
        since=since,
        until=until,
        before=before or None,
        limit=limit,
        search=search,
    )


Wanted = Annotated[Filter, Depends(wanted_by)]
