"""The store as the rest of Sayso uses it."""

import logging
import os
from functools import partial

from sayso.core.calls import CallState
from sayso.core.conversation import Conversation
from sayso.core.errors import DamagedRun, NotFound
from sayso.core.events import RunStarted
from sayso.core.results import Call, Run
from sayso.core.state import RunState
from sayso.core.values import new_id, require_text, run_id_of
from sayso.store import key_rotation, leases, locks, process
from sayso.store.audit.entries import Entry
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.backends.locations import driver_for
from sayso.store.base import BaseStore
from sayso.store.heartbeat import Heartbeat
from sayso.store.journal import Journal
from sayso.store.keys import Key
from sayso.store.maintenance import Maintenance
from sayso.store.repositories import clock, damage, worklog
from sayso.store.repositories.damage import StoredRun

_log = logging.getLogger("sayso")


class Store(BaseStore):
    """The worklog and all other state, on SQLite or PostgreSQL. Any thread and any event loop may use it.

    With `retention`, in seconds, the content of runs that ended longer ago is erased.
    """

    def __init__(self, driver: Driver, retention: float | None = None) -> None:
        super().__init__(driver, self._tick, retention)
        self.owned: dict[str, Journal] = {}
        """The runs that this process is advancing."""
        self.draining = False
        """Set by a process that is shutting down: its background runs finish what is under way, and start no more."""
        self._heartbeat, self._maintenance = Heartbeat(self.db), Maintenance(self)
        process.stores.add(self)

    @classmethod
    def at(cls, location: str | os.PathLike[str], retention: float | None = None) -> "Store":
        """Returns the store at a file's path or a postgresql:// URL. Nothing is opened until its first use."""
        return cls(driver_for(location), retention)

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
        secrets = self.secrets.for_caller(event.caller.owner, event.caller.user)
        state, holder = RunState(run_id or new_id("run"), secrets.clean(event)), leases.new_holder()
        if event.conversation is not None:
            conversation = Conversation.of_agent(event.caller, event.conversation)
        new = worklog.NewRun("agent" if event.model else "call", conversation, key, request)
        return Journal(self, state, 0, holder, new)

    async def claim(self, run_id: str) -> Journal:
        """Takes a run over. Raises Conflict while it has a living owner."""
        holder = leases.new_holder()

        def take(tx: Transaction) -> StoredRun:
            worklog.claim(tx, run_id, holder)
            return StoredRun.read(tx, run_id)

        try:
            found = await self.db.awrite(take, [locks.run(run_id)])
            return Journal(self, found.fold(), len(found.entries), holder)
        except BaseException as error:
            leases.held.discard(holder)
            if isinstance(error, DamagedRun):  # or else every worker would find it orphaned, again and again
                await self.db.awrite(partial(worklog.release, run=run_id, holder=holder, ended=True), locks=[])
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

    def _tick(self) -> bool:
        """Runs each second while the store is in use. Returns whether more ticks are needed."""
        try:
            if self.owned:
                self._heartbeat.beat(list(self.owned.copy().values()))
            return self._maintenance.start_if_due() or bool(self.owned)
        except Exception as error:  # its cause shows again at the next commit
            _log.warning("%s", self.secrets.scrub(str(error)))
            return True

    def tidy(self) -> None:
        """Deletes what has expired, erases what is past retention, and seals the log. This also happens by itself."""
        self._maintenance.run()

    def rotate_key(self, by: str) -> Key:
        """Encrypts everything again under a new key, and returns that key."""
        return key_rotation.rotate(self, by)

    def before_fork(self) -> None:
        self.db.before_fork()

    def after_fork(self, *, in_child: bool) -> None:
        """A child holds none of its parent's runs, and has none of its threads."""
        self.db.after_fork(in_child=in_child)
        if in_child:
            self.owned.clear()
            self._maintenance.after_fork()

    def close(self) -> None:
        """Seals what this process wrote, and closes the connections. Using the store opens it again."""
        try:
            self._maintenance.finish()
        finally:
            self.notifier.close()
            self.db.close()
