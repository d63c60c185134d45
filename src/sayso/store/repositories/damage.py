"""Reading a run that may be damaged. A damaged run can be shown and cancelled, but never resumed or decided."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from sayso.core.calls import CallState
from sayso.core.commands import CancelDamaged, RequestCall
from sayso.core.errors import DamagedRun, NotFound
from sayso.core.events import CancelRequested, Event, RunStarted, RunStatusChanged
from sayso.core.state import RunState
from sayso.core.status import CallStatus, RunStatus
from sayso.core.transitions import transition
from sayso.core.values import call_id_prefix, now, time_of
from sayso.store.audit.entries import CHANGED, Entry, chain_faults, encode, fold, new_salt
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import worklog


class StoredRun(NamedTuple):
    """A run's entries, and in `length` how many its row in `runs` says that it has."""

    id: str
    entries: list[Entry]
    length: int
    conversation_id: str | None = None
    """From `runs`. The events of a framework's call from format 1 do not name its conversation."""
    chain_faults: Mapping[int, str] = {}

    @classmethod
    def read(cls, tx: Transaction, run_id: str) -> "StoredRun":
        """Reads a run and checks its hash chain. Raises NotFound."""
        # The row is read before the entries, so events that are added meanwhile cannot look missing.
        listed = tx.execute("SELECT seq, thread FROM runs WHERE id = ?", (run_id,)).fetchall()
        length, conversation_id = listed[0] if listed else (0, None)
        try:
            entries = worklog.entries(tx, run_id)
        except NotFound:
            if not listed:
                raise
            entries, conversation_id = [], None
        # This is read last, as the run may have been erased meanwhile.
        erased = any(entry.data is None for entry in entries) and _is_erased(tx, run_id)
        return cls(run_id, entries, length, conversation_id, chain_faults(entries, length, erased=erased))

    @property
    def faults(self) -> dict[int, str]:
        """Each event that is missing or was changed, by its number."""
        changed = {entry.seq: CHANGED for entry in self.entries if type(entry.seq) is int and entry.damaged}
        return dict(sorted({**self.chain_faults, **changed}.items()))

    def fold(self) -> RunState:
        """Returns the run's state. Raises DamagedRun, also if only the last events are gone: it would repeat them."""
        if not self.entries or len(self.entries) < self.length:
            raise DamagedRun(f"Events of {self.id} are missing. Run `sayso log verify`.")
        if self.chain_faults:
            raise DamagedRun(f"Event {min(self.chain_faults)} of {self.id} is damaged. Run `sayso log verify`.")
        state = fold(self.entries)
        state.conversation_id = state.conversation_id or self.conversation_id
        return state

    def state(self, tx: Transaction) -> RunState:
        """Returns the run's state, or what can be salvaged of a damaged run, with `damaged` set."""
        with suppress(DamagedRun):
            return self.fold()
        state = salvage(self.id, self.entries)
        _add_listed(tx, state)
        return state


def _is_erased(tx: Transaction, run_id: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM runs WHERE id = ? AND erased <> 0", (run_id,)).fetchall())


def read_state(tx: Transaction, run_id: str) -> RunState:
    """Returns a run's state, even if the run is damaged. Raises NotFound."""
    return StoredRun.read(tx, run_id).state(tx)


def cancel(tx: Transaction, run_id: str, by: str | None) -> RunState:
    """Ends a damaged run, going by its rows in `runs` and `calls`, so that it stops waiting and can be erased."""
    if not (state := read_state(tx, run_id)).status.ended:
        worklog.claim(tx, run_id, "cancelling")
        events: list[Event] = [CancelRequested(by=by)]
        for call in state.calls.values():
            if not call.status.settled and call.status is not CallStatus.UNKNOWN:
                events.append(transition(state, call.id, CancelDamaged(), now()))
        events.append(RunStatusChanged(status=RunStatus.CANCELLED))
        worklog.append(tx, run_id, worklog.head_of(tx, run_id), [(each, encode(each, new_salt())) for each in events])
        worklog.release(tx, run_id, "cancelling", ended=True)
    return read_state(tx, run_id)


def salvage(run_id: str, entries: Sequence[Entry]) -> RunState:
    """Returns the state that the readable events give. Without its first event, only admins see a run."""
    events = []
    for entry in entries:
        with suppress(DamagedRun):
            events.append(entry.event)
    start = events[0] if events and isinstance(events[0], RunStarted) else RunStarted(at=time_of(run_id))
    state = RunState(run_id, start, damaged=True)
    for event in events:  # a RunStarted changes nothing
        with suppress(Exception):
            state.apply(event)
    return state


def _add_listed(tx: Transaction, state: RunState) -> None:
    """Takes the statuses from `runs` and `calls`, and adds the calls whose events are lost."""
    for (status,) in tx.execute("SELECT status FROM runs WHERE id = ?", (state.id,)).fetchall():
        with suppress(ValueError):
            state.status = RunStatus(status)
    prefix = call_id_prefix(state.id)
    listed = tx.execute("SELECT id, tool, status FROM calls WHERE id > ? AND id < ?", (prefix, prefix + "~"))
    for call_id, tool, status in listed.fetchall():
        if call_id not in state.calls:
            state.calls[call_id] = CallState.of(transition(state, call_id, RequestCall(tool=tool), state.start.at))
        with suppress(ValueError):
            state.calls[call_id].status = CallStatus(status)
    for call in state.calls.values():
        call.damaged = True
