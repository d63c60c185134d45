"""Hourly counters of outcomes and tokens, for the metrics. They only ever grow.

They are added up as the log is sealed, so a step pays nothing for them.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from sayso.store.backends.driver import Transaction
from sayso.store.repositories import period_totals
from sayso.store.repositories.countable import HOUR_MS, LATENCY, TOKENS, Countable, unsealed
from sayso.store.repositories.tool_names import counted_as


@dataclass(frozen=True)
class UsageTotal:
    """A counter. Either `name` is a tool and `measure` a status, and it counts calls and their milliseconds, or `name`
    is an agent and `measure` one of TOKENS, and it counts the model's replies and their tokens.

    A call that was `unknown` and then settled counts under both statuses.
    """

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


def count(tx: Transaction, last_seq: Mapping[str, int]) -> None:
    """Adds the new events of these runs, up to the given number in each, here and to the totals by period."""
    events = [event for event in unsealed(tx, max(last_seq)) if event.seq <= last_seq.get(event.run, 0)]
    period_totals.add(tx, events)
    tx.executemany(
        "INSERT INTO tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT (hour, name, measure)"
        " DO UPDATE SET count = tallies.count + excluded.count, total = tallies.total + excluded.total",
        [(*place, *total) for place, total in _totals(events).items()],
    )


def all_time(tx: Transaction) -> list[UsageTotal]:
    """Returns every counter, summed over all hours and with the events that are not sealed yet. Use a snapshot."""
    query = "SELECT name, measure, sum(count), sum(total) FROM tallies GROUP BY name, measure"
    rows = tx.execute(query).fetchall()
    rows += [(name, measure, *sums) for (_, name, measure), sums in _totals(unsealed(tx)).items()]
    totals: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0.0])
    for name, measure, number, total in rows:
        totals[name, measure][0] += int(number)
        totals[name, measure][1] += total
    return [
        UsageTotal(name, measure, int(number), total) for (name, measure), (number, total) in sorted(totals.items())
    ]
