"""Keeping a write from being repeated by accident: which calls are equal, and what an earlier one means for the next.

Every caller's writes pass through here. `store.writes` keeps the record.
"""

import asyncio
import weakref
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial

from sayso.core.calls import CallState
from sayso.core.equality import call_fingerprint, keyed
from sayso.core.errors import InvalidArguments
from sayso.core.json import Json, as_text
from sayso.core.operation import Arguments
from sayso.core.status import CallStatus
from sayso.core.values import run_id_of
from sayso.policy import Verdict
from sayso.runtime.pipeline.run_context import CallRefused, RunContext
from sayso.runtime.toolbox import ResolvedTool, Toolbox
from sayso.store import Store
from sayso.store.repositories import writes
from sayso.store.repositories.writes import EarlierWrites, Write

_UNROUNDED = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_queues: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock] = weakref.WeakValueDictionary()


def describe(context: RunContext, toolbox: Toolbox, tool: ResolvedTool, call: CallState, arguments: Arguments) -> Write:
    """A call that is not read-only, as the record of writes knows it."""
    state, start, ruling = context.state, context.state.start, tool.ruling
    root, values = start.root or state.id, _by_value(arguments.json, arguments.values)
    if arguments.given != call.first_sent:
        with suppress(InvalidArguments):
            one, other = (tool.operation.parse(call.first_sent).json for _ in range(2))
            values = _without_generated(values, one, other)
    fingerprint = as_sent = call_fingerprint(start.caller, start.subject, call.tool, values)
    if values != arguments.json:
        as_sent = call_fingerprint(start.caller, start.subject, call.tool, arguments.json)
    key = toolbox.config.hash_key
    return Write(
        call=call.id,
        tool=call.tool,
        owner=start.caller.owner,
        user=start.caller.user,
        digest=keyed(key, fingerprint),
        digests_as_sent=(keyed(key, as_sent), as_sent),
        conversation=state.conversation_id or (root if start.model else None),
        root=root,
        model_turn=state.model_turn,
        idempotent=ruling.idempotent,
        may_repeat=ruling.idempotent or ruling.allows_repeats or call.started is not None,
        attempts=retried_by(call) + ((call.id,) if call.started or call.decided else ()),
    )


def retried_by(call: CallState, earlier: EarlierWrites | None = None) -> tuple[str, ...]:
    """The equal calls that a call was held for. It stays their retry after they are settled."""
    return tuple(sorted({*(call.request.retries if call.request else ()), *(earlier.equal if earlier else ())}))


def _without_generated(values: Json, one: Json, other: Json) -> Json:
    """Leaves out what differs between two readings of one request, such as a default that is a fresh id."""
    if one == other:
        return values
    if isinstance(values, dict) and isinstance(one, dict) and isinstance(other, dict):
        return {name: _without_generated(item, one.get(name), other.get(name)) for name, item in values.items()}
    if isinstance(values, list) and isinstance(one, list) and isinstance(other, list) and len(values) == len(one):
        return list(map(_without_generated, values, one, other))
    return None


def _by_value(json: Json, value: object) -> Json:
    """Gives one spelling to decimals and times, which keep their sender's in JSON."""
    if json is value:
        return json
    if isinstance(value, Decimal):
        return str(value.normalize(_UNROUNDED))
    if isinstance(value, datetime) and value.tzinfo:
        return str(value - _EPOCH)  # the first and last years cannot always be written in UTC
    if isinstance(json, dict):
        fields = value if isinstance(value, Mapping) else {name: getattr(value, name, None) for name in json}
        return {name: _by_value(item, fields.get(name)) for name, item in json.items()}
    if isinstance(json, list) and isinstance(value, list | tuple) and len(json) == len(value):
        return list(map(_by_value, json, value))
    return json


async def look_back(store: Store, write: Write) -> EarlierWrites:
    return (await store.aread(partial(writes.look_back, write=write)))[0]


def reasons_to_ask(earlier: EarlierWrites) -> list[Verdict]:
    """Why these earlier calls make a write need approval."""
    reasons = []
    if earlier.equal:
        reasons.append(Verdict("ask", "doubt", f"The same call may have taken effect already ({earlier.equal[-1]})."))
    if earlier.others:
        text = f"An earlier call of this tool did not succeed, but may have taken effect ({earlier.others[-1]})."
        reasons.append(Verdict("ask", "doubt", text))
    if earlier.repeats:
        reasons.append(Verdict("ask", "repeat", f"This repeats a call that has just succeeded ({earlier.repeats})."))
    elif earlier.succeeded:
        text = f"Another attempt at this call has succeeded ({earlier.succeeded}), so this would do it a second time."
        reasons.append(Verdict("ask", "repeat", text))
    return reasons


async def refuse_repeat(context: RunContext, repeated: str) -> CallRefused:
    """The refusal of a repeat that nobody is asked about. The model's next reply may insist."""
    store = context.journal.store
    state = context.state if repeated in context.state.calls else (await store.open(run_id_of(repeated))).state
    advice = (
        "This call was not run, as the same call has just succeeded. If you mean to do it a second time, send it again "
        "in a later reply, and it will run. The earlier result:"
    )
    result = as_text(state.calls[repeated].content)[: context.limits.result_characters]
    return CallRefused(CallStatus.LIMITED, f"{advice}\n{result}", "repeat", repeats=repeated)


def queue_of(write: Write) -> asyncio.Lock:
    """Equal writes that wait for a running one line up here, so that only the first of them asks the store."""
    return _queues.setdefault((asyncio.get_running_loop(), write.digest), asyncio.Lock())


async def wait_for_outcome(store: Store, write: Write, running: str) -> None:
    """Waits until an equal call has ended or its process has died. Only then is it known what a second would repeat."""
    with store.notifier.watch(run_id_of(running)) as watch:
        while (await store.aread(partial(writes.look_back, write=write)))[1] == running:
            await watch.wait()
