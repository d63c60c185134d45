"""Noticing that a store has lost commits, as by a restore, and starting nothing until an admin has acknowledged it.

Events and checkpoints are never deleted, and commits have one order. So a store has lost nothing that this machine saw
if it still holds the newest event and checkpoint in the machine's `WitnessFile`. That is checked when the store is
opened, and in every writing transaction, as a restore or a failover may happen under a running process.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from sayso.core.errors import StoreError
from sayso.core.values import now
from sayso.store.audit.witness_file import Sighting, WitnessFile, sightings
from sayso.store.backends.driver import Driver, Rows, Transaction
from sayso.store.repositories import meta

RESTORE = "restore"
"""What the change that acknowledges one is called."""
BEHIND = "behind"
"""The name in `meta` under which a store says what it has lost, so that the processes of all machines wait."""
_ACKNOWLEDGED = "acknowledged"
_STATUS = ", ".join(f"(SELECT value FROM meta WHERE name = '{name}')" for name in (BEHIND, _ACKNOWLEDGED))
_EVENT = ", (SELECT hash FROM events WHERE run = ? AND seq = ?)"
_CHECKPOINT = ", (SELECT signature FROM checkpoints WHERE number = ?)"
_HASH_DIGITS = 32
_MOST = 500
"""Of the sightings in many files, the latest this many are checked: a row has room for only so many columns."""

Later = Callable[[], list[Any]]


def _short(value: object) -> str:
    return (value.hex() if isinstance(value, bytes) else str(value))[:_HASH_DIGITS]


@dataclass(slots=True)
class _Check:
    """One query's answer. On PostgreSQL the query travels with the next statement whose rows are needed."""

    sightings: list[Sighting]
    answer: Later
    """One row: the recorded loss, the latest acknowledgement, and the store's hash for each sighting."""

    @property
    def acknowledged(self) -> int:
        return int(self.answer()[0][1] or 0)

    @property
    def is_recorded(self) -> bool:
        return bool(self.answer()[0][0])

    def loss(self) -> str | None:
        """What the store has lost, if anything."""
        recorded, _, *hashes = self.answer()[0]
        if recorded:
            return str(recorded)
        for seen, stored in zip(self.sightings, hashes, strict=True):
            if _short(stored) != seen.hash and seen.acknowledged >= self.acknowledged:
                what = f"event {seen.number} of {seen.run}" if seen.run else f"checkpoint {seen.number}"
                return f"It was restored from a backup, emptied or made anew: it once held {what}, and now does not."
        return None


@dataclass(slots=True)
class _Transaction:
    lines: set[bytes]
    check: _Check
    run: str | None = None
    """A run that has a new event."""
    sealed: bool = False
    newest_event: Later = list
    newest_checkpoint: Later = list


class Witness:
    """One process's side of that check. `Database` tells it of each writing transaction."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._thread = threading.local()
        self._file: WitnessFile
        self._settled: set[bytes] = set()
        """Lines that are older than an event in one of the other lines, and so cannot be lost without it."""

    def open(self, tx: Transaction) -> None:
        """Checks a store that has just been opened, outside any transaction."""
        self._file, self._settled = WitnessFile(self._driver, meta.read(tx, "id")), set()
        if (check := self._check(tx, self._file.all_lines())).loss() and not check.is_recorded:
            self._driver.begin_writing(tx)
            self._record(tx, self._check(tx, self._file.all_lines()))
            tx.execute("COMMIT")

    def loss(self, tx: Transaction) -> str | None:
        """What the store has lost since a restore was last acknowledged, if anything. Call it outside a snapshot."""
        return self._check(tx, self._file.all_lines()).loss()

    def _check(self, tx: Transaction, lines: Iterable[bytes]) -> _Check:
        found, query = sorted(sightings(lines), reverse=True)[:_MOST], f"SELECT {_STATUS}"
        values: list[object] = []
        for seen in found:
            query += _EVENT if seen.run else _CHECKPOINT
            values += (seen.run, seen.number) if seen.run else (seen.number,)
        return _Check(found, self._later(tx.execute(query, values)))

    def _later(self, rows: Rows) -> Later:
        """SQLite's rows are fetched at once: a statement that is left unfinished would outlast its transaction."""
        return rows.fetchall().copy if self._driver.embedded else rows.fetchall

    def _record(self, tx: Transaction, check: _Check) -> None:
        if (loss := check.loss()) and not check.is_recorded:
            meta.write(tx, BEHIND, loss)

    def began(self, tx: Transaction) -> None:
        lines = self._file.lines()
        self._thread.transaction = _Transaction(lines, self._check(tx, lines - self._settled))

    def note_events(self, run_id: str, *, starting: bool = False) -> None:
        """Says that the transaction has added events to a run. If they start a run or a call, it may refuse them."""
        transaction: _Transaction = self._thread.transaction
        if starting and (loss := transaction.check.loss()):
            raise StoreError(
                f"The store {self._driver.location} has lost commits, so a write could be made twice. {loss} "
                "Nothing runs until an admin accepts that with `sayso store acknowledge`, "
                "or `runtime.admin.acknowledge_restore()`"
            )
        transaction.run = run_id

    def note_checkpoint(self) -> None:
        """Says that the transaction may have added a checkpoint."""
        self._thread.transaction.sealed = True

    def committing(self, tx: Transaction) -> None:
        transaction: _Transaction = self._thread.transaction
        self._record(tx, transaction.check)  # before the lines that show the loss are written over
        if transaction.run:
            query = "SELECT id, seq, head FROM runs WHERE id = ?"
            transaction.newest_event = self._later(tx.execute(query, (transaction.run,)))
        if transaction.sealed:
            query = "SELECT '', number, signature FROM checkpoints ORDER BY number DESC LIMIT 1"
            transaction.newest_checkpoint = self._later(tx.execute(query))

    def committed(self) -> None:
        """Runs before the commit's caller goes on, so a tool starts only once its start is in the file too."""
        transaction: _Transaction = self._thread.transaction
        events = transaction.newest_event()
        for run, number, hashed in events + transaction.newest_checkpoint():
            self._file.write(Sighting(transaction.check.acknowledged, run, number, _short(hashed)))
        if events:
            self._settled = transaction.lines
        if transaction.sealed:
            self._file.sync()

    def acknowledge(self, tx: Transaction) -> None:
        """Excuses, in a transaction, all that any machine has seen until now."""
        seen = [each.acknowledged for each in sightings(self._file.all_lines())]
        latest = max([int(meta.read(tx, _ACKNOWLEDGED) or 0), *seen])
        meta.write(tx, _ACKNOWLEDGED, str(max(now(), latest + 1)))
        tx.execute("DELETE FROM meta WHERE name = ?", (BEHIND,))
        self._thread.transaction.check = self._check(tx, ())

    def forget_predecessors(self) -> None:
        """Deletes the files of the stores that were here before, once their loss is acknowledged."""
        self._file.forget_predecessors()
