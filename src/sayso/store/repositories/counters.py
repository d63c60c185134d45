"""Limits' sliding windows. Each counter keeps a running total, so a reservation costs the same however full it is.

Amounts are exact fractions of their decimal spelling: 0.1 + 0.2 does not pass a limit of 0.3.
Windows go by the safe time of `clock`. The attempts under one idempotency key hold one share of a sum between them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sayso.core.values import Reservation
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import clock, recount, retries

_UNCONFIRMED = "INSERT INTO unconfirmed_reservations VALUES (?) ON CONFLICT DO NOTHING"
"""Notes a call whose reservations were taken while the clock was not believed."""


@dataclass(frozen=True)
class Exceeded:
    """A limit that has no room. `retry_in` is seconds, or None if the call is too large for even an empty window."""

    reservation: Reservation
    retry_in: float | None


def note_time(tx: Transaction) -> clock.Reading:
    """Notes the clock. If a jump turns out to be right, the shares taken since the jump move along with it."""
    time, leap = clock.note(tx)
    if leap:
        unconfirmed = "SELECT call FROM unconfirmed_reservations"
        tx.execute(f"UPDATE shares SET expires = expires + ? WHERE call IN ({unconfirmed})", (leap,))
    if time.jumped_to is None:
        tx.execute("DELETE FROM unconfirmed_reservations")
    return time


def reserve(
    tx: Transaction, call: str, reservations: Sequence[Reservation], *, key: str | None = None, dry_run: bool = False
) -> Exceeded | None:
    """Takes all of a call's shares, or none. What the call holds from an earlier attempt is not taken twice.

    `key` is the call's idempotency key, if that is an earlier call's. A `dry_run` answers alike, and takes nothing.
    """
    time = note_time(tx)
    for limit, seconds in {
        reservation.history: reservation.seconds for reservation in reservations if reservation.history
    }.items():
        for page in recount.missing_shares(tx, limit, seconds, time):
            _add_past(tx, page, time)
    for reservation in reservations:
        total = _total(tx, reservation.counter, time.safe)
        if _holds(tx, reservation.holder(call, key), reservation):
            continue
        total += _common_total(tx, reservation, time.safe)
        if (excess := total + Fraction(str(reservation.amount)) - Fraction(str(reservation.max))) > 0:
            return Exceeded(reservation, _wait(tx, reservation, excess, time.safe))
    for reservation in () if dry_run else reservations:
        _take(tx, holder := reservation.holder(call, key), reservation, time.safe)
        if time.jumped_to:
            tx.execute(_UNCONFIRMED, (holder,))
    return None


def _holds(tx: Transaction, holder: str, reservation: Reservation) -> bool:
    return bool(
        tx.execute("SELECT 1 FROM shares WHERE call = ? AND counter = ?", (holder, reservation.counter)).fetchall()
    )


def _take(tx: Transaction, holder: str, reservation: Reservation, at: int) -> None:
    """Adds a share. One that is held already lasts a whole window from this attempt, which may be the one that acts."""
    amount, expires = Fraction(str(reservation.amount)), at + round(reservation.seconds * 1000)
    insert = "INSERT INTO shares VALUES (?, ?, ?, ?, ?) ON CONFLICT (call, counter) DO NOTHING"
    if tx.execute(insert, (holder, reservation.counter, str(amount), expires, int(reservation.summed))).rowcount:
        _add(tx, reservation.counter, amount)
    else:
        renew = "UPDATE shares SET expires = ? WHERE call = ? AND counter = ? AND expires < ?"
        tx.execute(renew, (expires, holder, reservation.counter, expires))


def _add_past(tx: Transaction, page: Sequence[recount.MissingReservation], time: clock.Reading) -> None:
    """Counts past calls, whether or not they fit. One that format 1 counted moves to its owner's counter."""
    added: dict[str, Fraction] = defaultdict(Fraction)
    rows, retried = [], []
    for call, holder, at, reservation in page:
        if time.jumped_to and at > time.safe:
            tx.execute(_UNCONFIRMED, (holder,))
            at = time.safe - (time.at - at if at >= time.jumped_to else 0)
        if holder != call:
            retried.append((holder, reservation, at))
            continue
        amount = Fraction(str(reservation.amount))
        added[reservation.counter] += amount
        rows.append(
            (call, reservation.counter, str(amount), at + round(reservation.seconds * 1000), int(reservation.summed))
        )
    common = {each.reservation.common_counter: each.reservation for each in page}
    in_use = {counter for counter, reservation in common.items() if _common_total(tx, reservation, time.safe)}
    for call, _, _, reservation in page:
        if reservation.common_counter in in_use:
            moved = "DELETE FROM shares WHERE call = ? AND counter = ? RETURNING amount"
            for (amount,) in tx.execute(moved, (call, reservation.common_counter)).fetchall():
                added[reservation.common_counter] -= Fraction(amount)
    for counter, amount in added.items():
        _add(tx, counter, amount)
    if rows:
        tx.executemany("INSERT INTO shares VALUES (?, ?, ?, ?, ?)", rows)
    for holder, reservation, at in retried:
        _take(tx, holder, reservation, at)


def _common_total(tx: Transaction, reservation: Reservation, at: int) -> Fraction:
    """What is left on the counter that all owners shared in format 1: the calls whose owner cannot be told."""
    if tx.execute("SELECT 1 FROM counters WHERE name = ?", (reservation.common_counter,)).fetchall():
        return _total(tx, reservation.common_counter, at)
    return Fraction(0)


def give_back(tx: Transaction, call: str, key: str | None = None) -> None:
    """Frees the sums of a call that changed nothing, unless another attempt under its idempotency key may have."""
    key = key or call
    if not tx.execute("SELECT 1 FROM shares WHERE call = ? AND summed = 1", (key,)).fetchall():
        return
    others = {key, *retries.under_key(tx, key)} - {call}
    if all(recount.has_changed_nothing(tx, other) for other in others):
        freed = tx.execute("DELETE FROM shares WHERE call = ? AND summed = 1 RETURNING counter, amount", (key,))
        for counter, amount in freed.fetchall():
            _add(tx, counter, -Fraction(amount))


def sweep(tx: Transaction, at: int) -> None:
    """Drops the counters whose windows are empty at this time."""
    tx.execute("DELETE FROM counted_limits WHERE expires <= ?", (at,))
    idle = "SELECT name FROM counters WHERE NOT EXISTS (SELECT 1 FROM shares WHERE counter = name AND expires > ?)"
    for (counter,) in tx.execute(idle, (at,)).fetchall():
        _total(tx, counter, at)


def _total(tx: Transaction, counter: str, at: int) -> Fraction:
    """What the counter holds, once the shares that have left its window by this time are dropped."""
    drop = "DELETE FROM shares WHERE counter = ? AND expires <= ? RETURNING amount"
    lapsed = sum((Fraction(amount) for (amount,) in tx.execute(drop, (counter, at)).fetchall()), Fraction(0))
    return _add(tx, counter, -lapsed)


def _add(tx: Transaction, counter: str, amount: Fraction) -> Fraction:
    """Returns the new total."""
    rows = tx.execute("SELECT total FROM counters WHERE name = ?", (counter,)).fetchall()
    total = Fraction(rows[0][0] if rows else 0) + amount
    if amount:
        tx.execute("DELETE FROM counters WHERE name = ?", (counter,))
        if total:
            tx.execute("INSERT INTO counters VALUES (?, ?)", (counter, str(total)))
    return total


def _wait(tx: Transaction, reservation: Reservation, excess: Fraction, at: int) -> float | None:
    for amount, expires in tx.execute(
        "SELECT amount, expires FROM shares WHERE counter IN (?, ?) ORDER BY expires",
        (reservation.counter, reservation.common_counter),
    ):
        if (excess := excess - Fraction(amount)) <= 0:
            return float(max(0, expires - at) / 1000)
    return None
