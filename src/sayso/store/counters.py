"""Limits' sliding windows. Each counter keeps a running total, so a reservation costs the same however full it is.

Amounts are exact fractions of their decimal spelling: 0.1 + 0.2 does not pass a limit of 0.3.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from sayso.core.values import Share, now
from sayso.store.driver import Sql


@dataclass(frozen=True)
class Exceeded:
    """A limit that has no room. `retry_in` is seconds, or None if the call is too large for even an empty window."""

    share: Share
    retry_in: float | None


def reserve(sql: Sql, call: str, shares: Sequence[Share]) -> Exceeded | None:
    """Takes all of a call's shares, or none. What the call holds from an earlier attempt is not taken twice."""
    taken = []
    for share in shares:
        total = _total(sql, share.counter)
        if sql.execute("SELECT 1 FROM shares WHERE call = ? AND counter = ?", (call, share.counter)).fetchall():
            continue
        amount, most = Fraction(str(share.amount)), Fraction(str(share.max))
        if total + amount > most:
            return Exceeded(share, _wait(sql, share.counter, total + amount - most))
        taken.append((share, amount, total))
    for share, amount, total in {each[0].counter: each for each in taken}.values():
        expires = now() + round(share.seconds * 1000)
        sql.execute(
            "INSERT INTO shares VALUES (?, ?, ?, ?, ?)", (call, share.counter, str(amount), expires, int(share.summed))
        )
        _set(sql, share.counter, total + amount)
    return None


def give_back(sql: Sql, call: str) -> None:
    """Frees the sums of a call that changed nothing."""
    freed = sql.execute("DELETE FROM shares WHERE call = ? AND summed = 1 RETURNING counter, amount", (call,))
    for counter, amount in freed.fetchall():
        _set(sql, counter, _total(sql, counter) - Fraction(amount))


def sweep(sql: Sql) -> None:
    """Drops the counters whose windows are empty."""
    idle = "SELECT name FROM counters WHERE NOT EXISTS (SELECT 1 FROM shares WHERE counter = name AND expires > ?)"
    for (counter,) in sql.execute(idle, (now(),)).fetchall():
        _total(sql, counter)


def _total(sql: Sql, counter: str) -> Fraction:
    """What the window holds now, once the shares that have left it are dropped."""
    rows = sql.execute("SELECT total FROM counters WHERE name = ?", (counter,)).fetchall()
    total = Fraction(rows[0][0] if rows else 0)
    old = sql.execute("DELETE FROM shares WHERE counter = ? AND expires <= ? RETURNING amount", (counter, now()))
    if amounts := old.fetchall():
        total -= sum(Fraction(amount) for (amount,) in amounts)
        _set(sql, counter, total)
    return total


def _set(sql: Sql, counter: str, total: Fraction) -> None:
    sql.execute("DELETE FROM counters WHERE name = ?", (counter,))
    if total:
        sql.execute("INSERT INTO counters VALUES (?, ?)", (counter, str(total)))


def _wait(sql: Sql, counter: str, excess: Fraction) -> float | None:
    for amount, expires in sql.execute(
        "SELECT amount, expires FROM shares WHERE counter = ? ORDER BY expires", (counter,)
    ):
        if (excess := excess - Fraction(amount)) <= 0:
            return float(max(0, expires - now()) / 1000)
    return None
