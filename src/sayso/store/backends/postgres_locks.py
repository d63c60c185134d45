"""The SQL that begins PostgreSQL's transactions, and maps `sayso.store.locks` onto advisory locks.

A transaction that runs alone holds STORE_LOCK exclusively. Every other writing transaction shares that lock, and then
takes the locks that it names.
"""

from collections.abc import Iterable
from hashlib import blake2b

from sayso.store.locks import Lock

STORE_LOCK = int.from_bytes(b"sayso")
SNAPSHOTS_LOCK = STORE_LOCK + 100
"""Shared by all who read one moment of the store, so that an erasure can tell when they are done."""
FROZEN_AFTER = 4
"""Seconds of silence after which the server ends a writing transaction: soon enough for others to renew leases."""
ATTEMPT_SECONDS = 2
"""How long one attempt waits for a lock. A frozen process makes no second attempt, so its waiting transactions cannot
each get the lock in turn and hold it for FROZEN_AFTER."""

# Set in each transaction, so that nothing that was set on a pooled session can weaken a commit. `tcp_user_timeout` is
# for a client that freezes while a large result is on its way to it.
BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED",
    "SET LOCAL synchronous_commit TO DEFAULT",
    "SELECT 0 FROM concat("
    "set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true),"
    f" set_config('idle_in_transaction_session_timeout', '{FROZEN_AFTER}s', true),"
    f" set_config('tcp_user_timeout', '{FROZEN_AFTER}s', true),"
    f" set_config('lock_timeout', '{ATTEMPT_SECONDS}s', true))",
)
BEGIN_READING = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    "SET LOCAL idle_in_transaction_session_timeout = 0",
    f"SELECT pg_advisory_xact_lock_shared({SNAPSHOTS_LOCK})",
)
EXCLUDE_OTHERS = f"SELECT pg_advisory_xact_lock({STORE_LOCK})"


def key_of(lock: Lock) -> int:
    """Returns a lock's number. Two locks that get the same number only make their holders take turns."""
    name = f"{lock.rank:d} {lock.name}".encode(errors="surrogatepass")
    return int.from_bytes(blake2b(name, digest_size=8).digest()) >> 1


def _calls(function: str, locks: Iterable[Lock], share_store: bool) -> list[str]:
    """Returns a call of the SQL function for each lock. With `share_store`, a shared STORE_LOCK comes first."""
    calls = [f"{function}({key_of(lock)})" for lock in sorted(locks)]
    return [f"{function}_shared({STORE_LOCK})", *calls] if share_store else calls


def take(locks: Iterable[Lock], *, share_store: bool = False) -> str:
    """Returns a statement that waits for the locks, in their order."""
    return "SELECT " + ", ".join(_calls("pg_advisory_xact_lock", locks, share_store))


def take_if_free(locks: Iterable[Lock], *, share_store: bool = False) -> str:
    """Returns a condition that takes the locks, or is false without waiting."""
    return " AND ".join(_calls("pg_try_advisory_xact_lock", locks, share_store))
