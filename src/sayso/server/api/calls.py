"""Reading calls, and deciding on those that wait. Who decides comes from the sign-in, never from the body."""

import asyncio
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, StrictBool

from sayso.core.calls import CallState
from sayso.core.errors import Conflict, Forbidden
from sayso.core.json import Json, JsonObject
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.status import Wait
from sayso.core.values import run_id_of
from sayso.server.api.basics import (
    Before,
    Body,
    Client,
    CurrentAppState,
    Limit,
    Name,
    Page,
    Person,
    Wanted,
    api_router,
    paged,
)
from sayso.server.api.runs import is_readable, within_reach
from sayso.server.app_state import AppState
from sayso.server.inbox import Inbox, Waiting, decided_by, find_call, no_such_call, remember_decision, waiting_for
from sayso.services.principal import Principal
from sayso.store.repositories import listings

router = api_router("calls")


class Decision(Body):
    version: int | None = None
    """The call's `version` when it was shown. If the call has moved on since, the answer is 409."""


class Approval(Decision):
    arguments: JsonObject | None = None
    """All the arguments, in place of those that were asked for."""


class Rejection(Decision):
    reason: Annotated[str, Field(max_length=2000)] = ""
    """The model reads it."""


class Submission(Decision):
    result: Json
    """The answer to a question, or an external tool's result."""


class Resolution(Decision):
    happened: StrictBool


@dataclass(frozen=True)
class WaitingPage(Page[Waiting]):
    """Pass `next` as `before` for more, until it is null."""

    total: int
    """How many calls match, on all pages."""


@router.get("/approvals")
async def inbox(
    app_state: CurrentAppState,
    principal: Person,
    before: Before = None,
    limit: Limit = 50,
    agent: Name = None,
    tool: Name = None,
    order: Literal["newest", "oldest"] = "newest",
) -> WaitingPage:
    """What waits for the caller: approvals, questions, external results and unknown outcomes."""

    def read() -> WaitingPage:
        matching, state_of = Inbox.of(app_state, principal).matching(agent, tool), cache(app_state.waiting.read_run)
        if order == "oldest":
            rest = [each for each in matching if not before or each.position > before]
        else:
            rest = [each for each in reversed(matching) if not before or each.position < before]
        items = [item for each in rest[:limit] if (item := waiting_for(principal, state_of(each.run.id), each.call.id))]
        return WaitingPage(items, rest[limit - 1].position if len(rest) > limit else None, len(matching))

    return await asyncio.to_thread(read)


@router.get("/approvals/decided")
def list_decided(app_state: CurrentAppState, principal: Person) -> list[Call]:
    """The last 25 calls that the caller decided through a server, latest first, as they stand now."""
    return decided_by(app_state, principal)


@router.get("/calls")
async def list_calls(app_state: CurrentAppState, principal: Client, wanted: Wanted) -> Page[Call]:
    """The calls in the runs that the caller may read."""

    @cache
    def state_of(run_id: str) -> RunState | None:
        return app_state.store.state(run_id) if is_readable(app_state, principal, run_id) else None

    def show(call_id: str) -> Call | None:
        state = state_of(run_id_of(call_id))
        return principal.call(state.calls[call_id].view(state.start.caller)) if state else None

    return await paged(app_state, listings.calls, within_reach(principal, wanted), show)


@router.get("/calls/{call_id}")
def get_call(app_state: CurrentAppState, principal: Client, call_id: str) -> Call:
    """One of the caller's calls, or one that waits for them."""
    state, call = find_call(app_state, call_id)
    if not (principal.may_read(state) or principal.awaited_by(state, call)):
        raise no_such_call(call_id)
    return principal.call(call.view(state.start.caller))


async def _require_decider(
    app_state: AppState, principal: Principal, call_id: str, *, settling: bool = False
) -> CallState:
    """A call that is neither the visitor's nor of an agent that is open to them is as absent as any other id."""

    def check() -> CallState:
        state, call = find_call(app_state, call_id)
        if principal.may_settle(state, call) if settling else principal.may_decide(state, call):
            return call
        if principal.has_agent_of(state):
            raise Forbidden(f"The tier {principal.tier} may not {'settle' if settling else 'decide on'} this call.")
        if not principal.owns(state):
            raise no_such_call(call_id)
        if principal.user:
            raise Forbidden("Only those to whom this call's agent is open may decide on it.")
        raise Forbidden("An agent's token only answers questions. It cannot decide on this call.")

    call = await asyncio.to_thread(check)
    await remember_decision(app_state, principal, call_id)
    return call


def _checked_version(call: CallState, body: Decision) -> int:
    """The wait to decide. It is never later than the wait in `call`, for which the visitor's rights were checked."""
    if body.version is not None and body.version > call.version:
        raise Conflict(f"This call has the version {call.version}, not {body.version}. Nothing was decided.")
    return call.version if body.version is None else body.version


@router.post("/calls/{call_id}/approve")
async def approve(app_state: CurrentAppState, principal: Person, call_id: str, body: Approval | None = None) -> Call:
    """Approves a call. One that could not run now gets 403 and stays pending. A second decision gets 409."""
    call, body = await _require_decider(app_state, principal, call_id), body or Approval()
    tier, version = principal.deciding_tier, _checked_version(call, body)
    return principal.call(
        await app_state.runtime.aapprove(
            call_id, by=principal.name, arguments=body.arguments, tier=tier, version=version
        )
    )


@router.post("/calls/{call_id}/reject")
async def reject(app_state: CurrentAppState, principal: Person, call_id: str, body: Rejection | None = None) -> Call:
    """Refuses a call, or declines to answer a question."""
    call, body = await _require_decider(app_state, principal, call_id), body or Rejection()
    tier = None if call.waits_for is Wait.QUESTION else principal.deciding_tier
    reason, version = body.reason.strip(), _checked_version(call, body)
    return principal.call(
        await app_state.runtime.areject(call_id, by=principal.name, reason=reason, tier=tier, version=version)
    )


@router.post("/calls/{call_id}/submit")
async def submit(app_state: CurrentAppState, principal: Client, call_id: str, body: Submission) -> Call:
    """Answers a question, or gives an external tool's result."""
    version = _checked_version(await _require_decider(app_state, principal, call_id), body)
    return principal.call(await app_state.runtime.asubmit(call_id, body.result, by=principal.name, version=version))


@router.post("/calls/{call_id}/resolve")
async def resolve(app_state: CurrentAppState, principal: Person, call_id: str, body: Resolution) -> Call:
    """Settles an unknown outcome. A call that did not happen runs again."""
    # Whatever its status: a call that a crash left running is about to be unknown.
    await _require_decider(app_state, principal, call_id, settling=True)
    return principal.call(
        await app_state.runtime.aresolve(call_id, happened=body.happened, by=principal.name, version=body.version)
    )
