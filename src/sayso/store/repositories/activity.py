"""When runs last moved, without reading them whole."""

from collections.abc import Sequence

from sayso.core.state import FROM_OUTSIDE
from sayso.store.audit.entries import is_time
from sayso.store.backends.driver import Transaction

_AT_ONCE = 500
_LAST_AT = (
    "SELECT (SELECT at FROM events WHERE run = runs.id AND type NOT IN ({kinds}) ORDER BY seq DESC LIMIT 1), id"
    " FROM runs WHERE id IN ({runs})"
)


def last_updates(tx: Transaction, runs: Sequence[str]) -> list[tuple[int, str]]:
    """The `RunState.last_at` and the id of each run that exists, in any order."""
    found, kinds = [], [event.kind for event in FROM_OUTSIDE]
    for first in range(0, len(runs), _AT_ONCE):
        some = runs[first : first + _AT_ONCE]
        query = _LAST_AT.format(kinds=", ".join("?" * len(kinds)), runs=", ".join("?" * len(some)))
        found += [(at if is_time(at) else 0, run) for at, run in tx.execute(query, (*kinds, *some))]
    return found
