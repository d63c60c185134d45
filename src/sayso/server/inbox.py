"""What waits for one visitor, and which calls they have decided."""

from dataclasses import dataclass, replace

from sayso.core.calls import CallState
from sayso.core.errors import NotFound
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import Wait
from sayso.core.values import run_id_of
from sayso.server.app_state import AppState
from sayso.server.waiting import WaitingCall
from sayso.services.principal import Principal
from sayso.store import Transaction
from sayso.store.repositories.user_cache import DECISIONS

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


def waiting_for(principal: Principal, state: RunState, call_id: str) -> Waiting | None:
    """The call, if it belongs in the visitor's inbox."""
    if not principal.awaited_by(state, call := state.calls[call_id]):
        return None
    return Waiting(
        call=principal.call(call.view(state.start.caller)),
        asked_by=state.start.caller.user or state.start.by,
        needs_someone_else=call.waits_for in (Wait.APPROVAL, None) and state.needs_someone_else(call, principal.name),
        goes_on=state.start.background,
    )


@dataclass(frozen=True)
class Inbox:
    """All the calls that wait for a visitor, oldest first."""

    calls: list[WaitingCall]

    @classmethod
    def of(cls, app_state: AppState, principal: Principal) -> "Inbox":
        calls, intact = app_state.waiting.read()
        principal = replace(principal, intact_runs=intact)
        return cls([each for each in calls if principal.awaited_by(each.run, each.call)])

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


def find_call(app_state: AppState, call_id: str) -> tuple[RunState, CallState]:
    try:
        state = app_state.waiting.read_run(run_id_of(call_id))
        return state, state.calls[call_id]
    except LookupError:
        raise no_such_call(call_id) from None


def no_such_call(call_id: str) -> NotFound:
    return NotFound(f"There is no call {call_id[:64]!r}, or it is not yours.")


def may_follow(principal: Principal, state: RunState, call: CallState) -> bool:
    """Whether the visitor may see what became of the call: it is theirs, or it was put to people like them."""
    if principal.may_read(state) or (call.asked and principal.may_decide(state, call)):
        return True
    return bool(call.request or call.decided or call.was_lost or call.uncertain) and principal.may_settle(state, call)


async def remember_decision(app_state: AppState, principal: Principal, call_id: str) -> None:
    """Put the call first in the user's list. Call it before deciding, so that no crash keeps a decision off it."""

    def write(tx: Transaction) -> None:
        latest = tuple(dict.fromkeys([call_id, *_remembered(principal, tx)]))[: 2 * DECISIONS_KEPT]
        DECISIONS.put(tx, principal.name, latest, DECISIONS_KEPT_SECONDS)

    if principal.user:
        await app_state.store.awrite(write)


def _remembered(principal: Principal, tx: Transaction) -> list[str]:
    return list(DECISIONS.get(tx, principal.name) or ())


def _was_decided_by(principal: Principal, call: CallState) -> bool:
    return principal.name in (call.edited_by, *(decision.by for decision in (call.approval, call.decided) if decision))


def decided_by(app_state: AppState, principal: Principal) -> list[Call]:
    """The calls that the visitor last decided through a server, latest first. An attempt that lost is left out."""
    found = (find_call(app_state, call_id) for call_id in app_state.store.read(lambda tx: _remembered(principal, tx)))
    own = [
        (state, call)
        for state, call in found
        if _was_decided_by(principal, call) and may_follow(principal, state, call)
    ]
    return [principal.call(call.view(state.start.caller)) for state, call in own[:DECISIONS_KEPT]]
