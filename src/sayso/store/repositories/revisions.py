"""The revisions that tell a process which part of the configuration it must read again."""

from dataclasses import dataclass

from sayso.core.values import new_id, now
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import meta


@dataclass(frozen=True)
class Revisions:
    overall: str
    """Differs after any change that the worklog records. It is the only revision that every step reads."""
    policy: str
    """Differs after a change to rules, pins, switches or stored agents."""
    credentials: int
    """Grows with each change to a secret or a setting. Each of those keeps the number that it was written at."""


def read_overall(tx: Transaction) -> str:
    return meta.read(tx, "revision")


def read(tx: Transaction) -> Revisions:
    """Returns the revisions. Read them before the values, so that a change in between only causes another reading."""
    query = "SELECT name, value FROM meta WHERE name IN ('revision', 'policy revision', 'credentials revision')"
    found = dict(tx.execute(query).fetchall())
    return Revisions(found.get("revision", ""), found.get("policy revision", ""), int(found["credentials revision"]))


def advance_policy(tx: Transaction) -> None:
    meta.write(tx, "policy revision", new_id("revision"))


def advance_credentials(tx: Transaction) -> int:
    """Returns the next number. It keeps up with the clock, so that a store restored from a backup reuses none."""
    revision = max(int(meta.read(tx, "credentials revision")) + 1, now())
    meta.write(tx, "credentials revision", str(revision))
    return revision
