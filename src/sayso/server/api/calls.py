"""Reading calls, and deciding on those that wait. Who decides comes from the sign-in, never from the body."""

import asyncio
from dataclasses import dataclass
from functools import cache
from typing import Annotated

from pydantic import Field, StrictBool

from sayso.core.calls import CallState
from sayso.core.errors import Forbidden, NotFound
from sayso.core.json import Json, JsonObject
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import Wait
from sayso.core.values import run_id_of
from sayso.server.api.basics import Before, Body, Client, Limit, Page, Person, TheSite, Wanted, api_router, paged
from sayso.server.api.runs import is_readable, within_reach
from sayso.server.site import Site
from sayso.server.visitors import Visitor
from sayso.store import listings, removals
from sayso.store.driver import Sql
from sayso.store.listings import Filter

router = api_router("calls")


class Approval(Body):
    arguments: JsonObject | None = None
    """All the arguments, in place of those that were asked for."""


class Rejection(Body):
    reason: Annotated[str, Field(max_length=2000)] = ""
    """The model reads it."""


class Submission(Body):
    result: Json
    """The answer to a question, or an external tool's result."""


class Resolution(Body):
    happened: StrictBool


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


def _find(site: Site, call_id: str) -> tuple[RunState, CallState]:
    try:
        state = site.store.state(run_id_of(call_id))
        return state, state.calls[call_id]
    except LookupError:
        raise _absent(call_id) from None


def _absent(call_id: str) -> NotFound:
    return NotFound(f"There is no call {call_id[:64]!r}, or it is not yours.")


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


@router.get("/approvals")
async def inbox(site: TheSite, visitor: Person, before: Before = None, limit: Limit = 50) -> Page[Waiting]:
    """What waits for the caller: approvals, questions, external results and unknown outcomes."""
    state_of = cache(site.store.state)
    wanted = Filter(before=before or None, limit=limit)

    def find(sql: Sql, page: Filter) -> list[str]:
        return removals.waiting_calls(sql, visitor.reach, page.before, page.limit)

    return await paged(site, find, wanted, lambda call: waiting_for(visitor, state_of(run_id_of(call)), call))


@router.get("/calls")
async def list_calls(site: TheSite, visitor: Client, wanted: Wanted) -> Page[Call]:
    """The calls in the runs that the caller may read."""

    @cache
    def state_of(run_id: str) -> RunState | None:
        return site.store.state(run_id) if is_readable(site, visitor, run_id) else None

    def show(call_id: str) -> Call | None:
        state = state_of(run_id_of(call_id))
        return visitor.call(state.calls[call_id].view(state.start.caller)) if state else None

    return await paged(site, listings.calls, within_reach(visitor, wanted), show)


@router.get("/calls/{call_id}")
def get_call(site: TheSite, visitor: Client, call_id: str) -> Call:
    """One of the caller's calls, or one that waits for them."""
    state, call = _find(site, call_id)
    if not (visitor.may_read(state) or visitor.awaited_by(state, call)):
        raise _absent(call_id)
    return visitor.call(call.view(state.start.caller))


async def _require_decider(site: Site, visitor: Visitor, call_id: str, *, settling: bool = False) -> CallState:
    """A call that is neither the visitor's nor of an agent that is open to them is as absent as any other id."""

    def check() -> CallState:
        state, call = _find(site, call_id)
        if visitor.may_settle(state, call) if settling else visitor.may_decide(state, call):
            return call
        if visitor.has_agent_of(state):
            raise Forbidden(f"The tier {visitor.tier} may not {'settle' if settling else 'decide on'} this call.")
        if not visitor.owns(state):
            raise _absent(call_id)
        if visitor.user:
            raise Forbidden("Only those to whom this call's agent is open may decide on it.")
        raise Forbidden("An agent's token only answers questions. It cannot decide on this call.")

    return await asyncio.to_thread(check)


@router.post("/calls/{call_id}/approve")
async def approve(site: TheSite, visitor: Person, call_id: str, body: Approval | None = None) -> Call:
    """Approves a call. Edited arguments are validated and judged again. A second decision gets 409."""
    await _require_decider(site, visitor, call_id)
    edit, tier = body.arguments if body else None, visitor.deciding_tier
    return visitor.call(await site.runtime.aapprove(call_id, by=visitor.name, arguments=edit, tier=tier))


@router.post("/calls/{call_id}/reject")
async def reject(site: TheSite, visitor: Person, call_id: str, body: Rejection | None = None) -> Call:
    """Refuses a call, or declines to answer a question."""
    call = await _require_decider(site, visitor, call_id)
    tier = None if call.waits_for is Wait.QUESTION else visitor.deciding_tier
    reason = body.reason.strip() if body else ""
    return visitor.call(await site.runtime.areject(call_id, by=visitor.name, reason=reason, tier=tier))


@router.post("/calls/{call_id}/submit")
async def submit(site: TheSite, visitor: Client, call_id: str, body: Submission) -> Call:
    """Answers a question, or gives an external tool's result."""
    await _require_decider(site, visitor, call_id)
    return visitor.call(await site.runtime.asubmit(call_id, body.result, by=visitor.name))


@router.post("/calls/{call_id}/resolve")
async def resolve(site: TheSite, visitor: Person, call_id: str, body: Resolution) -> Call:
    """Settles an unknown outcome. A call that did not happen runs again."""
    # Whatever its status: a call that a crash left running is about to be unknown.
    await _require_decider(site, visitor, call_id, settling=True)
    return visitor.call(await site.runtime.aresolve(call_id, happened=body.happened, by=visitor.name))
