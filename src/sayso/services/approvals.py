"""Deciding on calls that wait: approving, rejecting, answering, and settling an unknown outcome.

The worklog records the principal as the one who decided. `version` is the call's version when it was shown to them.
If the call has changed since then, or is decided already, each function raises Conflict.
"""

import asyncio

from sayso.core.calls import CallState
from sayso.core.errors import Conflict, Forbidden
from sayso.core.json import Json, JsonObject
from sayso.core.results import Call
from sayso.core.status import Wait
from sayso.project import Project
from sayso.services import calls, inbox
from sayso.services.principal import Principal


async def approve(
    project: Project,
    principal: Principal,
    call_id: str,
    *,
    arguments: JsonObject | None = None,
    version: int | None = None,
) -> Call:
    """Approve a call, with `arguments` in place of its own if they are given. Raises Forbidden if it could not run."""
    principal.require_user()
    call = await _begin_decision(project, principal, call_id)
    approved = await project.runtime.aapprove(
        call_id, by=principal.name, arguments=arguments, tier=principal.deciding_tier, version=_pinned(call, version)
    )
    return principal.visible_call(approved)


async def reject(
    project: Project, principal: Principal, call_id: str, *, reason: str = "", version: int | None = None
) -> Call:
    """Refuse a call, or decline to answer its question. The model reads the reason."""
    principal.require_user()
    return await _reject(project, principal, await _begin_decision(project, principal, call_id), reason, version)


async def decline(project: Project, principal: Principal, call_id: str, *, version: int | None = None) -> Call:
    """Decline to answer a call's question. Unlike `reject`, this is open to the agent's token that made the call."""
    call = await _begin_decision(project, principal, call_id)
    if call.waits_for is not Wait.QUESTION:
        raise Conflict(f"The call {call_id} does not wait for the answer to a question.")
    return await _reject(project, principal, call, "The user declined to answer.", version)


async def _reject(project: Project, principal: Principal, call: CallState, reason: str, version: int | None) -> Call:
    tier = None if call.waits_for is Wait.QUESTION else principal.deciding_tier  # a question needs no tier
    rejected = await project.runtime.areject(
        call.id, by=principal.name, reason=reason.strip(), tier=tier, version=_pinned(call, version)
    )
    return principal.visible_call(rejected)


async def submit(
    project: Project, principal: Principal, call_id: str, result: Json, *, version: int | None = None
) -> Call:
    """Answer a call's question, or give an external call its result."""
    call = await _begin_decision(project, principal, call_id)
    answered = await project.runtime.asubmit(call_id, result, by=principal.name, version=_pinned(call, version))
    return principal.visible_call(answered)


async def resolve(
    project: Project, principal: Principal, call_id: str, *, happened: bool, version: int | None = None
) -> Call:
    """Settle an unknown or uncertain outcome. An unknown call that did not happen runs again."""
    principal.require_user()
    # The right to settle does not depend on the status: a call that a crash left running is about to be unknown.
    await _begin_decision(project, principal, call_id, settling=True)
    settled = await project.runtime.aresolve(call_id, happened=happened, by=principal.name, version=version)
    return principal.visible_call(settled)


async def _begin_decision(project: Project, principal: Principal, call_id: str, *, settling: bool = False) -> CallState:
    """Check the principal's right to decide, note the call in their list of decisions, and return the call."""
    call = await asyncio.to_thread(_require_decider, project, principal, call_id, settling)
    await inbox.remember_decision(project.runtime, principal, call_id)
    return call


def _require_decider(project: Project, principal: Principal, call_id: str, settling: bool) -> CallState:
    """Return the call. Raises NotFound if it is neither the principal's own nor of an agent that is open to them."""
    principal.require_user_or_agent()
    state, call = calls.find_unchecked(project.runtime, principal, call_id)
    is_allowed = principal.may_settle(state, call) if settling else principal.may_decide(state, call)
    if is_allowed:
        return call
    if principal.has_agent_of(state):
        raise Forbidden(f"The tier {principal.tier} may not {'settle' if settling else 'decide on'} this call.")
    if not principal.is_own_run(state):
        raise calls.not_found(principal, call_id)
    if principal.user:
        raise Forbidden("Only those to whom this call's agent is open may decide on it.")
    raise Forbidden("An agent's token only answers questions. It cannot decide on this call.")


def _pinned(call: CallState, version: int | None) -> int:
    """Return the version to decide on. It is never later than that of `call`, for which the rights were checked."""
    if version is not None and version > call.version:
        raise Conflict(f"This call has the version {call.version}, not {version}. Nothing was decided.")
    return call.version if version is None else version
