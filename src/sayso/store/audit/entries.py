"""An event as it is stored: salted, hashed, and chained to the one before it in its run."""

import os
from collections.abc import Iterable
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
_LAST_MS = 253_402_214_400_000
"""The start of the last day that a `datetime` can hold."""


def is_time(at: object) -> bool:
    """Whether a stored value is a time. SQLite lets any column hold any type."""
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
        """Whether the data is no longer what was stored."""
        return self.data is not None and (not isinstance(self.data, str) or digest_of(self.data) != self.digest)

    @property
    def details(self) -> JsonObject:
        """The event's own fields, which are gone once it is erased."""
        values: JsonObject = loads(self.data or "{}")
        values.pop("salt", None)
        return values

    @property
    def event(self) -> Event:
        kept = {"at": self.at, "call": self.call, "tool": self.tool, "status": self.status or None}
        with suppress(ValueError, KeyError, TypeError):
            if is_time(self.at) and not self.damaged:
                return Event.decode(self.type, self.details | kept)
        raise DamagedRun(f"Event {self.seq} of {self.run} is damaged. Run `sayso log verify`.")

    def to_json(self) -> JsonObject:
        """The entry for people and programs to read."""
        texts = {"type": self.type, "call": self.call, "tool": self.tool, "status": self.status}
        kept = {name: text if text and isinstance(text, str) else None for name, text in texts.items()}
        data = None
        with suppress(ValueError):
            data = None if self.data is None or self.damaged else self.details
        return {
            "run": self.run,
            "seq": self.seq if type(self.seq) is int else None,
            "at": moment(self.at).isoformat() if is_time(self.at) else None,
            **kept,
            **({"damaged": True} if data is None and self.data is not None else {}),
            "data": data,
        }


def new_salt() -> str:
    """What keeps a guess at erased content from being tested against its digest. Events of one run may share it."""
    return os.urandom(12).hex()


def encode(event: Event, salt: str) -> str:
    """The event's `data`."""
    details = event.details()
    details["salt"] = salt
    return encoded(details).decode()


def digest_of(data: str) -> bytes:
    return sha256(data.encode()).digest()


def link(previous: bytes, kept: tuple[object, ...], digest: bytes) -> bytes:
    """An entry's hash: over the one before it, its first seven columns as a JSON array, and its data's digest."""
    return sha256(previous + orjson.dumps(kept) + digest).digest()


def fold(entries: Iterable[Entry]) -> RunState:
    """The state that one run's entries add up to. Raises DamagedRun if they do not."""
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
