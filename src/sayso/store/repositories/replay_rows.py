"""Reading the whole worklog for a replay, as raw rows. Decoding every event would take several times as long."""

from collections.abc import Iterator
from typing import NamedTuple

from sayso.store.backends.driver import Transaction

_PAGE = 2000


class EventRow(NamedTuple):
    """An event's columns. `data` is its JSON text, or None if it was erased."""

    run: str
    seq: int
    at: int
    kind: str
    call: str
    tool: str
    status: str
    data: str | None


def events(tx: Transaction) -> Iterator[EventRow]:
    """Yield every event that bears on policy, run by run and in order."""
    query = (
        "SELECT run, seq, at, type, call, tool, status, data FROM events WHERE (run, seq) > (?, ?) AND type IN"
        " ('run_started', 'requested', 'asked', 'started', 'ended', 'marked', 'decided')"
        f" ORDER BY run, seq LIMIT {_PAGE}"
    )
    last = ("", 0)
    while page := tx.execute(query, last).fetchall():
        yield from map(EventRow._make, page)
        last = page[-1][:2]


def count_calls(tx: Transaction) -> int:
    return int(tx.execute("SELECT count(*) FROM calls").fetchall()[0][0])
