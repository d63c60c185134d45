"""Signing in, and making the first admin. These are plain forms; SecurityMiddleware has checked their origin."""

import re
from collections.abc import Callable
from typing import Annotated

from fastapi import Form, Request, Response
from fastapi.responses import RedirectResponse

from sayso.core.errors import ConfigError, Conflict
from sayso.server.api.basics import CurrentAppState
from sayso.server.cookies import address_of, set_cookie
from sayso.server.refusals import refusal_for
from sayso.server.ui.rendering import html, page_router
from sayso.services import sessions
from sayso.services.sessions import NotSignedIn, TooManyAttempts

router = page_router()
Typed = Annotated[str, Form()]


def local_address(wanted: str) -> str:
    """Return where to go after signing in. It is always a page of this server, whatever the link said."""
    return wanted if re.fullmatch(r"/(?![/\\])[!-~]{0,2000}", wanted) else "/"


def _enter(request: Request, open_session: Callable[[], str], then: str, template: str, **values: object) -> Response:
    try:
        cookie = open_session()
    except (NotSignedIn, TooManyAttempts, ConfigError, Conflict) as error:
        refusal = refusal_for(error)
        response = html(request, template, refusal.status_code, problem=refusal.detail, **values)
        response.headers.update(refusal.headers or {})
        return response
    response = RedirectResponse(local_address(then), 303)
    set_cookie(request, response, cookie)
    return response


@router.get("/sign-in")
def sign_in_page(request: Request, app_state: CurrentAppState, next: str = "/") -> Response:
    return html(request, "sign_in", problem=None, name="", next=next, has_admin=sessions.has_admin(app_state.runtime))


@router.post("/sign-in")
def sign_in(
    request: Request, app_state: CurrentAppState, name: Typed = "", password: Typed = "", next: Typed = "/"
) -> Response:
    values = {"name": name[:200], "next": next, "has_admin": sessions.has_admin(app_state.runtime)}
    return _enter(
        request,
        lambda: sessions.sign_in(app_state.runtime, name, password, address_of(request)),
        next,
        "sign_in",
        **values,
    )


@router.get("/setup")
def setup_page(request: Request, app_state: CurrentAppState, code: str = "") -> Response:
    sessions.require_setup_code(app_state.runtime, code)
    return html(request, "setup", problem=None, name="", code=code)


@router.post("/setup")
def setup(
    request: Request, app_state: CurrentAppState, code: Typed = "", name: Typed = "", password: Typed = ""
) -> Response:
    values = {"name": name[:200], "code": code}
    return _enter(
        request, lambda: sessions.create_first_admin(app_state.runtime, code, name, password), "/", "setup", **values
    )
