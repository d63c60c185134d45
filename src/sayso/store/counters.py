"""Limits' sliding windows. Each counter keeps a running total, so a reservation costs the same however full it is.

Amounts are exact fractions of their decimal spelling: 0.1 + 0.2 does not pass a limit of 0.3.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sayso.core.values import Share, now
from sayso.store import clock, recount
from sayso.store.driver import Sql


@dataclass(frozen=True)
class Exceeded:
    """A limit that has no room. `retry_in` is seconds, or None if the call is too large for even an empty window."""

    share: Share
    retry_in: float | None


def reserve(sql: Sql, call: str, shares: Sequence[Share], *, dry_run: bool = False) -> Exceeded | None:
    """Takes all of a call's shares, or none. What the call holds from an earlier attempt is not taken twice.

    A `dry_run` gives the same answer, and takes nothing.
    """
    for limit, seconds in {share.history: share.seconds for share in shares if share.history}.items():
        for page in recount.uncounted(sql, limit, seconds):
            _add_past(sql, page)
    taken = []
    for share in shares:
        total = _total(sql, share.counter)
        if sql.execute("SELECT 1 FROM shares WHERE call = ? AND counter = ?", (call, share.counter)).fetchall():
            continue
        amount, most = Fraction(str(share.amount)), Fraction(str(share.max))
        common = _common_total(sql, share)
        if (excess := total + common + amount - most) > 0 and (excess := excess - _lapsed(sql, share)) > 0:
            return Exceeded(share, _wait(sql, share, excess))
        taken.append((share, amount, total))
    if dry_run:
        return None
    for share, amount, total in {each[0].counter: each for each in taken}.values():
        expires = now() + round(share.seconds * 1000)
        sql.execute(
            "INSERT INTO shares VALUES (?, ?, ?, ?, ?)", (call, share.counter, str(amount), expires, int(share.summed))
        )
        _set(sql, share.counter, total + amount)
    return None


def _add_past(sql: Sql, page: Sequence[recount.Uncounted]) -> None:
    """Counts past calls, whether or not they fit. One that format 1 counted moves to its owner's counter."""
    added: dict[str, Fraction] = defaultdict(Fraction)
    rows = []
    for call, at, share in page:
        amount = Fraction(str(share.amount))
        added[share.counter] += amount
        rows.append((call, share.counter, str(amount), at + round(share.seconds * 1000), int(share.summed)))
    common = {each.share.common_counter: each.share for each in page}
    in_use = {counter for counter, share in common.items() if _common_total(sql, share)}
    for call, _, share in page:
        if share.common_counter in in_use:
            moved = "DELETE FROM shares WHERE call = ? AND counter = ? RETURNING amount"
            for (amount,) in sql.execute(moved, (call, share.common_counter)).fetchall():
                added[share.common_counter] -= Fraction(amount)
    for counter, amount in added.items():
        _set(sql, counter, _total(sql, counter) + amount)
    if rows:
        sql.executemany("INSERT INTO shares VALUES (?, ?, ?, ?, ?)", rows)


def _common_total(sql: Sql, share: Share) -> Fraction:
    """What is left on the counter that all owners shared in format 1: the calls whose owner cannot be told."""
    if sql.execute("SELECT 1 FROM counters WHERE name = ?", (share.common_counter,)).fetchall():
        return _total(sql, share.common_counter)
    return Fraction(0)


def give_back(sql: Sql, call: str) -> None:
    """Frees the sums of a call that changed nothing."""
    freed = sql.execute("DELETE FROM shares WHERE call = ? AND summed = 1 RETURNING counter, amount", (call,))
    for counter, amount in freed.fetchall():
        _set(sql, counter, _total(sql, counter) - Fraction(amount))


def sweep(sql: Sql) -> None:
    """Drops the counters whose windows are empty."""
    idle = "SELECT name FROM counters WHERE NOT EXISTS (SELECT 1 FROM shares WHERE counter = name AND expires > ?)"
    for (counter,) in sql.execute(idle, (clock.safe_now(sql),)).fetchall():
        _total(sql, counter)


def _total(sql: Sql, counter: str) -> Fraction:
    """What the counter holds, once the shares that have certainly left its window are dropped."""
    stored = sql.execute("SELECT total FROM counters WHERE name = ?", (counter,))
    time = clock.read(sql)
    total = Fraction(rows[0][0] if (rows := stored.fetchall()) else 0)
    drop = "DELETE FROM shares WHERE counter = ? AND expires > ? AND expires <= ? RETURNING amount"
    amounts = sql.execute(drop, (counter, -1, time.safe)).fetchall()
    if time.jumped_to:  # what has lapsed since the jump was timed by the same clock, right or wrong
        amounts += sql.execute(drop, (counter, time.jumped_to, time.at)).fetchall()
    if amounts:
        total -= sum(Fraction(amount) for (amount,) in amounts)
        _set(sql, counter, total)
    return total


def _lapsed(sql: Sql, share: Share) -> Fraction:
    """What has left the window by this clock, but is kept in case the clock is wrong."""
    rows = sql.execute(
        "SELECT amount, count(*) FROM shares WHERE counter IN (?, ?) AND expires <= ? GROUP BY amount",
        (share.counter, share.common_counter, now()),
    )
    return sum((Fraction(amount) * count for amount, count in rows.fetchall()), Fraction(0))


def _set(sql: Sql, counter: str, total: Fraction) -> None:
    sql.execute("DELETE FROM counters WHERE name = ?", (counter,))
    if total:
        sql.execute("INSERT INTO counters VALUES (?, ?)", (counter, str(total)))


def _wait(sql: Sql, share: Share, excess: Fraction) -> float | None:
    for amount, expires in sql.execute(
        "SELECT amount, expires FROM shares WHERE counter IN (?, ?) AND expires > ? ORDER BY expires",
        (share.counter, share.common_counter, now()),
    ):
        if (excess := excess - Fraction(amount)) <= 0:
            return float(max(0, expires - now()) / 1000)
    return None
