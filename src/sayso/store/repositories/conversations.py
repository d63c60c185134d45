"""Stored conversations: the order of their runs, and whether their model has read untrusted content.

Runs are numbered as they join, so their order does not depend on any clock. A run's conversation is in `runs.thread`.
"""

from contextlib import suppress
from dataclasses import dataclass

from sayso.core.conversation import Conversation
from sayso.core.errors import DamagedRun
from sayso.core.events import Prompted, RunStarted
from sayso.core.values import now
from sayso.store import locks
from sayso.store.audit.entries import COLUMNS, Entry
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import clock, writes

_EXPIRES = "active_at + idle_ms"
_TURNS = f"SELECT turns, {_EXPIRES} FROM conversations WHERE id = ?"
_RESTART = "first_turn = turns + 1, untrusted = NULL, paged = 0"


@dataclass(frozen=True)
class Seen:
    """What a conversation's model has been given."""

    untrusted: str | None = None
    """The first untrusted content, if there was any."""
    paged: bool = False
    """True once the model was given a preview of a long result, so that it needs the tool that reads the rest."""


@dataclass(frozen=True)
class ConversationSummary:
    """One of a user's conversations with an agent."""

    id: str
    key: str
    turns: int
    active_at: int


def prefetch(tx: Transaction, conversation_id: str) -> None:
    """Asks for what `join` reads."""
    tx.prefetch(_TURNS, (conversation_id,))


def join(tx: Transaction, conversation: Conversation, start: RunStarted) -> int:
    """Adds a run to the conversation, which is made if it is new. Returns the run's turn, from 1."""
    tx.lock(locks.conversation(conversation.id))
    rows = tx.execute(_TURNS, (conversation.id,)).fetchall()
    turns, expires = rows[0] if rows else (0, None)
    if clock.has_passed(tx, expires):
        restart(tx, conversation.id)
    caller, turn = start.caller, int(turns) + 1
    tx.execute(
        "INSERT INTO conversations (id, owner, agent, user_id, token, key, idle_ms, turns, active_at)"
        " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET turns = excluded.turns, active_at = excluded.active_at",
        (
            *(conversation.id, caller.owner, caller.agent, caller.user, caller.token),
            *(start.conversation, conversation.idle_ms, turn, now()),
        ),
    )
    return turn


def restart(tx: Transaction, conversation_id: str) -> None:
    """Has the next run start afresh, with no history and no taint. The earlier runs stay in the worklog."""
    if tx.execute(f"UPDATE conversations SET {_RESTART} WHERE id = ?", (conversation_id,)).rowcount:
        writes.leave_conversation(tx, conversation_id)


def restart_all(tx: Transaction, *, agent: str | None = None, user: str | None = None) -> None:
    """Restarts every conversation of an agent or a user."""
    query = "SELECT id FROM conversations WHERE agent = ? OR user_id = ?"
    for (conversation_id,) in tx.execute(query, (agent, user)).fetchall():
        restart(tx, conversation_id)


def seen(tx: Transaction, conversation_id: str) -> Seen:
    query = f"SELECT untrusted, paged, {_EXPIRES} FROM conversations WHERE id = ?"
    for untrusted, paged, expires in tx.execute(query, (conversation_id,)).fetchall():
        if (untrusted or paged) and not clock.has_passed(tx, expires):
            return Seen(untrusted, bool(paged))
    return Seen()


def note_seen(tx: Transaction, conversation_id: str | None, new: Seen) -> None:
    """Adds to what the conversation's model has been given."""
    tx.lock(locks.conversation(conversation_id or ""))  # or else `join` could find it idle, and drop this taint
    tx.execute(
        "UPDATE conversations SET untrusted = coalesce(untrusted, ?), paged = paged | ?, active_at = ? WHERE id = ?",
        (new.untrusted, int(new.paged), now(), conversation_id),
    )


def untrusted_of_token(tx: Transaction, token: str) -> str | None:
    """Returns the untrusted content that a gateway token's client has read, for any of its users."""
    taints = (seen(tx, conversation_id).untrusted for conversation_id in _of_gateway(tx, token))
    return next(filter(None, taints), None)


def restart_gateway(tx: Transaction, token: str) -> None:
    """Restarts the conversations of a gateway token's client."""
    for conversation_id in _of_gateway(tx, token):
        restart(tx, conversation_id)


def _of_gateway(tx: Transaction, token: str) -> list[str]:
    rows = tx.execute("SELECT id FROM conversations WHERE token = ? AND key IS NULL", (token,))
    return [conversation_id for (conversation_id,) in rows.fetchall()]


def run_ids(tx: Transaction, conversation_id: str, *, before: str | None = None, limit: int = 50) -> list[str]:
    """Returns the conversation's latest runs, newest first. With `before`, only those that joined before that run."""
    rows = tx.execute(
        "SELECT r.id FROM conversations c CROSS JOIN runs r WHERE c.id = ? AND r.thread = c.id"
        " AND r.turn >= c.first_turn AND r.turn < coalesce((SELECT turn FROM runs WHERE id = ?), c.turns + 1)"
        " ORDER BY r.turn DESC LIMIT ?",
        (conversation_id, before, limit),
    )
    return [run for (run,) in rows.fetchall()]


def has_run(tx: Transaction, conversation_id: str, run_id: str) -> bool:
    query = (
        "SELECT 1 FROM runs r CROSS JOIN conversations c"
        " WHERE r.id = ? AND c.id = ? AND r.thread = c.id AND r.turn >= c.first_turn"
    )
    return bool(tx.execute(query, (run_id, conversation_id)).fetchall())


def users(tx: Transaction, conversation_id: str) -> list[str | None]:
    """Returns everyone for whom a run was made in the conversation. A framework's thread may have several."""
    query = "SELECT DISTINCT user_id FROM runs WHERE thread = ?"
    return [user for (user,) in tx.execute(query, (conversation_id,)).fetchall()]


def of_user(tx: Transaction, owner: str | None, agent: str, user: str, limit: int = 50) -> list[ConversationSummary]:
    """Returns a user's conversations with an agent, the latest first."""
    rows = tx.execute(
        "SELECT id, key, turns - first_turn + 1, active_at FROM conversations"
        " WHERE user_id = ? AND agent = ? AND coalesce(owner, '') = ? AND key IS NOT NULL AND turns >= first_turn"
        " ORDER BY active_at DESC LIMIT ?",
        (user, agent, owner or "", limit),
    )
    return [ConversationSummary(*row) for row in rows.fetchall()]


def first_message(tx: Transaction, conversation_id: str) -> str:
    """Returns the earliest message that the conversation still has, for use as its title. Empty if there is none."""
    rows = tx.execute(
        f"SELECT {COLUMNS} FROM events WHERE (seq = 1 OR type = 'prompted') AND run = (SELECT r.id FROM conversations c"
        " CROSS JOIN runs r WHERE c.id = ? AND r.thread = c.id AND r.turn >= c.first_turn ORDER BY r.turn LIMIT 1)"
        " ORDER BY seq LIMIT 2",
        (conversation_id,),
    ).fetchall()
    with suppress(DamagedRun):
        match [Entry._make(row).event for row in rows]:
            case [RunStarted(conversation=str(key)) as start, Prompted() as prompted]:
                return prompted.text if Conversation.of_agent(start.caller, key).id == conversation_id else ""
    return ""


def forget_erased(tx: Transaction, conversation_ids: set[str]) -> None:
    """Drops those of these conversations that an erasure has left without runs.

    A client or framework keeps its own copy of what its model has read. Such a conversation keeps its taint, without
    the user's name.
    """
    empty = "id = ? AND NOT EXISTS (SELECT 1 FROM runs WHERE thread = conversations.id)"
    rows = [(each,) for each in conversation_ids]
    tx.executemany(f"DELETE FROM conversations WHERE {empty} AND (key IS NOT NULL OR untrusted IS NULL)", rows)
    tx.executemany(
        "UPDATE conversations SET user_id = NULL WHERE id = ?"
        " AND NOT EXISTS (SELECT 1 FROM runs WHERE thread = conversations.id AND user_id = conversations.user_id)",
        rows,
    )
