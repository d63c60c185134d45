"""The users who sign in."""

from dataclasses import dataclass, field
from typing import Any

from sayso.core.json import JsonObject, dumps, fingerprint, loads
from sayso.core.values import Tier
from sayso.store.backends.driver import Transaction

_COLUMNS = "name, tier, admin, agents, password_hash"


@dataclass(frozen=True, kw_only=True)
class User:
    """Someone who signs in."""

    name: str
    tier: Tier = Tier.READER
    admin: bool = False
    agents: tuple[str, ...] = ()
    """The agents that they may chat with, and whose calls they may try and decide. An admin has all."""

    def rights(self) -> JsonObject:
        """Returns what the worklog says of the user when they are added or changed."""
        return {"tier": Tier(self.tier).value, "admin": self.admin, "agents": sorted(set(self.agents))}


@dataclass(frozen=True)
class Account:
    """A user with the hash of their password. `User` is the part that may be shown."""

    user: User
    password_hash: str = field(repr=False)

    @property
    def version(self) -> str:
        """A text that changes whenever the account does."""
        return fingerprint(_row(self))[:16]


def get(tx: Transaction, name: str) -> Account | None:
    rows = tx.execute(f"SELECT {_COLUMNS} FROM users WHERE name = ?", (name,)).fetchall()
    return _account(rows[0]) if rows else None


def list_all(tx: Transaction) -> list[Account]:
    """Returns every account, ordered by name."""
    return [_account(row) for row in tx.execute(f"SELECT {_COLUMNS} FROM users ORDER BY name").fetchall()]


def has_admin(tx: Transaction, other_than: str = "") -> bool:
    return bool(tx.execute("SELECT 1 FROM users WHERE admin = 1 AND name <> ? LIMIT 1", (other_than,)).fetchall())


def insert(tx: Transaction, account: Account) -> bool:
    """Adds an account. Returns False, and changes nothing, if the name is taken."""
    query = f"INSERT INTO users ({_COLUMNS}) VALUES (?, ?, ?, ?, ?) ON CONFLICT (name) DO NOTHING"
    return bool(tx.execute(query, _row(account)).rowcount)


def update(tx: Transaction, account: Account) -> None:
    name, *values = _row(account)
    tx.execute("UPDATE users SET tier = ?, admin = ?, agents = ?, password_hash = ? WHERE name = ?", (*values, name))


def delete(tx: Transaction, name: str) -> bool:
    """Deletes an account. Returns False if there was none."""
    return bool(tx.execute("DELETE FROM users WHERE name = ?", (name,)).rowcount)


def _row(account: Account) -> tuple[Any, ...]:
    user = account.user
    return user.name, Tier(user.tier).value, int(user.admin), dumps(sorted(set(user.agents))), account.password_hash


def _account(row: tuple[Any, ...]) -> Account:
    name, tier, admin, agents, password_hash = row
    return Account(User(name=name, tier=Tier(tier), admin=bool(admin), agents=tuple(loads(agents))), password_hash)
