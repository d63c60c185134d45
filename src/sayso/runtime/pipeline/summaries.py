"""A tool's own sentence about a call, which is what an approver reads."""

import asyncio
from contextlib import suppress

from sayso.core.calls import CallState
from sayso.core.limits import Limits
from sayso.core.operation import Arguments, Invocation, Operation
from sayso.core.state import RunState
from sayso.core.values import seconds
from sayso.runtime import settings
from sayso.runtime.catalog import Catalog
from sayso.runtime.listing_wait import waiting_at_most
from sayso.runtime.pipeline.precheck import LISTING_WAIT
from sayso.runtime.pipeline.run_context import tool_context_of
from sayso.runtime.profile import Profile, ToolRef


async def describe(operation: Operation, invocation: Invocation, limits: Limits) -> str:
    """Return what `describe_action` says, or "" if the tool has none or it fails."""
    if operation.describe_action:
        with suppress(Exception):
            async with asyncio.timeout(seconds(limits.guard_timeout)):
                sentence = await operation.describe_action(invocation)
            if isinstance(sentence, str) and sentence.strip():
                return sentence
    return ""


async def describe_edit(
    catalog: Catalog, limits: Limits, tool_ref: ToolRef, state: RunState, call: CallState, edit: Arguments
) -> str:
    """Return the tool's sentence about the edited call, or "" if it could describe anything but what would run.

    An approval holds only for the request's definition and settings, so the sentence is made only under those.
    """
    caller, request = state.start.caller, call.approval_request
    with suppress(Exception):  # the tool's validators and settings can raise anything
        with waiting_at_most(LISTING_WAIT):
            toolbox = await catalog.toolbox(Profile(tools=(tool_ref,)))
        tool = toolbox.find(call.tool)
        if tool is None or request is None or tool.operation.version != request.definition:
            return ""
        arguments = tool.operation.parse(edit.given)
        values = await settings.aresolve(toolbox.config, tool.operation, caller.owner, caller.agent)
        if arguments.json != edit.json or settings.keyed_hash(toolbox.config, call.id, values) != request.settings:
            return ""
        ctx = tool_context_of(state, call, request.idempotency_key)
        return await describe(tool.operation, Invocation(arguments.values, ctx, values), limits)
    return ""
