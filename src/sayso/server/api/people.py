"""Users and tokens."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field, StrictBool

from sayso.core.errors import Forbidden
from sayso.core.values import Tier
from sayso.server.accounts import Token, User, user_name
from sayso.server.api.basics import Admin, Anyone, Body, Person, TheSite, Version, api_router
from sayso.server.cookies import address_of, set_cookie
from sayso.server.gateway.marks import reset_mark, untrusted_mark
from sayso.server.idempotency import never_replay
from sayso.server.sessions import NotSignedIn
from sayso.server.site import Site
from sayso.store.versions import ABSENT, version_of, versions_of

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


def _require_agents(site: Site, *names: str | None) -> None:
    for name in filter(None, names):
        site.project.agents.require_known(name)


@router.get("/me")
async def whoami(visitor: Anyone) -> Identity:
    """Who the caller is."""
    return Identity(visitor.user, visitor.token)


@router.put("/me/password", status_code=204)
def change_password(site: TheSite, visitor: Person, body: PasswordChange, request: Request, response: Response) -> None:
    """Changes the caller's password, and ends their other sessions."""
    try:
        site.sessions.check_password(visitor.name, body.current, address_of(request))
    except NotSignedIn:
        raise Forbidden("The current password is wrong.") from None
    site.accounts.change_user(visitor.name, password=body.new, by=visitor.name)
    if visitor.token is None:
        set_cookie(request, response, site.sessions.sign_in(visitor.name, body.new, address_of(request)))


@router.delete("/me/session", status_code=204)
def sign_out(site: TheSite, visitor: Person, request: Request, response: Response) -> None:
    """Ends the browser's session."""
    site.sessions.sign_out(visitor.credentials.cookie)
    set_cookie(request, response, None)


@router.get("/users")
def list_users(site: TheSite, visitor: Admin) -> list[UserView]:
    """Every user."""
    versions = site.store.db.read(partial(versions_of, kind="user"))
    return [UserView(**vars(user), version=versions.get(user.name, ABSENT)) for user in site.accounts.users()]


@router.get("/users/{name}")
def get_user(site: TheSite, visitor: Admin, name: str) -> UserView:
    """One user."""
    version = site.store.db.read(partial(version_of, kind="user", names=[user_name(name)]))
    return UserView(**vars(site.accounts.user(name)), version=version)


@router.post("/users", status_code=201)
def add_user(site: TheSite, visitor: Admin, body: NewUser) -> UserView:
    """Adds a user."""
    _require_agents(site, *body.agents)
    site.accounts.add_user(User(**body.model_dump(exclude={"password"})), body.password, by=visitor.name)
    return get_user(site, visitor, body.name)


@router.patch("/users/{name}")
def change_user(site: TheSite, visitor: Admin, name: str, body: UserChange, version: Version) -> UserView:
    """Changes a user. The only admin stays one."""
    _require_agents(site, *body.agents or ())
    site.accounts.change_user(name, by=visitor.name, version=version, **body.model_dump())
    return get_user(site, visitor, name)


@router.delete("/users/{name}", status_code=204)
def remove_user(site: TheSite, visitor: Admin, name: str, version: Version) -> None:
    """Removes a user, with their sessions and tokens, and cancels their open runs."""
    site.accounts.remove_user(name, by=visitor.name, version=version)


@router.get("/tokens")
def list_tokens(site: TheSite, visitor: Admin) -> list[TokenView]:
    """Every token that has not been revoked."""
    return [TokenView(**vars(each), untrusted=untrusted_mark(site.store, each.id)) for each in site.accounts.tokens()]


@router.post("/tokens", status_code=201)
def create_token(site: TheSite, visitor: Admin, body: NewToken, request: Request) -> IssuedToken:
    """Makes a token."""
    if body.agent and body.agent not in site.project.agents:
        raise site.project.agents.not_found(body.agent)
    token, bearer = site.accounts.create_token(by=visitor.name, **body.model_dump())
    never_replay(request, f"The token {token.name!r} was made, and is never shown again. Revoke it and make another.")
    return IssuedToken(**vars(token), token=bearer)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(site: TheSite, visitor: Admin, token_id: str) -> None:
    """Ends a token at once, in every process."""
    site.accounts.revoke_token(token_id, by=visitor.name)


@router.delete("/tokens/{token_id}/mark", status_code=204)
def reset_token(site: TheSite, visitor: Admin, token_id: str) -> None:
    """Takes the untrusted mark off a gateway token."""
    reset_mark(site.store, site.accounts.token(token_id).id, visitor.name)
