"""Approving, rejecting, answering and resolving calls. Any process may do so, and the first decision stands.

The state machine decides whether a command is allowed. This module adds the checks that need the store or the tool.
"""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from sayso.core.calls import CallState
from sayso.core.commands import Approve, Decide, Edit, Expire, Reject, Resolve, Submit
from sayso.core.errors import ConfigError, Conflict, Forbidden, InvalidArguments, NotFound, SaysoError
from sayso.core.json import Json, JsonObject, dumps, loads, plain
from sayso.core.limits import Limits
from sayso.core.operation import Operation
from sayso.core.results import Call
from sayso.core.secrets import Secrets
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Wait
from sayso.core.transitions import MOVED_ON
from sayso.core.values import require_text, run_id_of
from sayso.policy import Facts
from sayso.runtime import lifecycle
from sayso.runtime.agents import AgentRegistry, instance_of_tool
from sayso.runtime.catalog import Catalog
from sayso.runtime.pipeline import attempts, precheck, summaries
from sayso.runtime.pipeline.gates import earlier_results
from sayso.runtime.pipeline.outcomes import as_result
from sayso.runtime.pipeline.recording import event_for, propose
from sayso.runtime.pipeline.run_context import CallRefused
from sayso.runtime.profile import Profile, ToolRef
from sayso.store import Journal, Store
from sayso.store.repositories import listings
from sayso.tools import foreign_parser

_DECIDER = "`by`, the name of whoever decides,"


class _StoredCall(NamedTuple):
    """A call as it was just read, with a journal through which to decide it without holding its run's lease."""

    journal: Journal
    call: CallState

    @classmethod
    async def read(cls, store: Store, call_id: str) -> "_StoredCall":
        """Read a call, first recording that it has expired or that its process has died, if so."""
        require_text("A call's id", call_id, longest=None)
        try:
            journal = await Journal.open(store, run_id_of(call_id))
            call = journal.state.calls[call_id]
        except LookupError:
            raise NotFound(f"There is no call {call_id!r}. `sayso calls list` shows the calls.") from None
        if call.status is CallStatus.RUNNING and await lifecycle.record_lost_writes(store, journal.state.id):
            return await cls.read(store, call_id)
        if call.expired:
            if not await store.has_expired(call):
                raise Conflict(f"The call {call_id} has expired, if this machine's clock is right. It has just jumped.")
            await propose(journal, call, Expire())
        return cls(journal, call)

    @property
    def schema(self) -> JsonObject:
        """The schema that edited arguments, or an answer, must fit."""
        return (self.call.wait and self.call.wait.schema) or {}

    def check(self, command: Decide) -> None:
        """Raise Conflict or Forbidden if the state machine refuses the command. Nothing is recorded."""
        event_for(self.journal, self.call.id, command)

    async def decide(self, command: Decide) -> Call:
        if not await propose(self.journal, self.call, command):
            self.check(command)  # the state now holds the decision that came first, so the error names it
            raise Conflict(MOVED_ON)
        return self.call.view(self.journal.state.start.caller)


async def approve(
    catalog: Catalog,
    limits: Limits,
    agents: AgentRegistry,
    call_id: str,
    by: str,
    edit: JsonObject | None,
    tier: str | None,
    version: int | None,
) -> Call:
    """Approve a call, with or without an edit, unless the call could not run now."""
    require_text(_DECIDER, by)
    stored, command = await _StoredCall.read(catalog.store, call_id), Approve(by=by, tier=tier, version=version)
    stored.check(command)
    call, state = stored.call, stored.journal.state
    if await asyncio.to_thread(catalog.store.loss):
        raise Forbidden("Not approved, as nothing runs until an admin acknowledges that the store was restored.")
    agent, tool_ref = await asyncio.to_thread(_agent_of, agents, state), _tool_ref_of(catalog, agents, state, call.tool)

    async def require_runnable(arguments: JsonObject) -> None:
        try:
            facts = Facts(arguments, state.start.caller, earlier_results(state))
            await precheck.require_runnable(catalog, agent, tool_ref, state, call, facts)
        except CallRefused as refusal:
            raise Forbidden(f"Not approved, as the call would not run. It stays pending. {refusal.text}") from None

    if edit is None or edit == call.arguments:
        await require_runnable(call.arguments)
        return await stored.decide(command)
    edit = _bounded(stored.journal.secrets, edit, limits)
    if not isinstance(edit, dict):
        raise InvalidArguments("The arguments must be one JSON object.")
    parse = tool_ref.parse if isinstance(tool_ref, Operation) else foreign_parser(stored.schema, remote=True)
    await require_runnable((arguments := parse(edit)).json)
    summary = ""
    if tool_ref and _is_the_calls_own(catalog, agent, tool_ref, state):
        summary = await summaries.describe_edit(catalog, limits, tool_ref, state, call, arguments)
    return await stored.decide(command._replace(edit=Edit(arguments.given, arguments.json, summary)))


def _agent_of(agents: AgentRegistry, state: RunState) -> Profile | None:
    """Return the run's agent as it is now, if this process has exactly one of that name, or the store has it."""
    start = state.start
    if (start.model or start.of_agent) and not start.agent_instance:
        with suppress(ConfigError):
            return agents.of_run(state.id, start).profile
    return None


def _tool_ref_of(catalog: Catalog, agents: AgentRegistry, state: RunState, tool: str) -> ToolRef | None:
    """Return the tool, or the source that would list it, if this process has either."""
    agent = agents.latest(state.start.caller.agent, state.start.caller.owner)
    own = (op for op in (agent.profile.tools if agent else ()) if isinstance(op, Operation) and op.full_name == tool)
    with suppress(ConfigError):
        return next(own, None) or catalog.locate(tool)
    return None


def _is_the_calls_own(catalog: Catalog, agent: Profile | None, tool_ref: ToolRef, state: RunState) -> bool:
    """Return False for an object or a closure that may have been made for another customer than the call's."""
    instance = instance_of_tool(tool_ref, catalog.operations) if isinstance(tool_ref, Operation) else None
    if instance is None or state.start.tool_instance:
        return instance == state.start.tool_instance
    return agent is not None and tool_ref in agent.tools


def _bounded(secrets: Secrets, value: Json, limits: Limits) -> Json:
    """Return a person's value as JSON. Raises InvalidArguments if it is too large or holds a secret."""
    try:
        value = plain(loads(dumps(value, odd_numbers="constants")))
    except ValueError as error:
        raise InvalidArguments(f"That is not JSON: {error}") from None
    if len(dumps(value).encode()) > limits.argument_bytes:
        raise InvalidArguments(f"That is larger than {limits.argument_bytes:,} bytes.")
    if secrets.scrub(value) != value:
        raise InvalidArguments("That holds the value of a secret, which the worklog cannot keep.")
    return value


async def reject(store: Store, call_id: str, by: str, reason: str, tier: str | None, version: int | None) -> Call:
    require_text("The reason", reason, optional=True, longest=None)
    require_text(_DECIDER, by)
    stored = await _StoredCall.read(store, call_id)
    return await stored.decide(Reject(by=by, tier=tier, reason=reason or "", version=version))


async def submit(
    store: Store, limits: Limits, call_id: str, value: object, by: str | None, version: int | None
) -> Call:
    require_text("`by`", by, optional=True)
    stored, command = await _StoredCall.read(store, call_id), Submit(by=by, version=version)
    stored.check(command)
    if stored.call.waits_for is Wait.EXTERNAL:
        try:
            value = plain(as_result(value, limits))
        except ValueError as error:
            raise InvalidArguments(f"The result cannot be stored: {error}.") from None
    else:
        value = _bounded(stored.journal.secrets, value, limits)
        if stored.schema:
            parse = foreign_parser({"type": "object", "properties": {"answer": stored.schema}})
            value = parse({"answer": value}).given["answer"]
    return await stored.decide(command._replace(value=value))


async def resolve(store: Store, call_id: str, happened: bool, by: str, version: int | None) -> Call:
    if not isinstance(happened, bool):
        raise ConfigError(f"`happened` is True or False, not {happened!r}.")
    require_text(_DECIDER, by)
    stored, command = await _StoredCall.read(store, call_id), Resolve(by=by, happened=happened, version=version)
    stored.check(command)
    if not happened and await attempts.still_runs(store, stored.call):
        raise Conflict(
            f"The call {call_id} is still running, and could yet take effect. Try again once it has stopped."
        )
    return await stored.decide(command)


async def expire(store: Store) -> None:
    """Reject the pending calls whose time is up."""
    tried = None
    while (calls := await store.aread(listings.expired)) and calls != tried:  # a damaged call stays in the list
        tried = calls
        for call_id in calls:
            with suppress(SaysoError):
                await _StoredCall.read(store, call_id)  # which records the expiry
