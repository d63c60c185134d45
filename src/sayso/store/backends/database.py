"""Connections to the store, and writing to it with many callers' work in each commit.

One thread writes, so that no event loop waits for a lock or a slow disk. While an embedded store is free and syncs
within QUICK seconds, a loop commits by itself: to wake the thread would cost it more than that wait.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sayso.core.errors import StoreError
from sayso.store.audit.witness import Witness
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.locks import Lock

T = TypeVar("T")
TICK = 1.0
BATCH = 256
FORK_WAIT = 10.0
QUICK = 0.002
SLOW_IN_A_ROW = 3


class Written(asyncio.Future[T]):
    """A write cannot be called back. A task that is cancelled learns of it once the write's outcome is known."""

    def cancel(self, msg: Any = None) -> bool:
        return False


@dataclass
class _Job:
    work: Callable[[Transaction], Any]
    future: "Written[Any] | Future[Any]"
    result: Any = None
    error: Exception | None = None


class Database:
    """Opens on first use, and again after `close` or a fork.

    `prepare` gets the first connection. `tick` is called on the writing thread each second, and says whether that
    thread is still needed. `committed` is called after each commit.
    """

    def __init__(
        self,
        driver: Driver,
        prepare: Callable[[Transaction], None],
        tick: Callable[[], bool],
        committed: Callable[[], None],
    ) -> None:
        self.driver, self.witness = driver, Witness(driver)
        self._prepare, self._tick, self._committed = prepare, tick, committed
        self._inherited: list[Transaction] = []
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._open: set[Transaction] = set()
        self._idle: list[Transaction] = []
        self._impatient: list[Transaction] = []
        self._gathering: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
        self._slow_commits = SLOW_IN_A_ROW
        self._used = False
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None
        self._prepared = False

    def before_fork(self) -> None:
        """SQLite's locks do not pass to a child, which would believe that it had them. So no connection may."""
        self._lock.acquire()
        deadline = time.monotonic() + FORK_WAIT
        while self.driver.embedded and self._open and time.monotonic() < deadline:
            self._drop_idle()
            time.sleep(0.001 if self._open else 0)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._inherited += self._open  # to close them would end them for the parent too
            self._reset()
        else:
            self._lock.release()

    @contextmanager
    def connection(self, verb: str = "read", *, patient: bool = True) -> Iterator[Transaction]:
        """A connection from the pool. The database's errors come out as StoreError."""
        tx, pool = None, self._idle if patient else self._impatient
        try:
            try:
                tx = pool.pop()
            except IndexError:
                tx = self._connect()
                if not patient:
                    tx.execute("PRAGMA busy_timeout = 0").fetchall()
            if verb == "read":
                self.driver.lock_for_reading(tx)
            yield tx
            self.driver.unlock(tx)
        except BaseException as error:
            if tx is not None:
                self._discard(tx)  # which ends its transaction
            if isinstance(error, self.driver.errors):
                self._drop_idle()
                cause = " ".join(str(error).split())
                raise StoreError(f"The store {self.driver.location} cannot be {verb}: {cause}") from error
            raise
        pool.append(tx)

    def _connect(self) -> Transaction:
        if self._inherited and self.driver.embedded:
            raise StoreError(f"This process was forked while {self.driver.location} was in use, so it cannot use it.")
        with self._lock:
            self._open.add(tx := self.driver.connect())
            try:
                if not self._prepared:
                    self._prepare(tx)
                    self.driver.lock_for_reading(tx)
                    self.witness.open(tx)
                    self.driver.unlock(tx)
                    self._prepared = True
            except BaseException:
                self._discard(tx)
                raise
            return tx

    def _discard(self, tx: Transaction) -> None:
        tx.close()
        self._open.discard(tx)

    def _drop_idle(self) -> None:
        for pool in (self._idle, self._impatient):
            with suppress(IndexError):
                while True:
                    self._discard(pool.pop())

    def read(self, query: Callable[[Transaction], T]) -> T:
        """Runs a query here and now."""
        with self.connection() as tx:
            return query(tx)

    async def aread(self, query: Callable[[Transaction], T]) -> T:
        """Runs a small query without holding up the event loop for a network."""
        return self.read(query) if self.driver.embedded else await asyncio.to_thread(self.read, query)

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """A connection whose queries all see the same moment."""
        with self.connection() as tx:
            self.driver.begin_reading(tx)
            yield tx
            tx.execute("ROLLBACK")

    @contextmanager
    def transaction(self, locks: Collection[Lock] | None = None) -> Iterator[Transaction]:
        """A writing transaction of its own, on this thread."""
        with self.connection("written") as tx:
            self._begin(tx)
            yield tx
            self._end(tx)

    def _begin(self, tx: Transaction, *, patient: bool = True) -> None:
        self.driver.begin_writing(tx, patient=patient)
        self.witness.began(tx)

    def _end(self, tx: Transaction) -> None:
        self.witness.committing(tx)
        tx.execute("COMMIT")
        self.witness.committed()

    def write(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None = None) -> T:
        """Does the work whole or not at all, and returns once it is on disk. It may be undone and done again.

        Without `locks`, no other writer runs beside it. `sayso.store.locks` says when to name some.
        """
        future: Future[T] = Future()
        self._submit([_Job(work, future)])
        return future.result()

    def awrite(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None = None) -> Written[T]:
        """The same, for an event loop."""
        loop = asyncio.get_running_loop()
        if (jobs := self._gathering.get(loop)) is None:
            jobs = self._gathering[loop] = []
            loop.call_soon(self._flush, loop)
        future: Written[T] = Written(loop=loop)
        jobs.append(_Job(work, future))
        return future

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        """Commits what one round of a loop's tasks has asked for."""
        jobs = self._gathering.pop(loop)
        if self.driver.embedded and self._slow_commits < SLOW_IN_A_ROW and self._commit(jobs, patient=False):
            _answer(jobs)
            jobs = []
        self._submit(jobs)

    def _submit(self, jobs: list[_Job]) -> None:
        """Hands jobs to the thread. With none, it only makes sure that the thread ticks."""
        with self._lock:
            self._used = True
            for job in jobs:
                self._jobs.put(job)
            if self._writer is None:
                self._writer = threading.Thread(target=self._serve, name="sayso store", daemon=True)
                self._writer.start()

    def _serve(self) -> None:
        next_tick, needed = time.monotonic() + TICK, True
        while True:
            jobs: list[_Job | None] = []
            with suppress(queue.Empty):
                jobs.append(self._jobs.get(timeout=max(0, next_tick - time.monotonic())))
            while len(jobs) < BATCH and not self._jobs.empty():
                jobs.append(self._jobs.get())
            if work := [job for job in jobs if job]:
                self._commit(work)
                _answer_from_afar(work)
            if time.monotonic() >= next_tick:
                self._used = False
                next_tick, needed = time.monotonic() + TICK, self._tick()
            with self._lock:
                if self._jobs.empty() and (None in jobs or not (needed or self._used)):
                    self._writer = None
                    return
                if None in jobs:
                    self._jobs.put(None)

    def _commit(self, jobs: list[_Job], *, patient: bool = True) -> bool:
        """Leaves each job with its outcome. False, with nothing done, if it is not `patient` and would have to wait."""
        try:
            with self.connection("written", patient=patient) as tx:
                try:
                    self._begin(tx, patient=patient)
                except self.driver.errors:
                    if patient:
                        raise
                    return False
                if all(self._attempt(tx, job) for job in jobs):
                    began = time.monotonic()
                    self._end(tx)
                    self._slow_commits = 0 if time.monotonic() - began < QUICK else self._slow_commits + 1
                else:
                    tx.execute("ROLLBACK")
                    if len(jobs) > 1 and not patient:
                        return False
                    self._again_apart(tx, jobs)
            self._committed()
        except Exception as error:
            for job in jobs:
                job.error = error
        return True

    def _again_apart(self, tx: Transaction, jobs: list[_Job]) -> None:
        """One caller's refusal must not undo the others' work. Refusals are rare, so only now are savepoints set."""
        if len(jobs) > 1:
            self._begin(tx)
            for job in jobs:
                tx.execute("SAVEPOINT job")
                if not self._attempt(tx, job):
                    tx.execute("ROLLBACK TO job")
                tx.execute("RELEASE job")
            self._end(tx)

    def _attempt(self, tx: Transaction, job: _Job) -> bool:
        try:
            job.result, job.error = job.work(tx), None
        except self.driver.errors:
            raise
        except Exception as error:
            job.error = error
        return job.error is None

    def close(self) -> None:
        """Finishes the writes that are waiting, and closes every connection that is not in use."""
        with self._lock:
            if writer := self._writer:
                self._jobs.put(None)
        if writer:
            writer.join()
        with self._lock:
            self._drop_idle()
            self.driver.close()
            self._prepared = False


def _answer_from_afar(jobs: list[_Job]) -> None:
    loops: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
    for job in jobs:
        if isinstance(job.future, Written):
            loops.setdefault(job.future.get_loop(), []).append(job)
        else:
            _answer([job])
    for loop, waiting in loops.items():
        with suppress(RuntimeError):  # the loop is closed, so nobody is waiting
            loop.call_soon_threadsafe(_answer, waiting)


def _answer(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.error is None:
            job.future.set_result(job.result)
        else:
            job.future.set_exception(job.error)
