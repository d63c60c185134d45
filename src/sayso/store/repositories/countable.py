"""Events as the totals need them: a few columns, and the numbers in their data."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from sayso.store.audit.entries import is_time
from sayso.store.backends.driver import Transaction

HOUR_MS = 3_600_000
TOKENS = ("input_tokens", "output_tokens")
LATENCY = "latency_ms"

_COLUMNS = (
    "e.run, e.seq, r.counted, r.agent, e.at, e.type, e.call, e.tool, e.status,"
    " CASE WHEN e.type IN ('ended', 'replied') THEN e.data END"
)
_COUNTS = "(e.type = 'replied' OR (e.call <> '' AND e.status <> ''))"
_PAGE = 2000


class Countable(NamedTuple):
    """A model's reply, or an event that gives a call a status."""

    run: str
    seq: int
    counted: int
    """The number of the run's last event that is in the stored totals."""
    agent: str | None
    at: int
    type: str
    call: str
    tool: str
    status: str
    amounts: dict[str, float]
    """A reply's TOKENS, or an attempt's LATENCY. Empty once the event is erased."""


def _amounts(data: str | None) -> dict[str, float]:
    if data is None:
        return {}
    try:
        details = orjson.loads(data)
        found = {**details.get("usage", {}), LATENCY: details.get(LATENCY)}
        return {name: max(0.0, float(found[name])) for name in (*TOKENS, LATENCY) if found.get(name) is not None}
    except (ValueError, TypeError, AttributeError):  # damage is for `verify` to report, and must not stop the sealing
        return {}


def _undamaged(rows: Iterable[Any]) -> Iterator[Countable]:
    """Yields the rows as events, except those with a column of the wrong type. `verify` reports that damage."""
    for row in rows:
        event = Countable._make((*row[:-1], _amounts(row[-1])))
        if (
            type(event.seq) is int
            and is_time(event.at)
            and type(event.call) is type(event.tool) is type(event.status) is str
        ):
            yield event


def unsealed(tx: Transaction, last_run: str = "~") -> list[Countable]:
    """Returns the events that are not in the totals yet, of the runs up to `last_run`, by run and in order."""
    rows = tx.execute(
        f"SELECT {_COLUMNS} FROM runs r CROSS JOIN events e"
        f" WHERE e.run = r.id AND e.seq > r.counted AND r.sealed = 0 AND r.id <= ? AND {_COUNTS}",
        (last_run,),
    )
    return sorted(_undamaged(rows), key=lambda event: event[:2])


def counted(tx: Transaction) -> Iterator[Countable]:
    """Yields the events that are in the stored totals, by run and in order."""
    query = (
        f"SELECT {_COLUMNS} FROM events e CROSS JOIN runs r WHERE (e.run, e.seq) > (?, ?)"
        f" AND r.id = e.run AND e.seq <= r.counted AND {_COUNTS} ORDER BY e.run, e.seq LIMIT {_PAGE}"
    )
    after = ("", 0)
    while page := tx.execute(query, after).fetchall():
        yield from _undamaged(page)
        after = page[-1][:2]
