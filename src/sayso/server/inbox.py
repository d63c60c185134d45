"""What waits for one visitor, and which calls they have decided."""

from dataclasses import dataclass, replace

from sayso.core.calls import CallState
from sayso.core.errors import NotFound
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import Wait
from sayso.core.values import run_id_of
from sayso.server.site import Site
from sayso.server.visitors import Visitor
from sayso.server.waiting import WaitingCall
from sayso.store.driver import Sql

DECISIONS_KEPT = 25
DECISIONS_KEPT_SECONDS = 30 * 86400


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """A call that the caller may decide on."""

    call: Call
    asked_by: str | None
    """The run's user, or else who started it."""
    needs_someone_else: bool
    """The caller asked for it, and its rule wants a separate approver. They may still reject it, or say that
    it happened.
    """
    goes_on: bool
    """Whether the run goes on by itself once this is decided. Otherwise the program that began it resumes it."""


def waiting_for(visitor: Visitor, state: RunState, call_id: str) -> Waiting | None:
    """The call, if it belongs in the visitor's inbox."""
    if not visitor.awaited_by(state, call := state.calls[call_id]):
        return None
    return Waiting(
        call=visitor.call(call.view(state.start.caller)),
        asked_by=state.start.caller.user or state.start.by,
        needs_someone_else=call.waits_for in (Wait.APPROVAL, None) and state.needs_someone_else(call, visitor.name),
        goes_on=state.start.background,
    )


@dataclass(frozen=True)
class Inbox:
    """All the calls that wait for a visitor, oldest first."""

    calls: list[WaitingCall]

    @classmethod
    def of(cls, site: Site, visitor: Visitor) -> "Inbox":
        calls, intact = site.waiting.read()
        visitor = replace(visitor, intact_runs=intact)
        return cls([each for each in calls if visitor.awaited_by(each.run, each.call)])

    def matching(self, agent: str | None, tool: str | None) -> list[WaitingCall]:
        """An empty filter matches every call."""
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


def find_call(site: Site, call_id: str) -> tuple[RunState, CallState]:
    try:
        state = site.waiting.read_run(run_id_of(call_id))
        return state, state.calls[call_id]
    except LookupError:
        raise no_such_call(call_id) from None


def no_such_call(call_id: str) -> NotFound:
    return NotFound(f"There is no call {call_id[:64]!r}, or it is not yours.")


def may_follow(visitor: Visitor, state: RunState, call: CallState) -> bool:
    """Whether the visitor may see what became of the call: it is theirs, or it was put to people like them."""
    if visitor.may_read(state) or (call.asked and visitor.may_decide(state, call)):
        return True
    return bool(call.request or call.decided or call.was_lost or call.uncertain) and visitor.may_settle(state, call)


async def remember_decision(site: Site, visitor: Visitor, call_id: str) -> None:
    """Put the call first in the user's list. Call it before deciding, so that no crash keeps a decision off it."""

    def write(sql: Sql) -> None:
        latest = list(dict.fromkeys([call_id, *_remembered(site, visitor, sql)]))[: 2 * DECISIONS_KEPT]
        site.store.write_record(sql, "decisions", visitor.name, latest, DECISIONS_KEPT_SECONDS)

    if visitor.user:
        await site.store.db.awrite(write)


def _remembered(site: Site, visitor: Visitor, sql: Sql) -> list[str]:
    return list(site.store.read_records(sql, "decisions", visitor.name).get(visitor.name, ()))


def _was_decided_by(visitor: Visitor, call: CallState) -> bool:
    return visitor.name in (call.edited_by, *(decision.by for decision in (call.approval, call.decided) if decision))


def decided_by(site: Site, visitor: Visitor) -> list[Call]:
    """The calls that the visitor last decided through a server, latest first. An attempt that lost is left out."""
    found = (find_call(site, call_id) for call_id in site.store.db.read(lambda sql: _remembered(site, visitor, sql)))
    own = [
        (state, call) for state, call in found if _was_decided_by(visitor, call) and may_follow(visitor, state, call)
    ]
    return [visitor.call(call.view(state.start.caller)) for state, call in own[:DECISIONS_KEPT]]
