"""The calls that wait for one user, and those that the user has decided."""

from dataclasses import dataclass, replace
from functools import cache, partial

from sayso.core.calls import CallState
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import Wait
from sayso.runtime import Runtime
from sayso.services import calls, waiting_calls
from sayso.services.paging import Page
from sayso.services.principal import Principal
from sayso.services.waiting_calls import WaitingCall
from sayso.store import Transaction, locks
from sayso.store.repositories.user_cache import DECISIONS

DECISIONS_KEPT = 25
DECISIONS_KEPT_SECONDS = 30 * 86400


@dataclass(frozen=True, kw_only=True)
class InboxItem:
    """A call that the caller may decide on."""

    call: Call
    asked_by: str | None
    """The run's user, or else who started it."""
    needs_someone_else: bool
    """The caller asked for it, and its rule wants a separate approver. They may still reject it, or say that
    it happened.
    """
    goes_on: bool
    """Whether the run resumes by itself once this is decided. Otherwise the program that began it resumes it."""


@dataclass(frozen=True)
class InboxPage(Page[InboxItem]):
    """Pass `next` as `before` for more, until it is null."""

    total: int
    """How many calls match, on all pages."""


def item_for(principal: Principal, state: RunState, call_id: str) -> InboxItem | None:
    """Return the call as an item of the principal's inbox, or None if it does not belong there."""
    if not principal.is_awaited(state, call := state.calls[call_id]):
        return None
    return InboxItem(
        call=principal.visible_call(call.view(state.start.caller)),
        asked_by=state.start.caller.user or state.start.by,
        needs_someone_else=call.waits_for in (Wait.APPROVAL, None) and state.needs_someone_else(call, principal.name),
        goes_on=state.start.background,
    )


@dataclass(frozen=True)
class Inbox:
    """All the calls that wait for one user, oldest first."""

    calls: list[WaitingCall]

    def matching(self, agent: str | None, tool: str | None) -> list[WaitingCall]:
        """Return the calls of this agent and tool. An empty filter matches every call."""
        return [
            each
            for each in self.calls
            if (not agent or each.run.start.caller.agent == agent) and (not tool or each.call.tool == tool)
        ]

    @property
    def agents(self) -> set[str]:
        return {agent for each in self.calls if (agent := each.run.start.caller.agent)}

    @property
    def tools(self) -> set[str]:
        return {each.call.tool for each in self.calls}


def read(runtime: Runtime, principal: Principal) -> Inbox:
    """Return what waits for the user: approvals, questions, external results and unknown outcomes."""
    principal.require_user()
    waiting, intact_runs = waiting_calls.read_all(runtime.store)
    principal = replace(principal, intact_runs=intact_runs)
    return Inbox([each for each in waiting if principal.is_awaited(each.run, each.call)])


def page(
    runtime: Runtime,
    principal: Principal,
    *,
    limit: int,
    agent: str | None = None,
    tool: str | None = None,
    cursor: str | None = None,
    oldest_first: bool = False,
) -> InboxPage:
    """Return the page of the user's inbox that follows `cursor`, with its calls whole."""
    matching = read(runtime, principal).matching(agent, tool)
    if oldest_first:
        rest = [each for each in matching if not cursor or each.position > cursor]
    else:
        rest = [each for each in reversed(matching) if not cursor or each.position < cursor]
    state_of = cache(partial(waiting_calls.read_run, runtime.store))
    items = [item for each in rest[:limit] if (item := item_for(principal, state_of(each.run.id), each.call.id))]
    return InboxPage(items, rest[limit - 1].position if len(rest) > limit else None, len(matching))


async def remember_decision(runtime: Runtime, principal: Principal, call_id: str) -> None:
    """Put the call first in the user's list of decisions.

    For other services, which call this before deciding, so that no crash keeps a decision off the list.
    """

    def write(tx: Transaction) -> None:
        latest = tuple(dict.fromkeys([call_id, *_remembered(principal, tx)]))[: 2 * DECISIONS_KEPT]
        DECISIONS.put(tx, principal.name, latest, DECISIONS_KEPT_SECONDS)

    if principal.user and not principal.at_command_line:
        await runtime.store.awrite(write, locks=[locks.named("decisions", principal.name)])


def _remembered(principal: Principal, tx: Transaction) -> tuple[str, ...]:
    return tuple(DECISIONS.get(tx, principal.name) or ())


def _was_decided_by(principal: Principal, call: CallState) -> bool:
    return principal.name in (call.edited_by, *(decision.by for decision in (call.approval, call.decided) if decision))


def decided(runtime: Runtime, principal: Principal) -> list[Call]:
    """Return the calls that the user last decided through a server, latest first, without those that another won."""
    principal.require_user()
    store = runtime.store
    found = (calls.find_unchecked(runtime, principal, each) for each in store.read(partial(_remembered, principal)))
    own = [
        (state, call) for state, call in found if _was_decided_by(principal, call) and principal.may_follow(state, call)
    ]
    return [principal.visible_call(call.view(state.start.caller)) for state, call in own[:DECISIONS_KEPT]]
