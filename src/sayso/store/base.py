"""The part of `Store` that erasure, verification and maintenance build on: transactions, the key, and checkpoints."""

import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial

from sayso.core.events import Changed
from sayso.core.secrets import Secrets
from sayso.core.values import new_id
from sayso.store import locks, opening
from sayso.store.audit import checkpoints
from sayso.store.backends.database import Database
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.keys import Key, find_key
from sayso.store.notifier import Notifier
from sayso.store.repositories import change_log, hash_key, meta

BATCH_PAUSE = 0.025
"""Seconds between the transactions of a long job. It is longer than a waiting writer's pause between its attempts to
take SQLite's lock, so calls and renewals of leases, in any process, wait for one batch at most."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.touched: set[str] = set()
        """The runs that this thread's transaction has added events to."""


class BaseStore:
    """A database and its key. `tick` is called each second while it returns True or the store is being written.

    `read`, `aread`, `write` and `awrite` take a function of a `Transaction`, such as those in `repositories`.
    """

    def __init__(self, driver: Driver, tick: Callable[[], bool], retention: float | None) -> None:
        self.db = Database(driver, partial(opening.prepare, driver, self.key), tick, self._committed)
        self.read, self.aread, self.snapshot = self.db.read, self.db.aread, self.db.snapshot
        self.write, self.awrite = self.db.write, self.db.awrite
        self.location, self.witness = driver.location, self.db.witness
        self.is_embedded = driver.embedded
        """True for SQLite, which is read without a round trip over a network."""
        self.retention = retention
        self.secrets = Secrets()
        self.notifier = Notifier(driver)
        self.unsealed_since: float | None = None
        """When, by `time.monotonic`, this process first wrote something that no checkpoint covers yet."""
        self._key: Key | None = None
        self._thread = _ThreadState()

    def key(self, tx: Transaction) -> Key:
        """Returns the store's present key. Raises StoreError if the key is lost, or another key was given."""
        fingerprint = meta.read(tx, "key")
        if self._key is None or self._key.fingerprint != fingerprint:
            self.use_key(key := find_key(meta.read(tx, "id"), fingerprint, self.location))
            return key
        return self._key

    def use_key(self, key: Key) -> None:
        """Keeps the key at hand, and masks it like any secret."""
        self._key = key
        self.secrets.learn(key.text)

    def hash_key(self, tx: Transaction) -> bytes:
        """Returns the key that hashes writes and requests. A rotation does not change it."""
        return hash_key.read(tx, self.key(tx))

    def log(self, tx: Transaction, changes: Sequence[Changed]) -> None:
        """Puts changes in the worklog, and gives the configuration a new revision."""
        self.witness.note_events(change_log.append(tx, [self.secrets.clean(change) for change in changes]))
        meta.write(tx, "revision", new_id("revision"))
        self.touch(tx)

    def touch(self, tx: Transaction, *run_ids: str | None) -> None:
        """Notes that the transaction adds events, so that they are sealed and these runs' watchers are woken.

        Raises StoreError if the key is missing, since the events could never be sealed.
        """
        if self._key is None:
            self.key(tx)
        self.note_unsealed()
        if runs := [run for run in run_ids if run]:
            self._thread.touched.update(runs)
            self.db.driver.announce(tx, runs)

    def note_unsealed(self) -> None:
        """Makes maintenance due."""
        self.unsealed_since = self.unsealed_since or time.monotonic()

    def _committed(self) -> None:
        touched, self._thread.touched = self._thread.touched, set()
        for run in touched:
            self.note_unsealed()  # again, as a checkpoint may have been made while the transaction was open
            self.notifier.publish_change(run)

    def seal(self) -> None:
        """Signs checkpoints over all events that none covers yet."""
        self.unsealed_since = None
        self.in_batches(self._checkpoint, [locks.CHECKPOINTS])

    def _checkpoint(self, tx: Transaction) -> bool:
        more = checkpoints.checkpoint(tx, self.key(tx))
        self.witness.note_checkpoint()
        return more

    def in_batches(self, batch: Callable[[Transaction], bool], held: Collection[locks.Lock] | None = None) -> None:
        """Does a long job on this thread, one transaction at a time, for as long as `batch` returns True.

        Each transaction holds the locks `held`. Without them it runs alone, and is never done twice.
        """
        while self.db.write_here(batch, held):
            time.sleep(BATCH_PAUSE)

    def loss(self) -> str | None:
        """Describes what the store has lost, as by a restore, if nobody has acknowledged that yet."""
        return self.db.read(self.witness.loss)
