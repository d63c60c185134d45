"""Whether an address was given to the model. One that it made up could carry data out."""

import re
from collections.abc import Iterator
from functools import partial

from sayso.core.calls import PAGING_TOOL, parse_arguments
from sayso.core.errors import DamagedRun
from sayso.core.events import Requested, Started
from sayso.core.json import Json, leaves
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.runtime.pipeline.run_context import RunContext
from sayso.store import Transaction
from sayso.store.audit.entries import Entry
from sayso.store.repositories import damage, history
from sayso.store.repositories.history import EARLIER


async def was_given(context: RunContext, address: str) -> bool:
    """Whether a message or a result held the address before the model did, in any turn of the conversation."""
    if not (bare := re.sub(r"^https?://", "", address).removesuffix("/")):
        return False
    states = [each.state for each in context.and_callers()][::-1]
    given, trust_results = None, True
    if states[0].start.conversation is not None:
        given, trust_results = await context.journal.store.aread(partial(_in_earlier_runs, own=states[0], bare=bare))
    for state in states:
        given = _first_mention(state, bare, trust_results) if given is None else given
    return bool(given)


def _first_mention(state: RunState, bare: str, trust_results: bool) -> bool | None:
    """True if it was given, False if a model said it, None if nobody did. Part of a longer address is not given."""
    whole = re.compile(rf"(?:(?<=://)|(?<![\w./@=?&-])){re.escape(bare)}/?(?![\w/=&%-]|[.?#:@]\w)")
    for by_model, value in _heard(state, trust_results):
        if any(bare in text and (by_model or whole.search(text)) for text in leaves(value)):
            return not by_model  # what the model said first stays its own, whichever tool says it back
    return None


def _heard(state: RunState, trust_results: bool) -> Iterator[tuple[bool, Json]]:
    """All that was said, in order, each with whether a model said it. A page only repeats another result."""
    yield bool(state.start.parent), state.prompt
    for call in state.calls.values():
        if call.status is not CallStatus.QUEUED:
            yield True, call.sent
        is_result = call.status is CallStatus.OK and not call.child and not call.tool.endswith(PAGING_TOOL)
        if trust_results and is_result and call.ended:
            yield False, [call.ended.content, call.ended.sources]


def _in_earlier_runs(tx: Transaction, own: RunState, bare: str) -> tuple[bool | None, bool]:
    """The first mention before this run, and whether later results can still give the address.

    They cannot after a damaged run, in which the model may have said anything.
    """
    conversation_id = own.conversation_id or ""
    first, turn = history.turn_range(tx, conversation_id, own.id)
    said, damaged = _first_said_and_damaged(tx, (conversation_id, first, turn), bare)
    # This part is spelled the same in the stored JSON.
    plain = max(re.split(r"[^A-Za-z0-9./=?&:-]", bare), key=len)[:200]
    rows = tx.execute(
        f"SELECT r.id, r.turn FROM runs r WHERE {EARLIER} ORDER BY r.turn DESC",
        (conversation_id, first, min(turn, said + 1)),
    )
    holds = "SELECT 1 FROM events WHERE run = ? AND type IN ('prompted', 'ended') AND data LIKE ? LIMIT 1"
    for run_id, number in rows.fetchall():
        if tx.execute(holds, (run_id, f"%{plain}%")).fetchall():
            state = damage.read_state(tx, run_id)
            if _first_mention(state, bare, number < damaged and not state.damaged):
                return True, True
    return False if said < turn else None, damaged == turn


def _first_said_and_damaged(tx: Transaction, earlier: tuple[str, int, int], bare: str) -> tuple[int, int]:
    """The first turn whose calls hold the address, and the first with calls that cannot be read. Else the run's own."""
    incomplete = "r.seq > (SELECT count(*) FROM events WHERE run = r.id)"
    lost = tx.execute(f"SELECT min(r.turn) FROM runs r WHERE {EARLIER} AND {incomplete}", earlier).fetchall()[0][0]
    damaged = lost or earlier[2]
    rows = tx.execute(
        f"SELECT r.turn, {', '.join(f'e.{name}' for name in Entry._fields)} FROM runs r CROSS JOIN events e"
        f" WHERE {EARLIER} AND e.run = r.id AND e.type IN ('requested', 'started') ORDER BY r.turn",
        earlier,
    )
    for turn, *row in rows.fetchall():
        try:
            event = Entry(*row).event
        except DamagedRun:
            damaged = min(damaged, turn)
            continue
        sent = parse_arguments(event.raw) if isinstance(event, Requested) else None
        if any(bare in text for text in leaves([sent, event.given if isinstance(event, Started) else None])):
            return turn, damaged
    return earlier[2], damaged
