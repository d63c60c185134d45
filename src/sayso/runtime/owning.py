"""A run's time with one owner: however the work ends, the run is left in a state that can go on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sayso.core.errors import Conflict, NotFound
from sayso.core.events import CancelRequested, Ended, RunMoved
from sayso.core.status import CallStatus, Decision, RunStatus
from sayso.core.values import Severity
from sayso.runtime.execution import UNKNOWN
from sayso.runtime.recovery import decided, recover, require_tools
from sayso.runtime.scope import Drained, Scope
from sayso.store import Journal, Store

RETRY_MS = 30_000
"""How long a background run rests after it could not be advanced, as when a key is missing or a source is down."""


async def own(journal: Journal, work: Callable[[], Awaitable[None]]) -> None:
    """Does the work on the run, then gives the run up.

    Cancelling the task cancels the run, unless it is a background run: that is left for another worker.
    """
    state, retry_ms = journal.state, 0
    try:
        if not state.status.ended and (state.cancelling or not await _unless_cancelled(journal, work)):
            await _wind_up(journal)
    except Drained:
        if state.start.root:
            raise
    except Exception:
        retry_ms = RETRY_MS
        raise
    except BaseException:
        if state.start.background:
            retry_ms = 1
        else:
            await _wind_up(journal)
        raise
    finally:
        await journal.commit(release=True, retry_ms=retry_ms)


async def _unless_cancelled(journal: Journal, work: Callable[[], Awaitable[None]]) -> bool:
    """False if someone asked for the run to stop before the work was done."""
    loop, scope = asyncio.get_running_loop(), asyncio.timeout(None)

    def stop() -> None:
        if journal.on_cancel and scope.when() is None:
            scope.reschedule(0)

    try:
        async with scope:
            journal.on_cancel = lambda: loop.call_soon_threadsafe(stop)
            await work()
    except TimeoutError:
        if not scope.expired():
            raise
    finally:
        journal.on_cancel = None
    return not scope.expired()


async def take_up(scope: Scope) -> bool:
    """Readies a run that was claimed. False if it has nothing to do yet."""
    toolbox = await scope.toolbox()
    require_tools(scope, toolbox)
    if scope.state.stuck:
        return False
    scope.journal.add(RunMoved(status=RunStatus.RUNNING))
    await recover(scope, toolbox)
    return True


async def _wind_up(journal: Journal) -> None:
    """Gives every open call its result. A write that was under way stays unknown."""
    state = journal.state
    if state.status.ended:
        return
    for child in state.children:
        with suppress(NotFound):
            await cancel(journal.store, child)
    for call in state.open_calls:
        while call.status is CallStatus.PENDING:
            await journal.propose(decided(call, Decision.CANCELLED, CallStatus.CANCELLED))
        if call.status is CallStatus.QUEUED:
            told = "An attempt at it may have taken effect." if call.may_have_acted else "It was not carried out."
            status, text = CallStatus.CANCELLED, f"The run was cancelled before this call's turn. {told}"
        elif call.status is not CallStatus.RUNNING:
            continue
        elif call.started and call.started.severity is Severity.READ_ONLY:
            status, text = CallStatus.FAILED, "The run was cancelled before this call finished."
        else:
            status, text = CallStatus.UNKNOWN, f"The run was cancelled while this call was running. {UNKNOWN}"
        journal.add(Ended(call=call.id, tool=call.tool, status=status, content=text))
    journal.add(RunMoved(status=RunStatus.CANCELLED))


async def claim_when_free(store: Store, run_id: str) -> Journal:
    """Waits for the run's owner, if it has one, to give it up or die."""
    with store.news.watch(run_id) as watch:
        while True:
            with suppress(Conflict):
                return await store.claim(run_id)
            await watch.wait()


async def cancel(store: Store, run_id: str, by: str | None = None) -> Journal:
    """Stops a run, whichever process has it, and returns once it has ended."""
    outsider = await store.open(run_id)
    if outsider.state.status.ended:
        return outsider
    outsider.add(CancelRequested(by=by))
    await outsider.commit()
    if (owner := store.owned.get(run_id)) and (stop := owner.on_cancel):
        stop()
    journal = await claim_when_free(store, run_id)
    await own(journal, lambda: _wind_up(journal))
    return journal
