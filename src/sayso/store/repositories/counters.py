"""The sliding windows of limits.

A call takes a reservation from each of its limits' counters; the table `shares` holds them. A counter keeps a running
total, so a reservation costs the same however full the window is. Only a transaction that holds the counter's lock
changes either.

Amounts are exact fractions of their decimal spelling, so 0.1 + 0.2 does not pass a limit of 0.3. Windows go by the safe
time of `clock`. The attempts under one idempotency key have one reservation of a sum between them.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction

from sayso.core.values import LimitHistory, Reservation, now
from sayso.store import locks
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import clock, recount, retries

_TOTAL = "SELECT total FROM counters WHERE name = ?"
_USAGE = f"SELECT ({_TOTAL}), ({_TOTAL}), (SELECT expires FROM shares WHERE call = ? AND counter = ?)"
_EXPIRED = "SELECT amount, expires FROM shares WHERE counter = ? AND expires <= ?"
_INSERT = "INSERT INTO shares VALUES (?, ?, ?, ?, ?)"
_EXTEND = "UPDATE shares SET expires = ? WHERE call = ? AND counter = ? AND expires < ?"
_UNCONFIRMED = "INSERT INTO unconfirmed_reservations VALUES (?) ON CONFLICT DO NOTHING"
"""Notes a call whose reservations were taken while the clock was not trusted."""


@dataclass(frozen=True)
class Exceeded:
    """A limit that has no room. `retry_in` is seconds, or None if the call is too large for even an empty window."""

    reservation: Reservation
    retry_in: float | None


@dataclass(slots=True)
class _LimitUsage:
    """How much of a limit is in use, as one call that asks for a reservation finds it."""

    reservation: Reservation
    holder: str
    """The call that the reservation is stored under. For a sum, that is the first attempt under an idempotency key."""
    total: Fraction
    """The counter's total, without the reservations that have expired."""
    has_expired_rows: bool
    common_total: Fraction
    """What is left on the counter that all owners shared in store format 1: the calls whose owner is unknown."""
    is_reserved: bool
    """True if the holder still has its reservation from an earlier attempt."""

    @property
    def excess(self) -> Fraction:
        """By how much the reservation would pass the limit. Zero or less if it fits."""
        wanted = self.total + self.common_total + _exact(self.reservation.amount)
        return Fraction(0) if self.is_reserved else wanted - _exact(self.reservation.max)


def _exact(amount: float) -> Fraction:
    return Fraction(str(amount))


def locks_for(reservations: Iterable[Reservation]) -> list[locks.Lock]:
    """Returns the locks that `reserve` needs. Beginning a transaction with them spares a round trip."""
    return [locks.counter(reservation.counter) for reservation in reservations]


def note_time(tx: Transaction) -> clock.Reading:
    """Reads the clock and stores the reading. If a jump proves right, the reservations since the jump move along."""
    last = clock.last_reading(tx)
    reading = clock.judge(last)
    if last and last.jumped_to == reading.jumped_to:
        clock.refresh(tx, last, reading)
        return reading
    tx.require_alone()
    clock.store(tx, reading)
    if leap := clock.leap(last, reading):
        unconfirmed = "SELECT call FROM unconfirmed_reservations"
        tx.execute(f"UPDATE shares SET expires = expires + ? WHERE call IN ({unconfirmed})", (leap,))
    if reading.jumped_to is None:
        tx.execute("DELETE FROM unconfirmed_reservations")
    return reading


def prefetch(tx: Transaction, call: str, reservations: Sequence[Reservation], key: str | None, at: int) -> None:
    """Asks for all that `reserve` usually reads when it is given the same arguments."""
    clock.prefetch(tx)
    for limit in _windows(reservations):
        recount.prefetch(tx, limit, at)
    for each in reservations:
        tx.prefetch(_USAGE, (each.counter, each.common_counter, each.holder(call, key), each.counter))
        tx.prefetch(_EXPIRED, (each.counter, at))


def _windows(reservations: Sequence[Reservation]) -> dict[LimitHistory, int]:
    """Returns the milliseconds of each limit that counts past calls."""
    return {each.history: round(each.seconds * 1000) for each in reservations if each.history}


def reserve(
    tx: Transaction,
    call: str,
    reservations: Sequence[Reservation],
    *,
    key: str | None = None,
    at: int | None = None,
    dry_run: bool = False,
) -> Exceeded | None:
    """Takes all of a call's reservations, or none. What the call has from an earlier attempt is not taken twice.

    `key` is the call's idempotency key, if that is an earlier call's id. `at` is the time that `prefetch` was given.
    A `dry_run` gives the same answer, and takes nothing.
    """
    at = at or now()
    if not tx.alone:
        tx.lock(*locks_for(reservations))
        prefetch(tx, call, reservations, key, at)
    time = note_time(tx)
    windows = _windows(reservations)
    for limit, window in windows.items():
        for page in recount.missing_reservations(tx, limit, window, at, time):
            tx.require_alone()  # they may belong to any counter of the limit
            _add_past(tx, page, time)
    cutoff = min(at, time.safe)
    usages = [_read_usage(tx, each, each.holder(call, key), at, cutoff) for each in reservations]
    full = next((usage for usage in usages if usage.excess > 0), None)
    exceeded = Exceeded(full.reservation, _seconds_until_room(tx, full, cutoff)) if full else None
    for usage in {usage.reservation.counter: usage for usage in usages}.values():
        _write_usage(tx, usage, cutoff, None if exceeded or dry_run else time)
    for limit, window in windows.items():
        recount.note_counted(tx, limit, window, at)
    return exceeded


def _read_usage(tx: Transaction, reservation: Reservation, holder: str, at: int, cutoff: int) -> _LimitUsage:
    """Reads a counter, less what had expired by `cutoff`. The queries go by `at`, as they were prefetched with it."""
    counter, common_counter = reservation.counter, reservation.common_counter
    [(total, common, reserved_until)] = tx.execute(_USAGE, (counter, common_counter, holder, counter)).fetchall()
    expired = _expired_amounts(tx, counter, at, cutoff)
    # The common counter needs no lock. It only shrinks, so a change between these two reads errs on the safe side.
    common_total = Fraction(common) - sum(_expired_amounts(tx, common_counter, at, cutoff)) if common else Fraction(0)
    is_reserved = reserved_until is not None and reserved_until > cutoff
    return _LimitUsage(
        reservation, holder, Fraction(total or 0) - sum(expired), bool(expired), common_total, is_reserved
    )


def _expired_amounts(tx: Transaction, counter: str, at: int, cutoff: int) -> list[Fraction]:
    rows = tx.execute(_EXPIRED, (counter, at)).fetchall()
    return [Fraction(amount) for amount, expires in rows if expires <= cutoff]


def _write_usage(tx: Transaction, usage: _LimitUsage, cutoff: int, taken_at: clock.Reading | None) -> None:
    """Deletes the counter's expired reservations and, with `taken_at`, adds the new one."""
    reservation, total = usage.reservation, usage.total
    if usage.has_expired_rows:
        tx.execute("DELETE FROM shares WHERE counter = ? AND expires <= ?", (reservation.counter, cutoff))
    if taken_at:
        total += _store_reservation(tx, usage.holder, reservation, taken_at.safe, exists=usage.is_reserved)
        if taken_at.jumped_to:
            tx.execute(_UNCONFIRMED, (usage.holder,))
    if usage.has_expired_rows or total != usage.total:
        _set_total(tx, reservation.counter, total)


def _store_reservation(tx: Transaction, holder: str, reservation: Reservation, at: int, *, exists: bool) -> Fraction:
    """Returns what the counter gains. An existing reservation lasts a whole window from this attempt, which may act."""
    amount, expires = _exact(reservation.amount), at + round(reservation.seconds * 1000)
    if exists:
        tx.execute(_EXTEND, (expires, holder, reservation.counter, expires))
        return Fraction(0)
    tx.execute(_INSERT, (holder, reservation.counter, str(amount), expires, int(reservation.summed)))
    return amount


def _seconds_until_room(tx: Transaction, usage: _LimitUsage, at: int) -> float | None:
    query = "SELECT amount, expires FROM shares WHERE counter IN (?, ?) AND expires > ? ORDER BY expires"
    excess, reservation = usage.excess, usage.reservation
    for amount, expires in tx.execute(query, (reservation.counter, reservation.common_counter, at)):
        if (excess := excess - Fraction(amount)) <= 0:
            return float((expires - at) / 1000)
    return None


def _add_past(tx: Transaction, page: Sequence[recount.MissingReservation], time: clock.Reading) -> None:
    """Counts past calls, whether or not they fit. A call that format 1 counted moves to its owner's counter."""
    common_counters = {each.reservation.common_counter for each in page}
    in_use = {counter for counter in common_counters if tx.execute(_TOTAL, (counter,)).fetchall()}
    added: dict[str, Fraction] = defaultdict(Fraction)
    for call, holder, at, reservation in sorted(page, key=lambda each: each.holder != each.call):  # retries last
        if time.jumped_to and at > time.safe:
            tx.execute(_UNCONFIRMED, (holder,))
            at = time.safe - (time.at - at if at >= time.jumped_to else 0)
        query = "SELECT 1 FROM shares WHERE call = ? AND counter = ?"
        exists = holder != call and bool(tx.execute(query, (holder, reservation.counter)).fetchall())
        added[reservation.counter] += _store_reservation(tx, holder, reservation, at, exists=exists)
        if reservation.common_counter in in_use:
            query = "DELETE FROM shares WHERE call = ? AND counter = ? RETURNING amount"
            for (amount,) in tx.execute(query, (call, reservation.common_counter)).fetchall():
                added[reservation.common_counter] -= Fraction(amount)
    _add_to_totals(tx, added)


def give_back(tx: Transaction, call: str, key: str | None = None) -> None:
    """Frees the sums of a call that changed nothing, unless another attempt under its idempotency key may have."""
    key = key or call
    if not (rows := tx.execute("SELECT counter FROM shares WHERE call = ? AND summed = 1", (key,)).fetchall()):
        return
    counters = [counter for (counter,) in rows]
    tx.lock(*map(locks.counter, counters))  # before the other attempts are read, as one may be starting
    if all(recount.has_changed_nothing(tx, other) for other in {key, *retries.under_key(tx, key)} - {call}):
        query = "DELETE FROM shares WHERE call = ? AND counter = ? RETURNING amount"
        freed = {
            counter: -Fraction(amount)
            for counter in counters
            for (amount,) in tx.execute(query, (key, counter)).fetchall()
        }
        _add_to_totals(tx, freed)


def idle(tx: Transaction, at: int) -> list[str]:
    """Returns the counters whose windows are empty at this time."""
    query = "SELECT name FROM counters WHERE NOT EXISTS (SELECT 1 FROM shares WHERE counter = name AND expires > ?)"
    return [counter for (counter,) in tx.execute(query, (at,)).fetchall()]


def delete_if_idle(tx: Transaction, counters: Sequence[str], at: int) -> None:
    """Deletes those of these counters whose windows are still empty at this time."""
    tx.lock(*map(locks.counter, counters))
    names = ", ".join("?" * len(counters))
    tx.execute(
        f"DELETE FROM counters WHERE name IN ({names})"
        " AND NOT EXISTS (SELECT 1 FROM shares WHERE counter = name AND expires > ?)",
        (*counters, at),
    )
    tx.execute(
        f"DELETE FROM shares WHERE counter IN ({names}) AND expires <= ?"
        " AND NOT EXISTS (SELECT 1 FROM counters WHERE name = counter)",
        (*counters, at),
    )


def _add_to_totals(tx: Transaction, amounts: dict[str, Fraction]) -> None:
    for counter in amounts:
        tx.prefetch(_TOTAL, (counter,))
    totals = {counter: tx.execute(_TOTAL, (counter,)).fetchall() for counter in amounts}
    for counter, rows in totals.items():
        _set_total(tx, counter, Fraction(rows[0][0] if rows else 0) + amounts[counter])


def _set_total(tx: Transaction, counter: str, total: Fraction) -> None:
    if total:
        query = "INSERT INTO counters VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET total = excluded.total"
        tx.execute(query, (counter, str(total)))
    else:
        tx.execute("DELETE FROM counters WHERE name = ?", (counter,))
