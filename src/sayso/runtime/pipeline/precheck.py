"""Checking whether a call could run if it were approved now, so that nobody is asked or approves in vain.

Nothing is reserved here. The pipeline judges the call again when it starts.
"""

import math
from collections.abc import Sequence
from functools import partial

from sayso.core.calls import CallState
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.values import Reservation
from sayso.policy import Facts, evaluate
from sayso.runtime.catalog import Catalog
from sayso.runtime.config import Config
from sayso.runtime.listing_wait import waiting_at_most
from sayso.runtime.pipeline.run_context import CallRefused
from sayso.runtime.profile import Profile, ToolRef
from sayso.store import Store
from sayso.store.repositories import counters

LISTING_WAIT = 5.0
"""Seconds that an approval waits for a source to list its tools. After that, the tool is not checked."""


def over_limit(exceeded: counters.Exceeded) -> CallRefused:
    """Return the refusal of a call for which a limit has no room."""
    reservation, wait = exceeded.reservation, exceeded.retry_in
    advice = "It is too large ever to fit." if wait is None else f"Try again in {_rounded_up(wait)}."
    return CallRefused(
        CallStatus.LIMITED, f"This call would pass the limit of {reservation.limit}. {advice}", reservation.rule
    )


def _rounded_up(wait: float) -> str:
    """Return seconds in the largest unit that they hold twice, such as `24 hours`, rounded up."""
    units = ((86400, "day"), (3600, "hour"), (60, "minute"))
    size, unit = next((each for each in units if wait >= 2 * each[0]), (1, "second"))
    count = max(1, math.ceil(wait / size))
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"


async def require_room(store: Store, call_id: str, reservations: Sequence[Reservation], key: str | None) -> None:
    """Raise CallRefused if a limit has no room for the call now."""
    reserve = partial(counters.reserve, call=call_id, reservations=reservations, key=key, dry_run=True)
    if reservations and (full := await store.awrite(reserve, counters.locks_for(reservations))):
        raise over_limit(full)


def is_switched_off(config: Config, state: RunState, call: CallState, agent: Profile | None) -> bool:
    """Return whether the call's tool is off. A tool that the agent had only by a switch is off once that is gone."""
    if (switch := switch_of(config, state, call)) is not None:
        return not switch
    request = call.approval_request
    return bool(request and request.switched_on) and not (agent and agent.declares(call.tool))


def switch_of(config: Config, state: RunState, call: CallState) -> bool | None:
    """Return whether the call's tool is switched on or off for the run's agent, or None if it has no switch."""
    return config.switches.get(state.start.caller.agent or "", {}).get(call.tool)


async def require_runnable(
    catalog: Catalog, agent: Profile | None, tool_ref: ToolRef | None, state: RunState, call: CallState, facts: Facts
) -> None:
    """Raise CallRefused if the call would be refused now. An agent or tool that this process lacks is not checked."""
    config = await catalog.config()
    if is_switched_off(config, state, call, agent):
        raise CallRefused(CallStatus.DENIED, f"{call.tool} is switched off for this agent.")
    for outer in state.start.caller.via:
        if config.switches.get(outer, {}).get(call.tool) is False:
            raise CallRefused(
                CallStatus.DENIED, f"{call.tool} is switched off for the agent {outer}, which called this one."
            )
    # A run that is not in the background may be resumed by a program whose agent of this name has the tool.
    if agent and state.start.background and not (switch_of(config, state, call) or agent.declares(call.tool)):
        raise CallRefused(CallStatus.DENIED, f"The agent {agent.name} no longer has {call.tool}.")
    if tool_ref is None:
        return
    with waiting_at_most(LISTING_WAIT):
        tool = (await catalog.toolbox(Profile(tools=(tool_ref,)))).find(call.tool)
    if tool is None:
        return
    verdict = tool.authorize((*facts.caller.tiers, *(agent.tiers if agent else ())))
    if verdict.effect == "deny":
        raise CallRefused(CallStatus.DENIED, verdict.reason)
    request = call.approval_request
    if request and request.definition != tool.operation.version and facts.args == call.arguments:
        return  # the arguments may not fit the new definition, for which approval is asked again
    if (evaluation := evaluate(tool.ruling, facts)).denied:
        raise CallRefused(CallStatus.DENIED, f"Policy denies it. {evaluation.verdict.reason}")
    key = request.idempotency_key if request and facts.args == call.arguments else None
    await require_room(catalog.store, call.id, evaluation.reservations(), key)
