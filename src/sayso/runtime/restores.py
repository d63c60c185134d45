"""Going on with a store that has lost commits. What its open runs did after the backup is not known."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sayso.core.calls import CallState
from sayso.core.errors import Conflict, DamagedRun
from sayso.core.events import Changed, RunMoved
from sayso.core.status import CallStatus, Decision, RunStatus, Wait
from sayso.core.values import require_text
from sayso.runtime import owning
from sayso.runtime.recovery import lost
from sayso.store import Store, worklog, writes
from sayso.store.driver import Sql
from sayso.store.witness import RESTORE

_LETS_IT_RUN = (Decision.APPROVED, Decision.NOT_HAPPENED)


@dataclass(frozen=True)
class Acknowledgement:
    """What was acknowledged, and what became of the runs that were open."""

    loss: str
    cancelled_runs: list[str]
    kept_runs: list[str]
    unknown_calls: list[str]
    """The calls that were cleared to run and may have. Each waits for `resolve`."""


async def acknowledge(store: Store, by: str, keep_open_runs: bool) -> Acknowledgement:
    """Deals with the open runs while nothing can start, and then lets the store be used again."""
    require_text("`by`", by)
    if (loss := await asyncio.to_thread(store.loss)) is None:
        raise Conflict(f"The store {store.location} has lost nothing that this machine knows of.")
    runs, unknown = await store.db.aread(worklog.open_runs), []
    for run_id in runs:
        with suppress(DamagedRun):  # which cannot go on in any case
            unknown += await _mark_cleared_calls_unknown(store, run_id)
    for run_id in () if keep_open_runs else runs:
        await owning.cancel(store, run_id, by)
    done = Acknowledgement(loss, [] if keep_open_runs else runs, runs if keep_open_runs else [], unknown)

    def record(sql: Sql) -> None:
        store.witness.acknowledge(sql)
        store.log(sql, [Changed(what=RESTORE, name="acknowledged", by=by, value=vars(done))])

    await store.db.awrite(record)
    await asyncio.to_thread(store.seal)
    store.witness.forget_predecessors()
    return done


def _was_cleared(call: CallState) -> bool:
    if call.status is not CallStatus.QUEUED or not call.decided:
        return False
    if call.answered and call.asked and call.asked.waits_for is Wait.QUESTION:
        return call.may_have_acted
    return call.decided.decision in _LETS_IT_RUN


async def _mark_cleared_calls_unknown(store: Store, run_id: str) -> list[str]:
    """Returns the ids of the run's calls that were cleared to run, and so may have."""
    journal = await owning.claim_when_free(store, run_id)
    state = journal.state
    cleared = [call for call in state.open_calls if _was_cleared(call)]

    def add_writes(sql: Sql) -> None:
        for call in cleared:
            writes.add_from_log(sql, state, call, state.conversation_id, store.hash_key(sql))

    try:
        if cleared:
            await store.db.awrite(add_writes)  # first, as the events below update these rows
        for call in cleared:
            journal.add(lost(call, "The store was restored to a time when this call was about to run"))
        if cleared and state.status is RunStatus.RUNNING:
            journal.add(RunMoved(status=RunStatus.PAUSED))
    finally:
        await journal.commit(release=True, retry_ms=1)
    return [call.id for call in cleared]
