"""Running a tool's code: once, with the answers that it has had, or not at all if its result was kept."""

from dataclasses import replace
from functools import partial

from sayso.core.errors import OutcomeUnknown, Question
from sayso.core.json import plain
from sayso.core.operation import Invocation
from sayso.core.values import Answer
from sayso.runtime.agents import instance_of_tool
from sayso.runtime.gates import Cleared
from sayso.runtime.generators import read_generators
from sayso.runtime.outcomes import Unusable, as_result, stored_result
from sayso.runtime.scope import Scope
from sayso.store.erasure import cache_name


async def run_tool(scope: Scope, cleared: Cleared) -> tuple[object, bool]:
    """The tool's value, and whether it is one that was kept from an earlier call."""
    operation = cleared.tool.operation
    if operation.cache_for and cleared.tool.reads:
        return await _kept_or_run(scope, cleared)
    return await _converse(scope, cleared), False


async def _kept_or_run(scope: Scope, cleared: Cleared) -> tuple[object, bool]:
    operation, store, start = cleared.tool.operation, scope.journal.store, scope.state.start
    caller, revision = start.caller, cleared.toolbox.config.revision
    seen = (caller.owner, caller.agent, caller.token, start.subject, cleared.state, cleared.arguments.json)
    instance = instance_of_tool(operation, scope.catalog.operations)
    name = cache_name(caller.user, operation.version, instance, revision, seen)
    if kept := await store.db.aread(partial(store.read_records, kind="cache", name=name)):
        return stored_result(kept[name]), True
    value = await _converse(scope, cleared)
    try:
        result = as_result(value, scope.limits, is_read=True)
    except ValueError as error:
        return Unusable(str(error)), False
    if not result.failed and cleared.invocation.ctx.state == cleared.state:
        keep = store.secrets.scrub(plain(result))
        await store.db.awrite(lambda sql: store.write_record(sql, "cache", name, keep, operation.cache_for))
    return result, False


async def _converse(scope: Scope, cleared: Cleared) -> object:
    """Runs the tool. An attempt that starts over is given the answers that its questions have had already."""
    call, tool, invocation = cleared.call, cleared.tool, cleared.invocation

    async def run(invocation: Invocation) -> object:
        value = await tool.operation.run(invocation)
        return await read_generators(value, scope.limits.result_bytes, is_write=not tool.reads)

    if not call.answers:
        return await run(invocation)
    if invocation.ctx.answer:
        try:
            return await run(invocation)
        except OutcomeUnknown:  # as when the connection on which a server asked has closed
            if not call.repeatable:
                raise
    answer, earlier = None, list(call.answers)
    while True:
        try:
            return await run(replace(invocation, ctx=replace(invocation.ctx, answer=answer)))
        except Question as question:
            if not earlier or (earlier[0][0].summary, earlier[0][0].schema) != (str(question), question.schema):
                raise
            answer = Answer(earlier.pop(0)[1], question.state)
