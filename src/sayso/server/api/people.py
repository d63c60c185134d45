"""Users and tokens."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field, StrictBool

from sayso.core.errors import Forbidden
from sayso.core.values import Tier
from sayso.server.api.basics import Admin, Anyone, Body, CurrentAppState, Person, Version, api_router
from sayso.server.app_state import AppState
from sayso.server.cookies import address_of, set_cookie
from sayso.server.credentials import credentials_of
from sayso.server.gateway.taint import reset_mark, untrusted_mark
from sayso.server.idempotency import never_replay
from sayso.server.sessions import NotSignedIn
from sayso.store.repositories import users
from sayso.store.repositories.tokens import Token
from sayso.store.repositories.users import User

router = api_router("access")


class NewUser(Body):
    name: str
    password: str
    tier: Tier = Tier.READER
    admin: StrictBool = False
    agents: tuple[str, ...] = ()


class UserChange(Body):
    """What is left out stays as it is."""

    password: str | None = None
    tier: Tier | None = None
    admin: StrictBool | None = None
    agents: tuple[str, ...] | None = None


class PasswordChange(Body):
    current: str
    new: str


class NewToken(Body):
    """For an `agent` (perhaps with one `user`, or `any_user`), for a `user`, or for the `metrics`."""

    name: str
    agent: str | None = None
    user: str | None = None
    any_user: StrictBool = False
    metrics: StrictBool = False
    expires_in: Annotated[str, Field(max_length=30)] | None = None
    """Such as `90d`."""


@dataclass(frozen=True, kw_only=True)
class UserView(User):
    """A user. Send `version` as `If-Match` with a change."""

    version: str


@dataclass(frozen=True)
class Identity:
    user: User | None
    token: Token | None


@dataclass(frozen=True, kw_only=True)
class TokenView(Token):
    """A token, without its bearer."""

    untrusted: str | None
    """What its gateway client read that makes its writes need approval."""


@dataclass(frozen=True, kw_only=True)
class IssuedToken(Token):
    """A new token. Its bearer is in `token`, and is never shown again."""

    token: str


def _require_agents(app_state: AppState, *names: str | None) -> None:
    for name in filter(None, names):
        app_state.project.agents.require_known(name)


@router.get("/me")
async def whoami(principal: Anyone) -> Identity:
    """Who the caller is."""
    return Identity(principal.user, principal.token)


@router.put("/me/password", status_code=204)
def change_password(
    app_state: CurrentAppState, principal: Person, body: PasswordChange, request: Request, response: Response
) -> None:
    """Changes the caller's password, and ends their other sessions."""
    try:
        app_state.sessions.check_password(principal.name, body.current, address_of(request))
    except NotSignedIn:
        raise Forbidden("The current password is wrong.") from None
    app_state.accounts.change_user(principal.name, password=body.new, by=principal.name)
    if principal.token is None:
        set_cookie(request, response, app_state.sessions.sign_in(principal.name, body.new, address_of(request)))


@router.delete("/me/session", status_code=204)
def sign_out(app_state: CurrentAppState, principal: Person, request: Request, response: Response) -> None:
    """Ends the browser's session."""
    app_state.sessions.sign_out(credentials_of(request).cookie)
    set_cookie(request, response, None)


@router.get("/users")
def list_users(app_state: CurrentAppState, principal: Admin) -> list[UserView]:
    """Every user."""
    return [UserView(**vars(each.user), version=each.version) for each in app_state.store.read(users.list_all)]


@router.get("/users/{name}")
def get_user(app_state: CurrentAppState, principal: Admin, name: str) -> UserView:
    """One user."""
    account = app_state.accounts.account(name)
    return UserView(**vars(account.user), version=account.version)


@router.post("/users", status_code=201)
def add_user(app_state: CurrentAppState, principal: Admin, body: NewUser) -> UserView:
    """Adds a user."""
    _require_agents(app_state, *body.agents)
    app_state.accounts.add_user(User(**body.model_dump(exclude={"password"})), body.password, by=principal.name)
    return get_user(app_state, principal, body.name)


@router.patch("/users/{name}")
def change_user(
    app_state: CurrentAppState, principal: Admin, name: str, body: UserChange, version: Version
) -> UserView:
    """Changes a user. The only admin stays one."""
    _require_agents(app_state, *body.agents or ())
    app_state.accounts.change_user(name, by=principal.name, version=version, **body.model_dump())
    return get_user(app_state, principal, name)


@router.delete("/users/{name}", status_code=204)
def remove_user(app_state: CurrentAppState, principal: Admin, name: str, version: Version) -> None:
    """Removes a user, with their sessions and tokens, and cancels their open runs."""
    app_state.accounts.remove_user(name, by=principal.name, version=version)


@router.get("/tokens")
def list_tokens(app_state: CurrentAppState, principal: Admin) -> list[TokenView]:
    """Every token that has not been revoked."""
    return [
        TokenView(**vars(each), untrusted=untrusted_mark(app_state.store, each.id))
        for each in app_state.accounts.tokens()
    ]


@router.post("/tokens", status_code=201)
def create_token(app_state: CurrentAppState, principal: Admin, body: NewToken, request: Request) -> IssuedToken:
    """Makes a token."""
    if body.agent and body.agent not in app_state.project.agents:
        raise app_state.project.agents.not_found(body.agent)
    token, bearer = app_state.accounts.create_token(by=principal.name, **body.model_dump())
    never_replay(request, f"The token {token.name!r} was made, and is never shown again. Revoke it and make another.")
    return IssuedToken(**vars(token), token=bearer)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(app_state: CurrentAppState, principal: Admin, token_id: str) -> None:
    """Ends a token at once, in every process."""
    app_state.accounts.revoke_token(token_id, by=principal.name)


@router.delete("/tokens/{token_id}/mark", status_code=204)
def reset_token(app_state: CurrentAppState, principal: Admin, token_id: str) -> None:
    """Takes the untrusted mark off a gateway token."""
    reset_mark(app_state.store, app_state.accounts.token(token_id).id, principal.name)
