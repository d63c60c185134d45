"""Which run of a conversation may ask the model, and which is next.

The turn belongs to a lease holder, so it ends when the run pauses or ends, or its process dies. Taking the turn and
passing it on both hold the conversation's lock.
"""

from sayso.core.values import now
from sayso.store import locks
from sayso.store.backends.driver import Transaction
from sayso.store.leases import is_gone
from sayso.store.repositories import damage

WORKER_WAIT_MS = 5000
"""How long a caller waits behind a queued run that no worker takes up. There may be no worker."""

_OPEN = "thread = ? AND thread IS NOT NULL AND status IN ('running', 'paused')"
_CURRENT = (
    "SELECT r.id, r.holder, r.lease FROM conversations c CROSS JOIN runs r"
    " WHERE c.id = ? AND r.id = c.turn_run AND r.holder = c.turn_holder"
)
_EARLIER = (
    f"SELECT id, holder, lease, due, background, queue FROM runs WHERE {_OPEN}"
    " AND turn < (SELECT turn FROM runs WHERE id = ?)"
    " AND (queue = 'waiting' OR queue IS NULL AND status = 'running') ORDER BY turn"
)


def current(tx: Transaction, conversation_id: str) -> tuple[str, str] | None:
    """Returns the run that has the turn, and its lease holder."""
    rows = tx.execute(_CURRENT, (conversation_id,)).fetchall()
    return next(((run, holder) for run, holder, lease in rows if _is_alive(holder, lease)), None)


def ahead_of(tx: Transaction, conversation_id: str, run_id: str, background: bool) -> str | None:
    """Returns a run that `run_id` must wait for: the run that has the turn, or an earlier run that wants it."""
    tx.prefetch(_CURRENT, (conversation_id,))
    tx.prefetch(_EARLIER, (conversation_id, run_id))
    if taken := current(tx, conversation_id):
        return None if taken[0] == run_id else taken[0]
    earlier = tx.execute(_EARLIER, (conversation_id, run_id)).fetchall()
    for other, holder, lease, due, other_is_background, queue in earlier:
        if _is_alive(holder, lease):
            return str(other)
        if background:
            is_coming = holder is not None or due is not None
        else:
            is_coming = due is not None and due > now() - WORKER_WAIT_MS and (due <= now() or queue == "waiting")
        if other_is_background and is_coming and not damage.read_state(tx, other).damaged:
            return str(other)
    return None


def take(tx: Transaction, conversation_id: str, run_id: str, holder: str | None, background: bool) -> str | None:
    """Gives the run the turn, or else queues it and returns the run that it waits for."""
    tx.lock(locks.conversation(conversation_id))
    ahead = ahead_of(tx, conversation_id, run_id, background)
    tx.execute("UPDATE runs SET queue = ? WHERE id = ? AND holder = ?", ("waiting" if ahead else None, run_id, holder))
    if not ahead:  # a run that was taken over changes nothing here, and finds that out at its next commit
        tx.execute(
            "UPDATE conversations SET turn_run = ?, turn_holder = ?"
            " WHERE id = ? AND EXISTS (SELECT 1 FROM runs WHERE id = ? AND holder = ?)",
            (run_id, holder, conversation_id, run_id, holder),
        )
    return ahead


def step_aside(tx: Transaction, conversation_id: str, run_id: str) -> None:
    """Lets later runs go first, until this run takes the turn again."""
    tx.lock(locks.conversation(conversation_id))
    tx.execute("UPDATE runs SET queue = 'aside' WHERE id = ?", (run_id,))
    tx.execute("UPDATE conversations SET turn_run = NULL WHERE id = ? AND turn_run = ?", (conversation_id, run_id))
    wake_next(tx, conversation_id)


def wake_next(tx: Transaction, conversation_id: str) -> None:
    """Has the workers take up the first background run that waits, if its turn has come."""
    tx.lock(locks.conversation(conversation_id))
    query = f"SELECT id FROM runs WHERE {_OPEN} AND queue = 'waiting' AND background = 1 ORDER BY turn LIMIT 1"
    for (run_id,) in tx.execute(query, (conversation_id,)).fetchall():
        if not ahead_of(tx, conversation_id, run_id, background=True):
            tx.execute("UPDATE runs SET due = ? WHERE id = ? AND due > ?", (now(), run_id, now()))


def _is_alive(holder: str | None, lease: int) -> bool:
    return holder is not None and lease > now() and not is_gone(holder)
