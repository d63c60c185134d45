"""Signing in, and making the first admin. These are plain forms; the door has checked their origin."""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import Form, Request, Response
from fastapi.responses import RedirectResponse

from sayso.core.errors import ConfigError, Conflict
from sayso.server.api.basics import CurrentAppState
from sayso.server.cookies import address_of, set_cookie
from sayso.server.refusals import refusal_for
from sayso.server.sessions import NotSignedIn, Throttled
from sayso.server.ui.rendering import html, page_router

router = page_router()
Typed = Annotated[str, Form()]


def local_address(wanted: str) -> str:
    """Where to go after signing in: a page of this server, whatever the link said."""
    return wanted if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", wanted) else "/"


def _enter(request: Request, open_session: Callable[[], str], then: str, template: str, **values: object) -> Response:
    try:
        cookie = open_session()
    except (NotSignedIn, Throttled, ConfigError, Conflict) as error:
        refusal = refusal_for(error)
        response = html(request, template, refusal.status_code, problem=refusal.detail, **values)
        response.headers.update(refusal.headers or {})
        return response
    response = RedirectResponse(local_address(then), 303)
    set_cookie(request, response, cookie)
    return response


@router.get("/sign-in")
def sign_in_page(request: Request, app_state: CurrentAppState, next: str = "/") -> Response:
    return html(request, "sign_in", problem=None, name="", next=next, has_admin=app_state.sessions.has_admin())


@router.post("/sign-in")
def sign_in(
    request: Request, app_state: CurrentAppState, name: Typed = "", password: Typed = "", next: Typed = "/"
) -> Response:
    values = {"name": name[:200], "next": next, "has_admin": app_state.sessions.has_admin()}
    return _enter(
        request, lambda: app_state.sessions.sign_in(name, password, address_of(request)), next, "sign_in", **values
    )


@router.get("/setup")
def setup_page(request: Request, app_state: CurrentAppState, code: str = "") -> Response:
    app_state.sessions.require_code(code)
    return html(request, "setup", problem=None, name="", code=code)


@router.post("/setup")
def setup(
    request: Request, app_state: CurrentAppState, code: Typed = "", name: Typed = "", password: Typed = ""
) -> Response:
    values = {"name": name[:200], "code": code}
    return _enter(request, lambda: app_state.sessions.create_first_admin(code, name, password), "/", "setup", **values)
