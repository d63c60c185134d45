"""From format 1 to 2: each run's owner, the conversations, and the writes that may have taken effect.

Format 1 had all of this only inside the events, and a record for each gateway token. A damaged run is passed over.
"""

from collections.abc import Iterator
from contextlib import suppress

from sayso.core.conversation import Conversation
from sayso.core.errors import StoreError
from sayso.core.events import RunStarted
from sayso.core.json import loads
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.values import Caller, first_id, now
from sayso.store.audit.entries import Entry, fold
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import conversations, worklog, writes


def fill(tx: Transaction) -> None:
    gateway_callers: dict[tuple[str, str | None], Caller] = {}
    for run, thread, marked, start in _starts(tx):
        caller, turn, request = start.caller, None, None
        if thread and caller.token and not start.model:  # a gateway call's thread stood for its request
            gateway_callers[caller.token, caller.user] = caller
            thread, request = None, thread
        elif thread:
            conversation = Conversation(thread) if start.model else Conversation.of_framework(caller.owner, thread)
            thread, turn = conversation.id, conversations.join(tx, conversation, start)
            if marked:
                conversations.note_seen(tx, thread, conversations.Seen(_untrusted(tx, run)))
            tx.execute("UPDATE conversations SET active_at = ? WHERE id = ?", (start.at, thread))
        if caller.owner is not None or thread or request:
            query = "UPDATE runs SET owner = ?, thread = ?, turn = ?, request = ? WHERE id = ?"
            tx.execute(query, (caller.owner, thread, turn, request, run))
    _fill_gateway_conversations(tx, list(gateway_callers.values()))
    _fill_writes(tx)


def _starts(tx: Transaction) -> Iterator[tuple[str, str | None, int, RunStarted]]:
    columns = ", ".join(f"e.{name}" for name in Entry._fields)
    query = (
        f"SELECT r.thread, r.marked, {columns} FROM runs r CROSS JOIN events e"
        " WHERE e.run = r.id AND e.seq = 1 AND r.erased = 0 AND r.id > ? ORDER BY r.id LIMIT 2000"
    )
    after = ""
    while page := tx.execute(query, (after,)).fetchall():
        for thread, marked, *row in page:
            after = (first := Entry(*row)).run
            with suppress(StoreError):
                if isinstance(start := first.event, RunStarted):
                    yield first.run, thread, marked, start


def _untrusted(tx: Transaction, run: str) -> str | None:
    for (data,) in tx.execute("SELECT data FROM events WHERE run = ? AND type = 'marked'", (run,)).fetchall():
        with suppress(ValueError, AttributeError):
            if untrusted := loads(data or "{}").get("untrusted"):
                return str(untrusted)
    return None


def _fill_gateway_conversations(tx: Transaction, callers: list[Caller]) -> None:
    """A token's mark now belongs to each of its users."""
    for token, value in tx.execute("SELECT name, value FROM records WHERE kind = 'mark'").fetchall():
        marks = loads(value)
        for caller in [each for each in callers if each.token == token] or [Caller(token=token)]:
            conversation = Conversation.of_gateway(token, caller.user)
            conversations.join(tx, conversation, RunStarted(caller=caller))
            conversations.note_seen(tx, conversation.id, conversations.Seen(marks["untrusted"], marks["paged"]))
            # Format 1 noted activity once a minute at most.
            query = "UPDATE conversations SET active_at = ? WHERE id = ?"
            tx.execute(query, (marks["active_at"] + 60_000, conversation.id))
    tx.execute("DELETE FROM records WHERE kind = 'mark'")


def _fill_writes(tx: Transaction) -> None:
    rows = tx.execute(
        "SELECT DISTINCT r.id FROM calls c CROSS JOIN runs r WHERE r.id = c.run AND r.erased = 0"
        " AND (c.status IN ('running', 'pending', 'unknown') OR c.status = 'failed' AND (r.marked = 1 OR r.id > ?))",
        (first_id("run", now() - writes.UNCERTAIN_MS),),
    )
    for (run,) in rows.fetchall():
        with suppress(StoreError):
            _add_writes(tx, fold(worklog.entries(tx, run)))


def _add_writes(tx: Transaction, state: RunState) -> None:
    start, root = state.start, state.start.root or state.id
    threads = [thread for (thread,) in tx.execute("SELECT thread FROM runs WHERE id = ?", (root,)).fetchall() if thread]
    if start.caller.token and not start.model:
        threads = [Conversation.of_gateway(start.caller.token, start.caller.user).id]
    for call in state.calls.values():
        ended = call.ended
        # Format 1 had no doubt about an idempotent tool that raised.
        raised = ended is not None and call.status is CallStatus.FAILED and not ended.unchanged and bool(ended.error)
        if call.may_have_acted and (raised or not call.status.settled):
            # With no key: a store is also opened by auditors, who have none.
            writes.add_from_log(tx, state, call, threads[0] if threads else None, key=None)
            if latest := ended or (call.asked if call.status is CallStatus.PENDING else None):
                writes.follow(tx, call, latest.replace(doubt=True) if raised else latest)
