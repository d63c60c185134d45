"""Deleting what has expired, erasing what is past retention, and sealing the worklog."""

import logging
import threading
import time
from functools import partial

from sayso.store.audit import erasure
from sayso.store.backends.driver import Transaction
from sayso.store.base import BaseStore
from sayso.store.repositories import cache, counters, deliveries, recount, writes

SEAL_EVERY = 10.0
_COUNTERS_AT_ONCE = 100
"""Each takes a lock, and PostgreSQL has room for only a few thousand."""

_log = logging.getLogger("sayso")


def _delete_expired(tx: Transaction) -> int:
    """Deletes the rows that need no more than one statement each. Returns the time that it went by."""
    safe = counters.note_time(tx).safe
    recount.sweep(tx, safe)
    writes.sweep(tx, safe)
    deliveries.sweep(tx, safe)
    return safe


class Maintenance:
    """Runs SEAL_EVERY seconds after a write, on a thread of its own, so that it holds up neither calls nor leases."""

    def __init__(self, store: BaseStore) -> None:
        self._store = store
        self.after_fork()

    def after_fork(self) -> None:
        """Forgets the parent's thread, which a child does not have."""
        self._thread: threading.Thread | None = None
        self._may_start = threading.Lock()
        """Held while the store closes, so that no new thread opens it again."""

    def run(self) -> None:
        """Does all maintenance now, on this thread."""
        store = self._store
        store.unsealed_since = None
        safe = store.db.write_here(_delete_expired, locks=[])
        idle = store.read(partial(counters.idle, at=safe))
        for first in range(0, len(idle), _COUNTERS_AT_ONCE):
            batch = idle[first : first + _COUNTERS_AT_ONCE]
            store.db.write_here(partial(counters.delete_if_idle, counters=batch, at=safe), locks=[])
        store.in_batches(partial(cache.sweep, at=safe), held=[])
        if store.retention:
            erasure.apply_retention(store, safe - round(store.retention * 1000))
        store.seal()
        if not erasure.purge(store):
            store.note_unsealed()  # so that the purge is tried again

    def start_if_due(self) -> bool:
        """Starts maintenance in the background if it is due. Returns False once none is under way or to come."""
        if self._thread and self._thread.is_alive():
            return True
        if (since := self._store.unsealed_since) is None:
            return False
        if time.monotonic() - since > SEAL_EVERY and self._may_start.acquire(blocking=False):
            try:
                thread = threading.Thread(target=self._run_and_warn, name="sayso maintenance", daemon=True)
                thread.start()
                self._thread = thread
            finally:
                self._may_start.release()
        return True

    def _run_and_warn(self) -> None:
        """Logs a failure, and leaves maintenance due, so that it is tried again."""
        try:
            self.run()
        except Exception as error:
            _log.warning("%s", self._store.secrets.scrub(str(error)))
            self._store.note_unsealed()

    def finish(self) -> None:
        """Waits for maintenance that is under way, then seals what this process has written since."""
        with self._may_start:
            if self._thread:
                self._thread.join()
            if self._store.unsealed_since:
                self._store.db.flush()
                self.run()
