"""Every call that waits for a person, whoever may see it. `inbox` picks out those of one principal.

Each open page counts them every few seconds, so a process keeps them in memory.
"""

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from weakref import WeakKeyDictionary

from sayso.core.calls import CallState
from sayso.core.state import RunState
from sayso.store import Store
from sayso.store.repositories import waiting_calls


@dataclass(frozen=True, slots=True)
class WaitingCall:
    """Enough of a call to tell whose inbox it belongs in, and at which place. To show the call, read its run."""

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
        since = max(event.at for event in (call.requested, call.wait, call.decided, call.ended) if event)
        start_only = RunState(state.id, state.start, erased=state.erased)
        return cls(start_only, call, run_seq, since, f"{since:013}{call_id}")


@dataclass
class _Cache:
    calls: dict[str, WaitingCall] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


_caches: WeakKeyDictionary[Store, _Cache] = WeakKeyDictionary()


def read_all(store: Store) -> tuple[list[WaitingCall], frozenset[str]]:
    """Return the calls, oldest first, and the ids of those of their runs whose user and agent have not been removed.

    Only the runs that have changed since the last time are read whole.
    """
    cache = _caches.setdefault(store, _Cache())
    with cache.lock:
        rows = store.read(waiting_calls.read_all)
        found, state_of = {}, lru_cache(1)(store.state)
        for call_id, run_id, run_seq, erased, _ in sorted(rows):
            known = cache.calls.get(call_id)
            if known and (known.run_seq, known.run.erased) == (run_seq, bool(erased)):
                found[call_id] = known
            elif not (state := state_of(run_id)).damaged and call_id in state.calls:
                found[call_id] = WaitingCall.of(state, call_id, run_seq)
        cache.calls = found
    intact_runs = frozenset(row.run_id for row in rows if not row.removals)
    return sorted(found.values(), key=lambda each: each.position), intact_runs


def read_run(store: Store, run_id: str) -> RunState:
    """Return a run's whole state. Damage adds no event, so only this reading drops a damaged run from the cache."""
    state = store.state(run_id)
    if state.damaged and (cache := _caches.get(store)):
        with cache.lock:
            cache.calls = {call_id: each for call_id, each in cache.calls.items() if each.run.id != run_id}
    return state
