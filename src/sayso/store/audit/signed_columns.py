"""Checking the columns that listings, conversations and access rights depend on.

A changed column could hide a run, or hand it to someone else, just as a changed event could. So each column of `runs`
either repeats what the events say, or is signed in the checkpoints, or is named in UNCHECKED.
"""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from sayso.core.conversation import Conversation
from sayso.core.json import JsonObject
from sayso.core.values import Caller, call_id_prefix
from sayso.store.audit.entries import Entry
from sayso.store.backends.driver import Transaction

Row = dict[str, Any]


@dataclass(frozen=True)
class LoggedRun:
    """What a run's events say. `start` is the first event's data, which is empty once the run is erased."""

    first: Entry
    last: Entry
    status: str
    calls: Collection[Entry]
    """The latest event with a status, for each call."""
    start: JsonObject

    @property
    def erased(self) -> bool:
        return self.first.data is None

    @property
    def caller(self) -> JsonObject:
        return dict(self.start.get("caller", {}))


FROM_EVENTS: dict[str, Callable[[LoggedRun], object]] = {
    "id": lambda run: run.first.run,
    "at": lambda run: run.first.at,
    "status": lambda run: run.status,
    "seq": lambda run: run.last.seq,
    "head": lambda run: run.last.hash,
    "erased": lambda run: int(run.erased),
    "user_id": lambda run: run.caller.get("user"),
}
FROM_CONTENT: dict[str, Callable[[LoggedRun], object]] = {
    "kind": lambda run: "agent" if run.start.get("model") else "call" if run.caller.get("tiers") else "change",
    "owner": lambda run: run.caller.get("owner"),
    "agent": lambda run: run.caller.get("agent"),
    "root": lambda run: run.start.get("root"),
    "background": lambda run: int(run.start.get("background", False)),
}
"""The events hold these values only until the run is erased, so the columns are signed too."""
REMOVED = {"user_removed": ("user", "user_id"), "agent_removed": ("agent", "agent")}
"""The flags that are set for good when a user or an agent is removed, each with its change's `what` and name column."""
UNCHECKED = ("sealed", "counted", "holder", "lease", "due", "queue")
"""These columns only say what work is left, and who is doing it."""


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that never change, except to NULL once one of the flags in `cleared_by` is set."""

    columns: tuple[str, ...]
    cleared_by: tuple[str, ...] = ()

    def digest(self, row: Row, salt: str | None) -> str:
        """Hashes the columns. Those that an erasure clears are salted, so that guesses cannot be tested afterwards."""
        values = [row[column] for column in self.columns]
        if all(value is None for value in values):
            return ""
        return sha256(ascii([salt if "erased" in self.cleared_by else None, *values]).encode()).hexdigest()[:24]


SIGNED = (
    ColumnGroup(("kind", "owner", "agent", "root", "background", "turn")),
    ColumnGroup(("thread", "request"), cleared_by=("erased",)),
    ColumnGroup(("key",), cleared_by=tuple(REMOVED)),
)
"""Checkpoints hold a digest for each, in this order. Never change a group that was released: add another."""

CHECKED = {*FROM_EVENTS, *FROM_CONTENT, *REMOVED, *(column for each in SIGNED for column in each.columns)}
COLUMNS = (*sorted(CHECKED), "sealed")
_SELECTED = ", ".join(f"r.{column}" for column in COLUMNS)
_SALT_CHARACTERS = 30
"""An event's data ends in its salt."""
_CONVERSATION = ("owner", "agent", "user_id", "token", "key", "turns", "first_turn")


def unsealed(tx: Transaction, limit: int) -> dict[str, list[Any]]:
    """Returns what a checkpoint signs of each unsealed run: its last event's number and hash, flags, and digests."""
    salt = f"SELECT substr(data, length(data) - {_SALT_CHARACTERS - 1}) FROM events WHERE run = r.id AND seq = 1"
    query = f"SELECT ({salt}), {_SELECTED} FROM runs r WHERE r.sealed = 0 ORDER BY r.id LIMIT ?"
    heads = {}
    for tail, *values in tx.execute(query, (limit,)).fetchall():
        row = dict(zip(COLUMNS, values, strict=True))
        flags = "".join(str(row[flag]) for flag in REMOVED)
        heads[row["id"]] = [row["seq"], row["head"].hex(), flags, *(each.digest(row, tail) for each in SIGNED)]
    return heads


def read(tx: Transaction, run_id: str) -> Row | None:
    rows = tx.execute(f"SELECT {_SELECTED} FROM runs r WHERE r.id = ?", (run_id,)).fetchall()
    return dict(zip(COLUMNS, rows[0], strict=True)) if rows else None


def differences(tx: Transaction, row: Row, run: LoggedRun, signed: Collection[Sequence[str]]) -> list[str]:
    """Returns the columns that differ from the run's events, or from what any checkpoint has signed."""
    logged = FROM_EVENTS if run.erased else FROM_EVENTS | FROM_CONTENT
    found = [f"runs.{column}" for column, value_of in logged.items() if row[column] != value_of(run)]
    return found or [
        *_differences_from_checkpoints(row, run, signed),
        *_differences_in_calls(tx, run),
        *_differences_in_conversation(tx, row, run),
    ]


def removed_names(row: Row) -> set[tuple[str, str]]:
    """Returns the removals that a run's flags claim. The worklog must record each."""
    return {removal(what, row[column]) for flag, (what, column) in REMOVED.items() if row[flag] and row[column]}


def removal(what: str, name: str) -> tuple[str, str]:
    """Normalizes a removal, since removing a user detaches the runs under every spelling of the name."""
    return what, unicodedata.normalize("NFKC", name).strip().casefold()


def _differences_from_checkpoints(row: Row, run: LoggedRun, signed: Collection[Sequence[str]]) -> Iterator[str]:
    for index, flag in enumerate(REMOVED):
        if row[flag] not in (0, 1) or (not row[flag] and any(each[0][index] != "0" for each in signed)):
            yield f"runs.{flag}"
    salt = run.first.data and run.first.data[-_SALT_CHARACTERS:]
    for index, group in enumerate(SIGNED, 1):
        is_cleared = any(row[flag] for flag in group.cleared_by)
        expected = {""} if is_cleared else {each[index] for each in signed if len(each) > index}
        if expected - {group.digest(row, salt)}:
            yield " or ".join(f"runs.{column}" for column in group.columns)


def _differences_in_calls(tx: Transaction, run: LoggedRun) -> Iterator[str]:
    prefix = call_id_prefix(run.first.run)
    query = "SELECT id, run, tool, status, expires FROM calls WHERE id > ? AND id < ?"
    listed = tx.execute(query, (prefix, prefix + "~")).fetchall()
    logged = {
        (last.call, last.run, last.tool, last.status, last.details.get("expires") if last.type == "asked" else None)
        for last in run.calls
    }
    if set(listed) != logged:
        yield "calls"


def _differences_in_conversation(tx: Transaction, row: Row, run: LoggedRun) -> Iterator[str]:
    """Checks that an agent's conversation belongs to the run's caller, and shows no run of a removed user or agent."""
    if row["thread"] is None:
        if run.start.get("conversation") is not None:
            yield "runs.thread"
        return
    query = f"SELECT {', '.join(_CONVERSATION)} FROM conversations WHERE id = ?"
    if not (rows := tx.execute(query, (row["thread"],)).fetchall()):
        yield "conversations"
        return
    stored, key = dict(zip(_CONVERSATION, rows[0], strict=True)), run.start.get("conversation")
    logged = {"key": key}
    if key is not None:
        name = run.caller.get
        caller = Caller(owner=name("owner"), agent=name("agent"), user=name("user"), token=name("token"))
        logged |= {"owner": caller.owner, "agent": caller.agent, "user_id": caller.user}
        if row["thread"] != Conversation.of_agent(caller, key).id:
            yield "runs.thread"
        if any(row[flag] for flag in REMOVED) and stored["first_turn"] <= row["turn"]:
            yield "conversations.first_turn"
    yield from (f"conversations.{column}" for column, value in logged.items() if stored[column] != value)
    if stored["turns"] < row["turn"]:
        yield "conversations.turns"
