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
from sayso.store import clock, counters, damage, erasure, holders, migrations, process, records, seals, worklog, writes
from sayso.store.damage import StoredRun
from sayso.store.database import Database
from sayso.store.driver import Driver, Sql
from sayso.store.entries import Entry
from sayso.store.journal import Journal
from sayso.store.keys import HOW_TO_MAKE, Key, find_key
from sayso.store.news import News
from sayso.store.records import ENCRYPTED, Change

RENEW_EVERY = 3.0
SEAL_EVERY = 10.0

_log = logging.getLogger("sayso")


class Store:
    """A worklog and its records, on SQLite or PostgreSQL. Any thread and any event loop may use it.

    With `retention`, in seconds, the content of runs that ended longer ago is erased.
    """

    def __init__(self, driver: Driver, retention: float | None = None) -> None:
        self.db = Database(driver, self._prepare, self._tick, self._committed)
        self.location, self.witness = driver.location, self.db.witness
        self.retention = retention
        self.secrets = Secrets()
        self.news = News(driver)
        self.owned: dict[str, Journal] = {}
        """The runs that this process is advancing."""
        self.draining = False
        """Set by a process that is shutting down: its background runs finish what is under way, and start no more."""
        self._key: Key | None = None
        self._touched: set[str] = set()
        self._unsealed_since: float | None = None
        self._renewed = 0.0
        process.stores.add(self)

    def _prepare(self, sql: Sql) -> None:
        driver = self.db.driver
        driver.begin_reading(sql)
        current = migrations.format_of(driver, sql) == len(migrations.MIGRATIONS)
        sql.execute("ROLLBACK")
        driver.prepare(sql)
        if current:
            return
        driver.begin_writing(sql)
        found = migrations.format_of(driver, sql)
        migrations.migrate(driver, sql)
        counters.note_time(sql)
        if found == 1:
            self._sign_listings(sql)
        if not migrations.read_meta(sql, "id"):
            store_id, key = os.urandom(8).hex(), Key.from_environment()
            if key is None and not driver.embedded:
                raise ConfigError(f"A store on PostgreSQL needs SAYSO_KEY, the same in every process. {HOW_TO_MAKE}")
            if key is None:
                (key := Key()).save(store_id)
            migrations.write_meta(sql, "id", store_id)
            migrations.write_meta(sql, "key", key.fingerprint)
        sql.execute("COMMIT")

    def _sign_listings(self, sql: Sql) -> None:
        """Format 1 signed no columns of `runs`, so all runs are sealed again. Without the key, the next seal does."""
        sql.execute("UPDATE runs SET sealed = 0")
        with suppress(StoreError, ConfigError):
            key = self.key(sql)
            while seals.checkpoint(sql, key):
                pass

    def key(self, sql: Sql) -> Key:
        """The store's present key. Raises StoreError if it is lost or another one is given."""
        fingerprint = migrations.read_meta(sql, "key")
        if self._key is None or self._key.fingerprint != fingerprint:
            self._key = find_key(migrations.read_meta(sql, "id"), fingerprint, self.location)
            self.secrets.learn(self._key.text)
        return self._key

    def hash_key(self, sql: Sql) -> bytes:
        """The key that hashes writes and requests. It outlasts a rotation, as the hashes cannot be made again."""
        first = self.key(sql).derive("equal writes")
        kept = self.read_records(sql, "hash key", "writes")
        return bytes.fromhex(kept["writes"]) if kept else first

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
        state, holder = RunState(run_id or new_id("run"), self.secrets.clean(event)), holders.new_holder()
        if event.conversation is not None:
            conversation = Conversation.of_agent(event.caller, event.conversation)
        kind = "agent" if event.model else "call"

        def create(sql: Sql) -> None:
            worklog.create(sql, state.id, event, kind, holder, conversation=conversation, key=key, request=request)

        return Journal(self, state, 0, holder, create)

    async def claim(self, run_id: str) -> Journal:
        """Takes a run over. Raises Conflict while it has a living owner."""
        holder = holders.new_holder()

        def take(sql: Sql) -> StoredRun:
            worklog.claim(sql, run_id, holder)
            return StoredRun.read(sql, run_id)

        try:
            found = await self.db.awrite(take)
            return Journal(self, found.fold(), len(found.entries), holder)
        except BaseException as error:
            holders.held.discard(holder)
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

        def cancel(sql: Sql) -> RunState:
            state = damage.cancel(sql, run_id, by)
            self.touch(sql, run_id)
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

    def read_records(self, sql: Sql, kind: str, name: str | None = None) -> dict[str, Json]:
        """The live records of a kind by name, or just the one, decrypted."""
        return records.read(sql, self.key(sql) if kind in ENCRYPTED else None, kind, name)

    def write_record(self, sql: Sql, kind: str, name: str, value: Json, keep_for: float | None = None) -> None:
        """Sets a record, or with None removes it, without a word in the worklog. It lapses after `keep_for` seconds."""
        expires = None if keep_for is None else now() + round(keep_for * 1000)
        records.write(sql, self.key(sql) if kind in ENCRYPTED else None, kind, name, value, expires)

    def write_changes(self, sql: Sql, changes: Sequence[Change], by: str) -> None:
        """Sets records, logs who did, and has every process read its configuration again."""
        require_text("`by`", by)
        for change in changes:
            self.write_record(sql, change.kind, change.name, change.value)
        self.log(
            sql, [Changed(what=c.kind, name=c.name, by=by, value=c.shown, removed=c.value is None) for c in changes]
        )

    def log(self, sql: Sql, changes: Sequence[Changed]) -> None:
        """Puts changes in the worklog, and moves the revision on."""
        self.witness.note_events(records.log(sql, [self.secrets.clean(change) for change in changes]))
        migrations.write_meta(sql, "revision", new_id("revision"))
        self.touch(sql)

    def change(self, *changes: Change, by: str) -> None:
        """`write_changes`, in a transaction of its own."""
        self.db.write(partial(self.write_changes, changes=changes, by=by))

    def touch(self, sql: Sql, *run_ids: str | None) -> None:
        """Notes, in a transaction, that the worklog has grown. Nothing is written that could never be sealed."""
        if self._key is None:
            self.key(sql)
        self._unsealed_since = self._unsealed_since or time.monotonic()
        if runs := [run for run in run_ids if run]:
            self._touched.update(runs)
            self.db.driver.announce(sql, runs)

    def _committed(self) -> None:
        touched, self._touched = self._touched, set()
        for run in list(touched):  # a copy: another thread may be in its next transaction
            self.news.tell(run)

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
            rows = [(now() + holders.LEASE_MS, journal.state.id, journal.holder) for journal in journals]
            with self.db.transaction() as sql:
                sql.executemany("UPDATE runs SET lease = ? WHERE id = ? AND holder = ?", rows)
            self._renewed = time.monotonic()
        with self.db.connection() as sql:
            heads = dict(sql.execute("SELECT holder, seq FROM runs WHERE holder IS NOT NULL").fetchall())
            for journal in journals:
                if heads.get(journal.holder, 0) > (seq := journal.seq) > 0:
                    kinds = [entry.type for entry in worklog.entries(sql, journal.state.id, seq)]
                    if CancelRequested.kind in kinds and (stop := journal.on_cancel):
                        stop()

    def tidy(self) -> None:
        """Drops what has lapsed, erases what is past retention, and seals the log. It also happens by itself."""
        self._unsealed_since = None
        with self.db.transaction() as sql:
            safe = counters.note_time(sql).safe
            sql.execute("DELETE FROM records WHERE expires <= ?", (safe,))
            counters.sweep(sql, safe)
            writes.sweep(sql, safe)
        if self.retention:
            erasure.apply_retention(self, safe - round(self.retention * 1000))
        self.seal()
        if not erasure.purge(self):
            self._unsealed_since = time.monotonic()  # so that this is tried again

    def seal(self) -> None:
        """Signs a checkpoint over everything that is not under one yet."""
        self._unsealed_since, more = None, True
        while more:
            with self.db.transaction() as sql:
                more = seals.checkpoint(sql, self.key(sql))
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
        with self.db.transaction() as sql:
            old = self.key(sql)
            if new == old:
                raise ConfigError("SAYSO_NEW_KEY is the key that the store has now.")
            if not in_environment:
                new.save(migrations.read_meta(sql, "id"))
            self.write_record(sql, "hash key", "writes", self.hash_key(sql).hex())
            records.encrypt_again(sql, old, new)
            self.log(sql, [Changed(what="key", name=new.fingerprint, by=by)])
            migrations.write_meta(sql, "key", new.fingerprint)
            seals.checkpoint(sql, new, retired=old.public)
            self.witness.note_checkpoint()
            erasure.request_purge(sql)
        self._key = new
        erasure.purge(self)  # or else `tidy` does, later
        return new

    def close(self) -> None:
        """Seals what this process wrote, and closes the connections. Using the store opens it again."""
        try:
            if self._unsealed_since:
                self.db.write(lambda sql: None)  # after the writes that are still waiting
                self.tidy()
        finally:
            self.news.close()
            self.db.close()
