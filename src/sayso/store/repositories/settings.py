"""The values of tools' settings, encrypted. Each is for everyone, an owner, an agent, or an owner's agent."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sayso.core.json import Json, dumps, loads
from sayso.store.backends.driver import Transaction
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import Key
from sayso.store.repositories import revisions


class SettingId(NamedTuple):
    source: str
    class_name: str
    """The `Settings.stored_name()` of the class that declares the key."""
    key: str
    owner: str | None = None
    agent: str | None = None

    @property
    def label(self) -> str:
        """What the worklog calls the setting. Its value is encrypted under this too, so it can never change."""
        return dumps(self)

    @property
    def columns(self) -> tuple[str, ...]:
        """The row's primary key, in which "" stands for None."""
        return tuple(part or "" for part in self)


@dataclass(frozen=True)
class StoredSetting:
    id: SettingId
    value: Json = field(repr=False)
    is_secret: bool
    revision: int


def _id_of(source: str, class_name: str, key: str, owner: str, agent: str) -> SettingId:
    return SettingId(source, class_name, key, owner or None, agent or None)


_PRIMARY_KEY = ("source", "class_name", "key", "owner", "agent")
_COLUMNS, _ONE = ", ".join(_PRIMARY_KEY), " AND ".join(f"{column} = ?" for column in _PRIMARY_KEY)
ENCRYPTED = EncryptedColumn("settings", _PRIMARY_KEY, lambda *row: f"setting {_id_of(*row).label}")


def _read(tx: Transaction, key: Key, condition: str, values: tuple[object, ...]) -> list[StoredSetting]:
    found = []
    rows = tx.execute(f"SELECT encrypted, revision, {_COLUMNS} FROM settings WHERE {condition}", values)
    for encrypted, revision, *row in rows.fetchall():
        content = loads(ENCRYPTED.decrypt(key, encrypted, *row))
        found.append(StoredSetting(_id_of(*row), content["value"], content["secret"], revision))
    return found


def get(tx: Transaction, key: Key, setting_id: SettingId) -> StoredSetting | None:
    return next(iter(_read(tx, key, _ONE, setting_id.columns)), None)


def for_caller(tx: Transaction, key: Key, source: str, owner: str | None, agent: str | None) -> list[StoredSetting]:
    """Returns a source's settings at every level that applies to this owner and agent."""
    return _read(tx, key, "source = ? AND owner IN ('', ?) AND agent IN ('', ?)", (source, owner or "", agent or ""))


def at_all_levels(tx: Transaction, key: Key, source: str, setting_key: str) -> list[StoredSetting]:
    return _read(tx, key, "source = ? AND key = ?", (source, setting_key))


def written_after(tx: Transaction, key: Key, revision: int) -> list[StoredSetting]:
    return _read(tx, key, "revision > ?", (revision,))


def ids(
    tx: Transaction, *, source: str | None = None, key: str | None = None, agent: str | None = None
) -> list[SettingId]:
    """Returns the ids of the stored settings that match each filter that is given. Nothing is decrypted."""
    given = {"source": source, "key": key, "agent": agent}
    filters = {column: value for column, value in given.items() if value is not None}
    condition = " AND ".join(f"{column} = ?" for column in filters) or "1 = 1"
    rows = tx.execute(f"SELECT {_COLUMNS} FROM settings WHERE {condition} ORDER BY {_COLUMNS}", [*filters.values()])
    return [_id_of(*row) for row in rows.fetchall()]


def ciphertext(tx: Transaction, setting_id: SettingId) -> str | None:
    """Returns the value as it is stored, which differs after every write. None if the setting is not set."""
    rows = tx.execute(f"SELECT encrypted FROM settings WHERE {_ONE}", setting_id.columns).fetchall()
    return rows[0][0] if rows else None


def exists(tx: Transaction, setting_id: SettingId) -> bool:
    return ciphertext(tx, setting_id) is not None


def put(tx: Transaction, key: Key, setting_id: SettingId, value: Json, *, is_secret: bool) -> None:
    encrypted = ENCRYPTED.encrypt(key, dumps({"value": value, "secret": is_secret}), *setting_id.columns)
    tx.execute(
        f"INSERT INTO settings ({_COLUMNS}, encrypted, revision) VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT ({_COLUMNS})"
        " DO UPDATE SET encrypted = excluded.encrypted, revision = excluded.revision",
        (*setting_id.columns, encrypted, revisions.advance_credentials(tx)),
    )


def delete(tx: Transaction, setting_id: SettingId) -> None:
    tx.execute(f"DELETE FROM settings WHERE {_ONE}", setting_id.columns)
    revisions.advance_credentials(tx)


def any_changed_since(tx: Transaction, time: int) -> bool:
    """True if the worklog shows a change to any setting or secret at or after this time."""
    query = (
        "SELECT data FROM runs JOIN events ON run = id WHERE kind = 'change' AND type = 'changed' AND events.at >= ?"
    )
    return any(loads(data).get("what") in ("setting", "secret") for (data,) in tx.execute(query, (time,)).fetchall())
