"""Starting, reading, listing, following, resuming and cancelling runs.

A run that the principal may not read is as absent as one that does not exist.
"""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, replace
from functools import partial
from typing import Unpack

from sayso.agent.options import RunOptions
from sayso.core.conversation import Conversation
from sayso.core.errors import Forbidden, NotFound
from sayso.core.json import JsonObject
from sayso.core.results import Run, Update
from sayso.core.state import RunState
from sayso.project import Project
from sayso.runtime import Runtime
from sayso.services import agents
from sayso.services.names import label
from sayso.services.paging import Filter, Page, read_page
from sayso.services.principal import Principal
from sayso.store import Store, Transaction
from sayso.store.audit.entries import Entry
from sayso.store.repositories import conversations, listings, run_rows, worklog
from sayso.store.repositories.damage import salvage
from sayso.workers.advancing import STALLED


@dataclass(frozen=True)
class RunDetails:
    """A run as one principal may see it, with what its worklog notes about it."""

    run: Run
    assessment: JsonObject | None
    """What a research agent found out about its own answer."""
    stalled: str | None
    """Why no worker can advance the run just now."""
    in_background: bool
    """A server or worker resumes the run. Otherwise the program that started it does."""
    outermost_id: str
    """The run to resume: this one, or for a called agent's run, the run in which the chain of calls began."""


@dataclass(frozen=True)
class ListedConversation:
    """One line in a user's list of conversations."""

    summary: conversations.ConversationSummary
    first_message: str


@dataclass(frozen=True)
class EventFeed:
    """The events of a run that the principal was found to be allowed to read. `follow` makes one."""

    _store: Store
    _principal: Principal
    run_id: str

    async def read(self, after: int) -> tuple[bool, list[JsonObject]]:
        """Return whether the run has ended, and its events past the one numbered `after`."""
        ended, entries = await self._store.aread(partial(self._read, after=after))
        return ended, [self._principal.visible_event(entry) for entry in entries]

    def _read(self, tx: Transaction, after: int) -> tuple[bool, list[Entry]]:
        # The status is read first, so that no event of a run that has ended is left behind.
        status, last_seq = run_rows.status_and_seq(tx, self.run_id)
        return status.ended, worklog.entries(tx, self.run_id, after) if last_seq > after else []


async def start(
    project: Project,
    principal: Principal,
    agent: str,
    prompt: str,
    *,
    key: str | None = None,
    **options: Unpack[RunOptions],
) -> RunDetails:
    """Queue a run for a server or worker. A repeated `key` returns the first run that had it."""
    chosen = await agents.afind(project, principal, agent)
    started = await chosen.astart(prompt, key=key, **_allowed_options(principal, options))
    return await asyncio.to_thread(get, project.runtime, principal, started.id)


def run(project: Project, principal: Principal, agent: str, prompt: str, **options: Unpack[RunOptions]) -> Run:
    """Run an agent in this process until the run ends or pauses. Only an admin may."""
    principal.require_admin()
    return agents.find(project, principal, agent).run(prompt, **_allowed_options(principal, options))


def stream(
    project: Project, principal: Principal, agent: str, prompt: str, **options: Unpack[RunOptions]
) -> AsyncGenerator[Update, None]:
    """Do what `run` does, and yield updates as they happen."""
    principal.require_admin()
    return agents.find(project, principal, agent).astream(prompt, **_allowed_options(principal, options))


def resume(project: Project, principal: Principal, run_id: str) -> Run:
    """Resume a run in this process, after a decision or a crash. Only an admin may."""
    principal.require_admin()
    require_readable(project.runtime, principal, run_id)
    return project.resume(run_id)


def stream_resume(project: Project, principal: Principal, run_id: str) -> AsyncGenerator[Update, None]:
    """Do what `resume` does, and yield updates as they happen."""
    principal.require_admin()
    require_readable(project.runtime, principal, run_id)
    return project.astream_resume(run_id)


def _allowed_options(principal: Principal, asked: RunOptions) -> RunOptions:
    """Return the options that were asked for, with the run's user, starter and token taken from the principal."""
    token = principal.agent_token
    steers = any(asked.get(name) is not None for name in ("subject", "state", "tool_choice"))
    if steers and not (token or principal.admin):
        raise Forbidden("Tools trust a run's subject and state, so only an agent's token or an admin may steer a run.")
    return asked | RunOptions(
        user=_user_of_run(principal, asked.get("user")),
        by=principal.name if token or principal.at_command_line else None,
        token=token.id if token else None,
    )


def _user_of_run(principal: Principal, named: str | None) -> str | None:
    """Return whom a new run is for. Limits count by user, so a caller who could name any user would have no limits."""
    token = principal.agent_token
    if principal.at_command_line:
        return named
    if token and token.any_user:
        return None if named is None else label("A user's name", named)
    own = token.user if token else principal.name
    if named is not None and named != own:
        raise Forbidden("Only a token that was made with --any-user may say which user a run is for.")
    return own


async def cancel(project: Project, principal: Principal, run_id: str) -> RunDetails:
    """Cancel a run, in whichever process it is running. A run that has ended stays as it is."""
    await asyncio.to_thread(require_readable, project.runtime, principal, run_id)
    await project.runtime.acancel(run_id, by=principal.name)
    return await asyncio.to_thread(get, project.runtime, principal, run_id)


def is_readable(runtime: Runtime, principal: Principal, run_id: str) -> bool:
    """Return whether the run exists and the principal may read it. One that has lost its first event is for admins."""
    store = runtime.store
    if first := store.read(partial(run_rows.first_entry, run_id=run_id)):
        return principal.may_read(salvage(run_id, [first]))
    return principal.admin and store.read(partial(run_rows.exists, run_id=run_id))


def require_readable(runtime: Runtime, principal: Principal, run_id: str) -> None:
    """Raise NotFound unless the run exists and the principal may read it."""
    principal.require_user_or_agent()
    if not is_readable(runtime, principal, run_id):
        ending = ". `sayso log list` shows the runs" if principal.at_command_line else ", or it is not yours"
        raise NotFound(f"There is no run {run_id[:64]!r}{ending}.")


def get(runtime: Runtime, principal: Principal, run_id: str) -> RunDetails:
    """Return a run as it stands."""
    require_readable(runtime, principal, run_id)
    return details_of(runtime, principal, runtime.store.state(run_id))


def details_of(runtime: Runtime, principal: Principal, state: RunState) -> RunDetails:
    """Return what the principal may see of a run that they may read. For other services, which have its state."""
    store = runtime.store
    view, assessment, stalled = store.view(state), state.notes.get("assessment"), None
    if not view.status.ended and STALLED in state.notes and store.events(state.id)[-1].type == "noted":
        stalled = state.notes[STALLED] if principal.admin else "An admin can see why in the worklog."
    if view.error and not principal.admin and isinstance(assessment, dict) and "reasons" in assessment:
        reasons = [reason.replace(view.error, view.public_error or "") for reason in assessment["reasons"]]
        assessment = assessment | {"reasons": reasons}  # the assessment of a failed run quotes its error
    return RunDetails(
        principal.visible_run(view), assessment, stalled, state.start.background, state.start.root or state.id
    )


def events(runtime: Runtime, principal: Principal, run_id: str) -> list[JsonObject]:
    """Return a run's events so far."""
    require_readable(runtime, principal, run_id)
    return [principal.visible_event(entry) for entry in runtime.store.events(run_id)]


def entries(runtime: Runtime, principal: Principal, run_id: str) -> list[Entry]:
    """Return a run's events whole, as they are stored. Only an admin may."""
    principal.require_admin()
    require_readable(runtime, principal, run_id)
    return runtime.store.events(run_id)


def follow(runtime: Runtime, principal: Principal, run_id: str) -> EventFeed:
    """Return a feed of a run's events. A caller that keeps it open must notice when the principal's access ends."""
    require_readable(runtime, principal, run_id)
    return EventFeed(runtime.store, principal, run_id)


def narrow(principal: Principal, wanted: Filter) -> Filter:
    """Return the filter, narrowed so that the store's indexes skip most of what the principal may not see.

    For other services, which must still check each run that the filter finds.
    """
    principal.require_user_or_agent()
    if token := principal.agent_token:
        principal.require_agent(wanted.agent or token.agent or "")
        wanted = replace(wanted, agent=token.agent, present_agent=True)
    if principal.admin:
        return wanted
    own = token.user if token else principal.name
    if own and wanted.user not in (None, own):
        raise Forbidden("Only an admin may list another user's runs.")
    return replace(wanted, user=own or wanted.user, present_user=bool(own))


def listing(runtime: Runtime, principal: Principal, wanted: Filter) -> Page[RunDetails]:
    """Return a page of the runs that the principal may read."""
    return _page(runtime, principal, narrow(principal, wanted))


def in_conversation(project: Project, principal: Principal, key: str, wanted: Filter) -> Page[RunDetails]:
    """Return a page of the runs in the conversation with this key, and with the filter's agent."""
    wanted, token = narrow(principal, wanted), principal.agent_token
    profile = agents.find(project, principal, wanted.agent or "").profile
    caller = profile.caller(wanted.user, token.id) if token else profile.caller(wanted.user or principal.name)
    conversation = Conversation.of_agent(caller, key)
    wanted = replace(wanted, thread=conversation.id, agent=None, user=None, present_agent=True, present_user=True)
    return _page(project.runtime, principal, wanted)


def _page(runtime: Runtime, principal: Principal, wanted: Filter) -> Page[RunDetails]:
    def read(run_id: str) -> RunDetails | None:
        if principal.admin or is_readable(runtime, principal, run_id):
            return details_of(runtime, principal, runtime.store.state(run_id))
        return None

    return read_page(runtime.store, listings.runs, wanted, read)


def own_conversations(project: Project, principal: Principal, agent: str, limit: int) -> list[ListedConversation]:
    """Return the user's own conversations with an agent, latest first."""
    user, owner = principal.require_user(), agents.find(project, principal, agent).profile.owner

    def read(tx: Transaction) -> list[ListedConversation]:
        listed = conversations.of_user(tx, owner, agent, user.name, limit)
        return [ListedConversation(each, conversations.first_message(tx, each.id)) for each in listed]

    return project.runtime.store.read(read)
