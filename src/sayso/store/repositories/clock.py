"""A time that is safe to delete by, even if this machine's clock has just jumped ahead.

The store keeps the last reading of the clock. A new reading is believed if it is little later, or if the machine's
uptime has grown by as much. After any other jump, the safe time runs on from where it was before the jump, until the
clock has stayed ahead for CONFIRM_MS. One right reading in between, from any process, ends the doubt.
"""

import time
from typing import NamedTuple

from sayso.core.json import dumps, loads
from sayso.core.values import now
from sayso.store.backends.driver import Transaction
from sayso.store.leases import this_process
from sayso.store.repositories import meta

TOLERANCE_MS = 2 * 60_000
CONFIRM_MS = 15 * 60_000


class Reading(NamedTuple):
    """The clock at one moment, and how far it is believed."""

    at: int
    uptime: int
    safe: int
    jumped_to: int | None = None
    """The first reading after a jump that is not believed yet."""
    machine: str = ""
    """Whose uptime it is."""


def uptime() -> int:
    """Milliseconds on a clock that nobody sets, and that all processes of a machine share until it restarts."""
    return time.monotonic_ns() // 1_000_000


def safe_now(tx: Transaction) -> int:
    """A time that has certainly come. Delete, erase and expire by it, and not by `now()`. It only reads."""
    return read(tx).safe


def has_passed(tx: Transaction, at: int | None) -> bool:
    """Whether a time has certainly come. It reads the store only if the clock says so."""
    return at is not None and at <= now() and at <= safe_now(tx)


def read(tx: Transaction) -> Reading:
    """The clock now, judged by the reading that the store last noted."""
    return _judge(_last(tx))


def note(tx: Transaction) -> tuple[Reading, int]:
    """Stores the present reading, in a writing transaction. Use it through `counters.note_time`.

    Also returns the milliseconds by which the safe time has leapt, if a jump has just come to be believed.
    """
    reading = _judge(last := _last(tx))
    meta.write(tx, "clock", dumps(list(reading)))
    return reading, max(0, reading.safe - last.safe - _elapsed(last, reading)) if last and last.jumped_to else 0


def _last(tx: Transaction) -> Reading | None:
    return Reading(*loads(stored)) if (stored := meta.read(tx, "clock")) else None


def _elapsed(last: Reading, present: Reading) -> int:
    """The time that has certainly passed between two readings."""
    if present.machine == last.machine:
        return max(0, present.uptime - last.uptime)
    return passed if abs(passed := present.at - last.at) <= TOLERANCE_MS else 0


def _judge(last: Reading | None) -> Reading:
    at = now()
    believed = Reading(at, uptime(), safe=at, machine=this_process().partition(":")[0])
    if last is None:
        return believed
    passed, elapsed = at - last.at, _elapsed(last, believed)
    steady = abs(passed) <= TOLERANCE_MS or abs(passed - (believed.uptime - last.uptime)) <= TOLERANCE_MS
    if at <= (safe := last.safe + elapsed) + TOLERANCE_MS or (steady and last.jumped_to is None):
        return believed
    if last.jumped_to is None or at < last.jumped_to:
        return believed._replace(safe=safe, jumped_to=at)
    if at - last.jumped_to < CONFIRM_MS:
        return believed._replace(safe=safe, jumped_to=last.jumped_to)
    # A second jump, as on a machine that is seldom on, confirms the first and is doubted in its turn.
    return believed if steady else believed._replace(safe=min(at, last.at + elapsed), jumped_to=at)
