"""What every stage of the pipeline knows about the run that it works on."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import NamedTuple

from sayso.core.bounds import shortened
from sayso.core.calls import CallState
from sayso.core.commands import Refuse
from sayso.core.errors import SaysoError
from sayso.core.events import Flagged, RunStatusChanged, Tainted
from sayso.core.json import Json, plain
from sayso.core.limits import Limits
from sayso.core.operation import Operation
from sayso.core.shield import Content, Shield, Stage
from sayso.core.state import RunState
from sayso.core.status import CallStatus, RunStatus
from sayso.core.values import Answer, Caller, Context, Tier, seconds
from sayso.runtime.catalog import Catalog
from sayso.runtime.pipeline.recording import record
from sayso.runtime.profile import HasProfile, Profile
from sayso.runtime.toolbox import Toolbox, VisibleTools
from sayso.store import Journal

_log = logging.getLogger("sayso")

current_context: ContextVar["RunContext"] = ContextVar("run context")
"""Set while a tool runs, for Sayso's own tools."""


@dataclass
class CallRefused(Exception):
    """Raised by a gate to end a call without running it."""

    status: CallStatus
    text: str
    rule: str = ""
    error: str | None = None
    repeats: str | None = None


class RunPostponed(BaseException):
    """Leaves a background run between two steps, for another process or until `retry_ms` have passed."""

    def __init__(self, retry_ms: int = 0) -> None:
        self.retry_ms = retry_ms


class Screened(NamedTuple):
    """Content after the shields have seen it."""

    value: Json
    blocked: str | None = None
    changed: bool = False
    flagged: bool = False


@dataclass(eq=False)
class RunContext:
    """A run, and what its lease holder needs in order to advance it."""

    journal: Journal
    catalog: Catalog
    limits: Limits
    agent: HasProfile
    """Its profile is read again with each toolbox, as an agent's tools may change between steps."""
    shields: Sequence[Shield] = ()
    """The runtime's shields, which come before the agent's."""
    earlier_wire_ids: Collection[str] = ()
    """The ids of the calls from earlier runs that are in the model's history."""
    page_size: int | None = None
    """The most bytes of a result that fit its model's context at once, if that is known."""
    outer: "RunContext | None" = None
    """The context of the agent that called this one."""
    called_agent_error: SaysoError | None = None
    """Why an agent that this one called cannot continue. The error is raised once the run has paused."""

    def __post_init__(self) -> None:
        self.state = self.journal.state
        self._adopted: Profile | None = None

    def adopt_profile(self) -> None:
        """Read the agent as it is now. May raise, so first call it where the lease is sure to be released."""
        if (profile := self.agent.profile) is self._adopted:
            return
        caller, ceiling = self.state.start.caller, self.outer.caller.tiers if self.outer else ()
        self.profile = self._adopted = profile
        self.all_shields = (*self.shields, *profile.shields)
        self.caller: Caller = replace(caller, tiers=tuple(dict.fromkeys(caller.tiers + profile.tiers + ceiling)))
        """Who started the run, limited to the tiers that the agent and its callers have now."""

    def set_status(self, status: RunStatus, error: str | None = None) -> None:
        """Resume, pause or end the run."""
        self.journal.add(RunStatusChanged(status=status, error=error and self.shorten(error), public=bool(error)))
        if self.called_agent_error:
            raise self.called_agent_error

    def shorten(self, text: str) -> str:
        """Return an error's text, cut to the limit `error_characters`."""
        return shortened(text, self.limits, self.journal.secrets)

    def stop_if_draining(self) -> None:
        """Leave a background run if this worker is shutting down. Called before each model request and each tool."""
        if self.journal.store.draining and self.state.start.background:
            raise RunPostponed

    async def toolbox(self, revision: str | None = None) -> Toolbox:
        self.adopt_profile()
        return (await self.catalog.toolbox(self.profile, revision)).called_by(self.caller.via)

    def tool_context(self, call: CallState | None = None, idempotency_key: str | None = None) -> Context:
        """Return a new `Context` for a tool's code."""
        return tool_context_of(self.state, call, idempotency_key)

    async def visible(self, toolbox: Toolbox) -> VisibleTools:
        return await visible(toolbox, self.caller.tiers, self.tool_context, self.limits)

    def watches(self, stage: Stage) -> bool:
        """Return whether any shield looks at this stage."""
        if not (shields := self.all_shields):
            return False
        from sayso.shields import watches

        return watches(shields, stage)

    async def screen(self, stage: Stage, value: Json, call: CallState | None = None) -> Screened:
        """Pass content through the shields, and record their alarms."""
        if not (shields := self.all_shields):
            return Screened(value)
        from sayso.shields import screen  # a program with no shields need not load them

        call_id, tool = (call.id, call.tool) if call else ("", "")
        screening = await screen(shields, Content(stage, value, tool or None), seconds(self.limits.guard_timeout))
        for name, alarm in screening.alarms:
            self.journal.add(
                Flagged(call=call_id, tool=tool, shield=name, stage=stage, action=alarm.action, reason=alarm.reason)
            )
        return Screened(screening.value, screening.blocked, screening.changed, screening.flagged)

    def taint(self, untrusted: str | None, *, inherited: bool = False) -> None:
        """Record that the run has read untrusted content, unless it is tainted already."""
        if untrusted and not self.state.untrusted:
            self.journal.add(Tainted(untrusted=untrusted, inherited=inherited))

    def with_callers(self) -> Iterator["RunContext"]:
        """Yield this context, and then those of the agents that called this one, innermost first."""
        yield self
        if self.outer:
            yield from self.outer.with_callers()

    def refuse(self, call: CallState, refusal: CallRefused, policy: str = "") -> None:
        """End a call that a gate refused under this policy version."""
        command = Refuse(
            kind=refusal.status,
            text=refusal.text,
            rule=refusal.rule,
            policy=policy,
            error=refusal.error,
            repeats=refusal.repeats,
        )
        record(self.journal, call, command)


def tool_context_of(state: RunState, call: CallState | None, idempotency_key: str | None) -> Context:
    """Return the context that a tool's code gets for a call of this run."""
    start, question = state.start, call.just_answered if call else None
    return Context(
        owner=start.caller.owner,
        user=start.caller.user,
        agent=start.caller.agent,
        run_id=state.id,
        call_id=call.id if call else "",
        idempotency_key=idempotency_key or (call.idempotency_key if call else ""),
        subject=plain(start.subject),
        state=plain(state.tool_state) if state.tool_state else {},
        answer=Answer(question.answer, question.state) if question else None,
    )


async def is_enabled(operation: Operation, ctx: Context, limits: Limits) -> bool:
    """Ask the tool's `enabled` predicate. Raises what the predicate raises, or TimeoutError."""
    if operation.enabled is None:
        return True
    async with asyncio.timeout(seconds(limits.guard_timeout)):
        return bool(await operation.enabled(ctx))


async def visible(
    toolbox: Toolbox, tiers: tuple[Tier, ...], ctx: Callable[[], Context], limits: Limits
) -> VisibleTools:
    """Return the tools that a caller may call now. Lists, search and hints all use this one filter."""
    visible_tools, hidden = toolbox.visible_tools(tiers), set()
    for tool in visible_tools.conditional:
        try:
            if await is_enabled(tool.operation, ctx(), limits):
                continue
        except Exception as error:
            cause = toolbox.config.secrets.scrub(repr(error))
            _log.warning("%s is hidden, as its `enabled` failed: %s", tool.operation.full_name, cause)
        hidden.add(tool)
    return VisibleTools(tuple(tool for tool in visible_tools.tools if tool not in hidden)) if hidden else visible_tools
