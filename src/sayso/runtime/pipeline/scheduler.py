"""The pipeline's entry: it takes the calls of one reply, in their order, through the gates and into execution."""

import asyncio
from functools import partial
from itertools import groupby

from sayso.core.calls import CallState
from sayso.core.commands import BeginWait, RequestCall
from sayso.core.json import Json, loads
from sayso.core.status import CallStatus
from sayso.core.values import call_id
from sayso.core.waits import ApprovalWait
from sayso.runtime import tracing
from sayso.runtime.pipeline.execution import execute
from sayso.runtime.pipeline.gates import AuthorizedCall, run_gates
from sayso.runtime.pipeline.outcomes import outcome_of, stored_result
from sayso.runtime.pipeline.recording import event_for, record
from sayso.runtime.pipeline.run_context import CallRefused, RunContext
from sayso.runtime.toolbox import Toolbox

KEPT_OF_OVERSIZED = 2000
LONGEST_ID = 65_536
"""Some proxies put a signature in a call's id."""


def request_call(
    context: RunContext, toolbox: Toolbox, name: str, raw: str, wire_id: str = "", refusal: CallRefused | None = None
) -> None:
    """Add a call to the run. A call with unacceptable arguments, or that comes with a `refusal`, ends at once."""
    state, limits = context.state, context.limits
    own_id, tool = call_id(state.id, len(state.calls) + 1), toolbox.find(name)
    name = name if tool else toolbox.mask_unknown_name(name, context.journal.secrets)
    name, sent = name[:200] if name.isprintable() else "".join(filter(str.isprintable, name[:200])), raw
    if len(raw) > limits.argument_bytes // 4 and len(raw.encode(errors="replace")) > limits.argument_bytes:
        refusal = CallRefused(
            CallStatus.INVALID, f"The arguments are larger than {limits.argument_bytes:,} bytes.", "limits"
        )
        sent = raw = context.journal.secrets.scrub(raw[: 2 * KEPT_OF_OVERSIZED])[:KEPT_OF_OVERSIZED]
    if (
        not wire_id.strip()
        or len(wire_id) > LONGEST_ID
        or wire_id in state.wire_ids
        or wire_id in context.earlier_wire_ids
    ):
        wire_id = own_id
    full_name = tool.operation.full_name if tool else name
    command = RequestCall(tool=full_name, name=name, wire_id=wire_id, raw=raw)
    context.journal.add(event_for(context.journal, own_id, command))
    call = state.calls[own_id]
    if raw.count("[") + raw.count("{") > limits.argument_depth and _is_too_deep(call, limits.argument_depth):
        refusal = CallRefused(
            CallStatus.INVALID, f"The arguments are nested deeper than {limits.argument_depth} levels.", "limits"
        )
    if call.requested.raw != sent and not refusal:
        refusal = CallRefused(CallStatus.BLOCKED, "The arguments hold the value of a secret.", "secrets")
    if refusal:
        context.refuse(call, refusal, toolbox.config.policy.version)


def _is_too_deep(call: CallState, levels: int) -> bool:
    if call.first_sent != call.requested.raw:
        return _is_deeper(call.first_sent, levels)
    try:  # the text could not be parsed, and its depth may be the reason
        loads(call.requested.raw)
    except ValueError as error:
        return "recursion limit" in str(error)
    return False


def _is_deeper(value: Json, levels: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return levels == 0 or any(
        _is_deeper(each, levels - 1) for each in (value.values() if isinstance(value, dict) else value)
    )


async def advance_calls(context: RunContext, toolbox: Toolbox) -> None:
    """Take the open calls as far as they go.

    A call is `behind_open_call` while an earlier call of its reply is pending or unknown. It does not run yet, but it
    goes through the gates, so that all of a reply's approvals are asked for together.
    """
    groups = [list(group) for _, group in groupby(context.state.open_calls, partial(_grouping_key, toolbox))]
    behind_open_call = False
    for group in groups:
        if group is not groups[0]:
            revision = await context.journal.commit()  # the gates read the earlier calls' outcomes from the store
            toolbox = toolbox if behind_open_call else await context.toolbox(revision)
        if queued := [call for call in group if call.status is CallStatus.QUEUED]:
            await _advance_group(context, toolbox, queued, behind_open_call)
        behind_open_call = behind_open_call or not all(call.status.settled for call in group)


def _grouping_key(toolbox: Toolbox, call: CallState) -> object:
    """Return a grouping key. Adjacent calls with equal keys run concurrently."""
    tool = toolbox.find(call.tool)
    if tool is None or tool.runs_beside_others:
        return "concurrent"
    return "external" if tool.operation.external else call


async def _advance_group(context: RunContext, toolbox: Toolbox, calls: list[CallState], behind_open_call: bool) -> None:
    """Advance the calls concurrently, and commit each outcome as it comes."""
    if len(calls) == 1:  # most replies: no task is needed, and the caller's next commit stores the outcome
        await _advance(context, toolbox, calls[0], behind_open_call)
        return
    slots = asyncio.Semaphore(context.limits.parallel_calls)

    async def advance(call: CallState) -> None:
        async with slots:
            await _advance(context, toolbox, call, behind_open_call)
        await context.journal.commit()

    for outcome in await asyncio.gather(*map(advance, calls), return_exceptions=True):  # none is left running
        if isinstance(outcome, BaseException):
            raise outcome


async def _advance(context: RunContext, toolbox: Toolbox, call: CallState, behind_open_call: bool) -> None:
    """Take one call from its request or decision to its outcome or its next wait."""
    with tracing.call_span(context.state, call, known=toolbox.find(call.tool) is not None) as span:
        first_pass = True
        while not await _pass_through(context, toolbox, call, behind_open_call, first_pass):
            toolbox, first_pass = await context.toolbox(), False
        if span:
            tracing.note_call(span, call, context.journal.secrets)


async def _pass_through(
    context: RunContext, toolbox: Toolbox, call: CallState, behind_open_call: bool, first_pass: bool
) -> bool:
    """Judge a call and act on the verdict.

    Returns False, with nothing done, if the call must be judged again: the configuration has changed meanwhile, or
    the call's start found earlier writes that the gates had not seen.
    """
    tool = toolbox.find(call.tool)
    if tool and (result := call.submitted_result):
        record(context.journal, call, await outcome_of(context, call, tool, stored_result(result)))
        return True
    try:
        verdict: AuthorizedCall | ApprovalWait | CallRefused = await run_gates(
            context, toolbox, call, behind_open_call=behind_open_call, read_earlier_writes=not first_pass
        )
    except CallRefused as refusal:
        verdict = refusal
    if isinstance(verdict, AuthorizedCall):
        return behind_open_call or await execute(context, verdict)
    if first_pass and await context.catalog.config() is not toolbox.config:
        return False  # once only, or frequent changes could keep a call from ever getting its answer
    if isinstance(verdict, ApprovalWait):
        record(context.journal, call, BeginWait(verdict))
    elif not (behind_open_call and tool and tool.ruling.reads_results):  # results that are still to come may allow it
        context.refuse(call, verdict, toolbox.config.policy.version)
    return True
