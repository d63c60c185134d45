"""Keeping a write from being repeated by accident: which calls are equal, and what an earlier one means for the next.

Every caller's writes pass through here. `store.repositories.writes` keeps the record.
"""

import asyncio
import weakref
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from functools import partial

from sayso.core.calls import CallState
from sayso.core.equality import call_fingerprint, keyed, placeholder_digest
from sayso.core.errors import InvalidArguments
from sayso.core.events import RunStarted
from sayso.core.json import Json, as_text
from sayso.core.operation import Arguments, Operation
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.values import run_id_of
from sayso.policy import Risks
from sayso.runtime.pipeline.run_context import CallRefused, RunContext
from sayso.runtime.toolbox import ResolvedTool, Toolbox
from sayso.store import Store
from sayso.store.repositories import writes
from sayso.store.repositories.writes import EarlierWrites, Write

_UNROUNDED = Context(prec=MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX, traps=[])
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_queues: weakref.WeakValueDictionary[tuple[object, str], asyncio.Lock] = weakref.WeakValueDictionary()


def describe(context: RunContext, toolbox: Toolbox, tool: ResolvedTool, call: CallState, arguments: Arguments) -> Write:
    """Returns what the store must know of a call that is not read-only."""
    state, start, ruling = context.state, context.state.start, tool.ruling
    root = start.root or state.id
    return Write(
        call=call.id,
        tool=call.tool,
        owner=start.caller.owner,
        user=start.caller.user,
        digest=_digest(toolbox, tool.operation, start, call, arguments),
        placeholder=placeholder_digest(start.caller, call.tool),
        conversation=state.conversation_id or (root if start.model else None),
        root=root,
        reply_ref=state.reply_ref,
        idempotent=ruling.idempotent,
        may_repeat=ruling.idempotent or ruling.allows_repeats or call.started is not None,
        attempts=retried_by(call) + ((call.id,) if call.started or call.decided else ()),
    )


def _digest(toolbox: Toolbox, operation: Operation, start: RunStarted, call: CallState, arguments: Arguments) -> str:
    """A keyed hash that is the same for equal calls."""
    values = _by_value(arguments.json, arguments.values)
    if arguments.given != call.first_sent:
        values = _without_generated_defaults(operation, call, values)
    return keyed(toolbox.config.hash_key, call_fingerprint(start.caller, start.subject, call.tool, values))


def _without_generated_defaults(operation: Operation, call: CallState, values: Json) -> Json:
    """Blanks the values that differ each time the call is parsed, such as a default that is a fresh id."""
    try:
        one, other = (operation.parse(call.first_sent).json for _ in range(2))
    except InvalidArguments:
        return values
    return _blank_differences(values, one, other)


def retried_by(call: CallState, earlier: EarlierWrites | None = None) -> tuple[str, ...]:
    """Returns the ids of the equal calls that this call retries. They stay listed after they are settled."""
    request = call.approval_request
    return tuple(sorted({*(request.retries if request else ()), *(earlier.equal if earlier else ())}))


def _blank_differences(values: Json, one: Json, other: Json) -> Json:
    """Returns `values` with None at each place where `one` and `other` differ."""
    if one == other:
        return values
    if isinstance(values, dict) and isinstance(one, dict) and isinstance(other, dict):
        return {name: _blank_differences(item, one.get(name), other.get(name)) for name, item in values.items()}
    if isinstance(values, list) and isinstance(one, list) and isinstance(other, list) and len(values) == len(one):
        return list(map(_blank_differences, values, one, other))
    return None


def _by_value(json: Json, value: object) -> Json:
    """Returns the JSON with one spelling for each decimal and time, so that 2.5 equals 2.50."""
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


async def earlier_writes(context: RunContext, toolbox: Toolbox, tool: ResolvedTool, write: Write) -> EarlierWrites:
    """Returns the earlier calls that affect a write, after giving a digest to each that has only a placeholder."""
    store = context.journal.store
    earlier, _ = await store.aread(partial(writes.find_earlier, write=write))
    for call_id in earlier.unhashed:
        state = await asyncio.to_thread(store.state, run_id_of(call_id))
        if digest := _digest_from_log(toolbox, tool.operation, state, call_id):
            await store.awrite(partial(writes.set_digest, call=call_id, digest=digest), locks=[])
    if earlier.unhashed:
        earlier, _ = await store.aread(partial(writes.find_earlier, write=write))
    return earlier


def _digest_from_log(toolbox: Toolbox, operation: Operation, state: RunState, call_id: str) -> str | None:
    """Returns the digest of a recorded call, or None if its arguments are gone or the tool no longer reads them so."""
    if state.erased or state.damaged:
        return None
    call = state.calls[call_id]
    without_defaults = partial(_without_generated_defaults, operation, call)
    for logged in (call.sent, call.arguments):  # if a shield changed the arguments, only the second has the change
        with suppress(Exception):  # a validator is the tool's code, and may raise anything
            arguments = operation.parse(logged)
            if without_defaults(arguments.json) == without_defaults(call.arguments):
                return _digest(toolbox, operation, state.start, call, arguments)
    return None


def with_earlier_writes(risks: Risks, earlier: EarlierWrites) -> Risks:
    """Returns the risks of a write, with those added that its earlier calls bring."""
    return risks._replace(
        uncertain_equal=earlier.equal[-1] if earlier.equal else None,
        uncertain_other=earlier.others[-1] if earlier.others else None,
        repeats=earlier.repeats,
        succeeded=earlier.succeeded,
    )


async def refuse_repeat(context: RunContext, repeated: str) -> CallRefused:
    """Returns the refusal of a repeat that is not destructive. It runs if the model sends it in a later reply."""
    store = context.journal.store
    state = context.state if repeated in context.state.calls else await store.load(run_id_of(repeated))
    advice = (
        "This call was not run, as the same call has just succeeded. If you mean to do it a second time, send it again "
        "in a later reply, and it will run. The earlier result:"
    )
    result = as_text(state.calls[repeated].content)[: context.limits.result_characters]
    return CallRefused(CallStatus.LIMITED, f"{advice}\n{result}", "repeat", repeats=repeated)


def queue_of(write: Write) -> asyncio.Lock:
    """Returns a lock shared by equal writes that wait, so that only one of them polls the store."""
    return _queues.setdefault((asyncio.get_running_loop(), write.digest), asyncio.Lock())


async def wait_for_outcome(store: Store, write: Write, running: str) -> None:
    """Waits until the equal call `running` has ended, or its process has died."""
    with store.notifier.watch(run_id_of(running)) as watch:
        while (await store.aread(partial(writes.find_earlier, write=write)))[1] == running:
            await watch.wait()
