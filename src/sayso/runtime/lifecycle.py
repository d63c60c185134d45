"""Holding a run's lease: however the work ends, the lease is released and the run can be resumed or has ended."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sayso.core.commands import Cancel, Interrupt
from sayso.core.errors import Conflict, DamagedRun, NotFound, StoreError
from sayso.core.events import CancelRequested, RunStatusChanged, Tainted
from sayso.core.status import CallStatus, RunStatus
from sayso.core.threads import wait_despite_cancellation
from sayso.core.values import require_text
from sayso.runtime.pipeline.gates import approval_has_expired
from sayso.runtime.pipeline.recording import propose, record
from sayso.runtime.pipeline.run_context import RunContext, RunPostponed
from sayso.runtime.recovery import recover, require_tools
from sayso.store import Journal, Store

RETRY_MS = 30_000
"""How long a background run rests after it could not be advanced, as when a key is missing or a source is down."""


async def work_under_lease(journal: Journal, work: Callable[[], Awaitable[None]]) -> None:
    """Do the work on the run, and then release the run's lease.

    Cancelling the task cancels the run. A background run is left for another worker instead.
    """
    try:
        await _work_and_release(journal, work)
    except StoreError as error:
        if not (begun := [call.tool for call in journal.state.calls.values() if call.may_have_acted]):
            raise
        tools, run = ", ".join(dict.fromkeys(begun)), journal.state.id
        raise StoreError(f"{error}. {tools} had been started: resume the run {run}, and do not call again.") from error


async def _work_and_release(journal: Journal, work: Callable[[], Awaitable[None]]) -> None:
    state, retry_ms = journal.state, 0
    try:
        if not state.status.ended and (state.cancelling or not await _unless_cancelled(journal, work)):
            await _uninterrupted(_end_as_cancelled(journal))
    except RunPostponed as postponed:
        retry_ms = postponed.retry_ms
        if state.start.root:
            raise
    except Exception:
        retry_ms = RETRY_MS
        raise
    except BaseException:
        if state.start.background:
            retry_ms = 1
        else:
            await _uninterrupted(_end_as_cancelled(journal))
        raise
    finally:
        await journal.commit(release=True, retry_ms=retry_ms)


async def _uninterrupted(work: Awaitable[None]) -> None:
    """Finish the work even if this task is cancelled, as some frameworks do at every wait. Then pass that on."""
    task = asyncio.ensure_future(work)
    cancellation = await wait_despite_cancellation(task)
    task.result()
    if cancellation:
        raise cancellation


async def _unless_cancelled(journal: Journal, work: Callable[[], Awaitable[None]]) -> bool:
    """Do the work. Returns False if someone asked for the run to stop before the work was done."""
    loop, interruption = asyncio.get_running_loop(), asyncio.timeout(None)

    def stop() -> None:
        if journal.on_cancel and interruption.when() is None:
            interruption.reschedule(0)

    try:
        async with interruption:
            journal.on_cancel = lambda: loop.call_soon_threadsafe(stop)
            await work()
    except TimeoutError:
        if not interruption.expired():
            raise
    finally:
        journal.on_cancel = None
    return not interruption.expired()


async def prepare_to_resume(context: RunContext) -> bool:
    """Prepare a claimed run to continue, and recover its open calls. Returns False if it has nothing to do yet."""
    toolbox = await context.toolbox()
    require_tools(context, toolbox)
    if context.state.stuck:
        return False
    for call in context.state.open_calls:
        await approval_has_expired(context, call)  # after a clock jump, this raises while the run is still paused
    context.journal.add(RunStatusChanged(status=RunStatus.RUNNING))
    await recover(context, toolbox)
    return True


async def _end_as_cancelled(journal: Journal) -> None:
    """Cancel the run and give every open call its result. A write that was handed out or cut off stays unknown."""
    state = journal.state
    if state.status.ended:
        return
    for child in state.children:
        with suppress(NotFound):
            inner = (await cancel(journal.store, child)).state
            if inner.untrusted:
                journal.add(Tainted(untrusted=inner.untrusted))
    for call in state.open_calls:
        while call.status is CallStatus.PENDING:
            await propose(journal, call, Cancel())
        if call.status in (CallStatus.QUEUED, CallStatus.RUNNING):
            record(journal, call, Cancel())
    journal.add(RunStatusChanged(status=RunStatus.CANCELLED))


async def record_lost_writes(store: Store, run_id: str) -> bool:
    """If the run's lease holder has died, record its running writes as unknown. Returns whether it had any."""
    try:
        journal = await Journal.claim(store, run_id)
    except (Conflict, DamagedRun):
        return False
    cut = [call for call in journal.state.open_calls if call.status is CallStatus.RUNNING and not call.repeatable]

    async def record_unknown() -> None:
        for call in cut:
            record(journal, call, Interrupt())
        if cut and not journal.state.start.background:
            journal.add(RunStatusChanged(status=RunStatus.PAUSED))

    await work_under_lease(journal, record_unknown)
    return bool(cut)


async def claim_when_free(store: Store, run_id: str) -> Journal:
    """Claim the run's lease, first waiting for any other holder to release it or die."""
    with store.notifier.watch(run_id) as watch:
        while True:
            with suppress(Conflict):
                return await Journal.claim(store, run_id)
            await watch.wait()


async def cancel(store: Store, run_id: str, by: str | None = None) -> Journal:
    """Stop a run, whichever process holds it, and return once it has ended. A failed run can no longer be resumed."""
    require_text("`by`", by, optional=True)
    try:
        outsider = await Journal.open(store, run_id)
    except DamagedRun:
        return await Journal.cancel_damaged(store, run_id, by)
    if outsider.state.status.ended and not outsider.state.resumable:
        return outsider
    if not outsider.state.cancelling:
        outsider.add(CancelRequested(by=by))
        await outsider.commit()
    if (held := store.held_runs.get(run_id)) and (stop := held.on_cancel):
        stop()
    journal = await claim_when_free(store, run_id)
    await work_under_lease(journal, lambda: _end_as_cancelled(journal))
    return journal
