"""Reading what is left of a damaged run, so that it can be shown. Nothing is ever decided or run from such a state."""

from collections.abc import Sequence
from contextlib import suppress

from sayso.core.calls import CallState
from sayso.core.errors import DamagedRun, NotFound
from sayso.core.events import Requested, RunStarted
from sayso.core.state import RunState
from sayso.core.status import CallStatus, RunStatus
from sayso.store import worklog
from sayso.store.driver import Sql
from sayso.store.entries import Entry, fold


def read_state(sql: Sql, run_id: str) -> RunState:
    """A run's state, with `damaged` set if its events do not add up. Raises NotFound."""
    length = sql.execute("SELECT seq FROM runs WHERE id = ?", (run_id,)).fetchall()  # first, as a run only grows
    try:
        entries = worklog.entries(sql, run_id)
        if not length or len(entries) >= length[0][0]:  # or else its last events were removed
            return fold(entries)
    except NotFound:
        if not length:
            raise
        entries = []
    except DamagedRun:
        pass
    state = salvage(run_id, entries)
    _add_listed(sql, state)
    return state


def salvage(run_id: str, entries: Sequence[Entry]) -> RunState:
    """The state that the readable events give. Without its first event a run is nobody's, so only admins see it."""
    events = []
    for entry in entries:
        with suppress(DamagedRun):
            events.append(entry.event)
    start = events[0] if events and isinstance(events[0], RunStarted) else RunStarted(at=_started_at(run_id))
    state = RunState(run_id, start, damaged=True)
    for event in events:  # a RunStarted changes nothing
        with suppress(Exception):
            state.apply(event)
    return state


def _started_at(run_id: str) -> int:
    """An id starts with the time at which it was made."""
    return int(run_id[4:17], 16) // 1000


def _add_listed(sql: Sql, state: RunState) -> None:
    """Takes the statuses from the listings, and adds the calls that only they still know."""
    for (status,) in sql.execute("SELECT status FROM runs WHERE id = ?", (state.id,)).fetchall():
        with suppress(ValueError):
            state.status = RunStatus(status)
    prefix = f"call_{state.id[4:]}"
    listed = sql.execute("SELECT id, tool, status FROM calls WHERE id > ? AND id < ?", (prefix, prefix + "~"))
    for call_id, tool, status in listed.fetchall():
        call = state.calls.setdefault(call_id, CallState.of(Requested(call=call_id, tool=tool, at=state.start.at)))
        with suppress(ValueError):
            call.status = CallStatus(status)
    for call in state.calls.values():
        call.damaged = True
