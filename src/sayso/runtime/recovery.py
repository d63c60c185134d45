"""Recovering a run's open calls after a pause or a crash, without repeating a side effect."""

from contextlib import suppress

from sayso.core.calls import CallState
from sayso.core.commands import Expire, Finish, Interrupt, Requeue, Resolve
from sayso.core.errors import ConfigError, InvalidArguments, SourceError
from sayso.core.status import CallStatus, Wait
from sayso.core.values import Severity
from sayso.runtime.pipeline import attempts
from sayso.runtime.pipeline.gates import build_invocation
from sayso.runtime.pipeline.outcomes import outcome_of
from sayso.runtime.pipeline.precheck import is_switched_off
from sayso.runtime.pipeline.recording import propose, record
from sayso.runtime.pipeline.run_context import CallRefused, RunContext
from sayso.runtime.pipeline.running import ask_reconcile
from sayso.runtime.toolbox import ResolvedTool, Toolbox


def require_tools(context: RunContext, toolbox: Toolbox) -> None:
    """Raise if an approved or interrupted call lacks its tool here. The wrong program must not get the call refused."""
    for call in context.state.open_calls:
        if (call.waits or call.started) and toolbox.find(call.tool) is None:
            if not call.may_have_acted and is_switched_off(toolbox.config, context.state, call, context.profile):
                continue  # it is denied now, or it would run whenever the tool came back
            if outage := toolbox.outage(call.tool):
                raise SourceError(f"The run {context.state.id} stays as it is, as it needs {call.tool}. {outage}")
            raise ConfigError(
                f"The run {context.state.id} needs the tool {call.tool}. Resume it with an agent that has it."
            )


async def recover(context: RunContext, toolbox: Toolbox) -> None:
    """Advance every open call whose next status needs no person's decision."""
    journal = context.journal
    for call in context.state.open_calls:
        if call.status is CallStatus.RUNNING:
            record(journal, call, Interrupt())
        if await journal.store.has_expired(call):
            await propose(journal, call, Expire())
        elif call.waits_for is Wait.AGENT:
            await propose(journal, call, Requeue())
        elif call.status is CallStatus.UNKNOWN and call.started and (tool := toolbox.find(call.tool)):
            if call.started.severity is Severity.READ_ONLY or tool.ruling.idempotent:
                await propose(journal, call, Requeue(idempotent=tool.ruling.idempotent))
            elif command := await _reconcile(context, toolbox, tool, call):
                await propose(journal, call, command)


async def _reconcile(
    context: RunContext, toolbox: Toolbox, tool: ResolvedTool, call: CallState
) -> Resolve | Finish | None:
    """Ask the tool whether an interrupted call took effect, once that attempt has certainly stopped."""
    answer = None
    if tool.operation.reconcile and await attempts.has_stopped(context.journal.store, context.state, call):
        # If the tool or its settings have changed since, a person decides.
        with suppress(InvalidArguments, CallRefused):
            invocation = await build_invocation(context, toolbox, tool, call, tool.operation.parse(call.sent))
            answer = await ask_reconcile(context, tool, invocation)
    if answer is None:
        return None
    if isinstance(answer, bool):
        return Resolve(by=None, happened=answer)
    return await outcome_of(context, call, tool, answer)
