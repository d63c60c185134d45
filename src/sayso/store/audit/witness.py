"""Noticing that a store has lost commits, as by a restore, and starting nothing until an admin has acknowledged it.

Events and checkpoints are never deleted, and a restore keeps the commits up to some point. So a store has lost nothing
that this machine saw if it still holds the newest events and checkpoint in the machine's `WitnessFile`. That is checked
when the store is opened, and in every writing transaction, as a restore may happen under a running process.

Of two commits that were in flight together, either may be the newer. A commit therefore vouches only for the lines that
were in the file before it began. It writes over no other line, and spares no other line from being checked.
"""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sayso.core.errors import StoreError
from sayso.core.values import now
from sayso.store.audit.witness_file import Sighting, WitnessFile, sightings
from sayso.store.backends.driver import Driver, Rows, Transaction
from sayso.store.repositories import meta

RESTORE = "restore"
"""The `what` of the change that acknowledges a restore."""
BEHIND = "behind"
"""The name in `meta` under which a store says what it has lost, so that the processes of all machines wait."""
_ACKNOWLEDGED = "acknowledged"
_CHECK = f"""SELECT column1, column2, (SELECT hash FROM events WHERE run = column1 AND seq = column2),
    CASE WHEN column1 = '' THEN (SELECT signature FROM checkpoints WHERE number = column2) END,
    (SELECT value FROM meta WHERE name = '{BEHIND}'), (SELECT value FROM meta WHERE name = '{_ACKNOWLEDGED}')
    FROM (VALUES {{}}) AS seen"""
_HASH_DIGITS = 32
_MOST_SIGHTINGS = 2000
"""Of the sightings in many files, only the latest this many are checked: a query takes only so many parameters."""

_LazyRows = Callable[[], list[Any]]
"""Returns a query's rows. On PostgreSQL, not asking for them until after the commit spares a round trip."""


@lru_cache
def _check_query(count: int) -> str:
    return _CHECK.format(", ".join(["(?, ?)"] * count))


def _short(value: object) -> str:
    return (value.hex() if isinstance(value, bytes) else str(value))[:_HASH_DIGITS]


@dataclass(slots=True)
class _LossCheck:
    """One query's answer. On PostgreSQL the query travels with the next statement whose rows are needed."""

    sightings: list[Sighting]
    answer: _LazyRows
    """The rows of _CHECK, of which there is at least one. Each ends in the recorded loss and the acknowledgement."""

    @property
    def acknowledged(self) -> int:
        return int(self.answer()[0][-1] or 0)

    @property
    def is_recorded(self) -> bool:
        return bool(self.answer()[0][-2])

    def loss(self) -> str | None:
        """Returns what the store has lost, if anything."""
        rows = self.answer()
        if recorded := rows[0][-2]:
            return str(recorded)
        if not self.sightings:
            return None
        stored = {(run, number): event or checkpoint for run, number, event, checkpoint, _, _ in rows}
        for seen in self.sightings:
            if _short(stored[seen.run, seen.number]) != seen.hash and seen.acknowledged >= self.acknowledged:
                what = f"event {seen.number} of {seen.run}" if seen.run else f"checkpoint {seen.number}"
                return f"It was restored from a backup, emptied or made anew: it once held {what}, and now does not."
        return None


@dataclass(slots=True)
class _WatchedTransaction:
    """What the witness keeps about the transaction that is open on a thread."""

    lines: set[bytes]
    """The file's lines from before the transaction began, which are all older than its commit."""
    check: _LossCheck
    data_version: object
    run: str | None = None
    """A run that has a new event, whose number and hash are still to be read."""
    may_have_checkpoint: bool = False
    newest_event: _LazyRows = list
    newest_checkpoint: _LazyRows = list


class Witness:
    """Makes the check for one process. `Transactions` tells it of each writing transaction."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._thread = threading.local()
        self._file: WitnessFile
        self._vouched_for: set[bytes] = set()
        """Lines that are older than an event in one of the other lines, and so cannot be lost without it."""
        self._latest: _WatchedTransaction | None = None
        """What this process's latest commit left: its lines, and the store with nothing lost."""

    def open(self, tx: Transaction) -> None:
        """Checks a store that has just been opened, outside any transaction."""
        self._file, self._vouched_for = WitnessFile(self._driver, meta.read(tx, "id")), set()
        self._record_loss(tx, self._check(tx, self._file.all_lines()))

    def loss(self, tx: Transaction) -> str | None:
        """Returns what the store has lost since a restore was last acknowledged, if anything. Not for a snapshot."""
        return self._check(tx, self._file.all_lines()).loss()

    def _check(self, tx: Transaction, lines: Iterable[bytes]) -> _LossCheck:
        found = sorted(sightings(lines), reverse=True)[:_MOST_SIGHTINGS]
        values = [value for seen in found for value in (seen.run, seen.number)] or ["", 0]
        return _LossCheck(found, self._lazy(tx.execute(_check_query(len(values) // 2), values)))

    def _lazy(self, rows: Rows) -> _LazyRows:
        """Puts off fetching rows, except on SQLite, where an unfinished statement would outlast its transaction."""
        if not self._driver.embedded:
            return rows.fetchall
        fetched = rows.fetchall()
        return lambda: fetched

    def _record_loss(self, tx: Transaction, check: _LossCheck) -> None:
        """Stores a loss that a check has found, unless it was acknowledged since. Call it outside a transaction."""
        if check.loss() and not check.is_recorded:
            self._driver.begin_writing(tx)
            if loss := self._check(tx, self._file.all_lines()).loss():
                meta.write(tx, BEHIND, loss)
            tx.execute("COMMIT")

    def began(self, tx: Transaction) -> None:
        """Asks, as a transaction's first statement, whether the store still holds what the file names."""
        latest, version = self._latest, self._driver.data_version(tx)
        if latest and latest.data_version == version:  # only this connection has written since, so nothing is lost
            lines, check = latest.lines, latest.check
        else:
            lines = self._file.lines()
            check = self._check(tx, lines - self._vouched_for)
        self._thread.transaction = _WatchedTransaction(lines, check, version)

    def note_events(self, run_id: str, head: tuple[int, bytes] | None = None, *, starting: bool = False) -> None:
        """Notes that the transaction has added events to a run. After a loss, refuses events that are `starting`.

        Giving the `head`, which is the last event's number and hash, spares a query.
        """
        transaction: _WatchedTransaction = self._thread.transaction
        if starting and (loss := transaction.check.loss()):
            raise StoreError(
                f"The store {self._driver.location} has lost commits, so a write could be made twice. {loss} "
                "Nothing runs until an admin accepts that with `sayso store acknowledge`, "
                "or `runtime.admin.acknowledge_restore()`"
            )
        transaction.run = None if head else run_id
        if head:
            transaction.newest_event = lambda: [(run_id, *head)]

    def note_checkpoint(self) -> None:
        """Notes that the transaction may have added a checkpoint."""
        self._thread.transaction.may_have_checkpoint = True

    def committing(self, tx: Transaction) -> None:
        """Asks, just before COMMIT, for the newest event and checkpoint that `committed` writes into the file."""
        transaction: _WatchedTransaction = self._thread.transaction
        if transaction.run:
            query = "SELECT id, seq, head FROM runs WHERE id = ?"
            transaction.newest_event = self._lazy(tx.execute(query, (transaction.run,)))
        if transaction.may_have_checkpoint:
            query = "SELECT '', number, signature FROM checkpoints ORDER BY number DESC LIMIT 1"
            transaction.newest_checkpoint = self._lazy(tx.execute(query))

    def committed(self, tx: Transaction) -> None:
        """Writes the commit into the file before its caller goes on, so a tool starts only once its start is there."""
        transaction: _WatchedTransaction = self._thread.transaction
        self._record_loss(tx, check := transaction.check)  # before the lines that show the loss are written over
        events = transaction.newest_event()
        written = {
            self._file.write(Sighting(check.acknowledged, run, number, _short(hashed)), transaction.lines)
            for run, number, hashed in events + transaction.newest_checkpoint()
        }
        if transaction.data_version and not check.loss():
            passed = _LossCheck([], check.answer)
            self._latest = _WatchedTransaction(written or transaction.lines, passed, transaction.data_version)
        if events:
            self._vouched_for = transaction.lines
        if transaction.may_have_checkpoint:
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
