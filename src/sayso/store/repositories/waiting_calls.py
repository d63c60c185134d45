"""Which calls wait for a person: pending calls, unknown outcomes, and uncertain writes that are not settled."""

from typing import NamedTuple

from sayso.store.backends.driver import Transaction

_COLUMNS = "r.id, r.seq, r.erased, r.user_removed + r.agent_removed"
# The conditions that look needless repeat those of partial indexes, which the database uses only then.
_QUERY = f"""
    SELECT c.id, {_COLUMNS} FROM calls c CROSS JOIN runs r
    WHERE r.id = c.run AND c.status IN ('pending', 'unknown') AND c.status NOT IN ('ok', 'running')
    UNION ALL SELECT w.call, {_COLUMNS} FROM writes w CROSS JOIN calls c CROSS JOIN runs r
    WHERE c.id = w.call AND r.id = c.run AND w.status <> 'ok' AND w.status = 'uncertain'
"""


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
