"""Taking up a run's open calls after a pause or a crash, without repeating a side effect."""

from contextlib import suppress

from sayso.core.calls import CallState
from sayso.core.errors import ConfigError, InvalidArguments, SourceError
from sayso.core.events import Decided, Ended
from sayso.core.status import CallStatus, Decision, Wait
from sayso.core.values import Severity
from sayso.runtime.pipeline import attempts
from sayso.runtime.pipeline.gates import invoke
from sayso.runtime.pipeline.outcomes import conclude
from sayso.runtime.pipeline.precheck import is_switched_off
from sayso.runtime.pipeline.run_context import CallRefused, RunContext
from sayso.runtime.pipeline.running import UNKNOWN, ask_reconcile
from sayso.runtime.toolbox import ResolvedTool, Toolbox


def decided(call: CallState, decision: Decision, status: CallStatus) -> Decided:
    """A decision of Sayso's own."""
    return Decided(call=call.id, tool=call.tool, decision=decision, status=status)


def lost(call: CallState, how: str) -> Ended:
    """The outcome of a call that nobody saw end."""
    content = f"{how}, and its outcome is unknown. {UNKNOWN}"
    return Ended(call=call.id, tool=call.tool, status=CallStatus.UNKNOWN, content=content)


def require_tools(context: RunContext, toolbox: Toolbox) -> None:
    """An approved or interrupted call must not be refused only because the wrong program took the run up."""
    for call in context.state.open_calls:
        if (call.asked or call.started) and toolbox.find(call.tool) is None:
            if not call.may_have_acted and is_switched_off(toolbox.config, context.state, call, context.profile):
                continue  # it is denied now, or it would run whenever the tool came back
            if outage := toolbox.outage(call.tool):
                raise SourceError(f"The run {context.state.id} stays as it is, as it needs {call.tool}. {outage}")
            raise ConfigError(
                f"The run {context.state.id} needs the tool {call.tool}. Resume it with an agent that has it."
            )


async def recover(context: RunContext, toolbox: Toolbox) -> None:
    """Moves on every open call that needs no person to."""
    journal = context.journal
    for call in context.state.open_calls:
        if call.status is CallStatus.RUNNING:
            journal.add(lost(call, "The call was interrupted"))
        if await journal.store.has_expired(call):
            await journal.propose(decided(call, Decision.EXPIRED, CallStatus.REJECTED))
        elif call.waits_for is Wait.AGENT:
            await journal.propose(decided(call, Decision.RETRIED, CallStatus.QUEUED))
        elif call.status is CallStatus.UNKNOWN and call.started and (tool := toolbox.find(call.tool)):
            if call.started.severity is Severity.READ_ONLY or tool.ruling.idempotent:
                await journal.propose(decided(call, Decision.RETRIED, CallStatus.QUEUED))
            elif event := await _reconcile(context, toolbox, tool, call):
                await journal.propose(event)


async def _reconcile(
    context: RunContext, toolbox: Toolbox, tool: ResolvedTool, call: CallState
) -> Decided | Ended | None:
    """What the tool says of an interrupted call. It is asked only once that attempt has certainly stopped."""
    answer = None
    if tool.operation.reconcile and await attempts.has_stopped(context.journal.store, context.state, call):
        with suppress(
            InvalidArguments, CallRefused
        ):  # the tool or its settings have changed since, so a person decides
            invocation = invoke(context, toolbox, tool, call, tool.operation.parse(call.sent))
            answer = await ask_reconcile(context, tool, invocation)
    if answer is False:
        return decided(call, Decision.NOT_HAPPENED, CallStatus.QUEUED)
    if answer is None:
        return None
    if answer is True:
        return decided(call, Decision.HAPPENED, CallStatus.OK)
    return await conclude(context, call, tool, answer)
