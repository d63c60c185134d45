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
"""A history that lost a run with each turn would never be found in a prompt cache."""
WHOLE_BYTES = 4 << 20
"""The most that is read of runs with large results, beyond the latest."""

EARLIER = "r.thread = ? AND r.turn >= ? AND r.turn < ?"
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
    """Its large results were not read, and notes stand in their place."""


def turn_range(tx: Transaction, conversation_id: str, run_id: str) -> tuple[int, int]:
    """The conversation's first turn since it last started afresh, and the run's own."""
    query = "SELECT c.first_turn, r.turn FROM conversations c CROSS JOIN runs r WHERE c.id = ? AND r.id = ?"
    rows = tx.execute(query, (conversation_id, run_id)).fetchall()
    return (rows[0][0], rows[0][1] or 0) if rows else (0, 0)


def read_cut(tx: Transaction, conversation_id: str, fitted_to: str) -> Cut:
    """A cut holds only for the model and window that it was made for."""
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
    """The runs from the cut on, oldest first, and the cut as far as it had to move."""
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
    """Each run's turn, the run, and whether a result was left out of it. Newest first."""
    rows = tx.execute(
        "SELECT r.turn, r.id, r.seq, e.seq, e.at, e.type, e.call, e.tool, e.status,"
        f" CASE WHEN {_LARGE} THEN '' ELSE e.data END, CASE WHEN {_LARGE} THEN NULL ELSE e.digest END"
        f" FROM runs r LEFT JOIN events e ON e.run = r.id WHERE {EARLIER} ORDER BY r.turn DESC, e.seq",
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
    """The tools that earlier turns called, and those that the tool named `search` found, newest first."""
    first, before = turns
    while before > first:
        rows = tx.execute(
            "SELECT e.tool, CASE WHEN e.tool = ? THEN e.data END FROM runs r CROSS JOIN events e"
            f" WHERE {EARLIER} AND e.run = r.id AND e.type = 'ended' AND e.status = 'ok'"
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
