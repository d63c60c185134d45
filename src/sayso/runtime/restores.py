"""Acknowledging a store that has lost commits. What its open runs did after the backup is not known."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sayso.core.commands import LoseInRestore
from sayso.core.errors import Conflict, DamagedRun
from sayso.core.events import Changed, RunStatusChanged
from sayso.core.status import RunStatus
from sayso.core.values import require_text
from sayso.runtime import lifecycle
from sayso.runtime.pipeline.recording import record
from sayso.store import Store, Transaction
from sayso.store.audit.witness import RESTORE
from sayso.store.repositories import worklog, writes


@dataclass(frozen=True)
class Acknowledgement:
    """What was acknowledged, and what became of the runs that were open."""

    loss: str
    cancelled_runs: list[str]
    kept_runs: list[str]
    unknown_calls: list[str]
    """The calls that were cleared to run and may have. Each waits for `resolve`."""


async def acknowledge(store: Store, by: str, keep_open_runs: bool) -> Acknowledgement:
    """Cancel or keep the open runs while nothing can start, and then let the store be used again."""
    require_text("`by`", by)
    if (loss := await asyncio.to_thread(store.loss)) is None:
        raise Conflict(f"The store {store.location} has lost nothing that this machine knows of.")
    runs, unknown = await store.aread(worklog.open_runs), []
    for run_id in runs:
        with suppress(DamagedRun):  # a damaged run cannot be resumed anyway
            unknown += await _record_cleared_calls_unknown(store, run_id)
    for run_id in () if keep_open_runs else runs:
        await lifecycle.cancel(store, run_id, by)
    done = Acknowledgement(loss, [] if keep_open_runs else runs, runs if keep_open_runs else [], unknown)

    def log_it(tx: Transaction) -> None:
        store.witness.acknowledge(tx)
        store.log(tx, [Changed(what=RESTORE, name="acknowledged", by=by, value=vars(done))])

    await store.awrite(log_it)
    await asyncio.to_thread(store.seal)
    store.witness.forget_predecessors()
    return done


async def _record_cleared_calls_unknown(store: Store, run_id: str) -> list[str]:
    """Record as unknown the run's calls that were cleared to run, and so may have. Returns their ids."""
    journal = await lifecycle.claim_when_free(store, run_id)
    state = journal.state
    cleared = [call for call in state.open_calls if call.cleared_to_run]

    def add_writes(tx: Transaction) -> None:
        for call in cleared:
            writes.add_from_log(tx, state, call, state.conversation_id)

    try:
        if cleared:
            await store.awrite(add_writes)  # first, as the events below update these rows
        for call in cleared:
            record(journal, call, LoseInRestore())
        if cleared and state.status is RunStatus.RUNNING:
            journal.add(RunStatusChanged(status=RunStatus.PAUSED))
    finally:
        await journal.commit(release=True, retry_ms=1)
    return [call.id for call in cleared]
