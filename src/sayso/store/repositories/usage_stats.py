"""Hourly counters of outcomes and tokens, for the metrics. They only ever grow.

They are added up as the log is sealed, so a step pays nothing for them.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from sayso.core.values import moment
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import period_totals
from sayso.store.repositories.countable import HOUR_MS, LATENCY, TOKENS, Countable, unsealed
from sayso.store.repositories.tool_names import counted_as


@dataclass(frozen=True)
class Tally:
    """For a tool and a call's status: how many, and their milliseconds. For an agent and one of TOKENS: the model's
    turns, and their tokens. A call that was `unknown` and then settled counts under both statuses.
    """

    hour: datetime
    name: str
    measure: str
    count: int
    total: float


def _totals(events: list[Countable]) -> dict[tuple[int, str, str], list[float]]:
    totals: dict[tuple[int, str, str], list[float]] = defaultdict(lambda: [0, 0.0])
    for event in events:
        if event.type == "replied":
            amounts = {(event.agent or "", name): event.amounts.get(name, 0) for name in TOKENS}
        elif event.type in ("ended", "decided") and event.status != "queued":
            amounts = {(counted_as(event.tool), event.status): event.amounts.get(LATENCY, 0)}
        else:
            continue
        for (name, measure), amount in amounts.items():
            total = totals[event.at // HOUR_MS, name, measure]
            total[0] += 1
            total[1] += amount
    return totals


def count(tx: Transaction, last_run: str) -> None:
    """Adds the new events of the unsealed runs up to this one, here and to the totals by period."""
    events = unsealed(tx, last_run)
    period_totals.add(tx, events)
    tx.executemany(
        "INSERT INTO tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT (hour, name, measure)"
        " DO UPDATE SET count = tallies.count + excluded.count, total = tallies.total + excluded.total",
        [(*place, *total) for place, total in _totals(events).items()],
    )


def since(tx: Transaction, at: int = 0) -> list[Tally]:
    """The totals from this time's hour on, with what is not sealed yet. Read them in one snapshot."""
    totals = _totals(unsealed(tx))
    for hour, name, measure, number, total in tx.execute("SELECT * FROM tallies WHERE hour >= ?", (at // HOUR_MS,)):
        totals[hour, name, measure][0] += number
        totals[hour, name, measure][1] += total
    return [
        Tally(moment(hour * HOUR_MS), name, measure, int(number), total)
        for (hour, name, measure), (number, total) in sorted(totals.items())
        if hour >= at // HOUR_MS
    ]
