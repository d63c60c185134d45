"""Facts about the store itself, each a text under a name: its id, its format, its key's fingerprint."""

from sayso.store.backends.driver import Transaction


def read(tx: Transaction, name: str) -> str:
    """Returns the fact, or "" if there is none by that name."""
    rows = tx.execute("SELECT value FROM meta WHERE name = ?", (name,)).fetchall()
    return str(rows[0][0]) if rows else ""


def write(tx: Transaction, name: str, value: str) -> None:
    tx.execute("INSERT INTO meta VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value", (name, value))


def delete_if(tx: Transaction, name: str, value: str) -> None:
    """Deletes the fact, unless someone has changed it from `value`."""
    tx.execute("DELETE FROM meta WHERE name = ? AND value = ?", (name, value))
