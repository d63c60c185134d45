"""Running a call that has started, within its timeout, and turning whatever its tool did into an outcome."""

import asyncio
import logging
import math
import time
import traceback
from dataclasses import dataclass, replace

from sayso.core.bounds import limited_json, merged_state
from sayso.core.commands import BeginWait, Ending, Finish
from sayso.core.errors import OutcomeUnknown, Question, RemoteError, StoreError, ToolError
from sayso.core.json import as_text, plain
from sayso.core.operation import Invocation
from sayso.core.rendering import MAY_HAVE_ACTED_ADVICE
from sayso.core.transitions import CANCELLED_BEFORE_RESULT, UNKNOWN_OUTCOME_ADVICE
from sayso.core.values import Result, now, seconds
from sayso.core.waits import AgentWait, QuestionWait
from sayso.runtime.pipeline.attempts import Attempt
from sayso.runtime.pipeline.gates import AuthorizedCall
from sayso.runtime.pipeline.invoking import run_tool
from sayso.runtime.pipeline.outcomes import outcome_of
from sayso.runtime.pipeline.recording import record
from sayso.runtime.pipeline.run_context import RunContext, current_context
from sayso.runtime.toolbox import ResolvedTool

CUT_OFF = "It was cut off."

_log = logging.getLogger("sayso")


class CalledAgentPaused(Exception):
    """Raised by an agent that was called as a tool, when its own run pauses."""


@dataclass(slots=True)
class _Execution:
    """What a tool's code returned or raised, or why it did neither."""

    value: object = None
    cached: bool = False
    error: BaseException | None = None
    lost: str | None = None
    """Why no answer came, if none did."""
    attempt: Attempt | None = None
    cancellation: asyncio.CancelledError | None = None


def timeout_of(context: RunContext, tool: ResolvedTool) -> float:
    return tool.ruling.timeout or seconds(context.limits.tool_timeout)


async def run_and_record(context: RunContext, authorized: AuthorizedCall) -> None:
    """Run the tool and record its outcome. If the task is cancelled meanwhile, a write is allowed to finish first."""
    timeout, began = timeout_of(context, authorized.tool), time.perf_counter()
    token = current_context.set(context)
    try:
        interruptible = authorized.tool.reads or math.isinf(timeout)  # a called agent's writes each protect themselves
        run = _run_in_this_task if interruptible else _run_in_own_task
        ran = await run(context, authorized, timeout)
    finally:
        current_context.reset(token)
    took = time.perf_counter() - began
    if isinstance(ran.error, StoreError):  # as in a called agent's run: the call stays open, to be recovered
        raise ran.error
    try:
        command = await _outcome(context, authorized, ran)
    except asyncio.CancelledError as cancellation:  # in a shield or in `reconcile`
        command, ran.cancellation = _unscreened(context, authorized, ran), cancellation
    if isinstance(command, Finish):
        late = None
        if took > timeout and not ran.lost:
            late = f"The tool took {took:.3g} seconds, which is past its timeout of {timeout:g}."
        command = command._replace(latency_ms=round(took * 1000, 3), late=late)
    record(context.journal, authorized.call, command)
    if ran.cancellation:
        raise ran.cancellation


async def _run_in_this_task(context: RunContext, authorized: AuthorizedCall, timeout: float) -> _Execution:
    """Run a tool that may be interrupted by a cancellation."""
    ran, task = _Execution(), asyncio.current_task()
    cancels, deadline = task.cancelling() if task else 0, asyncio.timeout(None if math.isinf(timeout) else timeout)
    try:
        async with deadline:
            ran.value, ran.cached = await run_tool(context, authorized)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        ran.error, ran.lost = error, f"It took longer than {timeout:g} seconds." if deadline.expired() else None
    if task and task.cancelling() > cancels:  # the tool swallowed it, or turned it into something else
        ran.cancellation = asyncio.CancelledError()
    return ran


async def _run_in_own_task(context: RunContext, authorized: AuthorizedCall, timeout: float) -> _Execution:
    """Run a write in a task of its own, which the run's cancellation does not reach."""
    group = context.journal.store if context.state.start.background else None  # what a worker cuts off as it shuts down
    attempt = Attempt(authorized.call.id, run_tool(context, authorized), group)
    # To cancel a tool does not stop the request that it awaits, and `reconcile` must come after that request.
    await attempt.wait(timeout, cancel_at_timeout=not authorized.tool.operation.reconcile)
    ran = _Execution(attempt=attempt, cancellation=attempt.cancellation)
    try:
        ran.value, ran.cached = attempt.task.result()
    except (Exception, asyncio.CancelledError) as error:
        ran.error = error if attempt.task.done() else None
        if attempt.timed_out:
            ran.lost = f"It took longer than {timeout:g} seconds."
        elif attempt.task.cancelling():  # the process or its event loop is shutting down
            ran.lost = CUT_OFF
        if not attempt.stopped:
            await attempt.watch(context.journal.store)
    return ran


async def _outcome(context: RunContext, authorized: AuthorizedCall, ran: _Execution) -> Finish | BeginWait:
    """Return the command that records how the tool ended, or what it now waits for."""
    call, tool, error = authorized.call, authorized.tool, ran.error
    if ran.lost:
        return _lost(context, authorized, ran, ran.lost)
    if isinstance(error, OutcomeUnknown):  # its text may quote a server, and is as suspect as a result
        said = await outcome_of(context, call, tool, Result.fail(context.shorten(str(error)) or "No answer came."))
        return _lost(context, authorized, ran, as_text(said.content))
    if isinstance(error, CalledAgentPaused):
        return BeginWait(AgentWait(summary=str(error), grants=authorized.grants))
    if isinstance(error, Question):
        try:
            return BeginWait(_question_wait(context, authorized, error))
        except (ValueError, TypeError) as problem:
            error = problem
    if error is None:
        return await _returned(context, authorized, ran.value, cached=ran.cached)
    if isinstance(error, ToolError):
        return await _returned(context, authorized, Result.fail(context.shorten(str(error))))
    return await _failed(context, authorized, error)


async def _returned(context: RunContext, authorized: AuthorizedCall, value: object, *, cached: bool = False) -> Finish:
    """Return the outcome of a tool that returned a value, with its changes to the run's state."""
    finish = await outcome_of(context, authorized.call, authorized.tool, value, is_read=True)
    state, left_out = merged_state(
        context.state.tool_state, authorized.state, authorized.invocation.ctx.state, context.limits
    )
    if not cached and state is None and not left_out:  # most calls
        return finish
    return finish._replace(cached=cached, state=state, error=context.shorten(left_out) if left_out else None)


def _question_wait(context: RunContext, authorized: AuthorizedCall, question: Question) -> QuestionWait:
    """Return the wait for an answer. Raises ValueError or TypeError if the schema or state cannot be stored."""
    return QuestionWait(
        summary=str(question),
        grants=authorized.grants,
        schema=None if question.schema is None else dict(plain(question.schema)),
        state=limited_json(question.state, context.limits.state_bytes),
        expires=now() + round(seconds(context.limits.approval_wait) * 1000),
    )


def _traceback_of(context: RunContext, error: BaseException | None) -> str | None:
    return None if error is None else context.shorten("".join(traceback.format_exception(error)))


def _lost(context: RunContext, authorized: AuthorizedCall, ran: _Execution, why: str) -> Finish:
    """Return the outcome of a call that got no answer. Only a write that may have been sent becomes unknown."""
    trace = _traceback_of(context, ran.error)
    if authorized.tool.reads:
        return Finish(ending=Ending.FAILED, content=f"The call failed. {why}", error=trace)
    if ran.lost and (delivery := authorized.invocation.delivery) and delivery.withdraw():
        text = f"The call was not run, as its source was not ready. {why}"
        return Finish(ending=Ending.FAILED, content=text, error=trace)
    # A request that was cut off may still be on its way, so `reconcile` must wait for this process to end.
    stopped = ran.attempt is None or (ran.attempt.stopped and ran.lost is not CUT_OFF)
    text = f"The call's outcome is unknown. {why} {UNKNOWN_OUTCOME_ADVICE}"
    return Finish(ending=Ending.LOST, content=text, error=trace, stopped=stopped)


async def _failed(context: RunContext, authorized: AuthorizedCall, error: BaseException) -> Finish:
    """Return the outcome of a tool that raised, or whose remote source answered with an error."""
    call, tool, remote = authorized.call, authorized.tool, isinstance(error, RemoteError)
    reported = isinstance(error, RemoteError) and error.reported
    certain = tool.reads or (tool.ruling.has_certain_errors and (reported or not tool.operation.remote))
    answer = None if certain else await ask_reconcile(context, tool, authorized.invocation)
    if answer:
        result = "The call took effect, though it ended in an error. Do not repeat it." if answer is True else answer
        finish = await outcome_of(context, call, tool, result)
        return finish._replace(rule=finish.rule or "reconcile", error=_traceback_of(context, error))
    if isinstance(error, RemoteError):
        report = replace(error.result or Result(context.shorten(str(error))), failed=True)
        finish = await _returned(context, authorized, report)
    else:
        text = "The tool failed with an internal error."
        finish = Finish(ending=Ending.FAILED, content=text, error=_traceback_of(context, error))
    if answer is False:
        return finish._replace(rule="reconcile")
    if certain:
        return finish
    content = finish.content if remote else f"{finish.content} {MAY_HAVE_ACTED_ADVICE}"
    return finish._replace(ending=Ending.UNCERTAIN, content=content, reported=reported)


def _unscreened(context: RunContext, authorized: AuthorizedCall, ran: _Execution) -> Finish:
    """Return the outcome without the tool's words, for a run that was cancelled before the shields had seen them."""
    if isinstance(ran.error, OutcomeUnknown):
        return _lost(context, authorized, ran, "No answer came.")
    if ran.error and not isinstance(ran.error, ToolError) and not authorized.tool.reads:
        ending = Ending.UNCERTAIN
    elif ran.error is not None or (isinstance(ran.value, Result) and ran.value.failed):
        ending = Ending.FAILED
    else:
        ending = Ending.SUCCEEDED
    return Finish(ending=ending, content=CANCELLED_BEFORE_RESULT)


async def ask_reconcile(context: RunContext, tool: ResolvedTool, invocation: Invocation) -> object:
    """Ask a tool whether a call took effect. True or the call's result: yes. False: no. None: it cannot tell."""
    if (reconcile := tool.operation.reconcile) is None:
        return None
    try:
        async with asyncio.timeout(timeout_of(context, tool)):
            answer = await reconcile(invocation)
        return answer if answer or answer is False else None  # a count of 0 is neither a clear no nor a result
    except Exception as error:
        cause = context.journal.secrets.scrub(repr(error))
        _log.warning("%s is not settled, as `reconcile` failed: %s", invocation.ctx.call_id, cause)
        return None
