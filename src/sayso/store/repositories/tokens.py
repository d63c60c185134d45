"""The tokens that programs authenticate with. Of a token's bearer, only a digest is stored."""

import hmac
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

from sayso.core.values import moment, now
from sayso.store.backends.driver import Transaction

_COLUMNS = "id, name, scope, agent, user_id, any_user, created_at, created_by, expires_at"
_LIVE = "id = ? AND (expires_at IS NULL OR expires_at > ?)"


@dataclass(frozen=True, kw_only=True)
class Token:
    """What a program's bearer token stands for. The bearer itself is stored only as a hash."""

    id: str
    name: str
    scope: Literal["agent", "user", "metrics"]
    """Work through one agent, act as one user, or read the metrics."""
    agent: str | None = None
    user: str | None = None
    any_user: bool = False
    """An agent's token that says, for each run, which user it is for."""
    created_at: datetime
    created_by: str
    expires_at: datetime | None = None


def authenticate(tx: Transaction, token_id: str, digest: str) -> Token | None:
    """Returns the token if it has not expired and its bearer has this digest."""
    for stored, *row in tx.execute(
        f"SELECT digest, {_COLUMNS} FROM tokens WHERE {_LIVE}", (token_id, now())
    ).fetchall():
        if hmac.compare_digest(stored, digest):
            return _token(*row)
    return None


def is_live(tx: Transaction, token_id: str) -> bool:
    """True if the token has neither been revoked nor expired."""
    return bool(tx.execute(f"SELECT 1 FROM tokens WHERE {_LIVE}", (token_id, now())).fetchall())


def list_all(tx: Transaction) -> list[Token]:
    """Returns every token, ordered by name. Those that have expired are among them."""
    return [_token(*row) for row in tx.execute(f"SELECT {_COLUMNS} FROM tokens ORDER BY name").fetchall()]


def of_agent(tx: Transaction, agent: str) -> list[Token]:
    rows = tx.execute(f"SELECT {_COLUMNS} FROM tokens WHERE agent = ? ORDER BY id", (agent,))
    return [_token(*row) for row in rows.fetchall()]


def insert(tx: Transaction, token: Token, digest: str) -> bool:
    """Adds a token. Returns False, and changes nothing, if its name is another token's name or id."""
    if tx.execute("SELECT 1 FROM tokens WHERE id = ?", (token.name,)).fetchall():
        return False
    expires_at = token.expires_at and _milliseconds(token.expires_at)
    grant = (token.scope, token.agent, token.user, int(token.any_user))
    row = (token.id, token.name, *grant, _milliseconds(token.created_at), token.created_by, expires_at, digest)
    query = f"INSERT INTO tokens ({_COLUMNS}, digest) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
    return bool(tx.execute(query, row).rowcount)


def delete(tx: Transaction, token_id: str) -> bool:
    """Deletes a token. Returns False if there was none."""
    return bool(tx.execute("DELETE FROM tokens WHERE id = ?", (token_id,)).rowcount)


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def _token(*row: Any) -> Token:
    token_id, name, scope, agent, user, any_user, created_at, created_by, expires_at = row
    return Token(
        id=token_id,
        name=name,
        scope=scope,
        agent=agent,
        user=user,
        any_user=bool(any_user),
        created_at=moment(created_at),
        created_by=created_by,
        expires_at=None if expires_at is None else moment(expires_at),
    )
