"""The middle of the pipeline: reserve limits, record `started`, and run the tool."""

import asyncio
import math
import time
import traceback

from sayso.core.bounds import limited_json, merged_state
from sayso.core.errors import OutcomeUnknown, Question, RemoteError, StoreError, ToolError
from sayso.core.events import Asked, Ended, Started
from sayso.core.json import as_text, plain
from sayso.core.status import CallStatus, Wait
from sayso.core.values import Result, Severity, now, seconds
from sayso.runtime.gates import Cleared, summarize
from sayso.runtime.invoking import may_be_running, run_tool
from sayso.runtime.outcomes import conclude
from sayso.runtime.scope import Scope, Stop, current_scope
from sayso.store.counters import Exceeded
from sayso.store.holders import this_process

UNKNOWN = "It may or may not have taken effect. Do not repeat it: a person has to find out."


class Delegated(Exception):
    """Raised by an agent that was called as a tool, when its own run pauses."""


async def execute(scope: Scope, cleared: Cleared) -> bool:
    """Runs a cleared call, once its start is on disk, and adds what came of it.

    False, with nothing done, if the configuration that cleared it was no longer the store's.
    """
    call, operation, ruling = cleared.call, cleared.tool.operation, cleared.tool.ruling
    policy = cleared.toolbox.config.policy.version
    scope.stop_if_draining()
    handover = operation.external and await summarize(scope, cleared)
    started = Started(
        call=call.id,
        tool=call.tool,
        arguments=cleared.arguments.json,
        given=cleared.given,
        repaired=cleared.arguments.repaired,
        severity=ruling.severity or Severity.DESTRUCTIVE,
        idempotent=ruling.idempotent,
        definition=operation.version,
        rule=cleared.verdict.rule,
        policy=policy,
        process=this_process(),
    )
    proposal = await scope.journal.propose(started, cleared.shares, cleared.toolbox.config.revision)
    if proposal.exceeded:
        scope.stop(call, _over_limit(proposal.exceeded), policy)
    elif not proposal.taken:
        if scope.state.cancelling:
            await asyncio.Future()  # the run's cancellation ends this wait
        return False
    elif handover:
        scope.journal.add(_waiting(cleared, Wait.EXTERNAL, handover))
    else:
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        scope.journal.add(await _attempt(scope, cleared))
        if task and task.cancelling() > cancels:  # the tool swallowed it, or turned it into something else
            raise asyncio.CancelledError
    return True


def _over_limit(exceeded: Exceeded) -> Stop:
    share, wait = exceeded.share, exceeded.retry_in
    advice = "It is too large ever to fit." if wait is None else f"Try again in {math.ceil(wait)} seconds."
    return Stop(CallStatus.LIMITED, f"This call would pass the limit of {share.limit}. {advice}", share.rule)


def _waiting(cleared: Cleared, waits_for: Wait, summary: str) -> Asked:
    grants = tuple(sorted(cleared.tool.ruling.grants, key=lambda tier: tier.rank))
    return Asked(call=cleared.call.id, tool=cleared.call.tool, waits_for=waits_for, summary=summary, grants=grants)


async def _attempt(scope: Scope, cleared: Cleared) -> Ended | Asked:
    call, tool = cleared.call, cleared.tool
    limit = tool.ruling.timeout or tool.operation.timeout or seconds(scope.limits.tool_timeout)
    began, cached = time.perf_counter(), False
    deadline, token = asyncio.timeout(None if math.isinf(limit) else limit), current_scope.set(scope)
    try:
        async with deadline:
            value, cached = await run_tool(scope, cleared)
    except ToolError as error:
        value = Result.fail(scope.shorten(str(error)))
    except RemoteError as error:
        value = error.result or Result.fail(scope.shorten(str(error)))
    except Question as question:
        return _asking(scope, cleared, question)
    except StoreError:  # as in a called agent's run: the call stays open, for whoever next takes the run up
        raise
    except Delegated as paused:
        return _waiting(cleared, Wait.AGENT, str(paused))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        lost = f"It took longer than {limit:g} seconds." if deadline.expired() else None
        if isinstance(error, OutcomeUnknown):  # its text may quote a server, and is as suspect as a result
            said = Result.fail(scope.shorten(str(error)) or "No answer came.")
            lost = as_text((await conclude(scope, call, tool, said)).content)
        return _failure(scope, cleared, error, lost).but(latency_ms=_since(began))
    finally:
        current_scope.reset(token)
    latency = _since(began)
    ended = await conclude(scope, call, tool, value)
    state, left_out = merged_state(scope.state.tool_state, cleared.state, cleared.invocation.ctx.state, scope.limits)
    if left_out:
        ended = ended.but(error=scope.shorten(left_out))
    return ended.but(latency_ms=latency, cached=cached, state=state)


def _asking(scope: Scope, cleared: Cleared, question: Question) -> Asked | Ended:
    try:
        schema = None if question.schema is None else dict(plain(question.schema))
        state = limited_json(question.state, scope.limits.state_bytes)
    except (ValueError, TypeError) as error:
        return _failure(scope, cleared, error, None)
    expires = now() + round(seconds(scope.limits.approval_wait) * 1000)
    return _waiting(cleared, Wait.QUESTION, str(question)).but(schema=schema, state=state, expires=expires)


def _since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)


def _failure(scope: Scope, cleared: Cleared, error: BaseException, lost: str | None) -> Ended:
    call, tool = cleared.call, cleared.tool
    ended = Ended(
        call=call.id,
        tool=call.tool,
        status=CallStatus.FAILED,
        unchanged=tool.reads,
        error=scope.shorten("".join(traceback.format_exception(error))),
    )
    if lost:
        if tool.reads:
            return ended.but(content=f"The call failed. {lost}")
        content = f"The call's outcome is unknown. {lost} {UNKNOWN}"
        return ended.but(status=CallStatus.UNKNOWN, content=content, stopped=not may_be_running(call.id))
    doubt = not tool.reads and not tool.ruling.idempotent
    warning = " It may have taken effect all the same, so do not simply repeat it." * (not tool.reads)
    return ended.but(content=f"The tool failed with an internal error.{warning}", doubt=doubt)
