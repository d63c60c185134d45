"""A call made outside an agent's loop: a run of its own, with one call in it."""

from collections.abc import Callable
from functools import partial

from sayso.core.calls import parse_arguments
from sayso.core.conversation import Conversation
from sayso.core.errors import Conflict
from sayso.core.events import RunStarted
from sayso.core.state import RunState
from sayso.core.status import CallStatus, RunStatus
from sayso.runtime.lifecycle import claim_when_free, prepare_to_resume, work_under_lease
from sayso.runtime.pipeline.run_context import RunContext
from sayso.runtime.pipeline.scheduler import advance_calls, request_call
from sayso.runtime.run_keys import run_key, start_once
from sayso.runtime.toolbox import Toolbox
from sayso.store import Journal, Store
from sayso.store.repositories import conversations


async def begin(context: RunContext, toolbox: Toolbox, name: str, raw: str) -> None:
    """Make the call of a new run."""

    async def work() -> None:
        context.adopt_profile()
        if conversation_id := context.state.conversation_id:
            seen = await context.journal.store.aread(partial(conversations.seen, conversation_id=conversation_id))
            context.taint(seen.untrusted, inherited=True)
        request_call(context, toolbox, name, raw)
        await _finish(context, toolbox)

    await work_under_lease(context.journal, work)


async def resume(context: RunContext) -> None:
    """Continue the call of a run that was claimed."""

    async def work() -> None:
        if await prepare_to_resume(context):
            await _finish(context, await context.toolbox())

    await work_under_lease(context.journal, work)


async def _finish(context: RunContext, toolbox: Toolbox) -> None:
    await advance_calls(context, toolbox)
    call = context.state.latest_calls[0]
    if not call.status.settled:
        context.set_status(RunStatus.PAUSED)
    elif call.status is CallStatus.OK:
        context.set_status(RunStatus.COMPLETED)
    else:
        context.set_status(RunStatus.FAILED, f"The call is {call.status}. {str(call.content)[:500]}")


async def call_once(
    store: Store,
    context_for: Callable[[Journal], RunContext],
    toolbox: Toolbox,
    start: RunStarted,
    name: str,
    raw: str,
    *,
    key: str | None,
    conversation: Conversation | None,
    request_hash: str | None,
) -> RunState:
    """Make a call. If its key was used before, return or continue that first call instead."""
    journal, is_new = await start_once(
        store,
        run_key(start.caller, "call", key),
        partial(Journal.start, store, start, conversation=conversation, request=request_hash),
        lambda journal: begin(context_for(journal), toolbox, name, raw),
    )
    if is_new:
        return journal.state
    _require_same(journal.state, name, journal.secrets.scrub(raw))
    if not journal.state.status.ended:
        journal = await claim_when_free(store, journal.state.id)
        await resume(context_for(journal))
    return journal.state


def _require_same(state: RunState, name: str, raw: str) -> None:
    for call in () if state.erased else state.calls.values():
        if name not in (call.tool, call.requested.name) or call.first_sent != parse_arguments(raw):
            raise Conflict(f"This key was used for another call, {call.id}. Give each call a key of its own.")
