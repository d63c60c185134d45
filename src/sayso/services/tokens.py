"""Managing the tokens that programs authenticate with. Only admins may.

A token's bearer is the secret text that a program sends. Only its digest is stored.
"""

import re
import secrets
from dataclasses import dataclass

from sayso.core.errors import ConfigError, Conflict, NotFound, nearest
from sayso.core.events import Changed
from sayso.core.values import moment, now, seconds
from sayso.project import Project
from sayso.runtime import Runtime
from sayso.services.names import label, user_name
from sayso.services.passwords import digest
from sayso.services.principal import Principal
from sayso.services.users import require_account
from sayso.store import Transaction
from sayso.store.repositories import conversations
from sayso.store.repositories import tokens as stored_tokens
from sayso.store.repositories.tokens import Token as Token

LONGEST_LIFE_SECONDS = 100 * 365 * 86400
_BEARER = re.compile(r"sayso_([0-9a-f]{16})_[A-Za-z0-9_-]{43}")


@dataclass(frozen=True, kw_only=True)
class TokenView(Token):
    """A token, without its bearer."""

    untrusted: str | None
    """What its gateway client read that makes its writes need approval."""


def listing(runtime: Runtime, principal: Principal) -> list[TokenView]:
    """Return every token that has not been revoked, in order of name. Those that have expired are among them."""
    principal.require_admin()

    def read(tx: Transaction) -> list[TokenView]:
        return [
            TokenView(**vars(token), untrusted=conversations.untrusted_of_token(tx, token.id))
            for token in stored_tokens.list_all(tx)
        ]

    return runtime.store.read(read)


def get(runtime: Runtime, principal: Principal, name_or_id: str) -> Token:
    """Return a token by its name or id."""
    principal.require_admin()
    known = {key: token for token in runtime.store.read(stored_tokens.list_all) for key in (token.name, token.id)}
    if name_or_id.strip() not in known:
        raise NotFound(f"There is no token {name_or_id!r}.{nearest(name_or_id, known)}")
    return known[name_or_id.strip()]


def create(
    project: Project,
    principal: Principal,
    name: str,
    *,
    agent: str | None = None,
    user: str | None = None,
    any_user: bool = False,
    metrics: bool = False,
    expires_in: float | str | None = None,
) -> tuple[Token, str]:
    """Return a new token, and its bearer for the only time. With a `user` and no `agent`, it acts as that user."""
    principal.require_admin()
    if agent and agent not in project.agents:
        raise project.agents.not_found(agent)
    if metrics == bool(agent or user) or (any_user and (user or not agent)):
        raise ConfigError(
            "A token is for an agent (and perhaps for one user, or for any), for a user, or for the metrics."
        )
    store, created_at, hex_id = project.runtime.store, now(), secrets.token_hex(8)
    expires_at = _expiry(created_at, expires_in)
    name = label("A token's name", name)
    if user:  # an agent's token names one of the application's users, who need not have an account
        user = label("A user's name", user) if agent else user_name(user)
    token = Token(
        id=f"token_{hex_id}",
        name=name,
        scope="agent" if agent else "user" if user else "metrics",
        agent=agent or None,
        user=user or None,
        any_user=any_user,
        created_at=moment(created_at),
        created_by=principal.name,
        expires_at=moment(expires_at) if expires_at else None,
    )
    bearer = f"sayso_{hex_id}_{secrets.token_urlsafe(32)}"
    grant = {"name": name, "scope": token.scope, "agent": agent, "user": user, "any_user": any_user}
    logged = {key: value for key, value in (grant | {"expires_at": expires_at}).items() if value}

    def write(tx: Transaction) -> None:
        if not stored_tokens.insert(tx, token, digest(bearer)):
            raise Conflict(f"There is a token named {name!r} already. Revoke it, or choose another name.")
        if user and not agent:
            require_account(tx, user)
        store.log(tx, [Changed(what="token", name=token.id, by=principal.name, value=logged)])

    store.write(write)
    return token, bearer


def _expiry(created_at: int, expires_in: float | str | None) -> int | None:
    if expires_in is None:
        return None
    if (life := seconds(expires_in)) > LONGEST_LIFE_SECONDS:
        raise ConfigError("A token cannot expire that late. Leave the expiry out for one that never does.")
    return created_at + round(life * 1000)


def revoke(runtime: Runtime, principal: Principal, name_or_id: str) -> Token:
    """End a token at once, in every process."""
    token = get(runtime, principal, name_or_id)

    def write(tx: Transaction) -> None:
        if stored_tokens.delete(tx, token.id):
            runtime.store.log(tx, [Changed(what="token", name=token.id, by=principal.name, removed=True)])

    runtime.store.write(write)
    return token


def reset_taint(runtime: Runtime, principal: Principal, token_id: str) -> None:
    """Start the gateway conversations of a token, or of an agent's stdio clients, afresh. That ends their taint."""
    principal.require_admin()

    def write(tx: Transaction) -> None:
        untrusted = conversations.untrusted_of_token(tx, token_id)
        conversations.restart_gateway(tx, token_id)
        runtime.store.log(tx, [Changed(what="mark", name=token_id, by=principal.name, value=untrusted, removed=True)])

    runtime.store.write(write)


def read_by_bearer(tx: Transaction, bearer: str) -> Token | None:
    """Return the token that a bearer stands for, unless it was revoked or has expired. For other services."""
    found = _BEARER.fullmatch(bearer)
    return stored_tokens.authenticate(tx, f"token_{found[1]}", digest(bearer)) if found else None
