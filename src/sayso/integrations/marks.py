"""What the earlier calls of a framework's conversation mean for its next one. Each of them is a run of its own."""

import heapq
from collections.abc import Iterable, Iterator

from sayso.core.state import RunState
from sayso.core.values import now
from sayso.store import holders, listings, worklog
from sayso.store.driver import Sql
from sayso.store.entries import fold


def untrusted(sql: Sql, thread: str) -> str | None:
    """The untrusted content that the conversation has read. Calls overlap and pause, so the latest does not tell."""
    return next((state.untrusted for state in _states(sql, _marked(sql, thread)) if state.untrusted), None)


def is_doubted(sql: Sql, thread: str, tool: str) -> bool:
    """Whether a call of the tool may have taken effect without succeeding, and none was approved since."""
    for state in _states(sql, heapq.merge(_marked(sql, thread), _abandoned(sql, thread), reverse=True)):
        if tool in state.in_doubt:
            return True
        if any(call.tool == tool and call.approval and call.started for call in state.turn):
            return False
    return False


def users(sql: Sql, thread: str) -> list[str | None]:
    """Everyone for whom a call was made in the conversation."""
    return [user for (user,) in sql.execute("SELECT DISTINCT user_id FROM runs WHERE thread = ?", (thread,)).fetchall()]


def _states(sql: Sql, runs: Iterable[str]) -> Iterator[RunState]:
    return (fold(worklog.entries(sql, run)) for run in runs)


def _marked(sql: Sql, thread: str) -> Iterator[str]:
    before = None
    while page := listings.runs(sql, listings.Filter(thread=thread, marked=True, before=before)):
        yield from page
        before = page[-1]


def _abandoned(sql: Sql, thread: str) -> list[str]:
    """Runs whose process died. If the framework lost that step too, its model asks again under a new call id."""
    held = sql.execute("SELECT id, holder, lease, thread FROM runs WHERE holder IS NOT NULL").fetchall()
    lost = (run for run, holder, lease, its in held if its == thread and (lease < now() or holders.is_gone(holder)))
    return sorted(lost, reverse=True)
