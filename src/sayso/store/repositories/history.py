"""Reading the earlier runs of a conversation, without the large results that are not needed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from sayso.core.errors import DamagedRun
from sayso.core.events import Ended
from sayso.core.json import dumps, loads
from sayso.core.rendering import left_out
from sayso.core.state import RunState
from sayso.store.audit.entries import Entry, digest_of
from sayso.store.backends.driver import Transaction
from sayso.store.repositories.damage import StoredRun, read_state

RUNS_REMEMBERED = 100
RUNS_FORGOTTEN_AT_ONCE = 25
"""Old runs are dropped in groups. If each turn dropped one, the history would never hit a provider's prompt cache."""
WHOLE_BYTES = 4 << 20
"""The most bytes that are read of runs with large results, not counting the latest run."""

_IN_TURNS = "r.thread = ? AND r.turn >= ? AND r.turn < ?"
_LARGE = "e.type = 'ended' AND e.status = 'ok' AND (SELECT large FROM calls WHERE id = e.call) = 1"


@dataclass(frozen=True)
class Cut:
    """Where a conversation's history was last cut, by the numbers of its turns."""

    kept_from: int = 0
    whole_from: int = 0
    """Turns before this one have their large results left out."""


@dataclass(frozen=True)
class EarlierRun:
    turn: int
    state: RunState
    lacks_results: bool
    """True if the run's large results were not read. Notes stand in their place."""


def turn_range(tx: Transaction, conversation_id: str, run_id: str) -> tuple[int, int]:
    """Returns the conversation's first turn since it was last restarted, and the run's own turn."""
    query = "SELECT c.first_turn, r.turn FROM conversations c CROSS JOIN runs r WHERE c.id = ? AND r.id = ?"
    rows = tx.execute(query, (conversation_id, run_id)).fetchall()
    return (rows[0][0], rows[0][1] or 0) if rows else (0, 0)


def read_cut(tx: Transaction, conversation_id: str, fitted_to: str) -> Cut:
    """Returns the stored cut, if it was made for the model and window that `fitted_to` names, or else an empty one."""
    query = "SELECT kept_from, whole_from FROM conversations WHERE id = ? AND fitted_to = ?"
    return next((Cut(*row) for row in tx.execute(query, (conversation_id, fitted_to)).fetchall()), Cut())


def write_cut(tx: Transaction, conversation_id: str, fitted_to: str, cut: Cut) -> None:
    tx.execute(
        "UPDATE conversations SET kept_from = ?, whole_from = ?, fitted_to = ? WHERE id = ?",
        (cut.kept_from, cut.whole_from, fitted_to, conversation_id),
    )


def earlier_runs(
    tx: Transaction, conversation_id: str, turns: tuple[int, int], cut: Cut, window: int | None
) -> tuple[list[EarlierRun], Cut]:
    """Returns the runs from the cut on, oldest first, and the cut, moved forward if there was too much to read."""
    first, own = turns
    oldest = (own - RUNS_REMEMBERED - 1) // RUNS_FORGOTTEN_AT_ONCE * RUNS_FORGOTTEN_AT_ONCE + 1
    first = max(first, oldest, cut.kept_from, own - (window or own))
    runs, bytes_read, whole_from = [], 0, cut.whole_from
    next_whole_from = own - 1  # a new cut leaves half the allowance free, so that it holds for many turns
    for turn, stored, lacks_results in _without_large_results(tx, conversation_id, first, own):
        if lacks_results and turn >= whole_from and bytes_read > WHOLE_BYTES:
            whole_from = next_whole_from
        if lacks_results and turn >= whole_from:
            stored, lacks_results = StoredRun.read(tx, stored.id), False
            bytes_read += sum(len(entry.data or "") for entry in stored.entries)
        if bytes_read <= WHOLE_BYTES // 2:
            next_whole_from = turn
        try:
            state = stored.fold()
        except DamagedRun:
            state = read_state(tx, stored.id)
        # Anyone who can write to the database can change `runs.thread`, so the run's own first event decides.
        if state.conversation_id == conversation_id or (state.damaged and state.conversation_id is None):
            runs.append(EarlierRun(turn, state, lacks_results))
    return runs[::-1], Cut(cut.kept_from, whole_from)


def _without_large_results(
    tx: Transaction, conversation_id: str, first: int, own: int
) -> Iterator[tuple[int, StoredRun, bool]]:
    """Yields each run's turn, the run, and whether a result was left out of it. Newest first."""
    rows = tx.execute(
        "SELECT r.turn, r.id, r.seq, e.seq, e.at, e.type, e.call, e.tool, e.status,"
        f" CASE WHEN {_LARGE} THEN '' ELSE e.data END, CASE WHEN {_LARGE} THEN NULL ELSE e.digest END"
        f" FROM runs r LEFT JOIN events e ON e.run = r.id WHERE {_IN_TURNS} ORDER BY r.turn DESC, e.seq",
        (conversation_id, first, own),
    )
    for (turn, run_id, length), group in groupby(rows.fetchall(), lambda row: row[:3]):
        entries = [Entry._make((run_id, *row[3:], b"")) for row in group if row[3] is not None]
        large = [index for index, entry in enumerate(entries) if entry.type == Ended.kind and not entry.digest]
        for index in large:
            data = dumps({"content": left_out(entries[index].call)})
            entries[index] = entries[index]._replace(data=data, digest=digest_of(data))
        yield turn, StoredRun(run_id, entries, length), bool(large)


def tools_used(tx: Transaction, conversation_id: str, turns: tuple[int, int], search: str) -> Iterator[str]:
    """Yields the tools that earlier turns called, and those that the tool named `search` found, newest first."""
    first, before = turns
    while before > first:
        rows = tx.execute(
            "SELECT e.tool, CASE WHEN e.tool = ? THEN e.data END FROM runs r CROSS JOIN events e"
            f" WHERE {_IN_TURNS} AND e.run = r.id AND e.type = 'ended' AND e.status = 'ok'"
            " ORDER BY r.turn DESC, e.seq DESC",
            (search, conversation_id, max(first, before - RUNS_REMEMBERED), before),
        )
        for tool, data in rows.fetchall():
            if tool != search:
                yield tool
                continue
            with suppress(ValueError, LookupError, TypeError):  # a damaged or withheld result names no tool
                yield from (str(found["name"]) for found in loads(data)["content"])
        before -= RUNS_REMEMBERED


def runs_given_text(tx: Transaction, conversation_id: str, turns: range, text: str) -> Iterator[tuple[str, int]]:
    """Yield the id and turn of each run with a prompt or result whose stored JSON may hold the text, newest first."""
    query = f"SELECT r.id, r.turn FROM runs r WHERE {_IN_TURNS} ORDER BY r.turn DESC"
    holds = "SELECT 1 FROM events WHERE run = ? AND type IN ('prompted', 'ended') AND data LIKE ? LIMIT 1"
    for run_id, turn in tx.execute(query, (conversation_id, turns.start, turns.stop)).fetchall():
        if tx.execute(holds, (run_id, f"%{text}%")).fetchall():
            yield run_id, turn


def first_incomplete_turn(tx: Transaction, conversation_id: str, turns: range) -> int | None:
    """Return the first turn whose run has lost events, if there is one."""
    incomplete = "r.seq > (SELECT count(*) FROM events WHERE run = r.id)"
    query = f"SELECT min(r.turn) FROM runs r WHERE {_IN_TURNS} AND {incomplete}"
    turn: int | None = tx.execute(query, (conversation_id, turns.start, turns.stop)).fetchall()[0][0]
    return turn


def entries_with_arguments(tx: Transaction, conversation_id: str, turns: range) -> list[tuple[int, Entry]]:
    """Return the entries that request or start a call, each with its turn, oldest turn first."""
    rows = tx.execute(
        f"SELECT r.turn, {', '.join(f'e.{name}' for name in Entry._fields)} FROM runs r CROSS JOIN events e"
        f" WHERE {_IN_TURNS} AND e.run = r.id AND e.type IN ('requested', 'started') ORDER BY r.turn",
        (conversation_id, turns.start, turns.stop),
    )
    return [(turn, Entry(*row)) for turn, *row in rows.fetchall()]
