"""Reading and listing calls. A call that the principal may not see is as absent as one that does not exist."""

from functools import cache

from sayso.core.calls import CallState
from sayso.core.errors import NotFound
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.values import run_id_of
from sayso.runtime import Runtime
from sayso.services import runs, waiting_calls
from sayso.services.paging import Filter, Page, read_page
from sayso.services.principal import Principal
from sayso.store.repositories import listings


def get(runtime: Runtime, principal: Principal, call_id: str) -> Call:
    """Return one of the principal's own calls, or one that waits for them."""
    principal.require_user_or_agent()
    state, call = find_unchecked(runtime, principal, call_id)
    if not (principal.may_read(state) or principal.is_awaited(state, call)):
        raise not_found(principal, call_id)
    return principal.visible_call(call.view(state.start.caller))


def listing(runtime: Runtime, principal: Principal, wanted: Filter) -> Page[Call]:
    """Return a page of the calls in the runs that the principal may read."""
    store = runtime.store

    @cache
    def state_of(run_id: str) -> RunState | None:
        return store.state(run_id) if principal.admin or runs.is_readable(runtime, principal, run_id) else None

    def read(call_id: str) -> Call | None:
        state = state_of(run_id_of(call_id))
        return principal.visible_call(state.calls[call_id].view(state.start.caller)) if state else None

    return read_page(store, listings.calls, runs.narrow(principal, wanted), read)


def find_unchecked(runtime: Runtime, principal: Principal, call_id: str) -> tuple[RunState, CallState]:
    """Return a call and its run, whoever they belong to. For other services, which then check the rights."""
    try:
        state = waiting_calls.read_run(runtime.store, run_id_of(call_id))
        return state, state.calls[call_id]
    except LookupError:
        raise not_found(principal, call_id) from None


def not_found(principal: Principal, call_id: str) -> NotFound:
    """Return the error for a call that does not exist, or that the principal may not know of."""
    if principal.at_command_line:
        return NotFound(f"There is no call {call_id[:64]!r}. `sayso calls list` shows the calls.")
    return NotFound(f"There is no call {call_id[:64]!r}, or it is not yours.")
