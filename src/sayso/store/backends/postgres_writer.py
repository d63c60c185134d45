"""Concurrent writes for PostgreSQL: each job is a transaction of its own, and several are in flight at once.

Jobs are not grouped. A group would make its members' round trips one after another, and hold all their locks
meanwhile. The server shares one wait for the disk among concurrent commits by itself.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeVar

from sayso.core.errors import StoreError
from sayso.store.backends.driver import Transaction
from sayso.store.backends.transactions import Transactions
from sayso.store.backends.writer import IDLE_SECONDS, Job, WriteFuture, resolve_threadsafe
from sayso.store.locks import Lock

T = TypeVar("T")
THREADS = 8
"""How many transactions the event loops of one process have in flight."""


@dataclass(eq=False, slots=True)
class _Queued:
    """A job, with the locks that it will begin with. None stands for a job that runs alone."""

    job: Job
    locks: frozenset[Lock] | None
    blocked_by: int = 0
    """In how many queues another job is ahead of this one."""

    @property
    def queue_keys(self) -> Collection[Lock | None]:
        """The jobs that run alone share the queue None."""
        return (None,) if self.locks is None else self.locks


class PostgresWriter:
    """Runs jobs on a few threads.

    Jobs that need the same lock queue for it here, in their order of arrival. So a busy counter occupies one thread and
    one connection, and the others stay free for unrelated work.
    """

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._condition = threading.Condition(threading.Lock())
        self._queues: dict[Lock | None, deque[_Queued]] = {}
        self._ready: deque[_Queued] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle_threads = 0
        self._closing = False

    def write(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> T:
        """Commits on the calling thread, so that the renewal of leases never waits behind a backlog of jobs."""
        return self._transactions.run(work, locks)

    def awrite(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> WriteFuture[T]:
        future: WriteFuture[T] = WriteFuture(loop=asyncio.get_running_loop())
        queued = _Queued(Job(work, future), None if locks is None else frozenset(locks))
        with self._condition:
            for key in queued.queue_keys:
                queue = self._queues.setdefault(key, deque())
                queued.blocked_by += bool(queue)
                queue.append(queued)
            if not queued.blocked_by:
                self._make_ready(queued)
        return future

    def _make_ready(self, queued: _Queued) -> None:
        """Hands a job that is first in all its queues to a thread. The caller holds `_condition`."""
        self._ready.append(queued)
        self._condition.notify()
        if len(self._ready) > self._idle_threads and len(self._threads) < THREADS:
            self._add_thread()

    def _add_thread(self) -> None:
        """Starts a thread. If the process has none to spare, or is exiting, the present threads do the work."""
        thread = threading.Thread(target=self._serve, name="sayso writer", daemon=True)
        try:
            thread.start()
        except RuntimeError as error:
            if not self._threads:  # then the job that has just arrived is the only one
                job = self._ready.pop().job
                self._queues.clear()
                job.error = StoreError(f"The store {self._transactions.driver.location} cannot be written: {error}.")
                resolve_threadsafe([job])
        else:
            self._threads.add(thread)

    def _serve(self) -> None:
        while queued := self._take():
            job = queued.job
            try:
                job.result = self._transactions.run(job.work, queued.locks)
            except Exception as error:
                job.error = error
            self._leave_queues(queued)
            resolve_threadsafe([job])

    def _take(self) -> _Queued | None:
        """Returns the next job that is ready, or None once this thread is to end."""
        with self._condition:
            self._idle_threads += 1
            self._condition.wait_for(lambda: self._ready or self._closing, IDLE_SECONDS)
            self._idle_threads -= 1
            if self._ready:
                return self._ready.popleft()
            self._threads.discard(threading.current_thread())
            return None

    def _leave_queues(self, finished: _Queued) -> None:
        """Takes a job out of its queues, and releases the jobs that waited only for it."""
        with self._condition:
            for key in finished.queue_keys:
                queue = self._queues[key]
                queue.popleft()
                if not queue:
                    del self._queues[key]
                    continue
                queue[0].blocked_by -= 1
                if not queue[0].blocked_by:
                    self._make_ready(queue[0])

    def flush(self) -> None:
        self.close()

    def close(self) -> None:
        with self._condition:
            self._closing = True
            self._condition.notify_all()
        try:
            while threads := self._threads.copy():
                threads.pop().join()
        finally:
            self._closing = False
