"""The runs that each A2A client has started, so that it can list them. Clients and contexts are stored as hashes."""

from collections.abc import Collection

from sayso.core.json import fingerprint
from sayso.core.state import FROM_OUTSIDE
from sayso.store.audit.entries import is_time
from sayso.store.backends.driver import Transaction


def add(tx: Transaction, token_id: str, agent: str, context_id: str, run: str) -> None:
    query = "INSERT INTO a2a_tasks (run, client, context) VALUES (?, ?, ?) ON CONFLICT (run) DO NOTHING"
    tx.execute(query, (run, fingerprint(token_id, agent), fingerprint(context_id)))


def last_updates(tx: Transaction, token_id: str, agent: str, context_id: str = "") -> list[tuple[int, str]]:
    """Returns the `RunState.last_at` and id of each of a client's runs, or of those in one context, unordered."""
    kinds = [event.kind for event in FROM_OUTSIDE]
    query = (
        f"SELECT (SELECT at FROM events e WHERE e.run = t.run AND e.type NOT IN ({', '.join('?' * len(kinds))})"
        " ORDER BY e.seq DESC LIMIT 1), t.run FROM a2a_tasks t WHERE t.client = ?"
    )
    values = [*kinds, fingerprint(token_id, agent)]
    if context_id:
        query, values = f"{query} AND t.context = ?", [*values, fingerprint(context_id)]
    return [(at if is_time(at) else 0, run) for at, run in tx.execute(query, values).fetchall()]


def delete(tx: Transaction, runs: Collection[str]) -> None:
    tx.executemany("DELETE FROM a2a_tasks WHERE run = ?", [(run,) for run in runs])
