"""Writing and reading runs' events. `runs` and `calls` only index what the events say."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

from sayso.core.conversation import Conversation
from sayso.core.errors import Conflict, NotFound
from sayso.core.events import Event, RunStarted, RunStatusChanged, WaitStarted
from sayso.core.values import now
from sayso.store import locks
from sayso.store.audit.entries import COLUMNS, Entry, digest_of, link
from sayso.store.backends.driver import Transaction
from sayso.store.leases import LEASE_MS, is_gone
from sayso.store.repositories import conversations

LARGE_EVENT = 2000
"""Characters of data above which a call is flagged as large, so that a history can skip its result."""
_RESUMABLE = """
    EXISTS (
        SELECT 1 FROM events WHERE run = runs.id AND data LIKE ?
        AND seq = (SELECT max(seq) FROM events WHERE run = runs.id AND type IN ('run_moved', 'cancel_requested'))
    )
"""
_ROW, _ROWS_AT_ONCE = "(?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", 16
_FIND = "SELECT id FROM runs WHERE key = ?"
_REVISION = "SELECT value FROM meta WHERE name = 'revision'"
_HEAD = f"SELECT seq, head, holder, sealed, coalesce(({_REVISION}), ''), lease FROM runs WHERE id = ?"
_UNCHANGED = (
    f"SELECT 1 FROM runs WHERE id = ? AND head = ? AND coalesce(holder, '') = ? AND coalesce(({_REVISION}), '') = ?"
)


class Head(NamedTuple):
    """Where a run's chain of events ends, and who may add to it."""

    seq: int = 0
    hash: bytes = b""
    holder: str | None = None
    sealed: bool = False
    """True if a checkpoint covers all of the run's events."""
    revision: str = ""
    """The configuration's revision. Reading it along spares each step a query."""
    lease: int = 0


@dataclass(frozen=True, slots=True)
class NewRun:
    """What a run's row holds beside what its first event says."""

    kind: str
    conversation: Conversation | None = None
    key: str | None = None
    request: str | None = None

    @property
    def locks(self) -> list[locks.Lock]:
        """The locks that `create` needs."""
        of_key = [locks.named("run key", self.key)] if self.key else []
        return [*of_key, locks.conversation(self.conversation.id)] if self.conversation else of_key


def prefetch(tx: Transaction, run: str, new: NewRun | None) -> None:
    """Asks for what `create` and `empty_head` read for a new run, or else for what `head_of` reads."""
    if new is None:
        tx.prefetch(_HEAD, (run,))
        return
    tx.prefetch(_REVISION)
    if new.key:
        tx.prefetch(_FIND, (new.key,))
    if new.conversation:
        conversations.prefetch(tx, new.conversation.id)


def empty_head(tx: Transaction, holder: str | None) -> Head:
    """Returns the head of a run that has no events yet."""
    rows = tx.execute(_REVISION).fetchall()
    return Head(holder=holder, revision=rows[0][0] if rows else "")


def create(tx: Transaction, run: str, start: RunStarted, new: NewRun, holder: str | None = None) -> None:
    """Adds a run with no events yet."""
    if new.key and find(tx, new.key):
        raise Conflict("Another process has just started a run with this key.")
    caller, conversation, lease = start.caller, new.conversation, now() + LEASE_MS if holder else 0
    thread, turn = (conversation.id, conversations.join(tx, conversation, start)) if conversation else (None, None)
    tx.execute(
        "INSERT INTO runs (id, at, kind, owner, agent, user_id, root, thread, turn, key, request, background,"
        " head, holder, lease, status, seq) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'running', 0)",
        (
            *(run, start.at, new.kind, caller.owner, caller.agent, caller.user),
            *(start.root, thread, turn, new.key, new.request, int(start.background)),
            *(b"", holder, lease),
        ),
    )


def latest_of_request(tx: Transaction, request: str) -> tuple[str, str] | None:
    """Returns the id and status of the latest run that was made for a gateway request."""
    rows = tx.execute("SELECT id, status FROM runs WHERE request = ? ORDER BY id DESC LIMIT 1", (request,)).fetchall()
    return (rows[0][0], rows[0][1]) if rows else None


def find(tx: Transaction, key: str) -> str | None:
    """Returns the run that was started with this key."""
    rows = tx.execute(_FIND, (key,)).fetchall()
    return str(rows[0][0]) if rows else None


def open_runs(tx: Transaction, condition: str = "1 = 1", values: Sequence[object] = ()) -> list[str]:
    """Returns the ids of the runs that can be resumed, oldest first, including failed runs that are `resumable`."""
    query = (
        f"SELECT id FROM runs WHERE status IN ('running', 'paused', 'failed') AND {condition}"
        f" AND (status <> 'failed' OR {_RESUMABLE}) ORDER BY id"
    )
    return [run for (run,) in tx.execute(query, (*values, '%"retryable":true%')).fetchall()]


def assume_head(tx: Transaction, run: str, head: Head) -> bool:
    """Offers to go on from the head that the caller last saw. If this returns False, read the head with `head_of`."""
    return tx.assume(_UNCHANGED, (run, head.hash, head.holder or "", head.revision))


def head_of(tx: Transaction, run: str) -> Head:
    """Returns the run's head. Take the run's lock first if the transaction adds events or changes the holder."""
    rows = tx.execute(_HEAD, (run,)).fetchall()
    if not rows:
        raise NotFound(f"There is no run {run!r}. `sayso log list` shows the runs.")
    return Head(*rows[0])


def entries(tx: Transaction, run: str, after: int = 0) -> list[Entry]:
    """Returns a run's entries, in order. Raises NotFound."""
    query = f"SELECT {COLUMNS} FROM events WHERE run = ? AND seq > ? ORDER BY seq"
    found = list(map(Entry._make, tx.execute(query, (run, after)).fetchall()))
    if not found and not after:
        raise NotFound(f"There is no run {run!r}. `sayso log list` shows the runs.")
    return found


def append(tx: Transaction, run: str, head: Head, events: Sequence[tuple[Event, str]]) -> Head:
    """Chains events, each given with its encoded data, onto the run. Returns the new head."""
    seq, last, rows = head.seq, head.hash, []
    calls: dict[str, tuple[Event, int]] = {}
    columns: dict[str, object] = {}
    for event, data in events:
        seq += 1
        kept = (run, seq, event.at, event.kind, event.call, event.tool, str(event.status or ""))
        last = link(last, kept, digest := digest_of(data))
        rows.append((*kept, data, digest, last))
        if event.call and event.status:
            calls[event.call] = event, int(len(data) > LARGE_EVENT)
        if isinstance(event, RunStatusChanged):
            columns["status"] = str(event.status)
    for first in range(0, len(rows), _ROWS_AT_ONCE):  # one statement waits for Python's global lock once, not per row
        some = rows[first : first + _ROWS_AT_ONCE]
        tx.execute(f"INSERT INTO events VALUES {', '.join([_ROW] * len(some))}", [*chain.from_iterable(some)])
    columns.update(seq=seq, head=last)
    if head.sealed or not tx.alone:  # a concurrent checkpoint may have sealed the run since its head was read
        columns["sealed"] = 0
    tx.execute(f"UPDATE runs SET {' = ?, '.join(columns)} = ? WHERE id = ?", (*columns.values(), run))
    for event, large in calls.values():
        expires = event.expires if isinstance(event, WaitStarted) else None
        tx.execute(
            "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (id) DO UPDATE"
            " SET status = excluded.status, expires = excluded.expires, large = excluded.large",
            (event.call, run, event.tool, str(event.status), expires, large),
        )
    return Head(seq, last, head.holder, False, head.revision, head.lease)


def make_due(tx: Transaction, run: str, at: int | None = None) -> None:
    """Notes that the outermost run can be resumed. That matters only for a background run, which workers look for."""
    tx.execute(
        "UPDATE runs SET due = ? WHERE id = (SELECT coalesce(root, id) FROM runs WHERE id = ?)"
        " AND background = 1 AND status IN ('running', 'paused')",
        (at or now(), run),
    )


def claim(tx: Transaction, run: str, holder: str) -> None:
    """Gives `holder` the run's lease. Raises Conflict while a living process holds it."""
    tx.lock(locks.run(run))
    head = head_of(tx, run)
    if head.holder and head.lease > now() and not is_gone(head.holder):
        raise Conflict(f"The run {run} is being advanced elsewhere. Try again when it pauses or ends.")
    tx.execute("UPDATE runs SET holder = ?, lease = ?, due = NULL WHERE id = ?", (holder, now() + LEASE_MS, run))


def release(tx: Transaction, run: str, holder: str | None, ended: bool) -> None:
    """Gives up the lease, if `holder` still has it. A run that has `ended` is no longer due."""
    due = "NULL" if ended else "due"
    tx.execute(f"UPDATE runs SET holder = NULL, lease = 0, due = {due} WHERE id = ? AND holder = ?", (run, holder))


def orphans(tx: Transaction, *, background: bool) -> list[str]:
    """Returns the runs whose lease holder has died, or has let its lease expire."""
    query = "SELECT id, holder, lease FROM runs WHERE holder IS NOT NULL AND background = ?"
    held = tx.execute(query + " AND root IS NULL" * background, (int(background),)).fetchall()
    return [run for run, holder, lease in held if lease < now() or is_gone(holder)]


def due(tx: Transaction, limit: int) -> list[str]:
    """Returns the background runs that wait for a worker: queued, decided, or left behind by a crash."""
    ready = tx.execute("SELECT id FROM runs WHERE due <= ? AND holder IS NULL ORDER BY due LIMIT ?", (now(), limit))
    found = [run for (run,) in ready.fetchall()]
    return (orphans(tx, background=True) + found)[:limit]


def renew_leases(tx: Transaction, leases: Sequence[tuple[str, str | None]]) -> None:
    """Extends the lease of each run, given with its holder, unless another holder has taken the run over."""
    rows = [(now() + LEASE_MS, run, holder) for run, holder in sorted(leases, key=itemgetter(0))]
    tx.executemany("UPDATE runs SET lease = ? WHERE id = ? AND holder = ?", rows)


def last_seq_by_holder(tx: Transaction) -> dict[str | None, int]:
    """Returns the number of the last event of each run that has a lease holder."""
    return dict(tx.execute("SELECT holder, seq FROM runs WHERE holder IS NOT NULL").fetchall())
