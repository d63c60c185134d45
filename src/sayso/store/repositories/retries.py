"""Which calls retry which. A retry is a write that was held because an equal one may have taken effect.

The first call can still be settled, and run again, while its retries wait. All of them ask for the same thing, so once
one has succeeded, no other runs until an approver has been shown that.
"""

from collections.abc import Collection

from sayso.store.backends.driver import Transaction


def add(tx: Transaction, call: str, attempts: Collection[str]) -> None:
    """Records that a call retries these earlier ones."""
    for attempt in sorted(attempts):
        tx.execute("INSERT INTO retries VALUES (?, ?) ON CONFLICT DO NOTHING", (attempt, call))


def add_under_key(tx: Transaction, call: str, key: str) -> None:
    """Records that a call starts with the idempotency key of an earlier one."""
    tx.execute("INSERT INTO reused_keys VALUES (?, ?) ON CONFLICT DO NOTHING", (key, call))


def under_key(tx: Transaction, key: str) -> list[str]:
    """Returns the later calls that were given this call's id as their idempotency key."""
    return [
        call for (call,) in tx.execute("SELECT call FROM reused_keys WHERE key = ? ORDER BY call", (key,)).fetchall()
    ]


def succeeded(tx: Transaction, call: str, attempts: Collection[str]) -> str | None:
    """Returns the latest call other than `call` that has succeeded, among these attempts and their retries."""
    related = {*attempts, *(retry for attempt in attempts for retry in _retries_of(tx, attempt))} - {call}
    query = "SELECT 1 FROM calls WHERE id = ? AND status = 'ok'"
    return next((each for each in sorted(related, reverse=True) if tx.execute(query, (each,)).fetchall()), None)


def _retries_of(tx: Transaction, attempt: str) -> list[str]:
    return [call for (call,) in tx.execute("SELECT call FROM retries WHERE attempt = ?", (attempt,)).fetchall()]
