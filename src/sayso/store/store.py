"""The store as the rest of Sayso uses it."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from sayso.core.calls import CallState
from sayso.core.conversation import Conversation
from sayso.core.errors import ConfigError, DamagedRun, NotFound, StoreError
from sayso.core.events import CancelRequested, Changed, RunStarted
from sayso.core.json import Json
from sayso.core.results import Call, Run
from sayso.core.secrets import Secrets
from sayso.core.state import RunState
from sayso.core.values import new_id, now, require_text, run_id_of
from sayso.store import key_rotation, leases, migrations, process
from sayso.store.audit import checkpoints, erasure
from sayso.store.audit.entries import Entry
from sayso.store.backends.database import Database
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.journal import Journal
from sayso.store.keys import HOW_TO_MAKE, Key, find_key
from sayso.store.notifier import Notifier
from sayso.store.repositories import (
    cache,
    clock,
    counters,
    damage,
    deliveries,
    hash_key,
    meta,
    records,
    worklog,
    writes,
)
from sayso.store.repositories.damage import StoredRun
from sayso.store.repositories.records import ENCRYPTED, Change

RENEW_EVERY = 3.0
SEAL_EVERY = 10.0

_log = logging.getLogger("sayso")


class Store:
    """A worklog and its records, on SQLite or PostgreSQL. Any thread and any event loop may use it.

    With `retention`, in seconds, the content of runs that ended longer ago is erased.
    """

    def __init__(self, driver: Driver, retention: float | None = None) -> None:
        self.db = Database(driver, self._prepare, self._tick, self._committed)
        self.read, self.aread, self.snapshot = self.db.read, self.db.aread, self.db.snapshot
        self.write, self.awrite = self.db.write, self.db.awrite
        self.location, self.witness = driver.location, self.db.witness
        self.retention = retention
        self.secrets = Secrets()
        self.notifier = Notifier(driver)
        self.owned: dict[str, Journal] = {}
        """The runs that this process is advancing."""
        self.draining = False
        """Set by a process that is shutting down: its background runs finish what is under way, and start no more."""
        self._key: Key | None = None
        self._touched: set[str] = set()
        self._unsealed_since: float | None = None
        self._renewed = 0.0
        process.stores.add(self)

    def _prepare(self, tx: Transaction) -> None:
        driver = self.db.driver
        driver.begin_reading(tx)
        current = migrations.is_current(driver, tx)
        tx.execute("ROLLBACK")
        driver.prepare(tx)
        if current:
            return
        driver.begin_writing(tx)
        migrations.migrate(driver, tx)
        counters.note_time(tx)
        if meta.read(tx, "id"):
            self._seal_upgraded(tx)
        else:
            store_id, key = os.urandom(8).hex(), Key.from_environment()
            if key is None and not driver.embedded:
                raise ConfigError(f"A store on PostgreSQL needs SAYSO_KEY, the same in every process. {HOW_TO_MAKE}")
            if key is None:
                (key := Key()).save(store_id)
            meta.write(tx, "id", store_id)
            meta.write(tx, "key", key.fingerprint)
        tx.execute("COMMIT")

    def _seal_upgraded(self, tx: Transaction) -> None:
        """Seals the runs that a migration left unsealed. Without the key, the next checkpoint covers them."""
        with suppress(StoreError, ConfigError):
            key = self.key(tx)
            while checkpoints.checkpoint(tx, key):
                pass

    def key(self, tx: Transaction) -> Key:
        """The store's present key. Raises StoreError if it is lost or another one is given."""
        fingerprint = meta.read(tx, "key")
        if self._key is None or self._key.fingerprint != fingerprint:
            self._key = find_key(meta.read(tx, "id"), fingerprint, self.location)
            self.secrets.learn(self._key.text)
        return self._key

    def hash_key(self, tx: Transaction) -> bytes:
        """The key that hashes writes and requests. It outlasts a rotation, as the hashes cannot be made again."""
        return hash_key.read(tx, self.key(tx))

    def start(
        self,
        event: RunStarted,
        *,
        run_id: str = "",
        conversation: Conversation | None = None,
        key: str | None = None,
        request: str | None = None,
    ) -> Journal:
        """A new run, owned by the caller. Its first commit stores it, or raises Conflict if the `key` is taken."""
        state, holder = RunState(run_id or new_id("run"), self.secrets.clean(event)), leases.new_holder()
        if event.conversation is not None:
            conversation = Conversation.of_agent(event.caller, event.conversation)
        kind = "agent" if event.model else "call"

        def create(tx: Transaction) -> None:
            worklog.create(tx, state.id, event, kind, holder, conversation=conversation, key=key, request=request)

        return Journal(self, state, 0, holder, create)

    async def claim(self, run_id: str) -> Journal:
        """Takes a run over. Raises Conflict while it has a living owner."""
        holder = leases.new_holder()

        def take(tx: Transaction) -> StoredRun:
            worklog.claim(tx, run_id, holder)
            return StoredRun.read(tx, run_id)

        try:
            found = await self.db.awrite(take)
            return Journal(self, found.fold(), len(found.entries), holder)
        except BaseException as error:
            leases.held.discard(holder)
            if isinstance(error, DamagedRun):  # or else every worker would find it orphaned, again and again
                await self.db.awrite(partial(worklog.release, run=run_id, holder=holder, ended=True))
            raise

    async def open(self, run_id: str) -> Journal:
        """A run as an outsider has it."""
        require_text("A run's id", run_id, longest=None)
        found = await self.db.aread(partial(StoredRun.read, run_id=run_id))
        return Journal(self, found.fold(), len(found.entries), None)

    async def cancel_damaged(self, run_id: str, by: str | None) -> Journal:
        """Ends a run that cannot be opened. Raises Conflict while a process that read it earlier still has it."""

        def cancel(tx: Transaction) -> RunState:
            state = damage.cancel(tx, run_id, by)
            self.touch(tx, run_id)
            self.witness.note_events(run_id)
            return state

        return Journal(self, await self.db.awrite(cancel), 0, None)

    def events(self, run_id: str, after: int = 0) -> list[Entry]:
        """A run's stored events, past the one numbered `after`."""
        return self.db.read(partial(worklog.entries, run=run_id, after=after))

    def state(self, run_id: str) -> RunState:
        """What a run's stored events add up to, for showing. A damaged run comes with `damaged` set."""
        return self.db.read(partial(damage.read_state, run_id=run_id))

    def view(self, state: RunState) -> Run:
        """The run as users see it, with what waits in the runs that it started."""
        children = []
        for child in state.children:
            try:
                children.append(self.run(child))
            except NotFound:  # linked, and then the process died before the run began
                continue
        return state.view(children)

    def run(self, run_id: str) -> Run:
        """A run by its id. Raises NotFound."""
        return self.view(self.state(run_id))

    def call(self, call_id: str) -> Call:
        """A call by its id. Raises NotFound."""
        try:
            state = self.state(run_id_of(call_id))
            return state.calls[call_id].view(state.start.caller)
        except LookupError:
            raise NotFound(f"There is no call {call_id!r}. `sayso calls list` shows the calls.") from None

    async def has_expired(self, call: CallState) -> bool:
        """Whether a waiting call's time is up, by a time that is safe to record its expiry by."""
        expires = call.asked.expires if call.asked and call.expired else None
        return expires is not None and expires <= await self.db.aread(clock.safe_now)

    def read_records(self, tx: Transaction, kind: str, name: str | None = None) -> dict[str, Json]:
        """The live records of a kind by name, or just the one, decrypted."""
        return records.read(tx, self.key(tx) if kind in ENCRYPTED else None, kind, name)

    def write_record(self, tx: Transaction, kind: str, name: str, value: Json) -> None:
        """Sets a record, or with None removes it, without a word in the worklog."""
        records.write(tx, self.key(tx) if kind in ENCRYPTED else None, kind, name, value)

    def write_changes(self, tx: Transaction, changes: Sequence[Change], by: str) -> None:
        """Sets records, logs who did, and has every process read its configuration again."""
        require_text("`by`", by)
        for change in changes:
            self.write_record(tx, change.kind, change.name, change.value)
        self.log(
            tx, [Changed(what=c.kind, name=c.name, by=by, value=c.shown, removed=c.value is None) for c in changes]
        )

    def log(self, tx: Transaction, changes: Sequence[Changed]) -> None:
        """Puts changes in the worklog, and moves the revision on."""
        self.witness.note_events(records.log(tx, [self.secrets.clean(change) for change in changes]))
        meta.write(tx, "revision", new_id("revision"))
        self.touch(tx)

    def change(self, *changes: Change, by: str) -> None:
        """`write_changes`, in a transaction of its own."""
        self.db.write(partial(self.write_changes, changes=changes, by=by))

    def touch(self, tx: Transaction, *run_ids: str | None) -> None:
        """Notes, in a transaction, that the worklog has grown. Nothing is written that could never be sealed."""
        if self._key is None:
            self.key(tx)
        self._unsealed_since = self._unsealed_since or time.monotonic()
        if runs := [run for run in run_ids if run]:
            self._touched.update(runs)
            self.db.driver.announce(tx, runs)

    def _committed(self) -> None:
        touched, self._touched = self._touched, set()
        for run in list(touched):  # a copy: another thread may be in its next transaction
            self.notifier.tell(run)

    def _tick(self) -> bool:
        """Renews leases, passes on requests to cancel, and seals. A failure here shows again at the next commit."""
        try:
            if self.owned:
                self._heartbeat(list(self.owned.copy().values()))
            if self._unsealed_since and time.monotonic() - self._unsealed_since > SEAL_EVERY:
                self.tidy()
        except Exception as error:
            _log.warning("%s", self.secrets.scrub(str(error)))
        return bool(self.owned or self._unsealed_since)

    def _heartbeat(self, journals: list[Journal]) -> None:
        if time.monotonic() - self._renewed > RENEW_EVERY:
            rows = [(now() + leases.LEASE_MS, journal.state.id, journal.holder) for journal in journals]
            with self.db.transaction() as tx:
                tx.executemany("UPDATE runs SET lease = ? WHERE id = ? AND holder = ?", rows)
            self._renewed = time.monotonic()
        with self.db.connection() as tx:
            heads = dict(tx.execute("SELECT holder, seq FROM runs WHERE holder IS NOT NULL").fetchall())
            for journal in journals:
                if heads.get(journal.holder, 0) > (seq := journal.seq) > 0:
                    kinds = [entry.type for entry in worklog.entries(tx, journal.state.id, seq)]
                    if CancelRequested.kind in kinds and (stop := journal.on_cancel):
                        stop()

    def tidy(self) -> None:
        """Drops what has lapsed, erases what is past retention, and seals the log. It also happens by itself."""
        self._unsealed_since = None
        with self.db.transaction() as tx:
            safe = counters.note_time(tx).safe
            cache.sweep(tx, safe)
            deliveries.sweep(tx, safe)
            counters.sweep(tx, safe)
            writes.sweep(tx, safe)
        if self.retention:
            erasure.apply_retention(self, safe - round(self.retention * 1000))
        self.seal()
        if not erasure.purge(self):
            self._unsealed_since = time.monotonic()  # so that this is tried again

    def seal(self) -> None:
        """Signs a checkpoint over everything that is not under one yet."""
        self._unsealed_since, more = None, True
        while more:
            with self.db.transaction() as tx:
                more = checkpoints.checkpoint(tx, self.key(tx))
                self.witness.note_checkpoint()

    def loss(self) -> str | None:
        """What the store has lost, as by a restore, that nobody has acknowledged yet. None if nothing."""
        return self.db.read(self.witness.loss)

    def rotate_key(self, by: str) -> Key:
        """Encrypts everything again under a new key: SAYSO_NEW_KEY if SAYSO_KEY is in use, or else a new file."""
        new = Key.from_environment("SAYSO_NEW_KEY")
        if (in_environment := Key.from_environment() is not None) and new is None:
            raise ConfigError(f"The key comes from SAYSO_KEY, so set SAYSO_NEW_KEY to the next one. {HOW_TO_MAKE}")
        new = new or Key()
        with self.db.transaction() as tx:
            old = self.key(tx)
            if new == old:
                raise ConfigError("SAYSO_NEW_KEY is the key that the store has now.")
            if not in_environment:
                new.save(meta.read(tx, "id"))
            key_rotation.encrypt_again(tx, old, new)
            self.log(tx, [Changed(what="key", name=new.fingerprint, by=by)])
            meta.write(tx, "key", new.fingerprint)
            checkpoints.checkpoint(tx, new, retired=old.public)
            self.witness.note_checkpoint()
            erasure.request_purge(tx)
        self._key = new
        erasure.purge(self)  # or else `tidy` does, later
        return new

    def close(self) -> None:
        """Seals what this process wrote, and closes the connections. Using the store opens it again."""
        try:
            if self._unsealed_since:
                self.db.write(lambda tx: None)  # after the writes that are still waiting
                self.tidy()
        finally:
            self.notifier.close()
            self.db.close()
