"""The session's cookie, and the address that an attempt to sign in counts against."""

from starlette.requests import Request
from starlette.responses import Response

from sayso.server.credentials import COOKIE
from sayso.services.sessions import SESSION_SECONDS


def address_of(request: Request) -> str:
    """Return the address that a request came from, as far as trusted proxies say."""
    return request.client.host if request.client else ""


def set_cookie(request: Request, response: Response, cookie: str | None) -> None:
    """Set the session's cookie, or with None remove it. It is `Secure` if the browser is known to use HTTPS."""
    secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    age = SESSION_SECONDS if cookie else 0
    response.set_cookie(COOKIE, cookie or "", max_age=age, httponly=True, samesite="lax", secure=secure)
