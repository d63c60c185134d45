"""Values that expire, shared by all processes. Each kind of value has a namespace, declared once as a constant:

    SESSIONS = Namespace("session", lambda fields: Session(**fields))

    SESSIONS.put(tx, name, Session(...), seconds=3600)
    SESSIONS.get(tx, name)

Values are stored as JSON. A namespace's name is stored too, so it cannot change without a migration.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from sayso.core.json import Json, dumps, loads
from sayso.core.values import now
from sayso.store.backends.driver import Transaction
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import Key

T = TypeVar("T")

ENCRYPTED = EncryptedColumn("cache", ("namespace", "name"), "{} {}".format)
SWEEP_BATCH = 2000
_LIVE = "FROM cache WHERE namespace = ? AND expires > ?"
_PUT = (
    "INSERT INTO cache (namespace, name, value, encrypted, expires) VALUES (?, ?, ?, ?, ?)"
    " ON CONFLICT (namespace, name) DO UPDATE"
    " SET value = excluded.value, encrypted = excluded.encrypted, expires = excluded.expires"
)


@dataclass(frozen=True)
class _BaseNamespace(Generic[T]):
    name: str
    decode: Callable[[Json], T]
    """Makes a value from its JSON."""

    def delete(self, tx: Transaction, name: str) -> None:
        tx.execute("DELETE FROM cache WHERE namespace = ? AND name = ?", (self.name, name))

    def clear(self, tx: Transaction, prefix: str = "") -> None:
        """Deletes all values, or those whose hexadecimal names start with `prefix`."""
        query = "DELETE FROM cache WHERE namespace = ? AND name >= ? AND name < ?"
        tx.execute(query, (self.name, prefix, prefix + "~"))

    def delete_expired(self, tx: Transaction) -> None:
        """Deletes the values that can no longer be read, without waiting for `sweep`."""
        tx.execute("DELETE FROM cache WHERE namespace = ? AND expires <= ?", (self.name, now()))


class Namespace(_BaseNamespace[T]):
    """Values of one type, stored in plain text."""

    def get(self, tx: Transaction, name: str) -> T | None:
        """Returns the value, or None if there is none or it has expired."""
        rows = tx.execute(f"SELECT value {_LIVE} AND name = ?", (self.name, now(), name)).fetchall()
        return self.decode(loads(rows[0][0])) if rows else None

    def put(self, tx: Transaction, name: str, value: T, seconds: float) -> None:
        """Stores a value for this many seconds, in place of any other by that name."""
        tx.execute(_PUT, (self.name, name, dumps(value), None, _expiry(seconds)))

    def add(self, tx: Transaction, name: str, value: T, seconds: float) -> bool:
        """Stores a value unless the name has one. Of several writers that race, exactly one gets True."""
        row = (self.name, name, dumps(value), None, _expiry(seconds))
        return bool(tx.execute(f"{_PUT} WHERE cache.expires <= ?", (*row, now())).rowcount)


class EncryptedNamespace(_BaseNamespace[T]):
    """Values of one type, encrypted with the store's key."""

    def get(self, tx: Transaction, key: Key, name: str) -> T | None:
        """Returns the value, or None if there is none or it has expired."""
        rows = tx.execute(f"SELECT encrypted {_LIVE} AND name = ?", (self.name, now(), name)).fetchall()
        return self._decrypt(key, rows[0][0], name) if rows else None

    def get_all(self, tx: Transaction, key: Key) -> dict[str, T]:
        """Returns the values that have not expired, by name."""
        rows = tx.execute(f"SELECT name, encrypted {_LIVE}", (self.name, now())).fetchall()
        return {name: self._decrypt(key, encrypted, name) for name, encrypted in rows}

    def put(self, tx: Transaction, key: Key, name: str, value: T, seconds: float) -> None:
        """Stores a value for this many seconds, in place of any other by that name."""
        encrypted = ENCRYPTED.encrypt(key, dumps(value), self.name, name)
        tx.execute(_PUT, (self.name, name, None, encrypted, _expiry(seconds)))

    def _decrypt(self, key: Key, encrypted: str, name: str) -> T:
        return self.decode(loads(ENCRYPTED.decrypt(key, encrypted, self.name, name)))


def sweep(tx: Transaction, at: int) -> bool:
    """Deletes a batch of the values that had expired by this time. Returns True if more may be left."""
    batch = f"SELECT namespace, name FROM cache WHERE expires <= ? LIMIT {SWEEP_BATCH}"
    query = f"DELETE FROM cache WHERE (namespace, name) IN ({batch}) AND expires <= ?"
    return tx.execute(query, (at, at)).rowcount == SWEEP_BATCH


def _expiry(seconds: float) -> int:
    return now() + round(seconds * 1000)
