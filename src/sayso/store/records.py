"""Named JSON values beside the worklog: rules, settings, secrets, pins, users, cached results."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso.core.errors import ConfigError
from sayso.core.events import Changed, Event, RunMoved, RunStarted
from sayso.core.json import Json, dumps, loads
from sayso.core.status import RunStatus
from sayso.core.values import Caller, new_id, now
from sayso.store import worklog
from sayso.store.driver import Sql
from sayso.store.entries import encode, new_salt
from sayso.store.keys import Key

ENCRYPTED = ("hash key", "setting", "secret", "cache", "agent", "answer")
LONGEST_NAME = 2000
"""PostgreSQL cannot index much more."""


@dataclass(frozen=True)
class Change:
    """A record's new value; None removes it. `shown` is what the worklog says of the value."""

    kind: str
    name: str
    value: Json = None
    shown: Json = None


def read(sql: Sql, key: Key | None, kind: str, name: str | None = None) -> dict[str, Json]:
    """The live records of a kind by name, or just the one. An encrypted kind needs the key."""
    query = "SELECT name, value FROM records WHERE kind = ? AND (expires IS NULL OR expires > ?)"
    if name is None:
        rows = sql.execute(f"{query} ORDER BY name", (kind, now())).fetchall()
    else:
        rows = sql.execute(f"{query} AND name = ?", (kind, now(), name)).fetchall()
    return {name: loads(key.decrypt(value, f"{kind} {name}") if key else value) for name, value in rows}


def write(sql: Sql, key: Key | None, kind: str, name: str, value: Json, expires: int | None = None) -> None:
    if len(name.encode()) > LONGEST_NAME:
        raise ConfigError(f"The name of a stored {kind} may have {LONGEST_NAME:,} bytes at most.")
    sql.execute("DELETE FROM records WHERE kind = ? AND name = ?", (kind, name))
    if value is not None:
        text = key.encrypt(dumps(value), f"{kind} {name}") if key else dumps(value)
        sql.execute("INSERT INTO records VALUES (?, ?, ?, ?)", (kind, name, text, expires))


def encrypt_again(sql: Sql, old: Key, new: Key) -> None:
    for kind in ENCRYPTED:
        for name, value in sql.execute("SELECT name, value FROM records WHERE kind = ?", (kind,)).fetchall():
            text = new.encrypt(old.decrypt(value, f"{kind} {name}"), f"{kind} {name}")
            sql.execute("UPDATE records SET value = ? WHERE kind = ? AND name = ?", (text, kind, name))


def log(sql: Sql, changes: Sequence[Changed]) -> str:
    """Puts changes in the worklog, as a run of their own. Returns its id."""
    run, start = new_id("run"), RunStarted(caller=Caller(tiers=()))
    events: list[Event] = [start, *changes, RunMoved(status=RunStatus.COMPLETED)]
    worklog.create(sql, run, start, "change")
    worklog.append(sql, run, worklog.Head(), [(event, encode(event, new_salt())) for event in events])
    return run
