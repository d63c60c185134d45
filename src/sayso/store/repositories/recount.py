"""Finding the calls that started while a limit was not in force, so that a new or changed limit counts them too.

`counted_limits` says until when each limit has counted every call. Only later calls that have no reservation of the
limit are read, and usually there are none.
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
from sayso.core.values import Caller, LimitHistory, PastCall, Reservation, now, run_id_of
from sayso.store import locks
from sayso.store.audit.entries import COLUMNS, Entry, fold
from sayso.store.backends.driver import Transaction
from sayso.store.repositories.clock import TOLERANCE_MS, Reading

_PAGE = 500
_CLOCKS_AGREE_MS = 100
"""By how much the processes' readings of the database's clock may differ."""
_UNCOUNTED = """
    started.type = 'started' AND started.at <= ? AND {tool}
    AND NOT EXISTS (SELECT 1 FROM shares WHERE call = started.call AND counter > ? AND counter < ?)
"""
_PROBE = """
    SELECT counted_until, (SELECT 1 FROM events started WHERE started.at >= counted_until AND {uncounted} LIMIT 1)
    FROM counted_limits WHERE name = ?
"""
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
    WHERE started.at >= ? AND (started.at, started.run, started.seq) > (?, ?, ?) AND {uncounted}
    ORDER BY started.at, started.run, started.seq LIMIT {page}
"""


class MissingReservation(NamedTuple):
    """A reservation that a past call would have taken."""

    call: str
    holder: str
    at: int
    reservation: Reservation


def changed_nothing(event: Event) -> bool:
    """Returns whether the event says that its call had no effect, so that the call's sums do not count."""
    if isinstance(event, Ended):
        return event.unchanged
    return isinstance(event, Decided) and event.decision is Decision.NOT_HAPPENED


def has_changed_nothing(tx: Transaction, call: str) -> bool:
    """Returns whether the latest stored event about a call's outcome says that the call had no effect."""
    query = f"SELECT {COLUMNS} FROM events WHERE run = ? AND call = ? AND type IN ('started', 'ended', 'decided')"
    for row in tx.execute(f"{query} ORDER BY seq DESC LIMIT 1", (run_id_of(call), call)).fetchall():
        with suppress(StoreError):
            return changed_nothing(Entry(*row).event)
    return False


def _uncounted(limit: LimitHistory, at: int) -> tuple[str, tuple[object, ...]]:
    """Returns the condition for a start that the limit may cover and has not counted, and the condition's values."""
    tool = "started.tool = ?" if limit.exact else f"substr(started.tool, 1, {len(limit.tools)}) = ?"
    until = at + TOLERANCE_MS  # a later call was dated by a clock that was ahead
    return _UNCOUNTED.format(tool=tool), (until, limit.tools, f"{limit.name}/", f"{limit.name}0")  # "0" follows "/"


def _probe(limit: LimitHistory, at: int) -> tuple[str, tuple[object, ...]]:
    uncounted, values = _uncounted(limit, at)
    return _PROBE.format(uncounted=uncounted), (*values, limit.name)


def prefetch(tx: Transaction, limit: LimitHistory, at: int) -> None:
    """Asks for all that `missing_reservations` reads if no call is missing."""
    tx.prefetch(*_probe(limit, at))


def missing_reservations(
    tx: Transaction, limit: LimitHistory, window_ms: int, at: int, time: Reading
) -> Iterator[list[MissingReservation]]:
    """Yields the reservations that the limit's window lacks, a page at a time. Store each page before the next."""
    rows = tx.execute(*_probe(limit, at)).fetchall()
    # A time in the future means that the clock was wrong, and reservations may have been deleted too early.
    counted_until, has_uncounted = rows[0] if rows and rows[0][0] <= now() + _CLOCKS_AGREE_MS else (0, True)
    if not has_uncounted:
        return
    uncounted, values = _uncounted(limit, at)
    query = _STARTS.format(uncounted=uncounted, page=_PAGE)
    after = (max(time.safe - window_ms + 1, counted_until), "", 0)
    while rows := tx.execute(query, (after[0], *after, *values)).fetchall():
        if page := list(_reservations_of(tx, limit, rows)):
            yield page
        after = rows[-1][:3]


def note_counted(tx: Transaction, limit: LimitHistory, window_ms: int, at: int) -> None:
    """Notes that the limit has counted every call until this time.

    All of a limit's users share this row, so nobody waits for it. An earlier time only makes the next search longer.
    """
    tx.execute(
        f"INSERT INTO counted_limits SELECT ?, ?, ? WHERE {tx.lock_if_free(locks.named('limit', limit.name))}"
        " ON CONFLICT (name) DO UPDATE SET counted_until = excluded.counted_until, expires = excluded.expires",
        (limit.name, at, at + window_ms),
    )


def sweep(tx: Transaction, at: int) -> None:
    """Forgets the limits that had not been used for a whole window by this time."""
    tx.execute("DELETE FROM counted_limits WHERE expires <= ?", (at,))


def _reservations_of(tx: Transaction, limit: LimitHistory, rows: list[Any]) -> Iterator[MissingReservation]:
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
