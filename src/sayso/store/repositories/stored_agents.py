"""The agents that were made in the admin UI or over the API. They are encrypted, since they may hold a model's key."""

from dataclasses import dataclass, field

from sayso.core.json import JsonObject, dumps, loads
from sayso.store.backends.driver import Transaction
from sayso.store.encryption import EncryptedColumn
from sayso.store.keys import Key
from sayso.store.repositories import revisions

ENCRYPTED = EncryptedColumn("stored_agents", ("name",), lambda name: f"agent {name}")


@dataclass(frozen=True)
class StoredAgent:
    name: str
    table: JsonObject = field(repr=False)
    """The keys that `[agents.NAME]` takes in `sayso.toml`."""


def read_all(tx: Transaction, key: Key) -> list[StoredAgent]:
    rows = tx.execute("SELECT name, encrypted FROM stored_agents ORDER BY name").fetchall()
    return [StoredAgent(name, loads(ENCRYPTED.decrypt(key, encrypted, name))) for name, encrypted in rows]


def exists(tx: Transaction, name: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM stored_agents WHERE name = ?", (name,)).fetchall())


def put(tx: Transaction, key: Key, agent: StoredAgent) -> None:
    query = "INSERT INTO stored_agents VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET encrypted = excluded.encrypted"
    tx.execute(query, (agent.name, ENCRYPTED.encrypt(key, dumps(agent.table), agent.name)))
    revisions.advance_policy(tx)


def delete(tx: Transaction, name: str) -> None:
    tx.execute("DELETE FROM stored_agents WHERE name = ?", (name,))
    revisions.advance_policy(tx)
