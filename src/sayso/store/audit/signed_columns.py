"""Checking the columns that listings, conversations and access go by.

A change to one could hide a run, or hand it to someone else, as well as a change to its events. Each column of `runs`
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
class Logged:
    """What a run's events say. `start` is the first one's data, which is empty once the run is erased."""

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


FROM_EVENTS: dict[str, Callable[[Logged], object]] = {
    "id": lambda run: run.first.run,
    "at": lambda run: run.first.at,
    "status": lambda run: run.status,
    "seq": lambda run: run.last.seq,
    "head": lambda run: run.last.hash,
    "erased": lambda run: int(run.erased),
    "user_id": lambda run: run.caller.get("user"),
}
FROM_CONTENT: dict[str, Callable[[Logged], object]] = {
    "kind": lambda run: "agent" if run.start.get("model") else "call" if run.caller.get("tiers") else "change",
    "owner": lambda run: run.caller.get("owner"),
    "agent": lambda run: run.caller.get("agent"),
    "root": lambda run: run.start.get("root"),
    "background": lambda run: int(run.start.get("background", False)),
}
"""The events say these only until they are erased, so they are signed too."""
REMOVED = {"user_removed": ("user", "user_id"), "agent_removed": ("agent", "agent")}
"""Flags that are set when a name is removed, and never cleared: what the change is called, and the name's column."""
UNCHECKED = ("sealed", "counted", "holder", "lease", "due", "queue")
"""They say what is left to do, and who is doing it."""


@dataclass(frozen=True)
class Signed:
    """Columns that never change, but to NULL once one of the flags in `cleared_by` is set."""

    columns: tuple[str, ...]
    cleared_by: tuple[str, ...] = ()

    def digest(self, row: Row, salt: str | None) -> str:
        """What is erased is hashed with the first event's salt, so that no guess at it can be tested afterwards."""
        values = [row[column] for column in self.columns]
        if all(value is None for value in values):
            return ""
        return sha256(ascii([salt if "erased" in self.cleared_by else None, *values]).encode()).hexdigest()[:24]


SIGNED = (
    Signed(("kind", "owner", "agent", "root", "background", "turn")),
    Signed(("thread", "request"), cleared_by=("erased",)),
    Signed(("key",), cleared_by=tuple(REMOVED)),
)
"""Checkpoints hold a digest for each, in this order. Never change one that was released: add another."""

CHECKED = {*FROM_EVENTS, *FROM_CONTENT, *REMOVED, *(column for each in SIGNED for column in each.columns)}
COLUMNS = (*sorted(CHECKED), "sealed")
_SELECTED = ", ".join(f"r.{column}" for column in COLUMNS)
_SALT_CHARACTERS = 30
"""An event's data ends in its salt."""
_CONVERSATION = ("owner", "agent", "user_id", "token", "key", "turns", "first_turn")


def unsealed(tx: Transaction, limit: int) -> dict[str, list[Any]]:
    """What a checkpoint says of each unsealed run: its last event's number and hash, its flags, and its digests."""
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


def differences(tx: Transaction, row: Row, run: Logged, signed: Collection[Sequence[str]]) -> list[str]:
    """The columns that differ from the run's events, or from the flags and digests that any checkpoint has signed."""
    said = FROM_EVENTS if run.erased else FROM_EVENTS | FROM_CONTENT
    found = [f"runs.{column}" for column, value_of in said.items() if row[column] != value_of(run)]
    return found or [*_unlike_signed(row, run, signed), *_of_calls(tx, run), *_of_conversation(tx, row, run)]


def removed_names(row: Row) -> set[tuple[str, str]]:
    """The removals that a run's flags claim, which must be on record."""
    return {removal(what, row[column]) for flag, (what, column) in REMOVED.items() if row[flag] and row[column]}


def removal(what: str, name: str) -> tuple[str, str]:
    """A user's runs are cut off under every spelling of the name."""
    return what, unicodedata.normalize("NFKC", name).strip().casefold()


def _unlike_signed(row: Row, run: Logged, signed: Collection[Sequence[str]]) -> Iterator[str]:
    for place, flag in enumerate(REMOVED):
        if row[flag] not in (0, 1) or (not row[flag] and any(each[0][place] != "0" for each in signed)):
            yield f"runs.{flag}"
    salt = run.first.data and run.first.data[-_SALT_CHARACTERS:]
    for place, group in enumerate(SIGNED, 1):
        authorized = any(row[flag] for flag in group.cleared_by)
        expected = {""} if authorized else {each[place] for each in signed if len(each) > place}
        if expected - {group.digest(row, salt)}:
            yield " or ".join(f"runs.{column}" for column in group.columns)


def _of_calls(tx: Transaction, run: Logged) -> Iterator[str]:
    prefix = call_id_prefix(run.first.run)
    query = "SELECT id, run, tool, status, expires FROM calls WHERE id > ? AND id < ?"
    listed = tx.execute(query, (prefix, prefix + "~")).fetchall()
    said = {
        (last.call, last.run, last.tool, last.status, last.details.get("expires") if last.type == "asked" else None)
        for last in run.calls
    }
    if set(listed) != said:
        yield "calls"


def _of_conversation(tx: Transaction, row: Row, run: Logged) -> Iterator[str]:
    """An agent's conversation is its runs' caller's, and shows no run of someone whose name has been removed."""
    if row["thread"] is None:
        if run.start.get("conversation") is not None:
            yield "runs.thread"
        return
    query = f"SELECT {', '.join(_CONVERSATION)} FROM conversations WHERE id = ?"
    if not (rows := tx.execute(query, (row["thread"],)).fetchall()):
        yield "conversations"
        return
    stored, key = dict(zip(_CONVERSATION, rows[0], strict=True)), run.start.get("conversation")
    said = {"key": key}
    if key is not None:
        name = run.caller.get
        caller = Caller(owner=name("owner"), agent=name("agent"), user=name("user"), token=name("token"))
        said |= {"owner": caller.owner, "agent": caller.agent, "user_id": caller.user}
        if row["thread"] != Conversation.of_agent(caller, key).id:
            yield "runs.thread"
        if any(row[flag] for flag in REMOVED) and stored["first_turn"] <= row["turn"]:
            yield "conversations.first_turn"
    yield from (f"conversations.{column}" for column, value in said.items() if stored[column] != value)
    if stored["turns"] < row["turn"]:
        yield "conversations.turns"
