"""`Runtime`, the object through which an application calls tools, decides on calls and reads the worklog."""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from sayso.core.bounds import run_option
from sayso.core.closing import Closing
from sayso.core.conversation import Conversation, ReplyRef
from sayso.core.errors import ConfigError, InvalidArguments
from sayso.core.events import RunStarted
from sayso.core.json import Json, JsonObject, dumps
from sayso.core.limits import Limits
from sayso.core.operation import Operation
from sayso.core.results import Call, Run
from sayso.core.shield import Shield
from sayso.core.state import RunState
from sayso.core.threads import block, blocking, threaded
from sayso.core.values import Context, Tier, moment, now, require_text, run_id_of, seconds
from sayso.policy import Rule
from sayso.runtime import approvals, direct, lifecycle
from sayso.runtime.admin import Admin, system_user
from sayso.runtime.agents import AgentRegistry, instance_of_tool, require_own_run, require_same_tool
from sayso.runtime.catalog import Catalog
from sayso.runtime.credentials import database_passwords
from sayso.runtime.pipeline.run_context import RunContext, visible
from sayso.runtime.profile import HasProfile, Profile, ToolRef
from sayso.runtime.toolbox import ResolvedTool
from sayso.store import Journal, Store
from sayso.store.audit import erasure
from sayso.store.locations import default_location
from sayso.store.repositories import listings, removals, worklog
from sayso.store.repositories.listings import Filter


class Runtime(Closing):
    """Runs tool calls under policy and records them. One runtime serves any number of agents, threads and event loops.

    `store` is a file path or a PostgreSQL URL, and is opened on first use. The default is `SAYSO_DATABASE_URL`, or else
    `.sayso/sayso.db` in the project folder. `tools` can be called by name, without an agent. `rules`, `shields` and
    `limits` apply to every call. With `retention`, such as `"90d"`, the content of older runs is erased.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        tools: Iterable[object] = (),
        rules: Iterable[Rule | Mapping[str, Any]] = (),
        shields: Iterable[Shield] = (),
        limits: Limits | None = None,
        retention: float | str | None = None,
    ) -> None:
        location = os.fspath(store or default_location())
        self.store = Store.at(location, None if retention is None else seconds(retention))
        for password in database_passwords(location):
            self.store.secrets.learn(password)
        self.limits = limits or Limits()
        self.shields = tuple(shields)
        rules = [rules] if isinstance(rules, Rule) else rules
        self.catalog = Catalog(self.store, [rule if isinstance(rule, Rule) else Rule(**rule) for rule in rules])
        self.catalog.add(tools)
        self.admin = Admin(self.catalog)
        self.agents = AgentRegistry()
        self._source_profiles: dict[ToolRef, Profile] = {}

    def context(self, journal: Journal, agent: HasProfile) -> RunContext:
        """Returns the context in which the pipeline works on the journal's run for this agent."""
        return RunContext(journal, self.catalog, self.limits, agent, self.shields)

    def _profile(self, agent: HasProfile | str | None, tool: str) -> Profile:
        """Returns the agent's profile, or a profile with only this tool if `agent` is None or just a name."""
        if agent is not None and not isinstance(agent, str):
            return agent.profile
        tool_ref = self.catalog.locate(tool, to_call=True) or "*"
        if isinstance(tool_ref, Operation) and tool_ref.full_name not in self.catalog.operations:
            return Profile(name=agent if isinstance(agent, str) else None, tools=(tool_ref,))
        if isinstance(agent, str):
            return Profile(name=agent, tools=(tool_ref,))
        return self._source_profiles.setdefault(tool_ref, Profile(tools=(tool_ref,)))

    async def acall(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        agent: HasProfile | str | None = None,
        role: str | None = None,
        user: str | None = None,
        key: str | None = None,
        subject: Json = None,
        by: str | None = None,
        token: str | None = None,
        conversation: Conversation | None = None,
        reply_ref: ReplyRef | None = None,
        request: str | None = None,
        background: bool = False,
    ) -> Call:
        """Calls a tool through the pipeline, as a run of its own. A refusal shows in `status`, and does not raise.

        With an `agent`, the call has that agent's tools, role, settings and shields, and `role` can only lower the
        agent's role. Without an agent, `role` defaults to `reader`. `user` is whom the call is made for, `subject` is
        what it is about, and `by` is who made it. If `key` was used before, the first call with that key is returned,
        or resumed if it has not ended. With `background`, a server or worker resumes the call after a decision.

        The gateway and the framework adapters pass the rest: the `token`, `conversation` and `reply_ref` that the call
        came with, and the hash of the `request`, by which a resent request finds the same call.
        """
        require_text("A tool's name", tool, longest=None)
        require_text("`by`", by, optional=True)
        if isinstance(agent, str):
            agent = self.agents.named(agent) or agent
        profile = self._profile(agent, tool)
        tiers = (Tier(role),) if role else () if profile.tiers else (Tier.READER,)
        raw = _json_text(arguments)
        if not profile.tiers and isinstance(only_tool := profile.tools[0], Operation):
            tool = only_tool.full_name
        toolbox = await self.catalog.toolbox(profile)
        caller, subject = profile.caller(user, token, tiers), run_option("subject", subject, self.limits)
        found = toolbox.find(tool)
        own_tool = found.operation if found and profile.tiers and found.operation in profile.tools else None
        start = RunStarted(
            caller=caller,
            by=by,
            subject=subject,
            background=background,
            of_agent=bool(profile.tiers),
            agent_instance=self.agents.instance_of(profile) if profile.tiers else None,
            tool_instance=instance_of_tool(own_tool, self.catalog.operations) if own_tool else None,
            conversation_id=conversation.id if conversation else None,
            model_turn=reply_ref,
        )
        context_for = partial(self.context, agent=profile)
        state = await direct.call_once(
            self.store, context_for, toolbox, start, tool, raw, key=key, conversation=conversation, request_hash=request
        )
        return next(iter(state.calls.values())).view(state.start.caller)

    async def aresume(self, run_id: str, *, agent: HasProfile | None = None) -> Run:
        """Resumes a direct call, for example after its approval. For a run with a model, use `Agent.resume`."""
        state = await self.store.load(run_id)
        if state.start.model:
            name = state.start.caller.agent
            raise ConfigError(f"The run {run_id} belongs to the agent {name!r}. Call `agent.resume` on that agent.")
        if not state.status.ended:
            caller, tool = state.start.caller, state.latest_calls[0].tool
            if agent is not None:
                require_own_run(agent.profile, state)
            elif state.start.of_agent:
                agent = self.agents.of_run(run_id, state.start)
                require_same_tool(agent.profile, state)
            profile = self._profile(agent or caller.agent, tool)
            journal = await Journal.claim(self.store, run_id)
            await direct.resume(self.context(journal, profile))
            state = journal.state
        return await self.aview(state)

    async def aview(self, state: RunState) -> Run:
        """Returns the public `Run` for a run's state, with the waiting calls of any agents that it called."""
        return await asyncio.to_thread(self.store.view, state) if state.children else state.view()

    async def acancel(self, run_id: str, *, by: str | None = None) -> Run:
        """Cancels a run, in whichever process it is running. A write under way runs until it ends or times out."""
        return await self.aview((await lifecycle.cancel(self.store, run_id, by)).state)

    async def avisible_tools(
        self, agent: HasProfile, *, user: str | None = None, role: str | None = None
    ) -> list[ResolvedTool]:
        """Returns the tools that the agent may call now for this user."""
        profile = agent.profile
        caller = profile.caller(user, tiers=[Tier(role)] if role else [])
        ctx = partial(Context, owner=caller.owner, user=caller.user, agent=caller.agent)
        return list((await visible(await self.catalog.toolbox(profile), caller.tiers, ctx, self.limits)).tools)

    async def aapprove(
        self,
        call_id: str,
        *,
        by: str,
        arguments: JsonObject | None = None,
        tier: str | None = "operator",
        version: int | None = None,
    ) -> Call:
        """Approves a pending call, which then runs when its run resumes. `arguments` replaces all of its arguments.

        `by` names the approver and `tier` is the approver's tier, which the tool must grant. None stands for an admin.
        Raises Forbidden if a rule, a switch or a limit would stop the call now. Raises Conflict if the call is already
        decided, or if it has changed since the `version` that the approver saw.
        """
        await self.catalog.config()
        return await approvals.approve(self.catalog, self.limits, self.agents, call_id, by, arguments, tier, version)

    async def areject(
        self, call_id: str, *, by: str, reason: str = "", tier: str | None = "operator", version: int | None = None
    ) -> Call:
        """Rejects a pending call. The model reads `reason`. `by`, `tier` and `version` are as for `approve`."""
        await self.catalog.config()
        return await approvals.reject(self.store, call_id, by, reason, tier, version)

    async def asubmit(self, call_id: str, result: object, *, by: str | None = None, version: int | None = None) -> Call:
        """Gives a waiting external call its result, which may be a `Result`, or answers a tool's question."""
        await self.catalog.config()
        return await approvals.submit(self.store, self.limits, call_id, result, by, version)

    async def aresolve(self, call_id: str, *, happened: bool, by: str, version: int | None = None) -> Call:
        """Settles an unknown or uncertain call by saying whether its write happened.

        An unknown call that did not happen runs again when its run resumes.
        """
        return await approvals.resolve(self.store, call_id, happened, by, version)

    async def aset_setting(
        self, tool: str, key: str, value: object, *, owner: str | None = None, agent: str | None = None
    ) -> None:
        """Stores a value for one of a tool's settings: for everyone, for one `owner`, or for one `agent`."""
        await self.admin.aset_setting(tool, key, value, owner=owner, agent=agent)

    def get_run(self, run_id: str) -> Run:
        """Returns the run as it is stored now. Raises NotFound."""
        return self.store.run(run_id)

    def get_call(self, call_id: str) -> Call:
        """Returns the call as it is stored now. Raises NotFound."""
        return self.store.call(call_id)

    def runs(
        self,
        *,
        owner: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        tool: str | None = None,
        status: str | None = None,
        search: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        before: str | None = None,
        limit: int | None = None,
        changes: bool = False,
    ) -> list[Run]:
        """Returns the runs that match every given filter, newest first. Without a `limit`, that is all of them.

        `tool` selects runs that called that tool. `status` is a run's status, or the status of one of its calls.
        `search` is the id of a run or call, the start of such an id, or words from a tool's name. `since` and `until`
        bound the time at which a run started, as a `datetime` or an age such as `"2h"`. For the next page, pass the
        last id as `before`. With `changes`, the list holds the runs that record changes to rules, settings and the
        like instead.
        """
        wanted = Filter(
            owner=owner,
            agent=agent,
            user=user,
            tool=self._full_name(tool),
            status=status,
            search=search,
            since=_moment(since),
            until=_moment(until),
            before=before,
            limit=sys.maxsize if limit is None else limit,
            changes=changes,
        )
        return [self.store.run(run) for run in self.store.read(partial(listings.runs, wanted=wanted))]

    def calls(
        self,
        *,
        owner: str | None = None,
        agent: str | None = None,
        user: str | None = None,
        tool: str | None = None,
        status: str | None = None,
        search: str | None = None,
        since: datetime | str | None = None,
        until: datetime | str | None = None,
        before: str | None = None,
        limit: int | None = None,
    ) -> list[Call]:
        """Returns the calls that match every given filter, newest first. The filters are those of `runs`.

        `status` is a call's status or `"uncertain"`, or several of those separated by commas.
        """
        wanted = Filter(
            owner=owner,
            agent=agent,
            user=user,
            tool=self._full_name(tool),
            status=status,
            search=search,
            since=_moment(since),
            until=_moment(until),
            before=before,
            limit=sys.maxsize if limit is None else limit,
        )
        call_ids = self.store.read(partial(listings.calls, wanted=wanted))
        states = {run: self.store.state(run) for run in dict.fromkeys(map(run_id_of, call_ids))}
        return [(state := states[run_id_of(call)]).calls[call].view(state.start.caller) for call in call_ids]

    def _full_name(self, tool: str | None) -> str | None:
        """Returns `source.operation` for a tool that is known by a shorter name, and any other name unchanged."""
        found = self.catalog.locate(tool) if tool else None
        return found.full_name if isinstance(found, Operation) else tool

    async def aerase(self, user: str, *, owner: str | None = None, by: str | None = None) -> int:
        """Erases the content of all of a user's runs, after cancelling the open ones. Returns the number of runs.

        If several owners have a user of this name, `owner` must say which is meant. `""` stands for no owner.
        """
        require_text("The user", user)
        require_text("The owner", owner, optional=True)
        if owner is None:
            owners = await self.store.aread(partial(erasure.owners_of, user=user))
            if len(owners) > 1:
                names = ", ".join(map(repr, owners[:10]))
                raise ConfigError(f"Several owners have a user {user!r}: {names}. Give the owner whose user is meant.")
            owner = owners[0] if owners else ""
        while open_runs := await self.store.aread(partial(erasure.open_runs_of, owner=owner, user=user)):
            for run_id in open_runs:
                await lifecycle.cancel(self.store, run_id, by)
        return await asyncio.to_thread(erasure.erase_user, self.store, owner, user, by or system_user())

    async def amaintain(self) -> None:
        """Does the maintenance that a server or worker does by itself. Call it regularly if you run neither.

        It expires approvals, sets the writes of crashed processes to `unknown`, applies the retention period and signs
        a checkpoint of the worklog.
        """
        for run_id in await self.store.aread(partial(worklog.orphans, background=False)):
            await lifecycle.record_lost_writes(self.store, run_id)
        for run_id in await self.store.aread(removals.abandoned_runs):
            await lifecycle.cancel(self.store, run_id)
        await approvals.expire(self.store)
        await asyncio.to_thread(self.store.maintain)

    async def aclose(self) -> None:
        """Closes the sources' connections and child processes, signs a checkpoint, and closes the store."""
        try:
            await self._close_sources()
        finally:
            await asyncio.to_thread(self.store.close)

    async def _close_sources(self) -> None:
        await asyncio.gather(
            *(source.aclose() for source in {*self.catalog.sources.values(), *self.catalog.brought_sources})
        )

    def close(self) -> None:
        """Does what `aclose` does, and blocks until that is done."""
        try:
            if self.catalog.sources or self.catalog.brought_sources:
                block(self._close_sources())
        finally:
            self.store.close()

    call, resume, cancel = blocking(acall), blocking(aresume), blocking(acancel)
    approve, reject, submit, resolve = blocking(aapprove), blocking(areject), blocking(asubmit), blocking(aresolve)
    set_setting, visible_tools = blocking(aset_setting), blocking(avisible_tools)
    erase, maintain = blocking(aerase), blocking(amaintain)
    aget_run, aget_call, aruns, acalls = threaded(get_run), threaded(get_call), threaded(runs), threaded(calls)


def _json_text(arguments: Mapping[str, Any] | str | None) -> str:
    """Returns a call's arguments as the JSON text that a model would send."""
    if isinstance(arguments, str):
        return arguments
    try:
        return dumps({} if arguments is None else arguments, odd_numbers="constants")
    except ValueError as error:
        raise InvalidArguments(f"The arguments are not JSON: {error}") from None


def _moment(time: datetime | str | None) -> datetime | None:
    """Returns the time itself, or for an age such as "2h", the time that long ago."""
    return moment(now() - round(seconds(time) * 1000)) if isinstance(time, str) else time
