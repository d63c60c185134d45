"""The gates that a call passes before its tool runs: lookup, tiers, validation, conditions, shields and approval."""

import traceback
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NoReturn

from sayso.core.calls import CallState, plain_summary
from sayso.core.delivery import Delivery
from sayso.core.errors import ConfigError, Conflict, InvalidArguments, nearest
from sayso.core.json import Json, JsonObject
from sayso.core.operation import Arguments, Invocation, Operation
from sayso.core.shield import Stage
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.values import Reservation, Severity, Tier, now, seconds
from sayso.core.waits import ApprovalWait
from sayso.policy import EarlierCall, Evaluation, Facts, Risks, Verdict, evaluate
from sayso.runtime import settings
from sayso.runtime.pipeline import deduplication, precheck, summaries
from sayso.runtime.pipeline.addresses import was_given
from sayso.runtime.pipeline.run_context import CallRefused, RunContext, is_enabled
from sayso.runtime.toolbox import ResolvedTool, Toolbox
from sayso.store.repositories.clock import has_passed
from sayso.store.repositories.removals import caller_is_gone
from sayso.store.repositories.waiting_calls import has_waiting_call
from sayso.store.repositories.writes import EarlierWrites, Write

_NO_WRITES, _NO_RISKS = EarlierWrites(), Risks()


class AuthorizedCall(NamedTuple):
    """A call that has passed every gate."""

    call: CallState
    tool: ResolvedTool
    arguments: Arguments
    invocation: Invocation
    verdict: Verdict
    reservations: tuple[Reservation, ...]
    toolbox: Toolbox
    state: JsonObject
    """The run's state at the time when it was copied into the tool's context."""
    write: Write | None
    """None for a call that is read-only."""
    earlier: EarlierWrites

    @property
    def given(self) -> JsonObject | None:
        """The input to store so that a later attempt gets the same arguments, unless it holds a secret."""
        given, ctx = self.arguments.given, self.invocation.ctx
        secrets = self.toolbox.config.secrets.for_caller(ctx.owner, ctx.user)
        return given if given != self.call.sent and secrets.scrub(given) == given else None

    @property
    def grants(self) -> tuple[Tier, ...]:
        """The tiers that may decide on the call, lowest first."""
        return tuple(sorted(self.tool.ruling.grants, key=lambda tier: tier.rank))

    @property
    def settings_hash(self) -> str:
        return settings.keyed_hash(self.toolbox.config, self.call.id, self.invocation.settings)


async def run_gates(
    context: RunContext, toolbox: Toolbox, call: CallState, *, behind_open_call: bool, read_earlier_writes: bool
) -> AuthorizedCall | ApprovalWait:
    """Take a call through the gates. Returns the authorized call or its request for approval; raises CallRefused.

    `behind_open_call` says that an earlier call of the same reply has no outcome yet.

    Most writes have no earlier write that affects them, and the transaction that starts a write checks that anyway.
    So the gates save that read, unless approval is needed or `read_earlier_writes` is set after a start was refused.
    """
    tool = toolbox.find(call.tool) or await _refuse_unknown(context, toolbox, call)
    await _authorize(context, tool, call)
    arguments = _validate(tool.operation, call.sent)
    evaluation = _evaluate(context, tool, arguments)
    if context.all_shields:
        checked = await context.screen(Stage.ARGUMENTS, arguments.json, call)
        if checked.blocked:
            raise CallRefused(CallStatus.BLOCKED, checked.blocked, "shield")
        if checked.changed:
            arguments = _validate(tool.operation, checked.value)
            evaluation = _evaluate(context, tool, arguments)
    risks = await _risks_of_untrusted_content(context, tool, arguments)
    needs = evaluation.reasons_to_ask(risks)
    write, earlier = None if tool.reads else deduplication.describe(context, toolbox, tool, call, arguments), _NO_WRITES
    if write and (needs or read_earlier_writes):
        earlier = await deduplication.earlier_writes(context, toolbox, tool, write)
        if behind_open_call:  # another write will come between the two, so this is not an immediate repeat
            earlier = replace(earlier, repeats=None)
        if earlier.repeats and tool.ruling.severity is not Severity.DESTRUCTIVE:
            raise await deduplication.refuse_repeat(context, earlier.repeats)
        needs = evaluation.reasons_to_ask(deduplication.with_earlier_writes(risks, earlier))
    invocation = await build_invocation(context, toolbox, tool, call, arguments, earlier)
    verdict, reservations = evaluation.verdict, evaluation.reservations()
    authorized = AuthorizedCall(
        call, tool, arguments, invocation, verdict, reservations, toolbox, context.state.tool_state, write, earlier
    )
    if needs and not await _is_approved(context, authorized):
        await precheck.require_room(context.journal.store, call.id, reservations, invocation.ctx.idempotency_key)
        return await _ask(context, authorized, needs)
    return authorized


async def _refuse_unknown(context: RunContext, toolbox: Toolbox, call: CallState) -> NoReturn:
    if outage := toolbox.outage(call.tool):
        if context.state.start.model or context.state.start.caller.token:  # the cause may quote the server
            raise CallRefused(CallStatus.FAILED, f"The source of {call.tool} is unavailable now.", error=outage)
        raise CallRefused(CallStatus.FAILED, outage)
    shown = (await context.visible(toolbox)).tools
    names = [tool.operation.wire_name if context.state.start.model else tool.operation.full_name for tool in shown]
    text = f"There is no tool {call.requested.name!r} here.{nearest(call.requested.name, names)}"
    if context.catalog.knows(call.tool):
        raise CallRefused(CallStatus.DENIED, text, "the agent's tools")
    raise CallRefused(CallStatus.INVALID, text)


async def _authorize(context: RunContext, tool: ResolvedTool, call: CallState) -> None:
    verdict = tool.authorize(context.caller.tiers)
    if verdict.effect == "deny":
        raise CallRefused(CallStatus.DENIED, verdict.reason, verdict.rule)
    try:
        enabled = not tool.operation.enabled or await is_enabled(
            tool.operation, context.tool_context(call), context.limits
        )
    except Exception:
        text = f"{call.tool} was not run: the check whether it is enabled failed."
        raise CallRefused(CallStatus.DENIED, text, "enabled", traceback.format_exc()) from None
    if not enabled:
        raise CallRefused(CallStatus.DENIED, f"{call.tool} is not enabled here.", "enabled")
    _check_budget(context, call)


def _check_budget(context: RunContext, call: CallState) -> None:
    """Raise CallRefused if the call passes the budget of its run, or of any agent that called this one."""
    used, number = 0, call.number
    for each in context.with_callers():
        used += number + each.state.delegated_calls
        if (most := each.profile.max_calls) and used > most:
            text = f"This run has used its budget of {most} calls. Answer without more."
            raise CallRefused(CallStatus.LIMITED, text, "budget")
        if each.outer:
            number = each.outer.state.calls[each.state.start.parent or ""].number


def _validate(operation: Operation, sent: Json) -> Arguments:
    if not isinstance(sent, dict):
        raise CallRefused(CallStatus.INVALID, f"The arguments of {operation.wire_name} must be one valid JSON object.")
    try:
        return operation.parse(sent)
    except InvalidArguments as error:
        raise CallRefused(CallStatus.INVALID, str(error)) from None
    except Exception:
        text = f"The arguments of {operation.wire_name} could not be checked."
        raise CallRefused(CallStatus.INVALID, text, error=traceback.format_exc()) from None


def _evaluate(context: RunContext, tool: ResolvedTool, arguments: Arguments) -> Evaluation:
    results = earlier_results(context.state) if tool.ruling.reads_results else ()
    evaluation = evaluate(tool.ruling, Facts(arguments.json, context.caller, results))
    if evaluation.denied:
        raise CallRefused(CallStatus.DENIED, evaluation.verdict.reason, evaluation.verdict.rule)
    return evaluation


def earlier_results(state: RunState) -> list[EarlierCall]:
    """Return the run's successful calls, as conditions see them."""
    done = (call for call in state.calls.values() if call.status is CallStatus.OK)
    return [EarlierCall(call.tool, call.arguments, call.content) for call in done]


async def build_invocation(
    context: RunContext,
    toolbox: Toolbox,
    tool: ResolvedTool,
    call: CallState,
    arguments: Arguments,
    earlier: EarlierWrites = _NO_WRITES,
) -> Invocation:
    """Return what the tool's code is given. Raises CallRefused if one of the tool's settings is missing."""
    caller = context.state.start.caller
    try:
        values = await settings.aresolve(toolbox.config, tool.operation, caller.owner, caller.agent)
    except ConfigError as error:
        raise CallRefused(CallStatus.FAILED, str(error), "settings") from None
    ctx = context.tool_context(call, earlier.idempotency_key)
    if not tool.operation.remote:
        return Invocation(arguments.values, ctx, values)
    read = context.journal.store.aread
    waiting = partial(read, partial(has_waiting_call, caller=caller, source=tool.operation.source))
    gone = partial(read, partial(caller_is_gone, run=context.state.id))
    delivery = None if call.answered_questions else Delivery()  # the part before a question has been sent
    return Invocation(
        arguments.values,
        ctx,
        values,
        token=caller.token,
        has_waiting_call=waiting,
        caller_is_gone=gone,
        delivery=delivery,
    )


async def _risks_of_untrusted_content(context: RunContext, tool: ResolvedTool, arguments: Arguments) -> Risks:
    if not (untrusted := context.state.untrusted):
        return _NO_RISKS
    address = tool.operation.address
    if address and tool.reads and tool.ruling.asks_after_untrusted:  # else the search would be wasted
        return Risks(untrusted, invented_address=not await was_given(context, str(arguments.json.get(address))))
    return Risks(untrusted)


async def approval_has_expired(context: RunContext, call: CallState) -> bool:
    """Return whether the call's approval is too old to use.

    Raises Conflict if only a clock that has just jumped says so. The call may then neither run nor be rejected.
    """
    if call.started or not call.approval:
        return False
    if now() <= (expires := call.approval.at + round(seconds(context.limits.approval_wait) * 1000)):
        return False
    if not await context.journal.store.aread(partial(has_passed, at=expires)):
        raise Conflict(
            f"The approval of {call.id} has expired, if this machine's clock is right. It has just jumped, so the call "
            "stays approved. Resume its run when the clock is right, or in 15 minutes."
        )
    return True


async def _is_approved(context: RunContext, authorized: AuthorizedCall) -> bool:
    """Return whether the call has an approval that still holds.

    An approval covers one definition, one set of settings and arguments, and the earlier calls that were shown. The
    approver must be someone whom policy still allows to approve.
    """
    call, ruling = authorized.call, authorized.tool.ruling
    if not (request := call.approval_request) or not (approval := request.approval):
        return False
    if await approval_has_expired(context, call):
        raise CallRefused(CallStatus.REJECTED, "The approval expired before the call was carried out.", request.rule)
    state = context.state
    return (
        request.definition == authorized.tool.operation.version
        and settings.are_as_approved(context.journal.store, request, authorized.settings_hash)
        and context.journal.secrets.scrub(authorized.arguments.json) == call.arguments
        and set(authorized.earlier.ids) <= set(request.earlier)
        and authorized.earlier.succeeded in (None, request.succeeded)
        and approval.tier in ruling.grants
        and not (ruling.separate_approver and (not state.requester or state.has_asked_for(call, approval.by)))
    )


async def _ask(context: RunContext, authorized: AuthorizedCall, needs: list[Verdict]) -> ApprovalWait:
    """Return the request for approval. `needs` holds the reasons for it."""
    operation, ruling = authorized.tool.operation, authorized.tool.ruling
    if ruling.separate_approver and not context.state.requester:
        text = f"{authorized.call.tool} needs an approver other than whoever asks, and nobody is named as asking."
        raise CallRefused(CallStatus.DENIED, f"{text} Pass `user` or `by`.", needs[0].rule)
    if (shown := authorized.call.approval_request) and shown.settings not in ("", authorized.settings_hash):
        needs = [*needs, Verdict("ask", "settings", "A setting of the tool has changed since the last request.")]
    return ApprovalWait(
        summary=await summarize(context, authorized),
        reason=" ".join(need.reason for need in needs),
        arguments=authorized.arguments.json,
        given=authorized.given,
        schema=operation.schema,
        expires=now() + round(seconds(context.limits.approval_wait) * 1000),
        grants=authorized.grants,
        separate_approver=ruling.separate_approver,
        earlier=authorized.earlier.ids,
        repeats=authorized.earlier.repeats,
        retries=deduplication.retried_by(authorized.call, authorized.earlier),
        succeeded=authorized.earlier.succeeded,
        idempotency_key=authorized.earlier.idempotency_key,
        definition=operation.version,
        settings=authorized.settings_hash,
        switched_on=bool(precheck.switch_of(authorized.toolbox.config, context.state, authorized.call)),
        rule=needs[0].rule,
        policy=authorized.toolbox.config.policy.version,
    )


async def summarize(context: RunContext, authorized: AuthorizedCall) -> str:
    """Return the action in a sentence: the tool's own, or a plain sentence if the tool has none or it fails."""
    if sentence := await summaries.describe(authorized.tool.operation, authorized.invocation, context.limits):
        return sentence
    return plain_summary(authorized.call.tool, context.journal.secrets.scrub(authorized.arguments.json))
