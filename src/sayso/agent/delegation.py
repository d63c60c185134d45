"""An agent as another agent's tool. Its run is linked to the call, and it never has more rights than its caller."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

from sayso.agent.loop import Loop
from sayso.agent.protocol import RunnableAgent
from sayso.core.errors import ConfigError, NotFound, SourceError, ToolError
from sayso.core.events import Linked, RunStarted
from sayso.core.operation import LOCAL, Invocation, Operation
from sayso.core.state import RunState
from sayso.core.status import RunStatus
from sayso.core.values import Result, Severity, new_id
from sayso.runtime.lifecycle import claim_when_free
from sayso.runtime.pipeline.run_context import RunContext, current_context
from sayso.runtime.pipeline.running import CalledAgentPaused
from sayso.runtime.profile import Profile
from sayso.store import Journal
from sayso.tools import foreign_parser

_SCHEMA = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "minLength": 1, "description": "The request, with all that it needs."}},
    "required": ["prompt"],
    "additionalProperties": False,
}


def agent_tool(agent: Callable[[], RunnableAgent], name: str, description: str = "", source: str = LOCAL) -> Operation:
    """Returns the tool that hands a prompt to an agent.

    The tool counts as read-only, because each of the agent's own calls passes the pipeline. After a crash, the agent's
    run is resumed and not started again.
    """

    async def run(invocation: Invocation) -> object:
        context = current_context.get()
        state = await _advance(agent(), context, invocation.ctx.call_id, invocation.arguments["prompt"])
        context.taint(state.untrusted)
        if state.status is RunStatus.PAUSED:
            raise CalledAgentPaused(f"The agent {name} is waiting for someone.")
        call = context.state.calls[invocation.ctx.call_id]
        used = Linked(call=call.id, tool=call.tool, run=state.id, calls=state.calls_used, tokens=state.tokens_used)
        context.journal.add(used)
        if state.status is not RunStatus.COMPLETED:
            done = [call.tool for call in state.calls.values() if call.may_have_acted]
            acted = f" It had already called {', '.join(dict.fromkeys(done))}." if done else ""
            why = f"The agent {name} did not finish: {state.public_error or 'it was cancelled.'}{acted}"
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


async def _advance(agent: RunnableAgent, outer: RunContext, call_id: str, prompt: str) -> RunState:
    """Starts or resumes the call's run, in the caller's runtime."""
    store, call, start = outer.journal.store, outer.state.calls[call_id], outer.state.start
    if agent.has_own_runtime and agent.runtime.catalog is not outer.catalog:
        raise ToolError(f"The agent {agent.name} has another runtime than its caller, whose rules would be skipped.")
    if None not in (agent.owner, start.caller.owner) and agent.owner != start.caller.owner:
        raise ToolError(f"The agent {agent.name} belongs to another owner than its caller.")
    if start.depth >= outer.limits.agent_depth:
        raise ToolError(f"Agents may call agents only {outer.limits.agent_depth} deep.")
    if call.child is None:
        await outer.journal.propose(Linked(call=call.id, tool=call.tool, run=new_id("run")))
    child, new_prompt = call.child or "", None
    try:
        journal = await claim_when_free(store, child)
    except NotFound:
        event = await agent.first_event({"user": start.caller.user, "subject": start.subject, "by": start.by}, outer)
        journal, new_prompt = Journal.start(store, _inherit(event, outer, call.id), run_id=child), prompt
    profiled = _AgentForOwner(agent, journal.state.start.caller.owner)
    context = replace(
        outer,
        journal=journal,
        agent=profiled,
        earlier_wire_ids=(),
        page_size=None,
        outer=outer,
        called_agent_error=None,
    )
    if not journal.state.status.ended:
        context.taint(outer.state.untrusted, inherited=True)
    try:
        await Loop(agent, context).run(new_prompt)
    except (ConfigError, SourceError) as error:
        if journal.state.status.ended:
            raise ToolError(f"The agent {agent.name} did not finish: {journal.state.public_error}") from None
        outer.called_agent_error = error
        raise CalledAgentPaused(f"The agent {agent.name} cannot be resumed.") from None
    return journal.state


def _inherit(event: RunStarted, outer: RunContext, call_id: str) -> RunStarted:
    """Returns a called agent's first event, with the caller's owner, user, tiers and conversation."""
    start, calling = outer.state.start, outer.caller
    caller = replace(
        event.caller,
        tiers=tuple(dict.fromkeys(event.caller.tiers + calling.tiers)),
        owner=event.caller.owner if calling.owner is None else calling.owner,
        token=calling.token,
        via=(*calling.via, calling.agent) if calling.agent else calling.via,
    )
    return replace(
        event,
        caller=caller,
        parent=call_id,
        root=start.root or outer.state.id,
        depth=start.depth + 1,
        background=start.background,
        conversation_id=outer.state.conversation_id,
        model_turn=outer.state.reply_ref,
    )


@dataclass
class _AgentForOwner:
    """Gives a called agent's profile its caller's owner, so that its tools use that owner's settings."""

    agent: RunnableAgent
    owner: str | None
    _made: tuple[Profile, Profile] | None = None

    @property
    def profile(self) -> Profile:
        own = self.agent.profile
        if own.owner == self.owner:
            return own
        if self._made is None or self._made[0] is not own:
            self._made = own, replace(own, owner=self.owner)
        return self._made[1]
