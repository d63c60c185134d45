"""Each run's owner, the conversations, and the writes that may have taken effect.

Format 1 had all of this only inside the events, and in a record for each gateway token. A damaged run is skipped.
"""

from collections.abc import Iterator
from contextlib import suppress

from sayso.core.calls import CallState
from sayso.core.conversation import Conversation
from sayso.core.equality import placeholder_digest
from sayso.core.errors import StoreError
from sayso.core.events import RunStarted
from sayso.core.json import loads
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.values import Caller, first_id, now
from sayso.store.audit.entries import Entry, fold
from sayso.store.backends.driver import Transaction
from sayso.store.migrations.steps import Step

_TABLES = """
    ALTER TABLE runs ADD COLUMN turn INTEGER;
    ALTER TABLE runs ADD COLUMN request {id};
    DROP INDEX runs_marked;
    DROP INDEX runs_by_thread;
    CREATE INDEX runs_by_thread ON runs (thread, turn) WHERE thread IS NOT NULL;
    CREATE INDEX runs_by_request ON runs (request, id) WHERE request IS NOT NULL;
    CREATE TABLE conversations (
        id {id} PRIMARY KEY, owner TEXT, agent TEXT, user_id TEXT, token TEXT, key TEXT, idle_ms BIGINT,
        turns INTEGER NOT NULL, first_turn INTEGER NOT NULL DEFAULT 1, active_at BIGINT NOT NULL,
        untrusted TEXT, paged INTEGER NOT NULL DEFAULT 0, turn_run {id}, turn_holder TEXT,
        fitted_to TEXT, kept_from INTEGER NOT NULL DEFAULT 0, whole_from INTEGER NOT NULL DEFAULT 0
    ) {clustered};
    CREATE INDEX conversations_by_user ON conversations (user_id, agent) WHERE user_id IS NOT NULL;
    CREATE INDEX conversations_by_token ON conversations (token) WHERE token IS NOT NULL;
    CREATE TABLE writes (
        call {id} PRIMARY KEY, digest {id} NOT NULL, tool TEXT NOT NULL, owner TEXT, user_id TEXT, conversation {id},
        status TEXT NOT NULL, expires BIGINT, idempotency_key TEXT NOT NULL, reported INTEGER NOT NULL DEFAULT 0,
        message TEXT, reply TEXT, turns INTEGER NOT NULL, refused_in TEXT
    ) {clustered};
    CREATE INDEX writes_unsettled ON writes (digest) WHERE status <> 'ok';
    CREATE INDEX writes_by_conversation ON writes (conversation) WHERE conversation IS NOT NULL;
    ALTER TABLE runs ADD COLUMN queue TEXT;
    CREATE INDEX runs_open ON runs (thread, turn) WHERE thread IS NOT NULL AND status IN ('running', 'paused')
"""
_UNCERTAIN_MS = 86_400_000


def _fill_conversations(tx: Transaction) -> None:
    gateway_callers: dict[tuple[str, str | None], tuple[Caller, str]] = {}
    for run, thread, tainted, start in _starts(tx):
        caller, turn, request = start.caller, None, None
        if thread and caller.token and not start.model:  # a gateway call's thread stood for its request
            gateway_callers[caller.token, caller.user] = caller, run
            thread, request = None, thread
        elif thread:
            conversation = Conversation(thread) if start.model else Conversation.of_framework(caller.owner, thread)
            untrusted = _untrusted(tx, run) if tainted else None
            thread, turn = conversation.id, _add_turn(tx, conversation, start, start.at, untrusted)
        if caller.owner is not None or thread or request:
            query = "UPDATE runs SET owner = ?, thread = ?, turn = ?, request = ? WHERE id = ?"
            tx.execute(query, (caller.owner, thread, turn, request, run))
    _fill_gateway_conversations(tx, list(gateway_callers.values()))


def _add_turn(
    tx: Transaction, conversation: Conversation, start: RunStarted, at: int, untrusted: str | None, paged: bool = False
) -> int:
    """Adds a turn to the conversation, which is made if it is new. Returns the turn's number."""
    caller = start.caller
    identity = (conversation.id, caller.owner, caller.agent, caller.user, caller.token, start.conversation)
    rows = tx.execute(
        "INSERT INTO conversations (id, owner, agent, user_id, token, key, idle_ms, turns, active_at, untrusted, paged)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, 1, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET turns = conversations.turns + 1,"
        " active_at = excluded.active_at, untrusted = coalesce(conversations.untrusted, excluded.untrusted)"
        " RETURNING turns",
        (*identity, conversation.idle_ms, at, untrusted, int(paged)),
    )
    return int(rows.fetchall()[0][0])


def _starts(tx: Transaction) -> Iterator[tuple[str, str | None, int, RunStarted]]:
    columns = ", ".join(f"e.{name}" for name in Entry._fields)
    query = (
        f"SELECT r.thread, r.marked, {columns} FROM runs r CROSS JOIN events e"
        " WHERE e.run = r.id AND e.seq = 1 AND r.erased = 0 AND r.id > ? ORDER BY r.id LIMIT 2000"
    )
    after = ""
    while page := tx.execute(query, (after,)).fetchall():
        for thread, tainted, *row in page:
            after = (first := Entry(*row)).run
            with suppress(StoreError):
                if isinstance(start := first.event, RunStarted):
                    yield first.run, thread, tainted, start


def _untrusted(tx: Transaction, run: str) -> str | None:
    for (data,) in tx.execute("SELECT data FROM events WHERE run = ? AND type = 'marked'", (run,)).fetchall():
        with suppress(ValueError, AttributeError):
            if untrusted := loads(data or "{}").get("untrusted"):
                return str(untrusted)
    return None


def _fill_gateway_conversations(tx: Transaction, callers: list[tuple[Caller, str]]) -> None:
    """Gives a token's taint to each of its users. Each caller comes with the id of its latest run.

    That run joins the conversation, because an erasure finds a conversation through its runs.
    """
    for token, value in tx.execute("SELECT name, value FROM records WHERE kind = 'mark'").fetchall():
        taint = loads(value)
        active_at = taint["active_at"] + 60_000  # format 1 noted activity once a minute at most
        for caller, run in [each for each in callers if each[0].token == token] or [(Caller(token=token), "")]:
            conversation, start = Conversation.of_gateway(token, caller.user), RunStarted(caller=caller)
            turn = _add_turn(tx, conversation, start, active_at, taint["untrusted"], taint["paged"])
            tx.execute("UPDATE runs SET thread = ?, turn = ? WHERE id = ?", (conversation.id, turn, run))
    tx.execute("DELETE FROM records WHERE kind = 'mark'")


def _fill_writes(tx: Transaction) -> None:
    rows = tx.execute(
        "SELECT DISTINCT r.id FROM calls c CROSS JOIN runs r WHERE r.id = c.run AND r.erased = 0"
        " AND (c.status IN ('running', 'pending', 'unknown') OR c.status = 'failed' AND (r.marked = 1 OR r.id > ?))",
        (first_id("run", now() - _UNCERTAIN_MS),),
    )
    query = f"SELECT {', '.join(Entry._fields)} FROM events WHERE run = ? ORDER BY seq"
    for (run,) in rows.fetchall():
        with suppress(StoreError):
            if entries := tx.execute(query, (run,)).fetchall():
                _add_writes(tx, fold(map(Entry._make, entries)))


def _add_writes(tx: Transaction, state: RunState) -> None:
    start, root = state.start, state.start.root or state.id
    threads = [thread for (thread,) in tx.execute("SELECT thread FROM runs WHERE id = ?", (root,)).fetchall() if thread]
    if start.caller.token and not start.model:
        threads = [Conversation.of_gateway(start.caller.token, start.caller.user).id]
    conversation = threads[0] if threads else root if start.model else None
    for call in state.calls.values():
        if call.may_have_acted and (outcome := _outcome(call)):
            digest = placeholder_digest(start.caller, call.tool)  # a migration has neither the tool nor the key
            tx.execute(
                "INSERT INTO writes (call, digest, tool, owner, user_id, idempotency_key, status, expires, reported,"
                " conversation, turns)"
                " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, coalesce((SELECT turns FROM conversations WHERE id = ?), 0))",
                (
                    *(call.id, digest, call.tool, start.caller.owner, start.caller.user, call.idempotency_key),
                    *(*outcome, conversation, conversation),
                ),
            )


def _outcome(call: CallState) -> tuple[str, int | None, int] | None:
    """Returns a started write's `status`, `expires` and `reported`, or None if its outcome is certain."""
    ended = call.ended
    # Format 1 did not treat an idempotent tool that raised as uncertain.
    if ended and call.status is CallStatus.FAILED and ended.error and not ended.unchanged:
        return "uncertain", ended.at + _UNCERTAIN_MS, int(ended.reported)
    if call.status.settled:
        return None
    if ended and ended.status is CallStatus.UNKNOWN:
        return "unknown", None, 0
    return "waiting" if call.status is CallStatus.PENDING else "running", None, 0


STEPS: tuple[Step, ...] = (_TABLES, _fill_conversations, _fill_writes, "ALTER TABLE runs DROP COLUMN marked")
