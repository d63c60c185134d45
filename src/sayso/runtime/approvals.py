"""What people and applications say about calls that wait. Any process may; the first decision stands."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from sayso.core.calls import CallState, plain_summary
from sayso.core.errors import ConfigError, Conflict, Forbidden, InvalidArguments, NotFound, SaysoError
from sayso.core.events import Decided, WaitStarted
from sayso.core.json import Json, JsonObject, dumps, loads, plain
from sayso.core.limits import Limits
from sayso.core.operation import Operation
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Decision, Wait
from sayso.core.values import Tier, now, require_text, run_id_of
from sayso.policy import Facts
from sayso.runtime import lifecycle
from sayso.runtime.agents import AgentRegistry, instance_of_tool
from sayso.runtime.catalog import Catalog
from sayso.runtime.pipeline import attempts, precheck, summaries
from sayso.runtime.pipeline.gates import earlier_results
from sayso.runtime.pipeline.outcomes import as_result
from sayso.runtime.pipeline.run_context import CallRefused
from sayso.runtime.profile import Profile, ToolRef
from sayso.runtime.recovery import decided
from sayso.store import Journal, Store
from sayso.store.repositories import listings
from sayso.tools import foreign_parser


@dataclass(frozen=True)
class Waiting:
    """A call that was waiting when it was read."""

    journal: Journal
    call: CallState

    @classmethod
    async def find(cls, store: Store, call_id: str, *kinds: Wait | None, version: int | None = None) -> "Waiting":
        """The call, if it waits for one of these; None stands for an unknown or uncertain outcome.

        With a `version`, it must still be the very wait that someone was shown.
        """
        require_text("A call's id", call_id, longest=None)
        try:
            journal = await store.open(run_id_of(call_id))
            waiting = cls(journal, call := journal.state.calls[call_id])
        except LookupError:
            raise NotFound(f"There is no call {call_id!r}. `sayso calls list` shows the calls.") from None
        if call.status is CallStatus.RUNNING and await lifecycle.mark_if_orphaned(store, journal.state.id):
            return await cls.find(store, call_id, *kinds, version=version)
        if call.expired:
            if not await store.has_expired(call):
                raise Conflict(f"The call {call_id} has expired, if this machine's clock is right. It has just jumped.")
            await journal.propose(decided(call, Decision.EXPIRED, CallStatus.REJECTED))
        if call.status not in (CallStatus.PENDING, CallStatus.UNKNOWN) and not (call.uncertain and None in kinds):
            raise waiting._too_late()
        if version not in (None, call.version):
            raise Conflict(
                "This call has moved on since it was shown to you, so nothing was decided. Look at it again."
            )
        if call.waits_for not in kinds:
            raise Conflict(f"The call {call_id} {_NEEDS[call.waits_for]}")
        return waiting

    def _too_late(self) -> Conflict:
        call, last = self.call, self.call.decided
        if last is None or last.decision is Decision.RETRIED:
            return Conflict(f"The call {call.id} is not waiting for that: its status is {call.status}.")
        verdict = f"{last.decision} by {last.by}" if last.by else last.decision
        return Conflict(
            f"This call of {call.tool} was decided already. It was {verdict}, and its status is {call.status}."
        )

    @property
    def asked(self) -> WaitStarted:
        return self.call.asked or WaitStarted()

    def tier_of(self, by: str, tier: str | None) -> Tier:
        """The tier that the person decides with. An admin, with None, has whichever the operation grants."""
        require_text("`by`, the name of whoever decides,", by)
        grants = self.asked.grants
        if tier is not None and Tier(tier) not in grants:
            raise Forbidden(f"Deciding on {self.call.tool} needs the tier {' or '.join(grants)}; {by} has {tier}.")
        return grants[-1] if tier is None else Tier(tier)

    async def decide(self, event: Decided | WaitStarted) -> Call:
        if not (await self.journal.propose(event)).taken:
            raise self._too_late()
        return self.call.view(self.journal.state.start.caller)


_NEEDS = {
    Wait.APPROVAL: "waits for approval. Approve or reject it.",
    Wait.EXTERNAL: "waits for its external result. Submit that, or reject it.",
    Wait.QUESTION: "waits for the answer to a question. Submit that, or reject it.",
    Wait.AGENT: "waits for another agent's run. Decide the calls in this run's `pending` instead.",
    None: "has an unknown outcome. Resolve it as happened or not.",
}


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
    waiting = await Waiting.find(catalog.store, call_id, Wait.APPROVAL, version=version)
    call, state = waiting.call, waiting.journal.state
    event = decided(call, Decision.APPROVED, CallStatus.QUEUED).replace(by=by, tier=waiting.tier_of(by, tier))
    if state.needs_someone_else(call, by):
        raise Forbidden(f"{by} asked for this call or edited it, and its rule wants someone else to approve it.")
    if await asyncio.to_thread(catalog.store.loss):
        raise Forbidden("Not approved, as nothing runs until an admin acknowledges that the store was restored.")
    agent, supply = await asyncio.to_thread(_agent_of, agents, state), _supply_of(catalog, agents, state, call.tool)

    async def require_runnable(arguments: JsonObject) -> None:
        try:
            facts = Facts(arguments, state.start.caller, earlier_results(state))
            await precheck.require_runnable(catalog, agent, supply, state, call, facts)
        except CallRefused as stop:
            raise Forbidden(f"Not approved, as the call would not run. It stays pending. {stop.text}") from None

    if edit is None or edit == call.arguments:
        await require_runnable(call.arguments)
        return await waiting.decide(event)
    edit = _bounded(catalog.store, edit, limits)
    if not isinstance(edit, dict):
        raise InvalidArguments("The arguments must be one JSON object.")
    parse = supply.parse if isinstance(supply, Operation) else foreign_parser(waiting.asked.schema or {}, remote=True)
    await require_runnable((arguments := parse(edit)).json)
    summary = ""
    if supply and _is_the_calls_own(catalog, agent, supply, state):
        summary = await summaries.describe_edit(catalog, limits, supply, state, call, arguments)
    if not waiting.asked.separate_approver:
        return await waiting.decide(event.replace(edit=arguments.given, arguments=arguments.json, summary=summary))
    summary = summary or plain_summary(call.tool, arguments.json)
    reason = f"{by} edited this call, so someone else must approve it."
    edited = {"arguments": arguments.json, "given": arguments.given, "edited_by": by}
    reason = reason if waiting.asked.edited_by else f"{waiting.asked.reason} {reason}"
    return await waiting.decide(waiting.asked.replace(at=now(), summary=summary, reason=reason, **edited))


def _agent_of(agents: AgentRegistry, state: RunState) -> Profile | None:
    """The run's agent as it is now, if this process has exactly one of that name. A stored one is read."""
    start = state.start
    if (start.model or start.of_agent) and not start.agent_instance:
        with suppress(ConfigError):
            return agents.of_run(state.id, start).profile
    return None


def _supply_of(catalog: Catalog, agents: AgentRegistry, state: RunState, tool: str) -> ToolRef | None:
    """The tool, or the source that would list it, if this process has either."""
    agent = agents.latest(state.start.caller.agent, state.start.caller.owner)
    own = (op for op in (agent.profile.tools if agent else ()) if isinstance(op, Operation) and op.full_name == tool)
    with suppress(ConfigError):
        return next(own, None) or catalog.locate(tool)
    return None


def _is_the_calls_own(catalog: Catalog, agent: Profile | None, supply: ToolRef, state: RunState) -> bool:
    """False for an object or a closure that may have been made for another customer than the call's."""
    instance = instance_of_tool(supply, catalog.operations) if isinstance(supply, Operation) else None
    if instance is None or state.start.tool_instance:
        return instance == state.start.tool_instance
    return agent is not None and supply in agent.tools


def _bounded(store: Store, value: Json, limits: Limits) -> Json:
    try:
        value = plain(loads(dumps(value, odd_numbers="constants")))
    except ValueError as error:
        raise InvalidArguments(f"That is not JSON: {error}") from None
    if len(dumps(value).encode()) > limits.argument_bytes:
        raise InvalidArguments(f"That is larger than {limits.argument_bytes:,} bytes.")
    if store.secrets.scrub(value) != value:
        raise InvalidArguments("That holds the value of a secret, which the worklog cannot keep.")
    return value


async def reject(store: Store, call_id: str, by: str, reason: str, tier: str | None, version: int | None) -> Call:
    require_text("The reason", reason, optional=True, longest=None)
    waiting = await Waiting.find(store, call_id, Wait.APPROVAL, Wait.EXTERNAL, Wait.QUESTION, version=version)
    event = decided(waiting.call, Decision.REJECTED, CallStatus.REJECTED)
    return await waiting.decide(event.replace(by=by, tier=waiting.tier_of(by, tier), reason=reason or ""))


async def submit(
    store: Store, limits: Limits, call_id: str, value: object, by: str | None, version: int | None
) -> Call:
    require_text("`by`", by, optional=True)
    waiting = await Waiting.find(store, call_id, Wait.EXTERNAL, Wait.QUESTION, version=version)
    if waiting.asked.waits_for is Wait.EXTERNAL:
        try:
            value = plain(as_result(value, limits))
        except ValueError as error:
            raise InvalidArguments(f"The result cannot be stored: {error}.") from None
    else:
        value = _bounded(store, value, limits)
        if schema := waiting.asked.schema:
            value = foreign_parser({"type": "object", "properties": {"answer": schema}})({"answer": value}).given[
                "answer"
            ]
    return await waiting.decide(decided(waiting.call, Decision.ANSWERED, CallStatus.QUEUED).replace(by=by, value=value))


async def resolve(store: Store, call_id: str, happened: bool, by: str, version: int | None) -> Call:
    if not isinstance(happened, bool):
        raise ConfigError(f"`happened` is True or False, not {happened!r}.")
    require_text("`by`, the name of whoever decides,", by)
    waiting = await Waiting.find(store, call_id, None, version=version)
    if happened:
        event = decided(waiting.call, Decision.HAPPENED, CallStatus.OK)
    elif waiting.journal.state.needs_someone_else(waiting.call, by):
        raise Forbidden(f"{by} asked for this call, and its rule wants someone else to let it run again.")
    elif await attempts.still_runs(store, waiting.call):
        raise Conflict(
            f"The call {call_id} is still running, and could yet take effect. Try again once it has stopped."
        )
    else:
        over = waiting.journal.state.status.ended or waiting.call.uncertain
        event = decided(waiting.call, Decision.NOT_HAPPENED, CallStatus.FAILED if over else CallStatus.QUEUED)
    return await waiting.decide(event.replace(by=by))


async def expire(store: Store) -> None:
    """Rejects the pending calls whose time is up."""
    tried = None
    while (calls := await store.aread(listings.expired)) and calls != tried:  # a damaged call stays in the list
        tried = calls
        for call_id in calls:
            with suppress(SaysoError):
                await Waiting.find(store, call_id)  # which records the expiry
