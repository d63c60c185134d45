"""Connections to the store: a pool for reading, and one thread that writes, many callers' work in each commit."""

import asyncio
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sayso.core.errors import StoreError
from sayso.store.driver import Driver, Sql

T = TypeVar("T")
TICK = 1.0
BATCH = 256


class Written(asyncio.Future[T]):
    """A write cannot be called back. A task that is cancelled learns of it once the write's outcome is known."""

    def cancel(self, msg: Any = None) -> bool:
        return False


@dataclass
class _Job:
    work: Callable[[Sql], Any]
    future: "Written[Any] | Future[Any]"
    result: Any = None
    error: Exception | None = None


class Database:
    """Opens on first use, and again after `close` or a fork.

    `prepare` gets the first connection. `tick` is called on the writing thread each second, and says whether that
    thread is still needed. `committed` is called there after each commit.
    """

    def __init__(
        self, driver: Driver, prepare: Callable[[Sql], None], tick: Callable[[], bool], committed: Callable[[], None]
    ) -> None:
        self.driver = driver
        self._prepare, self._tick, self._committed = prepare, tick, committed
        self._inherited: list[object] = []
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._idle: list[Sql] = []
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._writer: threading.Thread | None = None
        self._prepared = False

    def _leave_parent(self) -> None:
        if self._pid != os.getpid():
            self._inherited.append(self._idle)  # to close a parent's connections would end them for it too
            self._reset()

    @contextmanager
    def connection(self, verb: str = "read") -> Iterator[Sql]:
        """A connection from the pool. The database's errors come out as StoreError."""
        self._leave_parent()
        sql = None
        try:
            try:
                sql = self._idle.pop()
            except IndexError:
                sql = self._connect()
            yield sql
        except BaseException as error:
            if sql is not None:
                sql.close()  # which ends its transaction
            if isinstance(error, self.driver.errors):
                self._drop_idle()
                cause = " ".join(str(error).split())
                raise StoreError(f"The store {self.driver.location} cannot be {verb}: {cause}") from error
            raise
        self._idle.append(sql)

    def _connect(self) -> Sql:
        with self._lock:
            sql = self.driver.connect()
            try:
                if not self._prepared:
                    self._prepare(sql)
                    self._prepared = True
            except BaseException:
                sql.close()
                raise
            return sql

    def _drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def read(self, query: Callable[[Sql], T]) -> T:
        """Runs a query here and now."""
        with self.connection() as sql:
            return query(sql)

    async def aread(self, query: Callable[[Sql], T]) -> T:
        """Runs a small query without holding up the event loop for a network."""
        return self.read(query) if self.driver.embedded else await asyncio.to_thread(self.read, query)

    @contextmanager
    def snapshot(self) -> Iterator[Sql]:
        """A connection whose queries all see the same moment."""
        with self.connection() as sql:
            self.driver.begin_reading(sql)
            yield sql
            sql.execute("ROLLBACK")

    @contextmanager
    def transaction(self) -> Iterator[Sql]:
        """A writing transaction of its own, on this thread."""
        with self.connection("written") as sql:
            self.driver.begin_writing(sql)
            yield sql
            sql.execute("COMMIT")

    def write(self, work: Callable[[Sql], T]) -> T:
        """Does the work whole or not at all, and returns once it is on disk."""
        future: Future[T] = Future()
        self._submit(_Job(work, future))
        return future.result()

    def awrite(self, work: Callable[[Sql], T]) -> Written[T]:
        """The same, for an event loop."""
        future: Written[T] = Written()
        self._submit(_Job(work, future))
        return future

    def _submit(self, job: _Job) -> None:
        self._leave_parent()
        with self._lock:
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
            if time.monotonic() >= next_tick:
                next_tick, needed = time.monotonic() + TICK, self._tick()
            if None in jobs or not needed:
                with self._lock:
                    if self._jobs.empty():
                        self._writer = None
                        return
                    if None in jobs:
                        self._jobs.put(None)

    def _commit(self, jobs: list[_Job]) -> None:
        try:
            with self.transaction() as sql:
                for job in jobs:
                    self._attempt(sql, job)
            self._committed()
        except Exception as error:
            for job in jobs:
                job.error = error
        loops: dict[asyncio.AbstractEventLoop, list[_Job]] = {}
        for job in jobs:
            if isinstance(job.future, Written):
                loops.setdefault(job.future.get_loop(), []).append(job)
            else:
                _answer([job])
        for loop, waiting in loops.items():
            with suppress(RuntimeError):  # the loop is closed, so nobody is waiting
                loop.call_soon_threadsafe(_answer, waiting)

    def _attempt(self, sql: Sql, job: _Job) -> None:
        """One caller's refusal must not undo the others' work."""
        sql.execute("SAVEPOINT job")
        try:
            job.result = job.work(sql)
        except self.driver.errors:
            raise
        except Exception as error:
            job.error = error
            sql.execute("ROLLBACK TO job")
        sql.execute("RELEASE job")

    def close(self) -> None:
        """Finishes the writes that are waiting, and closes every connection that is not in use."""
        self._leave_parent()
        with self._lock:
            if writer := self._writer:
                self._jobs.put(None)
        if writer:
            writer.join()
        self._drop_idle()
        self.driver.close()


def _answer(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.error is None:
            job.future.set_result(job.result)
        else:
            job.future.set_exception(job.error)
