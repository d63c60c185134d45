"""The rules that the command line and the admin UI have stored."""

from dataclasses import dataclass

from sayso.core.json import JsonObject, dumps, loads
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import revisions


@dataclass(frozen=True)
class StoredRule:
    id: str
    definition: JsonObject
    """The keys that `Rule` takes."""


def read_all(tx: Transaction) -> list[StoredRule]:
    rows = tx.execute("SELECT id, definition FROM rules ORDER BY id").fetchall()
    return [StoredRule(rule_id, loads(definition)) for rule_id, definition in rows]


def put(tx: Transaction, rule: StoredRule) -> None:
    query = "INSERT INTO rules VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET definition = excluded.definition"
    tx.execute(query, (rule.id, dumps(rule.definition)))
    revisions.advance_policy(tx)


def delete(tx: Transaction, rule_id: str) -> None:
    tx.execute("DELETE FROM rules WHERE id = ?", (rule_id,))
    revisions.advance_policy(tx)
