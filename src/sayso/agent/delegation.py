"""An agent as another's tool. Its run is linked to the call, and it never has more than its caller."""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from sayso.agent.loop import Loop
from sayso.core.errors import ConfigError, NotFound, SourceError, ToolError
from sayso.core.events import Linked
from sayso.core.operation import LOCAL, Invocation, Operation
from sayso.core.state import RunState
from sayso.core.status import RunStatus
from sayso.core.values import Result, Severity, new_id
from sayso.runtime.execution import Delegated
from sayso.runtime.owning import claim_when_free
from sayso.runtime.scope import Scope, current_scope
from sayso.tools import foreign_parser

if TYPE_CHECKING:
    from sayso.agent.agent import Agent

_SCHEMA = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "minLength": 1, "description": "The request, with all that it needs."}},
    "required": ["prompt"],
    "additionalProperties": False,
}


def agent_tool(agent: Callable[[], "Agent"], name: str, description: str = "", source: str = LOCAL) -> Operation:
    """The tool that hands a prompt to an agent.

    It is read-only, as the agent's own calls are each governed; so after a crash its run is resumed, not repeated.
    """

    async def run(invocation: Invocation) -> object:
        scope = current_scope.get()
        state = await _advance(agent(), scope, invocation.ctx.call_id, invocation.arguments["prompt"])
        scope.mark(state.untrusted, state.in_doubt)
        if state.status is RunStatus.PAUSED:
            raise Delegated(f"The agent {name} is waiting for someone.")
        if state.status is not RunStatus.COMPLETED:
            done = [call.tool for call in state.calls.values() if call.may_have_acted]
            acted = f" It had already called {', '.join(dict.fromkeys(done))}." if done else ""
            why = f"The agent {name} did not finish: {state.error or 'it was cancelled.'}{acted}"
            return Result(why, failed=True, untrusted=bool(state.untrusted))
        return Result(state.reply.text if state.reply else "", untrusted=bool(state.untrusted))

    return Operation(
        source=source,
        name=re.sub(r"[^a-z0-9_]", "_", name.lower()),
        description=description or f"Ask the agent {name}, and get its answer.",
        schema=_SCHEMA,
        parse=foreign_parser(_SCHEMA),
        run=run,
        severity=Severity.READ_ONLY,
        concurrent=False,
        timeout=math.inf,
        origin=agent,
    )


async def _advance(agent: "Agent", outer: Scope, call_id: str, prompt: str) -> RunState:
    """Starts or resumes the call's run, in the caller's runtime."""
    store, call, start = outer.journal.store, outer.state.calls[call_id], outer.state.start
    if agent.has_own_runtime and agent.runtime.catalog is not outer.catalog:
        raise ToolError(f"The agent {agent.name} has another runtime than its caller, whose rules would be skipped.")
    if start.depth >= outer.limits.agent_depth:
        raise ToolError(f"Agents may call agents only {outer.limits.agent_depth} deep.")
    if call.child is None:
        await outer.journal.propose(Linked(call=call.id, tool=call.tool, run=new_id("run")))
    child, opening = call.child or "", None
    try:
        journal = await claim_when_free(store, child)
    except NotFound:
        event = await agent.opening({"user": start.caller.user, "subject": start.subject, "by": start.by}, outer)
        caller = agent.profile.caller(start.caller.user, start.caller.token, outer.caller.tiers)
        root = start.root or outer.state.id
        event = event.but(caller=caller, parent=call.id, root=root, depth=start.depth + 1, background=start.background)
        journal, opening = store.start(event, run_id=child), prompt
    scope = replace(outer, journal=journal, agent=agent, earlier=(), outer=outer, trouble=None)
    if not journal.state.status.ended:
        scope.mark(outer.state.untrusted, () if opening is None else outer.state.doubted)
    try:
        await Loop(agent, scope).run(opening)
    except (ConfigError, SourceError) as error:
        if journal.state.status.ended:
            raise ToolError(str(error)) from None
        outer.trouble = error
        raise Delegated(f"The agent {agent.name} cannot go on.") from None
    return journal.state
