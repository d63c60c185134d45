"""Finding out whether an address was given to the model. An address that the model made up could carry data out."""

import re
from collections.abc import Iterator
from functools import partial

from sayso.core.calls import parse_arguments
from sayso.core.errors import DamagedRun
from sayso.core.events import Requested, Started
from sayso.core.json import Json, leaves
from sayso.core.rendering import PAGING_TOOL
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.runtime.pipeline.run_context import RunContext
from sayso.store import Transaction
from sayso.store.repositories import damage, history


async def was_given(context: RunContext, address: str) -> bool:
    """Return whether a message or a result held the address before the model did, in any turn of the conversation."""
    if not (bare := re.sub(r"^https?://", "", address).removesuffix("/")):
        return False
    states = [each.state for each in context.with_callers()][::-1]
    given, trust_results = None, True
    if states[0].start.conversation is not None:
        given, trust_results = await context.journal.store.aread(partial(_in_earlier_runs, own=states[0], bare=bare))
    for state in states:
        given = _first_mention(state, bare, trust_results) if given is None else given
    return bool(given)


def _first_mention(state: RunState, bare: str, trust_results: bool) -> bool | None:
    """Return True if the address was first given to the model, False if the model wrote it first, and else None.

    A part of a longer address does not count as given.
    """
    whole = re.compile(rf"(?:(?<=://)|(?<![\w./@=?&-])){re.escape(bare)}/?(?![\w/=&%-]|[.?#:@]\w)")
    for by_model, value in _contents(state, trust_results):
        if any(bare in text and (by_model or whole.search(text)) for text in leaves(value)):
            return not by_model  # an address that the model wrote first stays its own, even if a tool echoes it
    return None


def _contents(state: RunState, trust_results: bool) -> Iterator[tuple[bool, Json]]:
    """Yield a run's prompt, arguments and results in order, each with whether a model wrote it.

    Results of the paging tool are skipped, as they only repeat another result.
    """
    yield bool(state.start.parent), state.prompt
    for call in state.calls.values():
        if call.status is not CallStatus.QUEUED:
            yield True, call.sent
        is_result = call.status is CallStatus.OK and not call.child and not call.tool.endswith(PAGING_TOOL)
        if trust_results and is_result and call.ended:
            yield False, [call.ended.content, call.ended.sources]


def _in_earlier_runs(tx: Transaction, own: RunState, bare: str) -> tuple[bool | None, bool]:
    """Return the first mention before this run, and whether later results can still count as giving the address.

    They cannot after a damaged run, in which the model may have written anything.
    """
    conversation_id = own.conversation_id or ""
    first, own_turn = history.turn_range(tx, conversation_id, own.id)
    written, damaged = _first_written_and_damaged(tx, conversation_id, range(first, own_turn), bare)
    # The longest part of the address that JSON stores without escapes.
    unescaped = max(re.split(r"[^A-Za-z0-9./=?&:-]", bare), key=len)[:200]
    until_written = range(first, min(own_turn, written + 1))
    for run_id, turn in history.runs_given_text(tx, conversation_id, until_written, unescaped):
        state = damage.read_state(tx, run_id)
        if _first_mention(state, bare, turn < damaged and not state.damaged):
            return True, True
    return False if written < own_turn else None, damaged == own_turn


def _first_written_and_damaged(tx: Transaction, conversation_id: str, turns: range, bare: str) -> tuple[int, int]:
    """Return the first turn whose calls hold the address, and the first turn with calls that cannot be read.

    Where there is no such turn, the number is `turns.stop`.
    """
    damaged = history.first_incomplete_turn(tx, conversation_id, turns) or turns.stop
    for turn, entry in history.entries_with_arguments(tx, conversation_id, turns):
        try:
            event = entry.event
        except DamagedRun:
            damaged = min(damaged, turn)
            continue
        sent = parse_arguments(event.raw) if isinstance(event, Requested) else None
        if any(bare in text for text in leaves([sent, event.given if isinstance(event, Started) else None])):
            return turn, damaged
    return turns.stop, damaged
