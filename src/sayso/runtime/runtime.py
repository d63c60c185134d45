"""The runtime: tools, rules and a store, and everything that an application does with them."""

import asyncio
import os
import sys
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from sayso.core.bounds import run_option
from sayso.core.closing import Closing
from sayso.core.conversation import Conversation, ModelTurn
from sayso.core.errors import ConfigError, InvalidArguments, require_known
from sayso.core.events import RunStarted
from sayso.core.json import Json, JsonObject, dumps
from sayso.core.limits import Limits
from sayso.core.operation import Operation
from sayso.core.results import Call, Run
from sayso.core.shield import Shield
from sayso.core.state import RunState
from sayso.core.threads import block, blocking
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
from sayso.store.backends.locations import default_location, driver_for
from sayso.store.repositories import listings, removals, worklog
from sayso.store.repositories.listings import Filter


class Runtime(Closing):
    """Governs calls and keeps their worklog. One serves any number of agents, threads and event loops.

    `store` is a path or a PostgreSQL URL; by default SAYSO_DATABASE_URL, or `.sayso/sayso.db` in the project folder.
    It is opened on first use. With `retention`, such as `"90d"`, the content of older runs is erased.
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
        self.store = Store(driver_for(location), None if retention is None else seconds(retention))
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
        """What the pipeline needs to work on a run for an agent."""
        return RunContext(journal, self.catalog, self.limits, agent, self.shields)

    def _profile(self, agent: HasProfile | str | None, tool: str) -> Profile:
        """An agent's profile. With no agent, or a name that only labels the call, one that has just the tool."""
        if agent is not None and not isinstance(agent, str):
            return agent.profile
        supply = self.catalog.locate(tool, to_call=True) or "*"
        if isinstance(supply, Operation) and supply.full_name not in self.catalog.operations:
            return Profile(name=agent if isinstance(agent, str) else None, tools=(supply,))
        if isinstance(agent, str):
            return Profile(name=agent, tools=(supply,))
        return self._source_profiles.setdefault(supply, Profile(tools=(supply,)))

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
        model_turn: ModelTurn | None = None,
        request: str | None = None,
        background: bool = False,
    ) -> Call:
        """Calls a tool through the pipeline, as a run of its own. A refusal is a status, not an exception.

        With an `agent`, the call has that agent's tools, role, settings and shields, and `role` can only narrow it;
        without one, `role` is `reader` unless given. A repeated `key` returns, or goes on with, the first call.
        The gateway and the adapters say which `conversation` and `model_turn` the call came in, and the gateway gives
        the hash of its `request`, by which the same request finds the call again.
        """
        require_text("A tool's name", tool, longest=None)
        require_text("`by`", by, optional=True)
        if isinstance(agent, str):
            agent = self.agents.named(agent) or agent
        profile = self._profile(agent, tool)
        tiers = (Tier(role),) if role else () if profile.tiers else (Tier.READER,)
        try:
            raw = (
                arguments
                if isinstance(arguments, str)
                else dumps({} if arguments is None else arguments, odd_numbers="constants")
            )
        except ValueError as error:
            raise InvalidArguments(f"The arguments are not JSON: {error}") from None
        if not profile.tiers and isinstance(only := profile.tools[0], Operation):
            tool = only.full_name
        toolbox = await self.catalog.toolbox(profile)
        caller, subject = profile.caller(user, token, tiers), run_option("subject", subject, self.limits)
        found = toolbox.find(tool)
        brought = found.operation if found and profile.tiers and found.operation in profile.tools else None
        start = RunStarted(
            caller=caller,
            by=by,
            subject=subject,
            background=background,
            of_agent=bool(profile.tiers),
            agent_instance=self.agents.instance_of(profile) if profile.tiers else None,
            tool_instance=instance_of_tool(brought, self.catalog.operations) if brought else None,
            conversation_id=conversation.id if conversation else None,
            model_turn=model_turn,
        )
        context_for = partial(self.context, agent=profile)
        state = await direct.call_once(
            self.store, context_for, toolbox, start, tool, raw, key=key, conversation=conversation, request_hash=request
        )
        return next(iter(state.calls.values())).view(state.start.caller)

    async def aresume(self, run_id: str, *, agent: HasProfile | None = None) -> Run:
        """Goes on with a call that was made outside an agent's loop. For an agent's run, use `Agent.resume`."""
        state = (await self.store.open(run_id)).state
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
            journal = await self.store.claim(run_id)
            await direct.resume(self.context(journal, profile))
            state = journal.state
        return await self.aview(state)

    async def aview(self, state: RunState) -> Run:
        """A run's state as users see it."""
        return await asyncio.to_thread(self.store.view, state) if state.children else state.view()

    async def acancel(self, run_id: str, *, by: str | None = None) -> Run:
        """Stops a run, whichever process has it. A write that is under way runs to its end or its timeout."""
        return await self.aview((await lifecycle.cancel(self.store, run_id, by)).state)

    async def avisible_tools(
        self, agent: HasProfile, *, user: str | None = None, role: str | None = None
    ) -> list[ResolvedTool]:
        """The tools that an agent may call now for this user."""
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
        """Approves a pending call, with all its `arguments` replaced if they are given. It runs when its run resumes.

        The operation must grant `tier`; None is for an admin. Raises Forbidden if policy, a switch or a limit would
        stop the call now, and Conflict if it is already decided, or is no longer at the `version` that was shown.
        """
        await self.catalog.config()
        return await approvals.approve(self.catalog, self.limits, self.agents, call_id, by, arguments, tier, version)

    async def areject(
        self, call_id: str, *, by: str, reason: str = "", tier: str | None = "operator", version: int | None = None
    ) -> Call:
        """Refuses a pending call. The model reads the reason."""
        await self.catalog.config()
        return await approvals.reject(self.store, call_id, by, reason, tier, version)

    async def asubmit(self, call_id: str, result: object, *, by: str | None = None, version: int | None = None) -> Call:
        """Gives an external call its result, which may be a `Result`, or a question its answer."""
        await self.catalog.config()
        return await approvals.submit(self.store, self.limits, call_id, result, by, version)

    async def aresolve(self, call_id: str, *, happened: bool, by: str, version: int | None = None) -> Call:
        """Settles an unknown or uncertain call. An unknown one that did not happen runs again when its run resumes."""
        return await approvals.resolve(self.store, call_id, happened, by, version)

    async def aset_setting(
        self, tool: str, key: str, value: object, *, owner: str | None = None, agent: str | None = None
    ) -> None:
        """Stores one of a tool's settings: for everyone, for an owner's agents, or for one agent."""
        await self.admin.aset_setting(tool, key, value, owner=owner, agent=agent)

    def get_run(self, run_id: str) -> Run:
        """A run as it is stored now. Raises NotFound."""
        return self.store.run(run_id)

    def get_call(self, call_id: str) -> Call:
        """A call as it is stored now. Raises NotFound."""
        return self.store.call(call_id)

    def runs(self, **wanted: Any) -> list[Run]:
        """Runs, newest first, by `owner`, `agent`, `user`, `tool`, `status`, `since` and `until`.

        Without a `limit` it gives all. For the next page, pass the last id as `before`.
        """
        return [self.store.run(run) for run in self.store.read(partial(listings.runs, wanted=self._filter(wanted)))]

    def calls(self, **wanted: Any) -> list[Call]:
        """Calls, newest first, with the filters of `runs`."""
        found = self.store.read(partial(listings.calls, wanted=self._filter(wanted)))
        states = {run: self.store.state(run) for run in dict.fromkeys(map(run_id_of, found))}
        return [(state := states[run_id_of(call)]).calls[call].view(state.start.caller) for call in found]

    def _filter(self, wanted: dict[str, Any]) -> Filter:
        require_known(wanted, Filter.__annotations__, "filter")
        for key in ("since", "until"):
            if isinstance(wanted.get(key), str):
                wanted[key] = moment(now() - round(seconds(wanted[key]) * 1000))
        if (tool := wanted.get("tool")) and isinstance(found := self.catalog.locate(tool), Operation):
            wanted["tool"] = found.full_name
        if wanted.get("limit") is None:
            wanted["limit"] = sys.maxsize
        return Filter(**wanted)

    async def aget_run(self, run_id: str) -> Run:
        return await asyncio.to_thread(self.get_run, run_id)

    async def aget_call(self, call_id: str) -> Call:
        return await asyncio.to_thread(self.get_call, call_id)

    async def aruns(self, **wanted: Any) -> list[Run]:
        return await asyncio.to_thread(self.runs, **wanted)

    async def acalls(self, **wanted: Any) -> list[Call]:
        return await asyncio.to_thread(self.calls, **wanted)

    async def aerase(self, user: str, *, owner: str | None = None, by: str | None = None) -> int:
        """Removes the content of all a user's runs, cancelling those that are open. Returns how many there were.

        If the name occurs under several owners, `owner` must say whose user is meant. `""` stands for no owner.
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
        """Expires approvals, marks crashed writes as unknown, applies the retention period and seals the log."""
        for run_id in await self.store.aread(partial(worklog.orphans, background=False)):
            await lifecycle.mark_if_orphaned(self.store, run_id)
        for run_id in await self.store.aread(removals.abandoned_runs):
            await lifecycle.cancel(self.store, run_id)
        await approvals.expire(self.store)
        await asyncio.to_thread(self.store.tidy)

    async def aclose(self) -> None:
        """Ends the sources' connections and child processes, seals the worklog and closes the store."""
        try:
            await self._close_sources()
        finally:
            await asyncio.to_thread(self.store.close)

    async def _close_sources(self) -> None:
        await asyncio.gather(
            *(source.aclose() for source in {*self.catalog.sources.values(), *self.catalog.brought_sources})
        )

    def close(self) -> None:
        """The blocking twin of `aclose`."""
        try:
            if self.catalog.sources or self.catalog.brought_sources:
                block(self._close_sources())
        finally:
            self.store.close()

    call, resume, cancel = blocking(acall), blocking(aresume), blocking(acancel)
    approve, reject, submit, resolve = blocking(aapprove), blocking(areject), blocking(asubmit), blocking(aresolve)
    set_setting, visible_tools = blocking(aset_setting), blocking(avisible_tools)
    erase, maintain = blocking(aerase), blocking(amaintain)
