"""Searching a conversation's earlier runs for a piece of text, without folding each of them."""

from collections.abc import Iterator

from sayso.store.audit.entries import Entry
from sayso.store.backends.driver import Transaction
from sayso.store.repositories.history import EARLIER


def runs_given_text(tx: Transaction, conversation_id: str, turns: range, text: str) -> Iterator[tuple[str, int]]:
    """Yield the id and turn of each run with a prompt or result whose stored JSON may hold the text, newest first."""
    query = f"SELECT r.id, r.turn FROM runs r WHERE {EARLIER} ORDER BY r.turn DESC"
    holds = "SELECT 1 FROM events WHERE run = ? AND type IN ('prompted', 'ended') AND data LIKE ? LIMIT 1"
    for run_id, turn in tx.execute(query, (conversation_id, turns.start, turns.stop)).fetchall():
        if tx.execute(holds, (run_id, f"%{text}%")).fetchall():
            yield run_id, turn


def first_incomplete_turn(tx: Transaction, conversation_id: str, turns: range) -> int | None:
    """Return the first turn whose run has lost events, if there is one."""
    incomplete = "r.seq > (SELECT count(*) FROM events WHERE run = r.id)"
    query = f"SELECT min(r.turn) FROM runs r WHERE {EARLIER} AND {incomplete}"
    turn: int | None = tx.execute(query, (conversation_id, turns.start, turns.stop)).fetchall()[0][0]
    return turn


def entries_with_arguments(tx: Transaction, conversation_id: str, turns: range) -> list[tuple[int, Entry]]:
    """Return the entries that request or start a call, each with its turn, oldest turn first."""
    rows = tx.execute(
        f"SELECT r.turn, {', '.join(f'e.{name}' for name in Entry._fields)} FROM runs r CROSS JOIN events e"
        f" WHERE {EARLIER} AND e.run = r.id AND e.type IN ('requested', 'started') ORDER BY r.turn",
        (conversation_id, turns.start, turns.stop),
    )
    return [(turn, Entry(*row)) for turn, *row in rows.fetchall()]
