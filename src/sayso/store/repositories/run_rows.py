"""Small questions about runs, answered without reading their events whole."""

from collections.abc import Sequence

from sayso.core.status import RunStatus
from sayso.store.audit.entries import COLUMNS, Entry
from sayso.store.backends.driver import Transaction


def exists(tx: Transaction, run_id: str) -> bool:
    """Return whether the store lists a run with this id."""
    return bool(tx.execute("SELECT 1 FROM runs WHERE id = ?", (run_id,)).fetchall())


def first_entry(tx: Transaction, run_id: str) -> Entry | None:
    """Return a run's first event, which says whose run it is. None if the run does not exist, or has lost it."""
    rows = tx.execute(f"SELECT {COLUMNS} FROM events WHERE run = ? AND seq = 1", (run_id,)).fetchall()
    return Entry._make(rows[0]) if rows else None


def status_and_seq(tx: Transaction, run_id: str) -> tuple[RunStatus, int]:
    """Return an existing run's status, and the number of its last event."""
    status, seq = tx.execute("SELECT status, seq FROM runs WHERE id = ?", (run_id,)).fetchall()[0]
    return RunStatus(status), seq


def last_seqs(tx: Transaction, run_ids: Sequence[str]) -> dict[str, int]:
    """Return the number of the last event of each of these runs that exists."""
    query = f"SELECT id, seq FROM runs WHERE id IN ({', '.join('?' * len(run_ids))})"
    return dict(tx.execute(query, run_ids).fetchall()) if run_ids else {}
