"""The credentials that an HTTP request came with, and the principal that they stand for."""

from dataclasses import dataclass, field

from starlette.requests import HTTPConnection, cookie_parser

from sayso.runtime import Runtime
from sayso.services import sessions
from sayso.services.passwords import digest
from sayso.services.principal import Principal

COOKIE = "sayso_session"

Headers = dict[bytes, bytes]


def bearer_in(headers: Headers) -> str | None:
    """Return the bearer token of the Authorization header. Other schemes are left to a proxy in front."""
    scheme, _, value = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    return value.strip() if scheme.lower() == "bearer" else None


@dataclass(frozen=True)
class Credentials:
    """A request's bearer token and session cookie. If there is a bearer token, even a wrong one, it alone counts."""

    bearer: str | None = field(default=None, repr=False)
    cookie: str = field(default="", repr=False)

    @classmethod
    def from_headers(cls, headers: Headers) -> "Credentials":
        return cls(bearer_in(headers), cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, ""))

    @property
    def csrf_token(self) -> str:
        """What a page must send back with a change. Another site can neither read it nor work it out."""
        return digest(f"csrf {self.cookie}")

    async def principal(self, runtime: Runtime) -> Principal | None:
        """Return the principal that the credentials stand for now, or None."""
        if self.bearer is not None:
            return await sessions.principal_for_bearer(runtime, self.bearer)
        return await sessions.principal_for_cookie(runtime, self.cookie) if self.cookie else None


def credentials_of(request: HTTPConnection) -> Credentials:
    """Return the credentials that a request came with."""
    return Credentials.from_headers(dict(request.scope["headers"]))


def principal_of(request: HTTPConnection) -> Principal | None:
    """Return the principal that the middleware found for a request, or None if nobody is signed in."""
    principal: Principal | None = request.scope.get("sayso.principal")
    return principal
