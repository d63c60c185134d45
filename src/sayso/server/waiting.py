"""Every call that waits for a person. All open pages count them every few seconds, so they are kept in memory."""

import threading
from dataclasses import dataclass
from functools import lru_cache

from sayso.core.calls import CallState
from sayso.core.state import RunState
from sayso.store import Store

_COLUMNS = "r.id, r.seq, r.erased, r.user_removed + r.agent_removed"
# The conditions that look needless repeat those of partial indexes, which the database uses only then.
_QUERY = f"""
    SELECT c.id, {_COLUMNS} FROM calls c CROSS JOIN runs r
    WHERE r.id = c.run AND c.status IN ('pending', 'unknown') AND c.status NOT IN ('ok', 'running')
    UNION ALL SELECT w.call, {_COLUMNS} FROM writes w CROSS JOIN calls c CROSS JOIN runs r
    WHERE c.id = w.call AND r.id = c.run AND w.status <> 'ok' AND w.status = 'uncertain'
"""


@dataclass(frozen=True, slots=True)
class WaitingCall:
    """Enough to tell whose inbox a call belongs in, and where. To show the call, read its run."""

    run: RunState
    """Only the run's start, without its messages and calls."""
    call: CallState
    run_seq: int
    since: int
    """When the present wait began."""
    position: str
    """Sorts by `since`, and is the cursor of a page."""

    @classmethod
    def of(cls, state: RunState, call_id: str, run_seq: int) -> "WaitingCall":
        call = state.calls[call_id]
        since = max(event.at for event in (call.requested, call.asked, call.decided, call.ended) if event)
        start_only = RunState(state.id, state.start, erased=state.erased)
        return cls(start_only, call, run_seq, since, f"{since:013}{call_id}")


class WaitingCalls:
    """Asks the store which calls wait, and reads only the runs that have changed since the last time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known: dict[str, WaitingCall] = {}
        self._lock = threading.Lock()

    def read(self) -> tuple[list[WaitingCall], frozenset[str]]:
        """The calls, oldest first, and the ids of their runs whose user and agent have not been removed."""
        with self._lock:
            rows = self._store.read(lambda tx: tx.execute(_QUERY).fetchall())
            found, state_of = {}, lru_cache(1)(self._store.state)
            for call_id, run_id, seq, erased, _ in sorted(rows):
                known = self._known.get(call_id)
                if known and (known.run_seq, known.run.erased) == (seq, bool(erased)):
                    found[call_id] = known
                elif not (state := state_of(run_id)).damaged and call_id in state.calls:
                    found[call_id] = WaitingCall.of(state, call_id, seq)
            self._known = found
        intact = frozenset(run_id for _, run_id, *_, removed in rows if not removed)
        return sorted(found.values(), key=lambda each: each.position), intact

    def read_run(self, run_id: str) -> RunState:
        """A run's whole state. Damage adds no event, so only this reading shows that its calls no longer wait."""
        if (state := self._store.state(run_id)).damaged:
            with self._lock:
                self._known = {call_id: each for call_id, each in self._known.items() if each.run.id != run_id}
        return state
