"""A time that is safe to delete by, even if the clock has just jumped ahead.

The clock is the host's on SQLite, and the database's on PostgreSQL. The store keeps its last reading. A new reading is
trusted if it is only a little later, or if the machine's uptime has grown by as much. After any other jump, the safe
time runs on from where it was before the jump, until the clock has stayed ahead for CONFIRM_MS. One right reading in
between, from any process, ends the distrust.
"""

import time
from typing import NamedTuple

from sayso.core.json import dumps, loads
from sayso.core.values import now
from sayso.store import locks
from sayso.store.backends.driver import Transaction
from sayso.store.leases import this_process
from sayso.store.repositories import meta

TOLERANCE_MS = 2 * 60_000
CONFIRM_MS = 15 * 60_000
_REFRESH_MS = 1000
_LAST_READING = "SELECT value FROM meta WHERE name = 'clock'"


class Reading(NamedTuple):
    """The clock at one moment, and how far it is trusted."""

    at: int
    uptime: int
    safe: int
    jumped_to: int | None = None
    """The first reading after a jump that is not trusted yet."""
    machine: str = ""
    """The machine that `uptime` belongs to."""


def uptime() -> int:
    """Returns milliseconds on a clock that nobody sets, and that a machine's processes share until it restarts."""
    return time.monotonic_ns() // 1_000_000


def safe_now(tx: Transaction) -> int:
    """Returns a time that has certainly come. Delete, erase and expire by this time, and not by `now()`."""
    return judge(last_reading(tx)).safe


def has_passed(tx: Transaction, at: int | None) -> bool:
    """Returns whether a time has certainly come. Reads the store only if `now()` is past that time."""
    return at is not None and at <= now() and at <= safe_now(tx)


def prefetch(tx: Transaction) -> None:
    tx.prefetch(_LAST_READING)


def last_reading(tx: Transaction) -> Reading | None:
    rows = tx.execute(_LAST_READING).fetchall()
    return Reading(*loads(rows[0][0])) if rows else None


def store(tx: Transaction, reading: Reading) -> None:
    """Stores a reading, in a transaction that runs alone. Use it through `counters.note_time`."""
    meta.write(tx, "clock", dumps(list(reading)))


def refresh(tx: Transaction, last: Reading, reading: Reading) -> None:
    """Stores a reading that is trusted as far as the last one. All calls share this row, so nobody waits for it."""
    if not 0 <= reading.at - last.at < _REFRESH_MS:
        is_free = tx.lock_if_free(locks.named("meta", "clock"))
        tx.execute(f"UPDATE meta SET value = ? WHERE name = 'clock' AND {is_free}", (dumps(list(reading)),))


def leap(last: Reading | None, reading: Reading) -> int:
    """Returns the milliseconds by which the safe time has leapt, if a jump has just come to be trusted."""
    return max(0, reading.safe - last.safe - _elapsed(last, reading)) if last and last.jumped_to else 0


def _elapsed(last: Reading, present: Reading) -> int:
    """Returns the time that has certainly passed between two readings."""
    if present.machine == last.machine:
        return max(0, present.uptime - last.uptime)
    return passed if abs(passed := present.at - last.at) <= TOLERANCE_MS else 0


def judge(last: Reading | None) -> Reading:
    """Reads the clock, and decides from the last stored reading how far to trust it."""
    at = now()
    trusted = Reading(at, uptime(), safe=at, machine=this_process().partition(":")[0])
    if last is None:
        return trusted
    passed, elapsed = at - last.at, _elapsed(last, trusted)
    steady = abs(passed) <= TOLERANCE_MS or abs(passed - (trusted.uptime - last.uptime)) <= TOLERANCE_MS
    if at <= (safe := last.safe + elapsed) + TOLERANCE_MS or (steady and last.jumped_to is None):
        return trusted
    if last.jumped_to is None or at < last.jumped_to:
        return trusted._replace(safe=safe, jumped_to=at)
    if at - last.jumped_to < CONFIRM_MS:
        return trusted._replace(safe=safe, jumped_to=last.jumped_to)
    # A second jump, as on a machine that is seldom on, confirms the first and is itself distrusted.
    return trusted if steady else trusted._replace(safe=min(at, last.at + elapsed), jumped_to=at)
