"""Invoking a tool's code, or taking its result from the cache, and replaying the answers to its questions."""

from dataclasses import replace

from sayso.core.errors import OutcomeUnknown, Question
from sayso.core.json import plain
from sayso.core.operation import Invocation
from sayso.core.values import Answer
from sayso.runtime.agents import instance_of_tool
from sayso.runtime.pipeline.gates import AuthorizedCall
from sayso.runtime.pipeline.generators import read_generators
from sayso.runtime.pipeline.outcomes import UnusableValue, as_result, stored_result
from sayso.runtime.pipeline.run_context import RunContext
from sayso.store.repositories import user_cache


async def run_tool(context: RunContext, authorized: AuthorizedCall) -> tuple[object, bool]:
    """Return the tool's value, and whether that value came from the cache."""
    operation = authorized.tool.operation
    if operation.cache_for and authorized.tool.reads:
        return await _run_or_use_cache(context, authorized)
    return await _run_with_answers(context, authorized), False


async def _run_or_use_cache(context: RunContext, authorized: AuthorizedCall) -> tuple[object, bool]:
    operation, store, start = authorized.tool.operation, context.journal.store, context.state.start
    caller, revision = start.caller, authorized.toolbox.config.revision
    seen = (caller.owner, caller.agent, caller.token, start.subject, authorized.state, authorized.arguments.json)
    instance = instance_of_tool(operation, context.catalog.operations)
    name = user_cache.name_for(caller.user, operation.version, instance, revision, seen)
    if kept := await store.aread(lambda tx: user_cache.RESULTS.get(tx, store.key(tx), name)):
        return stored_result(kept), True
    value = await _run_with_answers(context, authorized)
    try:
        result = as_result(value, context.limits, is_read=True)
    except ValueError as error:
        return UnusableValue(str(error)), False
    if not result.failed and authorized.invocation.ctx.state == authorized.state:
        keep = context.journal.secrets.scrub(plain(result))
        seconds = operation.cache_for or 0
        await store.awrite(lambda tx: user_cache.RESULTS.put(tx, store.key(tx), name, keep, seconds), locks=[])
    return result, False


async def _run_with_answers(context: RunContext, authorized: AuthorizedCall) -> object:
    """Run the tool. An attempt that starts over is given the answers that its questions have already had."""
    call, tool, invocation = authorized.call, authorized.tool, authorized.invocation

    async def run(invocation: Invocation) -> object:
        value = await tool.operation.run(invocation)
        return await read_generators(value, context.limits.result_bytes, is_write=not tool.reads)

    if not (answered := call.answered_questions):
        return await run(invocation)
    if invocation.ctx.answer:
        try:
            return await run(invocation)
        except OutcomeUnknown:  # as when the connection on which a server asked has closed
            if not call.repeatable:
                raise
    answer = None
    while True:
        try:
            return await run(replace(invocation, ctx=replace(invocation.ctx, answer=answer)))
        except Question as question:
            if not answered or (answered[0].summary, answered[0].schema) != (str(question), question.schema):
                raise
            answer = Answer(answered.pop(0).answer, question.state)
