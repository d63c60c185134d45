"""The middle of the pipeline: reserve limits, record `started`, and run the tool."""

import asyncio
import math
import time
import traceback
from dataclasses import replace
from functools import partial

from pydantic_core import to_jsonable_python

from sayso.core.errors import OutcomeUnknown, Question, StoreError, ToolError
from sayso.core.events import Asked, Ended, Started
from sayso.core.json import JsonObject, as_text, plain
from sayso.core.status import CallStatus, Wait
from sayso.core.threads import still_running
from sayso.core.values import Answer, Result, Severity, now, seconds
from sayso.runtime.gates import Cleared, summarize
from sayso.runtime.outcomes import as_result, conclude, stored_result
from sayso.runtime.scope import Scope, Stop, current_scope
from sayso.store.counters import Exceeded
from sayso.store.erasure import cache_name
from sayso.store.holders import this_process

UNKNOWN = "It may or may not have taken effect. Do not repeat it: a person has to find out."

executing: set[str] = set()
"""The calls whose tools this process is awaiting."""


class Delegated(Exception):
    """Raised by an agent that was called as a tool, when its own run pauses."""


async def execute(scope: Scope, cleared: Cleared) -> None:
    """Runs a cleared call, once its start is on disk, and adds what came of it."""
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
    proposal = await scope.journal.propose(started, cleared.shares)
    if proposal.exceeded:
        scope.stop(call, _over_limit(proposal.exceeded), policy)
    elif not proposal.taken:
        await asyncio.Future()  # the run is being cancelled, which ends this wait
    elif handover:
        scope.journal.add(_waiting(cleared, Wait.EXTERNAL, handover))
    else:
        scope.journal.add(await _attempt(scope, cleared))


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
    executing.add(call.id)
    try:
        async with deadline:
            value, cached = await _run(scope, cleared)
    except ToolError as error:
        value = Result.fail(str(error))
    except Question as question:
        expires = now() + round(seconds(scope.limits.approval_wait) * 1000)
        asked = _waiting(cleared, Wait.QUESTION, str(question))
        return asked.but(schema=question.schema, state=plain(question.state), expires=expires)
    except StoreError:  # as in a called agent's run: the call stays open, for whoever next takes the run up
        raise
    except Delegated as paused:
        return _waiting(cleared, Wait.AGENT, str(paused))
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
            raise
        lost = f"It took longer than {limit:g} seconds." if deadline.expired() else None
        if isinstance(error, OutcomeUnknown):  # its text may quote a server, and is as suspect as a result
            lost = as_text((await conclude(scope, call, tool, Result.fail(str(error) or "No answer came."))).content)
        return _failure(cleared, error, lost).but(latency_ms=_since(began))
    finally:
        executing.discard(call.id)
        current_scope.reset(token)
    latency = _since(began)
    ended = await conclude(scope, call, tool, value)
    state = _merged(scope.state.tool_state, cleared.state, cleared.invocation.ctx.state)
    return ended.but(latency_ms=latency, cached=cached, state=state)


def _since(began: float) -> float:
    return round((time.perf_counter() - began) * 1000, 3)


async def _run(scope: Scope, cleared: Cleared) -> tuple[object, bool]:
    """The tool's value, and whether it is one that was kept from an earlier call."""
    operation, store, start = cleared.tool.operation, scope.journal.store, scope.state.start
    if not (operation.cache_for and cleared.tool.reads):
        return await _converse(cleared), False
    seen = (start.caller.owner, start.caller.agent, start.caller.token, start.subject, scope.state.tool_state)
    name = cache_name(
        start.caller.user, operation.version, cleared.toolbox.config.revision, cleared.arguments.json, seen
    )
    if kept := await store.db.aread(partial(store.read_records, kind="cache", name=name)):
        return stored_result(kept[name]), True
    value = await _converse(cleared)
    try:
        result = as_result(value, scope.limits)
    except ValueError:
        return value, False
    if not result.failed:
        keep = store.secrets.scrub(plain(result))
        await store.db.awrite(lambda sql: store.write_record(sql, "cache", name, keep, operation.cache_for))
    return result, False


async def _converse(cleared: Cleared) -> object:
    """Runs the tool. An attempt that starts over is given the answers that its questions have had already."""
    call, tool, invocation = cleared.call, cleared.tool, cleared.invocation
    if invocation.ctx.answer:
        try:
            return await tool.operation.run(invocation)
        except OutcomeUnknown:  # as when the connection on which a server asked has closed
            if not call.repeatable:
                raise
    answer, earlier = None, list(call.answers)
    while True:
        try:
            return await tool.operation.run(
                replace(invocation, ctx=replace(invocation.ctx, answer=answer)) if call.answers else invocation
            )
        except Question as question:
            if not earlier or (earlier[0][0].summary, earlier[0][0].schema) != (str(question), question.schema):
                raise
            answer = Answer(earlier.pop(0)[1], question.state)


def _failure(cleared: Cleared, error: BaseException, lost: str | None) -> Ended:
    call, tool = cleared.call, cleared.tool
    ended = Ended(
        call=call.id, tool=call.tool, status=CallStatus.FAILED, error="".join(traceback.format_exception(error))
    )
    if lost:
        if tool.reads:
            return ended.but(content=f"The call failed. {lost}")
        content = f"The call's outcome is unknown. {lost} {UNKNOWN}"
        return ended.but(status=CallStatus.UNKNOWN, content=content, stopped=not still_running(call.id))
    doubt = not tool.reads and not tool.ruling.idempotent
    warning = " It may have taken effect all the same, so do not simply repeat it." * doubt
    return ended.but(content=f"The tool failed with an internal error.{warning}", doubt=doubt)


def _merged(present: JsonObject, before: JsonObject, after: JsonObject) -> JsonObject | None:
    """The run's state with this call's changes, so that calls that ran together keep each other's. None if none."""
    if after == before:
        return None
    changed = {key: value for key, value in after.items() if key not in before or before[key] != value}
    kept = {key: value for key, value in present.items() if key in after or key not in before}
    return dict(to_jsonable_python(kept | changed, fallback=repr, inf_nan_mode="strings"))
