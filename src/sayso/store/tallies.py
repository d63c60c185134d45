"""Hourly totals of calls and tokens. They are added up as the log is sealed, so a step pays nothing for them."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

import orjson

from sayso.core.values import moment
from sayso.store.driver import Sql

HOUR_MS = 3_600_000
TOKENS = ("input_tokens", "output_tokens")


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


def _uncounted(sql: Sql, last_run: str) -> dict[tuple[int, str, str], list[float]]:
    totals: dict[tuple[int, str, str], list[float]] = defaultdict(lambda: [0, 0.0])
    rows = sql.execute(
        "SELECT e.at, e.type, e.tool, e.status, e.data, r.agent FROM runs r"
        " CROSS JOIN events e WHERE e.run = r.id AND e.seq > r.counted AND r.sealed = 0 AND r.id <= ?"
        " AND e.type IN ('ended', 'decided', 'replied') AND e.status <> 'queued'",
        (last_run,),
    )
    for at, kind, tool, status, data, agent in rows:
        try:
            details = orjson.loads(data or "{}")
        except ValueError:  # a damaged event is for `verify` to report, and must not stop the sealing
            continue
        if kind == "replied":
            amounts = {(agent or "", name): details.get("usage", {}).get(name, 0) for name in TOKENS}
        else:
            amounts = {(tool if "." in tool else "(no such tool)", status): details.get("latency_ms") or 0}
        for (name, measure), amount in amounts.items():
            total = totals[at // HOUR_MS, name, measure]
            total[0] += 1
            total[1] += amount
    return totals


def count(sql: Sql, last_run: str) -> None:
    """Adds the new events of the unsealed runs up to this one."""
    sql.executemany(
        "INSERT INTO tallies VALUES (?, ?, ?, ?, ?) ON CONFLICT (hour, name, measure)"
        " DO UPDATE SET count = tallies.count + excluded.count, total = tallies.total + excluded.total",
        [(*place, *total) for place, total in _uncounted(sql, last_run).items()],
    )


def since(sql: Sql, at: int = 0) -> list[Tally]:
    """The totals from this time's hour on, with what is not sealed yet. Read them in one snapshot."""
    totals = _uncounted(sql, "~")
    for hour, name, measure, number, total in sql.execute("SELECT * FROM tallies WHERE hour >= ?", (at // HOUR_MS,)):
        totals[hour, name, measure][0] += number
        totals[hour, name, measure][1] += total
    return [
        Tally(moment(hour * HOUR_MS), name, measure, int(number), total)
        for (hour, name, measure), (number, total) in sorted(totals.items())
        if hour >= at // HOUR_MS
    ]
