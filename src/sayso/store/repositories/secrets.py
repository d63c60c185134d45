"""Named secrets, encrypted. Each is shared, or an owner's, or a user's."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sayso.core.json import dumps, loads
from sayso.store.backends.driver import Transaction
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import Key
from sayso.store.repositories import revisions


class SecretId(NamedTuple):
    """With neither an owner nor a user, the secret is shared."""

    name: str
    owner: str | None = None
    user: str | None = None

    @property
    def label(self) -> str:
        """What the worklog calls the secret. Its value is encrypted under this too, so it can never change."""
        return dumps(self) if self.owner or self.user else self.name

    @property
    def columns(self) -> tuple[str, str, str]:
        """The row's primary key, in which "" stands for None."""
        return self.name, self.owner or "", self.user or ""


@dataclass(frozen=True)
class StoredSecret:
    id: SecretId
    value: str = field(repr=False)
    revision: int


def _id_of(name: str, owner: str, user: str) -> SecretId:
    return SecretId(name, owner or None, user or None)


ENCRYPTED = EncryptedColumn("secrets", ("name", "owner", "user_id"), lambda *row: f"secret {_id_of(*row).label}")
_ONE = "name = ? AND owner = ? AND user_id = ?"


def _read(tx: Transaction, key: Key, condition: str, values: tuple[object, ...]) -> list[StoredSecret]:
    rows = tx.execute(f"SELECT encrypted, revision, name, owner, user_id FROM secrets WHERE {condition}", values)
    return [
        StoredSecret(_id_of(*row), loads(ENCRYPTED.decrypt(key, encrypted, *row)), revision)
        for encrypted, revision, *row in rows.fetchall()
    ]


def get(tx: Transaction, key: Key, secret_id: SecretId) -> StoredSecret | None:
    return next(iter(_read(tx, key, _ONE, secret_id.columns)), None)


def written_after(tx: Transaction, key: Key, revision: int) -> list[StoredSecret]:
    return _read(tx, key, "revision > ?", (revision,))


def exists(tx: Transaction, secret_id: SecretId) -> bool:
    return bool(tx.execute(f"SELECT 1 FROM secrets WHERE {_ONE}", secret_id.columns).fetchall())


def shared_names(tx: Transaction) -> list[str]:
    rows = tx.execute("SELECT name FROM secrets WHERE owner = '' AND user_id = '' ORDER BY name").fetchall()
    return [name for (name,) in rows]


def put(tx: Transaction, key: Key, secret_id: SecretId, value: str) -> None:
    encrypted = ENCRYPTED.encrypt(key, dumps(value), *secret_id.columns)
    tx.execute(
        "INSERT INTO secrets VALUES (?, ?, ?, ?, ?) ON CONFLICT (name, owner, user_id)"
        " DO UPDATE SET encrypted = excluded.encrypted, revision = excluded.revision",
        (*secret_id.columns, encrypted, revisions.advance_credentials(tx)),
    )


def delete(tx: Transaction, secret_id: SecretId) -> None:
    tx.execute(f"DELETE FROM secrets WHERE {_ONE}", secret_id.columns)
    revisions.advance_credentials(tx)
