"""Limits' sliding windows. Each counter keeps a running total, so a reservation costs the same however full it is.

Amounts are exact fractions of their decimal spelling: 0.1 + 0.2 does not pass a limit of 0.3.
Windows go by the safe time of `clock`. The attempts under one idempotency key hold one share of a sum between them.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sayso.core.values import Share
from sayso.store import clock, records, recount, retries
from sayso.store.driver import Sql

_IN_DOUBT = "share in doubt"
"""The kind of record that names a call whose shares were taken while the clock was not believed."""


@dataclass(frozen=True)
class Exceeded:
    """A limit that has no room. `retry_in` is seconds, or None if the call is too large for even an empty window."""

    share: Share
    retry_in: float | None


def note_time(sql: Sql) -> clock.Reading:
    """Notes the clock. If a jump turns out to be right, the shares taken since the jump move along with it."""
    time, leap = clock.note(sql)
    if leap:
        in_doubt = "SELECT name FROM records WHERE kind = ?"
        sql.execute(f"UPDATE shares SET expires = expires + ? WHERE call IN ({in_doubt})", (leap, _IN_DOUBT))
    if time.jumped_to is None:
        sql.execute("DELETE FROM records WHERE kind = ?", (_IN_DOUBT,))
    return time


def reserve(
    sql: Sql, call: str, shares: Sequence[Share], *, key: str | None = None, dry_run: bool = False
) -> Exceeded | None:
    """Takes all of a call's shares, or none. What the call holds from an earlier attempt is not taken twice.

    `key` is the call's idempotency key, if that is an earlier call's. A `dry_run` answers alike, and takes nothing.
    """
    time = note_time(sql)
    for limit, seconds in {share.history: share.seconds for share in shares if share.history}.items():
        for page in recount.missing_shares(sql, limit, seconds, time):
            _add_past(sql, page, time)
    for share in shares:
        total = _total(sql, share.counter, time.safe)
        if _holds(sql, share.holder(call, key), share):
            continue
        total += _common_total(sql, share, time.safe)
        if (excess := total + Fraction(str(share.amount)) - Fraction(str(share.max))) > 0:
            return Exceeded(share, _wait(sql, share, excess, time.safe))
    for share in () if dry_run else shares:
        _take(sql, holder := share.holder(call, key), share, time.safe)
        if time.jumped_to:
            records.write(sql, None, _IN_DOUBT, holder, True)
    return None


def _holds(sql: Sql, holder: str, share: Share) -> bool:
    return bool(sql.execute("SELECT 1 FROM shares WHERE call = ? AND counter = ?", (holder, share.counter)).fetchall())


def _take(sql: Sql, holder: str, share: Share, at: int) -> None:
    """Adds a share. One that is held already lasts a whole window from this attempt, which may be the one that acts."""
    amount, expires = Fraction(str(share.amount)), at + round(share.seconds * 1000)
    insert = "INSERT INTO shares VALUES (?, ?, ?, ?, ?) ON CONFLICT (call, counter) DO NOTHING"
    if sql.execute(insert, (holder, share.counter, str(amount), expires, int(share.summed))).rowcount:
        _add(sql, share.counter, amount)
    else:
        renew = "UPDATE shares SET expires = ? WHERE call = ? AND counter = ? AND expires < ?"
        sql.execute(renew, (expires, holder, share.counter, expires))


def _add_past(sql: Sql, page: Sequence[recount.MissingShare], time: clock.Reading) -> None:
    """Counts past calls, whether or not they fit. One that format 1 counted moves to its owner's counter."""
    added: dict[str, Fraction] = defaultdict(Fraction)
    rows, retried = [], []
    for call, holder, at, share in page:
        if time.jumped_to and at > time.safe:
            records.write(sql, None, _IN_DOUBT, holder, True)
            at = time.safe - (time.at - at if at >= time.jumped_to else 0)
        if holder != call:
            retried.append((holder, share, at))
            continue
        amount = Fraction(str(share.amount))
        added[share.counter] += amount
        rows.append((call, share.counter, str(amount), at + round(share.seconds * 1000), int(share.summed)))
    common = {each.share.common_counter: each.share for each in page}
    in_use = {counter for counter, share in common.items() if _common_total(sql, share, time.safe)}
    for call, _, _, share in page:
        if share.common_counter in in_use:
            moved = "DELETE FROM shares WHERE call = ? AND counter = ? RETURNING amount"
            for (amount,) in sql.execute(moved, (call, share.common_counter)).fetchall():
                added[share.common_counter] -= Fraction(amount)
    for counter, amount in added.items():
        _add(sql, counter, amount)
    if rows:
        sql.executemany("INSERT INTO shares VALUES (?, ?, ?, ?, ?)", rows)
    for holder, share, at in retried:
        _take(sql, holder, share, at)


def _common_total(sql: Sql, share: Share, at: int) -> Fraction:
    """What is left on the counter that all owners shared in format 1: the calls whose owner cannot be told."""
    if sql.execute("SELECT 1 FROM counters WHERE name = ?", (share.common_counter,)).fetchall():
        return _total(sql, share.common_counter, at)
    return Fraction(0)


def give_back(sql: Sql, call: str, key: str | None = None) -> None:
    """Frees the sums of a call that changed nothing, unless another attempt under its idempotency key may have."""
    key = key or call
    if not sql.execute("SELECT 1 FROM shares WHERE call = ? AND summed = 1", (key,)).fetchall():
        return
    others = {key, *retries.under_key(sql, key)} - {call}
    if all(recount.has_changed_nothing(sql, other) for other in others):
        freed = sql.execute("DELETE FROM shares WHERE call = ? AND summed = 1 RETURNING counter, amount", (key,))
        for counter, amount in freed.fetchall():
            _add(sql, counter, -Fraction(amount))


def sweep(sql: Sql, at: int) -> None:
    """Drops the counters whose windows are empty at this time."""
    idle = "SELECT name FROM counters WHERE NOT EXISTS (SELECT 1 FROM shares WHERE counter = name AND expires > ?)"
    for (counter,) in sql.execute(idle, (at,)).fetchall():
        _total(sql, counter, at)


def _total(sql: Sql, counter: str, at: int) -> Fraction:
    """What the counter holds, once the shares that have left its window by this time are dropped."""
    drop = "DELETE FROM shares WHERE counter = ? AND expires <= ? RETURNING amount"
    lapsed = sum((Fraction(amount) for (amount,) in sql.execute(drop, (counter, at)).fetchall()), Fraction(0))
    return _add(sql, counter, -lapsed)


def _add(sql: Sql, counter: str, amount: Fraction) -> Fraction:
    """Returns the new total."""
    rows = sql.execute("SELECT total FROM counters WHERE name = ?", (counter,)).fetchall()
    total = Fraction(rows[0][0] if rows else 0) + amount
    if amount:
        sql.execute("DELETE FROM counters WHERE name = ?", (counter,))
        if total:
            sql.execute("INSERT INTO counters VALUES (?, ?)", (counter, str(total)))
    return total


def _wait(sql: Sql, share: Share, excess: Fraction, at: int) -> float | None:
    for amount, expires in sql.execute(
        "SELECT amount, expires FROM shares WHERE counter IN (?, ?) ORDER BY expires",
        (share.counter, share.common_counter),
    ):
        if (excess := excess - Fraction(amount)) <= 0:
            return float(max(0, expires - at) / 1000)
    return None
