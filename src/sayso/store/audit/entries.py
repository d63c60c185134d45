"""An event as it is stored: salted, hashed, and chained to the one before it in its run."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import orjson

from sayso.core.errors import DamagedRun, StoreError
from sayso.core.events import Event, RunStarted
from sayso.core.json import JsonObject, encoded, loads
from sayso.core.state import RunState
from sayso.core.values import moment

COLUMNS = "run, seq, at, type, call, tool, status, data, digest, hash"
MISSING, CHANGED = "is missing", "was changed"
_LAST_MS = 253_402_214_400_000
"""The start of the last day that a `datetime` can hold."""


def is_time(at: object) -> bool:
    """True if a stored value is a time. SQLite lets any column hold any type."""
    return type(at) is int and 0 <= at <= _LAST_MS


class Entry(NamedTuple):
    """A row of `events`. Erasing empties `data` and keeps `digest`, so the chain still holds."""

    run: str
    seq: int
    at: int
    type: str
    call: str
    tool: str
    status: str
    data: str | None
    digest: bytes
    hash: bytes

    @property
    def damaged(self) -> bool:
        """True if the data no longer matches its digest."""
        return self.data is not None and (not isinstance(self.data, str) or digest_of(self.data) != self.digest)

    @property
    def details(self) -> JsonObject:
        """The event's own fields, which are gone once it is erased."""
        values: JsonObject = loads(self.data or "{}")
        values.pop("salt", None)
        return values

    @property
    def event(self) -> Event:
        """The decoded event. Raises DamagedRun."""
        columns = {"at": self.at, "call": self.call, "tool": self.tool, "status": self.status or None}
        with suppress(ValueError, KeyError, TypeError):
            if is_time(self.at) and not self.damaged:
                return Event.decode(self.type, self.details | columns)
        raise DamagedRun(f"Event {self.seq} of {self.run} is damaged. Run `sayso log verify`.")

    def to_json(self) -> JsonObject:
        """Returns the entry as the API and exports show it."""
        texts = {"type": self.type, "call": self.call, "tool": self.tool, "status": self.status}
        columns = {name: text if text and isinstance(text, str) else None for name, text in texts.items()}
        data = None
        with suppress(ValueError):
            data = None if self.data is None or self.damaged else self.details
        return {
            "run": self.run,
            "seq": self.seq if type(self.seq) is int else None,
            "at": moment(self.at).isoformat() if is_time(self.at) else None,
            **columns,
            **({"damaged": True} if data is None and self.data is not None else {}),
            "data": data,
        }


def new_salt() -> str:
    """Returns a salt, which keeps guesses at erased content from being tested. A run's events may share one."""
    return os.urandom(12).hex()


def encode(event: Event, salt: str) -> str:
    """Returns the event's `data` column."""
    details = event.details()
    details["salt"] = salt
    return encoded(details).decode()


def digest_of(data: str) -> bytes:
    return sha256(data.encode()).digest()


def link(previous: bytes, columns: tuple[object, ...], digest: bytes) -> bytes:
    """Returns an entry's hash, over the previous entry's hash, its first seven columns in JSON, and its digest."""
    return sha256(previous + orjson.dumps(columns) + digest).digest()


def fold(entries: Iterable[Entry]) -> RunState:
    """Applies one run's entries in order, and returns the run's state. Raises DamagedRun."""
    first, *rest = entries
    start = first.event
    if not isinstance(start, RunStarted) or (rest and rest[-1].seq != len(rest) + 1):
        raise DamagedRun(f"Events of {first.run} are missing. Run `sayso log verify`.")
    state = RunState(first.run, start, erased=first.data is None)
    for entry in rest:
        event = entry.event
        try:
            state.apply(event)
        except (StoreError, KeyError):
            raise DamagedRun(f"Event {entry.seq} of {entry.run} is damaged. Run `sayso log verify`.") from None
    return state


def _follows(entry: Entry, previous: bytes) -> bool:
    try:
        return entry.hash == link(previous, entry[:7], entry.digest)
    except TypeError:
        return False


def chain_faults(entries: Sequence[Entry], length: int, *, erased: bool) -> dict[int, str]:
    """Checks one run's hash chain, and returns MISSING or CHANGED by event number. A gap is named by its first event.

    This is quick enough to do whenever a run is read. `verify` also checks the checkpoints. The data is not compared
    with its digest here: `Entry.damaged` does that.
    """
    faults, expected, previous = {}, 1, b""
    for entry in entries:
        if type(entry.seq) is not int:
            faults[expected] = CHANGED
            continue
        if entry.seq != expected:
            faults[expected] = MISSING
        elif not _follows(entry, previous):
            faults[entry.seq] = CHANGED
        if entry.data is None and not erased:
            faults[entry.seq] = CHANGED
        expected, previous = entry.seq + 1, entry.hash
    if expected <= length:
        faults[expected] = MISSING
    return faults
