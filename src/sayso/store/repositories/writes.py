"""The record of the writes that a later call must not repeat by accident. All callers share this one record.

A write has a row from its start. The row is deleted once nothing can depend on it: when the write has certainly failed,
is settled, or has succeeded and is no longer its conversation's latest.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from sayso.core.calls import CallState
from sayso.core.conversation import ReplyRef
from sayso.core.equality import placeholder_digest
from sayso.core.events import Decided, Ended, Event
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Decision
from sayso.core.values import now, run_id_of
from sayso.store import locks
from sayso.store.backends.driver import Transaction
from sayso.store.leases import is_gone
from sayso.store.repositories import clock, retries

UNCERTAIN_MS = 86_400_000
REPEAT_MS = 600_000


class WriteStatus(StrEnum):
    RUNNING = "running"
    WAITING = "waiting"
    """The write has begun, and waits for its external result or for an answer."""
    UNKNOWN = "unknown"
    UNCERTAIN = "uncertain"
    OK = "ok"


@dataclass(frozen=True, kw_only=True, slots=True)
class Write:
    """A write that is about to start."""

    call: str
    tool: str
    owner: str | None
    user: str | None
    digest: str
    """A keyed hash that is the same for equal calls."""
    placeholder: str = ""
    """The `placeholder_digest` of this caller's calls to this tool."""
    conversation: str | None
    """The id of the conversation, or else of the outermost run. None for a program's call outside any conversation."""
    root: str
    """The id of the outermost run."""
    reply_ref: ReplyRef | None = None
    idempotent: bool = False
    may_repeat: bool = True
    """True if the write is never treated as a repeat of a successful write."""
    attempts: tuple[str, ...] = ()
    """The equal calls that the write was held for, and its own call if that may have been tried before."""


@dataclass(frozen=True, slots=True)
class EarlierWrites:
    """The earlier calls that affect a write, by their ids."""

    equal: tuple[str, ...] = ()
    """Equal calls that may have taken effect."""
    others: tuple[str, ...] = ()
    """The tool's other calls in the conversation that may have taken effect."""
    repeats: str | None = None
    """The successful call that the write would repeat."""
    idempotency_key: str | None = None
    """For an idempotent write, the key of an equal call that may have taken effect."""
    succeeded: str | None = None
    """Another attempt at this write that has succeeded: a call that it retries, or a retry of that or of itself."""
    unhashed: tuple[str, ...] = ()
    """Calls that `add_from_log` recorded. Any of them may be equal, so they count among `others` until `set_digest`."""

    @property
    def ids(self) -> tuple[str, ...]:
        """The calls that an approver must have been shown."""
        return tuple(filter(None, dict.fromkeys((*self.equal, *self.others, self.repeats, self.succeeded))))


class _Row(NamedTuple):
    call: str
    digest: str
    tool: str
    conversation: str | None
    status: str
    expires: int | None
    idempotency_key: str
    reported: int
    message: str | None
    turns: int
    refused_in: str | None


_SELECT = f"SELECT {', '.join(_Row._fields)} FROM writes"
_OF_CONVERSATION = f"{_SELECT} WHERE conversation = ?"
_OF_DIGEST = f" UNION ALL {_SELECT} WHERE digest = ? AND status <> 'ok'"  # for `IN`, SQLite would build a table
_RELATED = _OF_CONVERSATION + _OF_DIGEST * 2


def locks_for(write: Write) -> list[locks.Lock]:
    """Returns the locks under which the write's `find_earlier` and `begin` are one step for every other write."""
    equal_writes = locks.write(write.digest)
    return [equal_writes, locks.conversation(write.conversation)] if write.conversation else [equal_writes]


def prefetch(tx: Transaction, write: Write) -> None:
    """Asks for what `find_earlier` usually reads."""
    tx.prefetch(_RELATED, (write.conversation, write.digest, write.placeholder))


def find_earlier(tx: Transaction, write: Write) -> tuple[EarlierWrites, str | None]:
    """Returns the earlier calls that affect a write, and a running equal call whose outcome the write must await."""
    found = tx.execute(_RELATED, (write.conversation, write.digest, write.placeholder)).fetchall()
    unhashed: list[str] = []
    equal: list[_Row] = []
    others: list[_Row] = []
    repeats = running = None
    for row in sorted(set(map(_Row._make, found))):
        is_equal = row.digest == write.digest
        if row.tool != write.tool or clock.has_passed(tx, row.expires):
            continue
        if row.status == WriteStatus.OK:
            repeats = row.call if is_equal and _would_repeat(tx, write, row) else repeats
        elif row.digest == write.placeholder:
            unhashed.append(row.call)
            others.append(row)
        elif row.status == WriteStatus.RUNNING and row.call != write.call and _is_attended(tx, row.call):
            running = row.call if is_equal else running
        elif row.status == WriteStatus.WAITING:
            equal += [row] if is_equal and write.conversation and row.conversation == write.conversation else []
        elif is_equal:
            equal.append(row)
        elif not row.reported:
            others.append(row)
    if write.idempotent and equal:
        source = next((row for row in equal if row.call == write.call), equal[0])  # a retry keeps its own key
        return EarlierWrites(idempotency_key=source.idempotency_key), running
    ids = tuple(row.call for row in equal if row.call != write.call)
    attempts = {*ids, *write.attempts}
    succeeded = retries.succeeded(tx, write.call, attempts) if attempts and not write.idempotent else None
    other_ids = tuple(row.call for row in others if row.call != write.call)
    return EarlierWrites(ids, other_ids, repeats, succeeded=succeeded, unhashed=tuple(unhashed)), running


def _is_attended(tx: Transaction, call: str) -> bool:
    """Returns False if the process that started the call has died or lost the run, so that the outcome is unknown.

    A call that has ended since its row was read has given up its lease too. It must not look abandoned.
    """
    query = "SELECT holder, lease FROM runs WHERE id = ?"
    rows = tx.execute(
        f"SELECT holder, lease FROM writes LEFT JOIN ({query}) AS run ON TRUE WHERE call = ? AND status = 'running'",
        (run_id_of(call), call),
    ).fetchall()
    return all(holder and lease > now() and not is_gone(holder) for holder, lease in rows)


def _would_repeat(tx: Transaction, write: Write, previous: _Row) -> bool:
    """Returns whether a model asks again for the write that has just succeeded, with no sign that it means to."""
    if write.may_repeat or (reply_ref := write.reply_ref) is None:
        return False
    if previous.refused_in not in (None, reply_ref.reply):
        return False  # the model was told that it had done this already, and has asked again since
    if previous.message == reply_ref.message:
        return True
    # A run that is resumed late answers a message from before the previous write.
    query = "SELECT 1 FROM runs WHERE id = ? AND kind = 'agent' AND turn <= ?"
    return bool(tx.execute(query, (write.root, previous.turns)).fetchall())


def note_refusal(tx: Transaction, call: str, reply: str) -> None:
    """Records that a repeat of this call was refused in this reply. In a later reply, the repeat runs.

    Call it in the transaction that stores the refusal: a model that cannot have read it must not seem to insist.
    """
    tx.execute("UPDATE writes SET refused_in = ? WHERE call = ?", (reply, call))


def begin(tx: Transaction, write: Write, idempotency_key: str) -> None:
    """Records a write in the transaction that starts it."""
    reply_ref = write.reply_ref
    if write.conversation:
        tx.execute(
            "DELETE FROM writes WHERE conversation = ? AND status = 'ok' AND coalesce(reply, '') <> ?",
            (write.conversation, reply_ref.reply if reply_ref and reply_ref.unordered else "none"),
        )
    tx.execute(
        "INSERT INTO writes"
        " (call, digest, tool, owner, user_id, conversation, status, idempotency_key, message, reply, turns)"
        " VALUES (?, ?, ?, ?, ?, ?, 'running', ?, ?, ?, coalesce((SELECT turns FROM conversations WHERE id = ?), 0))"
        " ON CONFLICT (call) DO UPDATE SET status = 'running', digest = excluded.digest, expires = NULL",
        (
            write.call,
            write.digest,
            write.tool,
            write.owner,
            write.user,
            write.conversation,
            idempotency_key,
            reply_ref and reply_ref.message,
            reply_ref and reply_ref.reply,
            write.conversation,
        ),
    )


def add_from_log(tx: Transaction, state: RunState, call: CallState, conversation: str | None) -> None:
    """Records a write that may have begun and has no row, as after a migration or a restore.

    Only the tool can say which arguments are equal, and it is not at hand. So the row gets a placeholder digest, which
    the caller's next write to that tool replaces.
    """
    start, root = state.start, state.start.root or state.id
    write = Write(
        call=call.id,
        tool=call.tool,
        owner=start.caller.owner,
        user=start.caller.user,
        digest=placeholder_digest(start.caller, call.tool),
        conversation=conversation or (root if start.model else None),
        root=root,
    )
    begin(tx, write, call.idempotency_key)


def set_digest(tx: Transaction, call: str, digest: str) -> None:
    """Replaces the placeholder that `add_from_log` gave a call."""
    tx.execute("UPDATE writes SET digest = ? WHERE call = ?", (digest, call))


def follow(tx: Transaction, state: CallState, event: Event) -> None:
    """Updates a write's row for an event that comes after its start."""
    call = state.id
    if event.status is CallStatus.OK:
        _succeed(tx, state, event.at + REPEAT_MS)
    elif event.status is CallStatus.UNKNOWN:
        tx.execute("UPDATE writes SET status = 'unknown' WHERE call = ?", (call,))
    elif event.status is CallStatus.PENDING:
        tx.execute("UPDATE writes SET status = 'waiting' WHERE call = ? AND status = 'running'", (call,))
    elif isinstance(event, Ended) and event.doubt:
        tx.execute(
            "UPDATE writes SET status = 'uncertain', expires = ?, reported = ? WHERE call = ?",
            (event.at + UNCERTAIN_MS, int(event.reported), call),
        )
    elif isinstance(event, Decided) and event.decision is Decision.NOT_HAPPENED:
        tx.execute("DELETE FROM writes WHERE call = ?", (call,))
    elif isinstance(event.status, CallStatus) and event.status.settled:
        tx.execute("DELETE FROM writes WHERE call = ? AND status <> 'unknown'", (call,))
        tx.execute("UPDATE writes SET status = 'uncertain', expires = ? WHERE call = ?", (now() + UNCERTAIN_MS, call))


def _succeed(tx: Transaction, call: CallState, expires: int) -> None:
    if call.started and call.started.idempotent:  # one success answers for every attempt under its key
        tx.execute(
            "DELETE FROM writes WHERE status <> 'ok' AND idempotency_key = ?"
            " AND digest IN (SELECT digest FROM writes WHERE call IN (?, ?))",  # so that the index is used
            (call.idempotency_key, call.id, call.idempotency_key),
        )
        return
    # Only a model's write can be repeated by accident, so only its row is kept.
    tx.execute(
        "UPDATE writes SET status = 'ok', expires = ? WHERE call = ? AND message IS NOT NULL", (expires, call.id)
    )
    tx.execute("DELETE FROM writes WHERE call = ? AND message IS NULL", (call.id,))


def leave_conversation(tx: Transaction, conversation_id: str) -> None:
    """Detaches a conversation's writes from it, so that they affect only equal calls from now on."""
    tx.execute("UPDATE writes SET conversation = NULL WHERE conversation = ?", (conversation_id,))


def erase(tx: Transaction, owner: str | None, user: str) -> None:
    tx.execute("DELETE FROM writes WHERE user_id = ? AND coalesce(owner, '') = ?", (user, owner or ""))


def sweep(tx: Transaction, at: int) -> None:
    """Deletes the rows that had expired by this time."""
    tx.execute("DELETE FROM writes WHERE expires <= ?", (at,))
