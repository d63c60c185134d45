"""Named JSON values beside the worklog: rules, settings, secrets, pins, users, cached results."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso.core.errors import ConfigError
from sayso.core.events import Changed, Event, RunStarted, RunStatusChanged
from sayso.core.json import Json, dumps, loads
from sayso.core.status import RunStatus
from sayso.core.values import Caller, new_id, now
from sayso.store.audit.entries import encode, new_salt
from sayso.store.backends.driver import Transaction
from sayso.store.keys import Key
from sayso.store.repositories import worklog

ENCRYPTED = ("setting", "secret", "agent")
LONGEST_NAME = 2000
"""PostgreSQL cannot index much more."""


@dataclass(frozen=True)
class Change:
    """A record's new value; None removes it. `shown` is what the worklog says of the value."""

    kind: str
    name: str
    value: Json = None
    shown: Json = None


def read(tx: Transaction, key: Key | None, kind: str, name: str | None = None) -> dict[str, Json]:
    """The live records of a kind by name, or just the one. An encrypted kind needs the key."""
    query = "SELECT name, value FROM records WHERE kind = ? AND (expires IS NULL OR expires > ?)"
    if name is None:
        rows = tx.execute(f"{query} ORDER BY name", (kind, now())).fetchall()
    else:
        rows = tx.execute(f"{query} AND name = ?", (kind, now(), name)).fetchall()
    return {name: loads(key.decrypt(value, f"{kind} {name}") if key else value) for name, value in rows}


def write(tx: Transaction, key: Key | None, kind: str, name: str, value: Json, expires: int | None = None) -> None:
    if len(name.encode()) > LONGEST_NAME:
        raise ConfigError(f"The name of a stored {kind} may have {LONGEST_NAME:,} bytes at most.")
    tx.execute("DELETE FROM records WHERE kind = ? AND name = ?", (kind, name))
    if value is not None:
        text = key.encrypt(dumps(value), f"{kind} {name}") if key else dumps(value)
        tx.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (kind, name, text, expires))


def encrypt_again(tx: Transaction, old: Key, new: Key) -> None:
    for kind in ENCRYPTED:
        for name, value in tx.execute("SELECT name, value FROM records WHERE kind = ?", (kind,)).fetchall():
            text = new.encrypt(old.decrypt(value, f"{kind} {name}"), f"{kind} {name}")
            tx.execute("UPDATE records SET value = ? WHERE kind = ? AND name = ?", (text, kind, name))


def log(tx: Transaction, changes: Sequence[Changed]) -> str:
    """Puts changes in the worklog, as a run of their own. Returns its id."""
    run, start = new_id("run"), RunStarted(caller=Caller(tiers=()))
    events: list[Event] = [start, *changes, RunStatusChanged(status=RunStatus.COMPLETED)]
    worklog.create(tx, run, start, "change")
    worklog.append(tx, run, worklog.Head(), [(event, encode(event, new_salt())) for event in events])
    return run
