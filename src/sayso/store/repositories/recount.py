"""Finding the calls that started while a limit was not in force, so that a new or changed limit counts them too.

Each limit has a record of when it was last used. Only the calls since then are read, which is usually none.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from sayso.core.errors import StoreError
from sayso.core.events import Decided, Ended, Event, RunStarted
from sayso.core.json import Json, JsonObject, loads
from sayso.core.status import CallStatus, Decision
from sayso.core.values import Caller, LimitHistory, PastCall, Reservation, run_id_of
from sayso.store.audit.entries import COLUMNS, Entry, fold
from sayso.store.backends.driver import Transaction
from sayso.store.repositories.clock import TOLERANCE_MS, Reading

_PAGE = 500
_STARTS = """
    SELECT started.at, started.run, started.seq, started.call, started.tool, started.data,
        opening.data, runs.agent, runs.owner, latest.type, latest.status, latest.data
    FROM events started
    JOIN runs ON runs.id = started.run
    JOIN events opening ON opening.run = started.run AND opening.seq = 1
    LEFT JOIN events latest ON latest.run = started.run AND latest.status NOT IN ('ok', 'running') AND latest.seq = (
        SELECT max(seq) FROM events
        WHERE run = started.run AND call = started.call AND type IN ('started', 'ended', 'decided')
    )
    WHERE started.type = 'started' AND started.at >= ? AND started.at <= ?
        AND (started.at, started.run, started.seq) > (?, ?, ?) AND {tool}
    ORDER BY started.at, started.run, started.seq LIMIT {page}
"""


class MissingReservation(NamedTuple):
    """A share that a past call would have taken."""

    call: str
    holder: str
    at: int
    reservation: Reservation


def changed_nothing(event: Event) -> bool:
    """Whether the event says that its call had no effect, so that the call's sums do not count."""
    if isinstance(event, Ended):
        return event.unchanged
    return isinstance(event, Decided) and event.decision is Decision.NOT_HAPPENED


def has_changed_nothing(tx: Transaction, call: str) -> bool:
    """Whether the latest word on a stored call is that it had no effect."""
    query = f"SELECT {COLUMNS} FROM events WHERE run = ? AND call = ? AND type IN ('started', 'ended', 'decided')"
    for row in tx.execute(f"{query} ORDER BY seq DESC LIMIT 1", (run_id_of(call), call)).fetchall():
        with suppress(StoreError):
            return changed_nothing(Entry(*row).event)
    return False


def missing_shares(
    tx: Transaction, limit: LimitHistory, seconds: float, time: Reading
) -> Iterator[list[MissingReservation]]:
    """The shares that the limit's window lacks, a page at a time. Store each page before asking for the next."""
    present, window = time.at, round(seconds * 1000)
    found = tx.execute("SELECT counted_until FROM counted_limits WHERE name = ?", (limit.name,)).fetchall()
    last_used = int(found[0][0]) if found else 0
    # A time in the future means that the clock was wrong, and shares may have been dropped too early.
    since = max(time.safe - window + 1, last_used if last_used <= present else 0)
    tool = "started.tool = ?" if limit.exact else f"substr(started.tool, 1, {len(limit.tools)}) = ?"
    query, after = _STARTS.format(tool=tool, page=_PAGE), (since, "", 0)
    until = present + TOLERANCE_MS  # a later call was dated by a clock that was ahead
    while rows := tx.execute(query, (after[0], until, *after, limit.tools)).fetchall():
        yield list(_shares_of(tx, limit, rows))
        after = rows[-1][:3]
    tx.execute(
        "INSERT INTO counted_limits VALUES (?, ?, ?)"
        " ON CONFLICT (name) DO UPDATE SET counted_until = excluded.counted_until, expires = excluded.expires",
        (limit.name, present, present + window),
    )


def _shares_of(tx: Transaction, limit: LimitHistory, rows: list[Any]) -> Iterator[MissingReservation]:
    counters: dict[str, list[str]] = defaultdict(list)
    calls = [row[3] for row in rows]
    query = f"SELECT call, counter FROM shares WHERE call IN ({', '.join('?' * len(calls))})"
    for call, counter in tx.execute(query, calls).fetchall():
        counters[call].append(counter)
    for at, run, seq, call, tool, data, opening, agent, owner, kind, status, outcome in rows:
        if any(counter.startswith(f"{limit.name}/") for counter in counters[call]):
            continue
        if data is None and any("/" not in counter for counter in counters[call]):
            continue  # erased in format 1: its owner is unknown, so it stays on the counter that all owners shared
        try:
            caller = _caller(opening) if opening else Caller(agent=agent, owner=owner)
            details = loads(data) if data else {}
            arguments, key = details.get("arguments", {}) if data else None, details.get("idempotency_key")
            undone = bool(outcome) and changed_nothing(Event.decode(kind, loads(outcome) | {"status": status}))
            reservations = limit.reservations(PastCall(tool, caller, arguments, partial(_earlier, tx, run, seq)))
        except (ValueError, TypeError, LookupError, AttributeError, StoreError):  # damage must not stop every call
            continue
        for reservation in reservations:
            if not (reservation.summed and undone):
                counters[holder := reservation.holder(call, key)].append(reservation.counter)
                yield MissingReservation(call, holder, int(at), reservation)


def _caller(opening: str) -> Caller:
    start = Event.decode(RunStarted.kind, {"caller": loads(opening).get("caller", {})})
    caller = start.caller if isinstance(start, RunStarted) else Caller()
    return replace(caller, user=caller.user or None)  # format 1 kept an empty name


def _earlier(tx: Transaction, run: str, seq: int) -> list[tuple[str, JsonObject, Json]]:
    rows = tx.execute(f"SELECT {COLUMNS} FROM events WHERE run = ? AND seq < ? ORDER BY seq", (run, seq)).fetchall()
    calls = fold(Entry(*row) for row in rows).calls.values()
    return [(call.tool, call.arguments, call.content) for call in calls if call.status is CallStatus.OK]
