"""Group commit for SQLite: many callers' work goes into each transaction, so they share one wait for the disk.

One thread commits, so that no event loop waits for a lock or a slow disk. While the store is free and syncs within
FAST_COMMIT seconds, a loop commits by itself, as waking the thread would cost more than that wait.
"""

import asyncio
import queue
import threading
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from sayso.store.backends.driver import Transaction
from sayso.store.backends.transactions import Transactions
from sayso.store.backends.writer import IDLE_SECONDS, Job, WriteFuture, resolve, resolve_threadsafe
from sayso.store.locks import Lock

T = TypeVar("T")
BATCH = 256
FAST_COMMIT = 0.002
SLOW_IN_A_ROW = 3


class SqliteWriter:
    """Commits one transaction at a time, so it ignores locks. Its thread stays for as long as `is_needed` says."""

    def __init__(self, transactions: Transactions, is_needed: Callable[[], bool]) -> None:
        self._transactions, self._is_needed = transactions, is_needed
        self._lock = threading.Lock()
        self._batches: dict[asyncio.AbstractEventLoop, list[Job]] = {}
        self._slow_commits = SLOW_IN_A_ROW
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        """None asks the thread to end."""
        self._thread: threading.Thread | None = None

    def write(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> T:
        future: Future[T] = Future()
        self._submit([Job(work, future)])
        return future.result()

    def awrite(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> WriteFuture[T]:
        loop = asyncio.get_running_loop()
        if (jobs := self._batches.get(loop)) is None:
            jobs = self._batches[loop] = []
            loop.call_soon(self._flush, loop)
        future: WriteFuture[T] = WriteFuture(loop=loop)
        jobs.append(Job(work, future))
        return future

    def _flush(self, loop: asyncio.AbstractEventLoop) -> None:
        """Commits the jobs that a loop's tasks have added in one iteration of the loop."""
        jobs = self._batches.pop(loop)
        if self._slow_commits < SLOW_IN_A_ROW and self._commit(jobs, wait=False):
            resolve(jobs)
            jobs = []
        self._submit(jobs)

    def _submit(self, jobs: list[Job]) -> None:
        """Hands jobs to the thread. Starts it even for none, as Python 3.12 cannot start a thread while it exits."""
        with self._lock:
            for job in jobs:
                self._jobs.put(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="sayso writer", daemon=True)
                self._thread.start()

    def _serve(self) -> None:
        while True:
            taken: list[Job | None] = []
            with suppress(queue.Empty):
                taken.append(self._jobs.get(timeout=IDLE_SECONDS))
            while len(taken) < BATCH and not self._jobs.empty():
                taken.append(self._jobs.get())
            if jobs := [job for job in taken if job]:
                self._commit(jobs, wait=True)
                resolve_threadsafe(jobs)
            with self._lock:
                if self._jobs.empty() and (None in taken or not (taken or self._is_needed())):
                    self._thread = None
                    return
                if None in taken:
                    self._jobs.put(None)

    def _commit(self, jobs: list[Job], *, wait: bool) -> bool:
        """Gives each job its outcome. Without `wait`, returns False with nothing done rather than block for long."""
        transactions = self._transactions
        try:
            with transactions.connections.borrow("written", wait=wait) as tx:
                try:
                    transactions.begin(tx, wait=wait)
                except transactions.driver.errors:
                    if wait:
                        raise
                    return False
                if all(self._attempt(tx, job) for job in jobs):
                    began = time.monotonic()
                    transactions.commit(tx)
                    self._slow_commits = 0 if time.monotonic() - began < FAST_COMMIT else self._slow_commits + 1
                else:
                    tx.execute("ROLLBACK")
                    if len(jobs) == 1:
                        return True  # the one job has its error, and no other work was undone
                    if not wait:
                        return False
                    self._commit_with_savepoints(tx, jobs)
            transactions.on_commit()
        except Exception as error:
            for job in jobs:
                job.error = error
        return True

    def _commit_with_savepoints(self, tx: Transaction, jobs: list[Job]) -> None:
        """Does the jobs again so that one job's error does not undo the others. That is rare, and savepoints cost."""
        self._transactions.begin(tx)
        for job in jobs:
            tx.execute("SAVEPOINT job")
            if not self._attempt(tx, job):
                tx.execute("ROLLBACK TO job")
            tx.execute("RELEASE job")
        self._transactions.commit(tx)

    def _attempt(self, tx: Transaction, job: Job) -> bool:
        """Does one job's work, and returns whether it succeeded. An error of the database fails all the jobs."""
        try:
            job.result, job.error = job.work(tx), None
        except self._transactions.driver.errors:
            raise
        except Exception as error:
            job.error = error
        return job.error is None

    def flush(self) -> None:
        self.write(lambda tx: None, None)

    def close(self) -> None:
        with self._lock:
            if thread := self._thread:
                self._jobs.put(None)
        if thread:
            thread.join()
