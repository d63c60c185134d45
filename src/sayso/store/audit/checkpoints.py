"""Signed checkpoints. Each names the head of every run that has grown, and the hash of the checkpoint before it."""

from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from sayso.core.json import dumps, loads
from sayso.core.values import now
from sayso.store import locks
from sayso.store.audit import signed_columns
from sayso.store.backends.driver import Transaction
from sayso.store.keys import Key
from sayso.store.repositories import meta, usage_stats

RUNS_AT_ONCE = 2000


@dataclass(frozen=True)
class Checkpoint:
    """What is signed."""

    store: str
    number: int
    at: int
    previous: str
    heads: dict[str, list[Any]]
    """For each run, its last event's number and hash. From format 2 on, what `signed_columns.unsealed` adds follows."""
    retired: str | None = None
    """The public key that signed the checkpoints before this one, if the key was rotated here."""


def hash_of(body: str) -> str:
    return sha256(body.encode()).hexdigest()


def checkpoint(tx: Transaction, key: Key, retired: str | None = None) -> bool:
    """Seals the runs that have unsealed events. Returns whether some are left for another checkpoint."""
    tx.lock(locks.CHECKPOINTS)
    if not (heads := signed_columns.unsealed(tx, RUNS_AT_ONCE)):
        return False
    last = tx.execute("SELECT number, body FROM checkpoints ORDER BY number DESC LIMIT 1").fetchall()
    number, previous = (last[0][0] + 1, hash_of(last[0][1])) if last else (1, "")
    body = dumps(Checkpoint(meta.read(tx, "id"), number, now(), previous, heads, retired))
    tx.execute("INSERT INTO checkpoints VALUES (?, ?, ?)", (number, body, key.sign(body)))
    # Runs may grow meanwhile. Only the signed events are counted, and a run that has grown stays unsealed.
    signed = {run: head[0] for run, head in heads.items()}
    usage_stats.count(tx, signed)
    tx.executemany(
        "UPDATE runs SET counted = ?, sealed = CASE WHEN seq = ? THEN 1 ELSE 0 END WHERE id = ?",
        [(seq, seq, run) for run, seq in signed.items()],
    )
    return len(heads) == RUNS_AT_ONCE


def parse(body: str) -> Checkpoint:
    """Raises ValueError or TypeError for a body that is no checkpoint."""
    return Checkpoint(**loads(body))
