"""Templates, and the frame that every page has."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.exceptions import HTTPException

from sayso.core.values import Severity, Tier, run_id_of
from sayso.project import Project
from sayso.runtime.listing_wait import waiting_at_most
from sayso.server.api.basics import CurrentAppState, Person, Route
from sayso.server.app_state import AppState
from sayso.server.credentials import credentials_of, principal_of
from sayso.server.ui import fields, filters, links
from sayso.server.ui.markdown import markdown
from sayso.services import audit, inbox
from sayso.services.principal import Principal

SOURCE_WAIT = 2.0

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= filters.FILTERS | {"markdown": markdown}
_templates.globals |= {"fields": fields.fields, "field": fields.field, "setting_field": fields.setting_field}
_templates.globals |= {"TIERS": list(Tier), "SEVERITIES": list(Severity), "run_id_of": run_id_of}
_templates.globals |= {"listing_link": links.listing, "place_of": links.place_of}


def page_router() -> APIRouter:
    return APIRouter(include_in_schema=False, route_class=Route)


def html(request: Request, template: str, status: int = 200, **values: object) -> Response:
    """Render a template as a response."""
    principal = principal_of(request)

    def link(**changes: object) -> str:
        """Return this page's address with some query parameters changed."""
        query = {key: value for key, value in {**request.query_params, **changes}.items() if value}
        return f"?{urlencode(query)}"

    frame = {
        "me": principal and principal.user,
        "csrf": credentials_of(request).csrf_token if principal and not principal.token else "",
        "theme": theme if (theme := request.cookies.get("sayso_theme")) in ("light", "dark") else None,
        "project": request.app.state.app_state.project.folder.name,
        "query": request.query_params,
        "link": link,
        "badge": "",
        "workers": None,
        "loss": None,
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(frame | values), status)


@dataclass(frozen=True)
class PageContext:
    """A signed-in user's request for a page."""

    request: Request
    app_state: AppState
    principal: Principal

    @property
    def project(self) -> Project:
        return self.app_state.project

    async def render(self, template: str, **values: object) -> Response:
        """Render a whole page, with the count of waiting calls and the notices that its frame shows."""
        waiting = await asyncio.to_thread(inbox.read, self.project.runtime, self.principal)
        badge = f"{len(waiting.calls):,}" if waiting.calls else ""
        workers = await self.app_state.background.workers_alive()
        loss = await asyncio.to_thread(audit.loss, self.project.runtime, self.principal)
        return await self.render_fragment(template, badge=badge, workers=workers, loss=loss, **values)

    async def render_fragment(self, template: str, **values: object) -> Response:
        """Render a fragment that a script puts into a page."""
        return await asyncio.to_thread(lambda: html(self.request, template, 200, **values))


async def _page_context(request: Request, app_state: CurrentAppState, principal: Person) -> AsyncIterator[PageContext]:
    """Limit how long a page waits for a source. A slow source's tools are left out, and the page says so."""
    with waiting_at_most(SOURCE_WAIT if request.method == "GET" else None):
        yield PageContext(request, app_state, principal)


CurrentPage = Annotated[PageContext, Depends(_page_context)]


def error_page(request: Request, refusal: HTTPException) -> Response:
    """Render an error. Someone who is not signed in is sent to the sign-in page, and from there back here."""
    if refusal.status_code == 401 and not request.headers.get("authorization", "").lower().startswith("bearer"):
        back = request.scope["raw_path"].decode("latin-1") + (f"?{query}" if (query := request.url.query) else "")
        return RedirectResponse("/sign-in" + (f"?{urlencode({'next': back})}" if back != "/" else ""), 303)
    response = html(request, "error", refusal.status_code, refusal=refusal)
    response.headers.update(refusal.headers or {})
    return response
