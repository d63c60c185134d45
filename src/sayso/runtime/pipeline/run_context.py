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
    """A stage's verdict that ends a call."""

    status: CallStatus
    text: str
    rule: str = ""
    error: str | None = None
    repeats: str | None = None


class Drained(BaseException):
    """Leaves a background run, between two of its steps, for another process, or until `retry_ms` have passed."""

    def __init__(self, retry_ms: int = 0) -> None:
        self.retry_ms = retry_ms


class Checked(NamedTuple):
    """Content after the shields."""

    value: Json
    blocked: str | None = None
    changed: bool = False
    flagged: bool = False


@dataclass(eq=False)
class RunContext:
    """One run in the hands of its owner."""

    journal: Journal
    catalog: Catalog
    limits: Limits
    agent: HasProfile
    """Its profile is read again with each toolbox, as an agent's tools may change between steps."""
    shields: Sequence[Shield] = ()
    """The runtime's, which come before the profile's."""
    earlier_wire_ids: Collection[str] = ()
    """The ids of the calls that its model is told of from earlier runs."""
    page_size: int | None = None
    """The most bytes of a result that fit its model's context at once, if that is known."""
    outer: "RunContext | None" = None
    """That of the agent which called this one."""
    trouble: SaysoError | None = None
    """Why an agent that this one called cannot go on. It is raised once the run has paused."""

    def __post_init__(self) -> None:
        self.state = self.journal.state
        self._adopted: Profile | None = None

    def adopt_profile(self) -> None:
        """Reads the agent as it is now. That can fail, so it is first done once the run is sure to be given up."""
        if (profile := self.agent.profile) is self._adopted:
            return
        caller, ceiling = self.state.start.caller, self.outer.caller.tiers if self.outer else ()
        self.profile = self._adopted = profile
        self.all_shields = (*self.shields, *profile.shields)
        self.caller: Caller = replace(caller, tiers=tuple(dict.fromkeys(caller.tiers + profile.tiers + ceiling)))
        """Who started the run, with no more than the agent and its callers have now."""

    def move(self, status: RunStatus, error: str | None = None) -> None:
        """Pauses or ends the run."""
        self.journal.add(RunStatusChanged(status=status, error=error and self.shorten(error), public=bool(error)))
        if self.trouble:
            raise self.trouble

    def shorten(self, text: str) -> str:
        """An error's text, within the limit for those."""
        return shortened(text, self.limits, self.journal.secrets)

    def stop_if_draining(self) -> None:
        """Called before each model request and each tool."""
        if self.journal.store.draining and self.state.start.background:
            raise Drained

    async def toolbox(self, revision: str | None = None) -> Toolbox:
        self.adopt_profile()
        return (await self.catalog.toolbox(self.profile, revision)).called_by(self.caller.via)

    def tool_context(self, call: CallState | None = None, idempotency_key: str | None = None) -> Context:
        """A tool's own copy of what it may know."""
        return tool_context_of(self.state, call, idempotency_key)

    async def visible(self, toolbox: Toolbox) -> VisibleTools:
        return await visible(toolbox, self.caller.tiers, self.tool_context, self.limits)

    def watches(self, stage: Stage) -> bool:
        """Whether any shield looks at this stage."""
        if not (shields := self.all_shields):
            return False
        from sayso.shields import watches

        return watches(shields, stage)

    async def screen(self, stage: Stage, value: Json, call: CallState | None = None) -> Checked:
        """Puts content past the shields, and records what they said."""
        if not (shields := self.all_shields):
            return Checked(value)
        from sayso.shields import screen  # a program with no shields need not load them

        call_id, tool = (call.id, call.tool) if call else ("", "")
        screening = await screen(shields, Content(stage, value, tool or None), seconds(self.limits.guard_timeout))
        for name, alarm in screening.alarms:
            self.journal.add(
                Flagged(call=call_id, tool=tool, shield=name, stage=stage, action=alarm.action, reason=alarm.reason)
            )
        return Checked(screening.value, screening.blocked, screening.changed, screening.flagged)

    def mark(self, untrusted: str | None, *, inherited: bool = False) -> None:
        """Records that the run has read untrusted content, unless that is known already."""
        if untrusted and not self.state.untrusted:
            self.journal.add(Tainted(untrusted=untrusted, inherited=inherited))

    def and_callers(self) -> Iterator["RunContext"]:
        """This run's scope, and then those of the agents that called it, innermost first."""
        yield self
        if self.outer:
            yield from self.outer.and_callers()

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
    """The context that a tool's code gets for a call of this run."""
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
    """Asks the tool's predicate. Raises what it raises, or TimeoutError."""
    if operation.enabled is None:
        return True
    async with asyncio.timeout(seconds(limits.guard_timeout)):
        return bool(await operation.enabled(ctx))


async def visible(
    toolbox: Toolbox, tiers: tuple[Tier, ...], ctx: Callable[[], Context], limits: Limits
) -> VisibleTools:
    """The tools that a caller may call now: the one filter for lists, search and hints."""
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
