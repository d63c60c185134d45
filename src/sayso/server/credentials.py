"""The credentials that an HTTP request came with, and the principal that they stand for."""

from dataclasses import dataclass, field

from starlette.requests import HTTPConnection, cookie_parser

from sayso.server.app_state import AppState
from sayso.services.principal import Principal
from sayso.store import Transaction
from sayso.store.repositories import users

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

    async def principal(self, app_state: AppState) -> Principal | None:
        """Return the principal that the credentials stand for now, or None."""
        if self.bearer is None and not self.cookie:
            return None
        return await app_state.store.aread(lambda tx: self._read(app_state, tx))

    def _read(self, app_state: AppState, tx: Transaction) -> Principal | None:
        if self.bearer is None:
            user = app_state.sessions.read_user(tx, self.cookie)
            return Principal(app_state.store, user) if user else None
        token = app_state.accounts.read_token(tx, self.bearer)
        if token is None or token.scope != "user":
            return Principal(app_state.store, token=token) if token else None
        account = users.get(tx, token.user or "")
        return Principal(app_state.store, account.user, token) if account else None


def credentials_of(request: HTTPConnection) -> Credentials:
    """Return the credentials that a request came with."""
    return Credentials.from_headers(dict(request.scope["headers"]))


def principal_of(request: HTTPConnection) -> Principal | None:
    """Return the principal that the middleware found for a request, or None if nobody is signed in."""
    principal: Principal | None = request.scope.get("sayso.principal")
    return principal
