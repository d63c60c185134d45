"""Which calls wait for a person: pending calls, unknown outcomes, and uncertain writes that are not settled."""

from typing import NamedTuple

from sayso.core.json import loads
from sayso.core.values import Caller
from sayso.store.backends.driver import Transaction

_COLUMNS = "r.id, r.seq, r.erased, r.user_removed + r.agent_removed"
# The conditions that look needless repeat those of partial indexes, which the database uses only then.
_QUERY = f"""
    SELECT c.id, {_COLUMNS} FROM calls c CROSS JOIN runs r
    WHERE r.id = c.run AND c.status IN ('pending', 'unknown') AND c.status NOT IN ('ok', 'running')
    UNION ALL SELECT w.call, {_COLUMNS} FROM writes w CROSS JOIN calls c CROSS JOIN runs r
    WHERE c.id = w.call AND r.id = c.run AND w.status <> 'ok' AND w.status = 'uncertain'
"""
_STARTS = (
    "SELECT e.data FROM calls c CROSS JOIN runs r CROSS JOIN events e"
    " WHERE c.status NOT IN ('ok', 'running') AND c.status IN ('pending', 'queued') AND substr(c.tool, 1, ?) = ?"
    " AND r.id = c.run AND coalesce(r.user_id, '') = ? AND e.run = r.id AND e.seq = 1 AND e.data IS NOT NULL"
)


class WaitingRow(NamedTuple):
    """A waiting call, with what tells whether its run has changed."""

    call_id: str
    run_id: str
    run_seq: int
    erased: int
    removals: int
    """How many of the run's user and agent have been removed."""


def read_all(tx: Transaction) -> list[WaitingRow]:
    """Return every waiting call, in any order."""
    return [WaitingRow._make(row) for row in tx.execute(_QUERY).fetchall()]


def has_waiting_call(tx: Transaction, caller: Caller, source: str) -> bool:
    """True if the caller has a pending or queued call to this source. Callers with no user are told apart by token."""
    for (data,) in tx.execute(_STARTS, (len(source) + 1, f"{source}.", caller.user or "")).fetchall():
        other = loads(data).get("caller", {})
        if other.get("owner") == caller.owner and (caller.user or other.get("token") == caller.token):
            return True
    return False
