"""Users and tokens."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Request, Response
from pydantic import Field, StrictBool

from sayso.core.values import Tier
from sayso.server.api.basics import Admin, Anyone, Body, CurrentProject, Person, Version, api_router
from sayso.server.cookies import address_of, set_cookie
from sayso.server.credentials import credentials_of
from sayso.server.idempotency import never_replay
from sayso.services import sessions, tokens, users
from sayso.services.tokens import Token, TokenView
from sayso.services.users import User, UserDetails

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

    @classmethod
    def of(cls, details: UserDetails) -> "UserView":
        return cls(**vars(details.user), version=details.version)


@dataclass(frozen=True)
class Identity:
    user: User | None
    token: Token | None


@dataclass(frozen=True, kw_only=True)
class IssuedToken(Token):
    """A new token. Its bearer is in `token`, and is never shown again."""

    token: str


@router.get("/me")
async def whoami(principal: Anyone) -> Identity:
    """Says who the caller is."""
    return Identity(principal.user, principal.token)


@router.put("/me/password", status_code=204)
def change_password(
    project: CurrentProject, principal: Person, body: PasswordChange, request: Request, response: Response
) -> None:
    """Changes the caller's password, and ends their other sessions."""
    if cookie := sessions.change_password(project.runtime, principal, body.current, body.new, address_of(request)):
        set_cookie(request, response, cookie)


@router.delete("/me/session", status_code=204)
def sign_out(project: CurrentProject, principal: Person, request: Request, response: Response) -> None:
    """Ends the browser's session."""
    sessions.sign_out(project.runtime, credentials_of(request).cookie)
    set_cookie(request, response, None)


@router.get("/users")
def list_users(project: CurrentProject, principal: Admin) -> list[UserView]:
    """Lists every user."""
    return [UserView.of(each) for each in users.listing(project.runtime, principal)]


@router.get("/users/{name}")
def get_user(project: CurrentProject, principal: Admin, name: str) -> UserView:
    """Returns one user."""
    return UserView.of(users.get(project.runtime, principal, name))


@router.post("/users", status_code=201)
def add_user(project: CurrentProject, principal: Admin, body: NewUser) -> UserView:
    """Adds a user."""
    return UserView.of(users.add(project, principal, User(**body.model_dump(exclude={"password"})), body.password))


@router.patch("/users/{name}")
def change_user(project: CurrentProject, principal: Admin, name: str, body: UserChange, version: Version) -> UserView:
    """Changes a user. The only admin stays an admin."""
    return UserView.of(users.change(project, principal, name, version=version, **body.model_dump()))


@router.delete("/users/{name}", status_code=204)
def remove_user(project: CurrentProject, principal: Admin, name: str, version: Version) -> None:
    """Removes a user, with their sessions and tokens, and cancels their open runs."""
    users.remove(project.runtime, principal, name, version=version)


@router.get("/tokens")
def list_tokens(project: CurrentProject, principal: Admin) -> list[TokenView]:
    """Lists every token that has not been revoked."""
    return tokens.listing(project.runtime, principal)


@router.post("/tokens", status_code=201)
def create_token(project: CurrentProject, principal: Admin, body: NewToken, request: Request) -> IssuedToken:
    """Makes a token."""
    token, bearer = tokens.create(project, principal, **body.model_dump())
    never_replay(request, f"The token {token.name!r} was made, and is never shown again. Revoke it and make another.")
    return IssuedToken(**vars(token), token=bearer)


@router.delete("/tokens/{token_id}", status_code=204)
def revoke_token(project: CurrentProject, principal: Admin, token_id: str) -> None:
    """Ends a token at once, in every process."""
    tokens.revoke(project.runtime, principal, token_id)


@router.delete("/tokens/{token_id}/mark", status_code=204)
def reset_token(project: CurrentProject, principal: Admin, token_id: str) -> None:
    """Ends the taint of a gateway token whose client has read untrusted content."""
    tokens.reset_taint(project.runtime, principal, tokens.get(project.runtime, principal, token_id).id)
