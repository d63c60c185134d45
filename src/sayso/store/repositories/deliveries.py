"""Which waiting calls the webhook has been told of.

There is no queue. A waiting call is due unless a row of `delivery_delays` holds it back, and a delay that expires is a
retry. A delay names the last event of the call's run, so the call is looked at again whenever its run changes.
"""

from dataclasses import dataclass

from sayso.core.values import now
from sayso.store.backends.driver import Transaction

KEEP_SECONDS = 30 * 86400
_DELAY = (
    "INSERT INTO delivery_delays (call, seq, expires) VALUES (?, ?, ?)"
    " ON CONFLICT (call, seq) DO UPDATE SET expires = excluded.expires"
)


@dataclass(frozen=True)
class DueCall:
    """A waiting call that the webhook may have to be told of."""

    id: str
    seq: int
    """The number of the last event of its run."""


def due(tx: Transaction, limit: int) -> list[DueCall]:
    rows = tx.execute(
        "SELECT c.id, r.seq FROM calls c CROSS JOIN runs r WHERE r.id = c.run"
        " AND c.status NOT IN ('ok', 'running') AND c.status IN ('pending', 'unknown') AND NOT EXISTS"
        " (SELECT 1 FROM delivery_delays d WHERE d.call = c.id AND d.seq = r.seq AND d.expires > ?) LIMIT ?",
        (now(), limit),
    )
    return [DueCall(*row) for row in rows.fetchall()]


def claim(tx: Transaction, call: DueCall, seconds: float) -> bool:
    """Delays a call that is still due. Of several processes that race, exactly one gets True."""
    query = f"{_DELAY} WHERE delivery_delays.expires <= ?"
    return bool(tx.execute(query, (call.id, call.seq, _expiry(seconds), now())).rowcount)


def delay(tx: Transaction, call: DueCall, seconds: float = KEEP_SECONDS) -> None:
    """Keeps a call from being due for this long, or until its run changes."""
    tx.execute(_DELAY, (call.id, call.seq, _expiry(seconds)))


def begin_attempt(tx: Transaction, message_id: str) -> int | None:
    """Counts an attempt to deliver a message. Returns its number, from 1, or None if the message was delivered."""
    rows = tx.execute(
        "INSERT INTO deliveries (id, attempts, delivered, expires) VALUES (?, 1, 0, ?) ON CONFLICT (id)"
        " DO UPDATE SET attempts = deliveries.attempts + 1, expires = excluded.expires WHERE deliveries.delivered = 0"
        " RETURNING attempts",
        (message_id, _expiry(KEEP_SECONDS)),
    ).fetchall()
    return int(rows[0][0]) if rows else None


def record_success(tx: Transaction, call: DueCall, message_id: str) -> None:
    delay(tx, call)
    tx.execute("UPDATE deliveries SET delivered = 1, expires = ? WHERE id = ?", (_expiry(KEEP_SECONDS), message_id))


def sweep(tx: Transaction, at: int) -> None:
    """Deletes the rows that had expired by this time."""
    tx.execute("DELETE FROM delivery_delays WHERE expires <= ?", (at,))
    tx.execute("DELETE FROM deliveries WHERE expires <= ?", (at,))


def _expiry(seconds: float) -> int:
    return now() + round(seconds * 1000)
