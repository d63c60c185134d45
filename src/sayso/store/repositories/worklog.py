"""Writing and reading runs' events. `runs` and `calls` only index what the events say."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from sayso.core.conversation import Conversation
from sayso.core.errors import Conflict, NotFound
from sayso.core.events import Event, RunStarted, RunStatusChanged, WaitStarted
from sayso.core.values import now
from sayso.store.audit.entries import COLUMNS, Entry, digest_of, link
from sayso.store.backends.driver import Transaction
from sayso.store.leases import LEASE_MS, is_gone
from sayso.store.repositories import conversations

LARGE_EVENT = 2000
"""Characters of data above which a call is marked, so that a history can be read without its result."""
_RESUMABLE = """
    EXISTS (
        SELECT 1 FROM events WHERE run = runs.id AND data LIKE ?
        AND seq = (SELECT max(seq) FROM events WHERE run = runs.id AND type IN ('run_moved', 'cancel_requested'))
    )
"""
_ROW, _ROWS_AT_ONCE = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", 16


class Head(NamedTuple):
    """Where a run's chain ends."""

    seq: int = 0
    hash: bytes = b""
    holder: str | None = None
    sealed: bool = False
    revision: str | None = None
    """The configuration's. It is read along, which spares a step one query."""


def create(
    tx: Transaction,
    run: str,
    start: RunStarted,
    kind: str,
    holder: str | None = None,
    *,
    conversation: Conversation | None = None,
    key: str | None = None,
    request: str | None = None,
) -> None:
    """Adds a run with no events yet."""
    if key and find(tx, key):
        raise Conflict("Another process has just started a run with this key.")
    caller, lease = start.caller, now() + LEASE_MS if holder else 0
    thread, turn = (conversation.id, conversations.join(tx, conversation, start)) if conversation else (None, None)
    tx.execute(
        "INSERT INTO runs (id, at, kind, owner, agent, user_id, root, thread, turn, key, request, background,"
        " head, holder, lease, status, seq) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'running', 0)",
        (
            *(run, start.at, kind, caller.owner, caller.agent, caller.user),
            *(start.root, thread, turn, key, request, int(start.background)),
            *(b"", holder, lease),
        ),
    )


def latest_of_request(tx: Transaction, request: str) -> tuple[str, str] | None:
    """The id and status of the latest run that was made for a gateway request."""
    rows = tx.execute("SELECT id, status FROM runs WHERE request = ? ORDER BY id DESC LIMIT 1", (request,)).fetchall()
    return (rows[0][0], rows[0][1]) if rows else None


def find(tx: Transaction, key: str) -> str | None:
    """The run that was started with this key."""
    rows = tx.execute("SELECT id FROM runs WHERE key = ?", (key,)).fetchall()
    return str(rows[0][0]) if rows else None


def open_runs(tx: Transaction, condition: str = "1 = 1", values: Sequence[object] = ()) -> list[str]:
    """The ids of the runs that can still go on, oldest first. That includes those that failed and are `resumable`."""
    query = (
        f"SELECT id FROM runs WHERE status IN ('running', 'paused', 'failed') AND {condition}"
        f" AND (status <> 'failed' OR {_RESUMABLE}) ORDER BY id"
    )
    return [run for (run,) in tx.execute(query, (*values, '%"retryable":true%')).fetchall()]


def head_of(tx: Transaction, run: str) -> Head:
    query = "SELECT seq, head, holder, sealed, (SELECT value FROM meta WHERE name = 'revision') FROM runs WHERE id = ?"
    rows = tx.execute(query, (run,)).fetchall()
    if not rows:
        raise NotFound(f"There is no run {run!r}. `sayso log list` shows the runs.")
    return Head(*rows[0])


def entries(tx: Transaction, run: str, after: int = 0) -> list[Entry]:
    """A run's entries, in order. Raises NotFound."""
    query = f"SELECT {COLUMNS} FROM events WHERE run = ? AND seq > ? ORDER BY seq"
    found = list(map(Entry._make, tx.execute(query, (run, after)).fetchall()))
    if not found and not after:
        raise NotFound(f"There is no run {run!r}. `sayso log list` shows the runs.")
    return found


def append(tx: Transaction, run: str, head: Head, events: Sequence[tuple[Event, str]]) -> int:
    """Chains events, each given with its encoded data, onto the run. Returns the last one's number."""
    seq, last, rows = head.seq, head.hash, []
    calls: dict[str, tuple[Event, int]] = {}
    for event, data in events:
        seq += 1
        kept = (run, seq, event.at, event.kind, event.call, event.tool, str(event.status or ""))
        last = link(last, kept, digest := digest_of(data))
        rows.append((*kept, data, digest, last))
        if event.call and event.status:
            calls[event.call] = event, int(len(data) > LARGE_EVENT)
        if isinstance(event, RunStatusChanged):
            tx.execute("UPDATE runs SET status = ? WHERE id = ?", (str(event.status), run))
    for first in range(0, len(rows), _ROWS_AT_ONCE):  # one statement waits for Python's global lock once, not per row
        some = rows[first : first + _ROWS_AT_ONCE]
        tx.execute(f"INSERT INTO events VALUES {', '.join([_ROW] * len(some))}", [*chain.from_iterable(some)])
    tx.execute("UPDATE runs SET seq = ?, head = ? WHERE id = ?", (seq, last, run))
    if head.sealed:
        tx.execute("UPDATE runs SET sealed = 0 WHERE id = ?", (run,))
    for event, large in calls.values():
        expires = event.expires if isinstance(event, WaitStarted) else None
        tx.execute(
            "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE"
            " SET status = excluded.status, expires = excluded.expires, large = excluded.large",
            (event.call, run, event.tool, str(event.status), expires, large),
        )
    return seq


def make_due(tx: Transaction, run: str, at: int | None = None) -> None:
    """Notes that the outermost run can go on. Only a background run has anyone who looks."""
    tx.execute(
        "UPDATE runs SET due = ? WHERE id = (SELECT coalesce(root, id) FROM runs WHERE id = ?)"
        " AND background = 1 AND status IN ('running', 'paused')",
        (at or now(), run),
    )


def claim(tx: Transaction, run: str, holder: str) -> None:
    """Makes `holder` the run's one owner, unless it has a living one."""
    other = head_of(tx, run).holder
    lease = tx.execute("SELECT lease FROM runs WHERE id = ?", (run,)).fetchall()[0][0]
    if other and lease > now() and not is_gone(other):
        raise Conflict(f"The run {run} is being advanced elsewhere. Try again when it pauses or ends.")
    tx.execute("UPDATE runs SET holder = ?, lease = ?, due = NULL WHERE id = ?", (holder, now() + LEASE_MS, run))


def release(tx: Transaction, run: str, holder: str | None, ended: bool) -> None:
    due = "NULL" if ended else "due"
    tx.execute(f"UPDATE runs SET holder = NULL, lease = 0, due = {due} WHERE id = ? AND holder = ?", (run, holder))


def orphans(tx: Transaction, *, background: bool) -> list[str]:
    """Runs whose owner has died, or let its lease lapse."""
    query = "SELECT id, holder, lease FROM runs WHERE holder IS NOT NULL AND background = ?"
    held = tx.execute(query + " AND root IS NULL" * background, (int(background),)).fetchall()
    return [run for run, holder, lease in held if lease < now() or is_gone(holder)]


def due(tx: Transaction, limit: int) -> list[str]:
    """Background runs that can go on and have no living owner: queued, decided, or left behind by a crash."""
    ready = tx.execute("SELECT id FROM runs WHERE due <= ? AND holder IS NULL ORDER BY due LIMIT ?", (now(), limit))
    found = [run for (run,) in ready.fetchall()]
    return (orphans(tx, background=True) + found)[:limit]


def renew_leases(tx: Transaction, leases: Sequence[tuple[str, str | None]]) -> None:
    """Extends the lease of each run, given with its holder, unless another holder has taken the run over."""
    rows = [(now() + LEASE_MS, run, holder) for run, holder in leases]
    tx.executemany("UPDATE runs SET lease = ? WHERE id = ? AND holder = ?", rows)


def last_seq_by_holder(tx: Transaction) -> dict[str | None, int]:
    """Returns the number of the last event of each run that has a lease holder."""
    return dict(tx.execute("SELECT holder, seq FROM runs WHERE holder IS NOT NULL").fetchall())
