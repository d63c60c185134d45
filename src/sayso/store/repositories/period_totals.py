"""The totals that the Overview shows: calls by their present status, their latencies, and tokens.

Everything counts in the period in which its run started, which is also how listings filter. So a total is always the
length of a listing. When a call's status changes, it moves from one total to another.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from sayso.core.status import CallStatus
from sayso.core.values import time_of
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import countable
from sayso.store.repositories.countable import HOUR_MS, LATENCY, TOKENS, Countable
from sayso.store.repositories.tool_names import counted_as

SLOT_HOURS = (1, 6, 24)
"""Totals are kept for slots of each of these lengths, so that a month costs no more to read than a day."""
RAN = (CallStatus.OK, CallStatus.FAILED, CallStatus.UNKNOWN)
_COUNTED_STATUS = (
    "SELECT tool, status FROM events WHERE run = ? AND seq <= ? AND call = ? AND status <> '' ORDER BY seq DESC LIMIT 1"
)
_BIN_RATIO = 1.1
"""Latencies are counted in bins, each of which ends at this many times its start."""

_Deltas = defaultdict[tuple[int, str, str, str], list[float]]
"""A count and a sum for each hour, kind, tool and key. The kind `calls` has a status as its key, `latency` the number
of a bin, and `tokens` one of TOKENS, with no tool."""


@dataclass(frozen=True)
class Latencies:
    """How long a tool's attempts took."""

    bins: Sequence[tuple[int, float]]
    """Each bin's count and milliseconds, quickest first."""

    @property
    def mean(self) -> float:
        return sum(total for _, total in self.bins) / sum(count for count, _ in self.bins)

    def percentile(self, percent: int) -> float:
        """Returns the milliseconds that this percentage of the attempts did not exceed, to within a tenth."""
        rank = math.ceil(percent * sum(count for count, _ in self.bins) / 100)
        for count, total in self.bins[:-1]:
            if (rank := rank - count) <= 0:
                return total / count
        count, total = self.bins[-1]
        return total / count


@dataclass(frozen=True)
class Totals:
    """What happened in consecutive slots of time, which are numbered from 0."""

    calls: dict[tuple[int, str, str], int]
    """By slot, tool and status."""
    tokens: dict[tuple[int, str], int]
    """By slot and one of TOKENS."""
    latencies: dict[str, Latencies]
    """By tool."""


def _no_changes() -> _Deltas:
    return defaultdict(lambda: [0, 0.0])


def _add_change(changes: _Deltas, place: tuple[int, str, str, str], count: int, amount: float = 0) -> None:
    total = changes[place]
    total[0] += count
    total[1] += amount


def _hour_of(run: str) -> int:
    """Returns the hour in which a run started, by its id."""
    try:
        return time_of(run) // HOUR_MS
    except ValueError:  # damage must not stop the sealing
        return 0


def _counted_status(tx: Transaction, event: Countable) -> list[tuple[str, str]]:
    """Returns the tool and status under which the stored totals count the event's call. Empty if they do not."""
    rows = tx.execute(_COUNTED_STATUS, (event.run, event.counted, event.call)).fetchall()
    return [(tool, status) for tool, status in rows if type(tool) is type(status) is str]


def _add_run(changes: _Deltas, hour: int, events: Iterable[Countable]) -> None:
    latest: dict[str, Countable] = {}
    for event in events:
        if event.type == "replied":
            for name in TOKENS:
                _add_change(changes, (hour, "tokens", "", name), 0, event.amounts.get(name, 0))
            continue
        latest[event.call] = event
        if (took := event.amounts.get(LATENCY)) is not None and event.status in RAN:
            number = math.floor(math.log(min(max(took, 0.001), 1e12), _BIN_RATIO))
            _add_change(changes, (hour, "latency", counted_as(event.tool), str(number)), 1, took)
    for event in latest.values():
        _add_change(changes, (hour, "calls", counted_as(event.tool), event.status), 1)


def _resumed(events: Iterable[Countable]) -> list[Countable]:
    """Returns the first new event of each call that the stored totals may count already."""
    first: dict[str, Countable] = {}
    for event in events:
        if event.type != "replied":
            first.setdefault(event.call, event)
    return [event for event in first.values() if event.type != "requested" and event.seq > event.counted]


def _changes(tx: Transaction, events: Iterable[Countable]) -> _Deltas:
    changes, resumed = _no_changes(), []
    for run, group in groupby(events, attrgetter("run")):
        _add_run(changes, _hour_of(run), of_run := list(group))
        resumed += _resumed(of_run)
    for event in resumed:  # in one round trip
        tx.prefetch(_COUNTED_STATUS, (event.run, event.counted, event.call))
    for event in resumed:
        for tool, status in _counted_status(tx, event):
            _add_change(changes, (_hour_of(event.run), "calls", counted_as(tool), status), -1)
    return changes


def _store(tx: Transaction, changes: _Deltas) -> None:
    for hours in SLOT_HOURS:
        by_slot = _no_changes()
        for (hour, kind, tool, key), (count, total) in changes.items():
            _add_change(by_slot, (hour // hours, kind, tool, key), int(count), total)
        tx.executemany(
            "INSERT INTO period_totals VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (hours, kind, slot, tool, key)"
            " DO UPDATE SET count = period_totals.count + excluded.count, total = period_totals.total + excluded.total",
            [(hours, kind, slot, tool, key, *sums) for (slot, kind, tool, key), sums in by_slot.items() if any(sums)],
        )


def add(tx: Transaction, events: Iterable[Countable]) -> None:
    """Counts events that are about to be sealed."""
    _store(tx, _changes(tx, events))


def fill(tx: Transaction) -> None:
    """Counts all that a store of format 1 has sealed. The tokens of its erased runs are only in `tallies`."""
    erased = _no_changes()
    for hour, name, total in tx.execute("SELECT hour, measure, total FROM tallies WHERE measure IN (?, ?)", TOKENS):
        _add_change(erased, (hour, "tokens", "", name), 0, total)

    def taken_from_tallies(event: Countable) -> Countable:
        for name in TOKENS if event.type == "replied" else ():
            _add_change(erased, (event.at // HOUR_MS, "tokens", "", name), 0, -event.amounts.get(name, 0))
        return event

    add(tx, map(taken_from_tallies, countable.counted(tx)))
    _store(tx, erased)


def read(tx: Transaction, hours: int, first: int, slots: int) -> Totals:
    """Returns the totals of slots of this many hours, from slot number `first` since 1970. Use a snapshot."""
    found, span = _no_changes(), (hours, first, first + slots)
    where = "FROM period_totals WHERE hours = ? AND slot >= ? AND slot < ? AND kind"
    for query in (
        f"SELECT slot, kind, tool, key, count, total {where} IN ('calls', 'tokens')",
        f"SELECT 0, kind, tool, key, sum(count), sum(total) {where} = 'latency' GROUP BY kind, tool, key",
    ):
        for slot, kind, tool, key, count, total in tx.execute(query, span):
            _add_change(found, (slot, kind, tool, key), int(count), total)
    for (hour, kind, tool, key), (count, total) in _changes(tx, countable.unsealed(tx)).items():
        if first <= hour // hours < first + slots:
            _add_change(found, (0 if kind == "latency" else hour // hours, kind, tool, key), int(count), total)
    calls, tokens, bins = {}, {}, defaultdict[str, dict[int, tuple[int, float]]](dict)
    for (slot, kind, tool, key), (count, total) in found.items():
        if kind == "tokens":
            tokens[slot - first, key] = round(total)
        elif kind == "latency":
            bins[tool][int(key)] = int(count), total
        elif count > 0:
            calls[slot - first, tool, key] = int(count)
    return Totals(calls, tokens, {tool: Latencies([own[n] for n in sorted(own)]) for tool, own in bins.items()})
