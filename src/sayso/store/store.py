"""The store as the rest of Sayso uses it."""

import logging
import os
from functools import partial

from sayso.core.calls import CallState
from sayso.core.errors import NotFound
from sayso.core.results import Call, Run
from sayso.core.state import RunState
from sayso.core.values import require_text, run_id_of
from sayso.store import key_rotation, process
from sayso.store.audit.entries import Entry
from sayso.store.backends.driver import Driver
from sayso.store.backends.locations import driver_for
from sayso.store.base import BaseStore
from sayso.store.heartbeat import Heartbeat, HeldRun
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
        self.held_runs: dict[str, HeldRun] = {}
        """The journals of the runs whose leases this process holds, by run id."""
        self.draining = False
        """Set by a process that is shutting down: its background runs finish what is under way, and start no more."""
        self._heartbeat, self._maintenance = Heartbeat(self.db), Maintenance(self)
        process.stores.add(self)

    @classmethod
    def at(cls, location: str | os.PathLike[str], retention: float | None = None) -> "Store":
        """Returns the store at a file's path or a postgresql:// URL. Nothing is opened until its first use."""
        return cls(driver_for(location), retention)

    async def load(self, run_id: str) -> RunState:
        """Returns a run's state, to act on. Raises NotFound, or DamagedRun where `state` would salvage the run."""
        return (await self.read_run(run_id)).fold()

    async def read_run(self, run_id: str) -> StoredRun:
        require_text("A run's id", run_id, longest=None)
        return await self.aread(partial(StoredRun.read, run_id=run_id))

    def events(self, run_id: str, after: int = 0) -> list[Entry]:
        """Returns a run's stored events, past the one numbered `after`."""
        return self.db.read(partial(worklog.entries, run=run_id, after=after))

    def state(self, run_id: str) -> RunState:
        """Returns a run's state, for showing. A damaged run comes with `damaged` set."""
        return self.db.read(partial(damage.read_state, run_id=run_id))

    def view(self, state: RunState) -> Run:
        """Returns the run as users see it, with the calls that wait in its child runs."""
        children = []
        for child in state.children:
            try:
                children.append(self.run(child))
            except NotFound:  # linked, and then the process died before the run began
                continue
        return state.view(children)

    def run(self, run_id: str) -> Run:
        """Returns a run by its id. Raises NotFound."""
        return self.view(self.state(run_id))

    def call(self, call_id: str) -> Call:
        """Returns a call by its id. Raises NotFound."""
        try:
            state = self.state(run_id_of(call_id))
            return state.calls[call_id].view(state.start.caller)
        except LookupError:
            raise NotFound(f"There is no call {call_id!r}. `sayso calls list` shows the calls.") from None

    async def has_expired(self, call: CallState) -> bool:
        """True if a waiting call has expired by the safe time of `clock`, so that its expiry may be recorded."""
        expires = call.wait.expires if call.wait and call.expired else None
        return expires is not None and expires <= await self.db.aread(clock.safe_now)

    def _tick(self) -> bool:
        """Runs each second while the store is in use. Returns whether more ticks are needed."""
        try:
            if self.held_runs:
                self._heartbeat.beat(list(self.held_runs.copy().values()))
            return self._maintenance.start_if_due() or bool(self.held_runs)
        except Exception as error:  # its cause shows again at the next commit
            _log.warning("%s", self.secrets.scrub(str(error)))
            return True

    def maintain(self) -> None:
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
            self.held_runs.clear()
            self._maintenance.after_fork()

    def close(self) -> None:
        """Seals what this process wrote, and closes the connections. Using the store opens it again."""
        try:
            self._maintenance.finish()
        finally:
            self.notifier.close()
            self.db.close()
