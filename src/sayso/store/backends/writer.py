"""What the writers for SQLite and PostgreSQL have in common: jobs, and handing each job's outcome to its caller."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from sayso.store.backends.driver import Transaction
from sayso.store.locks import Lock

T = TypeVar("T")
IDLE_SECONDS = 1.0
"""How long a writer's thread waits for a job before it ends."""


class WriteFuture(asyncio.Future[T]):
    """The outcome of a write. A write cannot be called back, so a cancelled task first waits for this outcome."""

    def cancel(self, msg: Any = None) -> bool:
        return False


@dataclass(eq=False, slots=True)
class Job:
    """One caller's work for a transaction, and then its result or error."""

    work: Callable[[Transaction], Any]
    future: "WriteFuture[Any] | Future[Any]"
    result: Any = None
    error: Exception | None = None

    def resolve(self) -> None:
        if self.error is None:
            self.future.set_result(self.result)
        else:
            self.future.set_exception(self.error)


def resolve_threadsafe(jobs: Iterable[Job]) -> None:
    """Resolves the jobs' futures from a writer's thread, waking each event loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Job]] = {}
    for job in jobs:
        if isinstance(job.future, WriteFuture):
            by_loop.setdefault(job.future.get_loop(), []).append(job)
        else:
            job.resolve()
    for loop, waiting in by_loop.items():
        with suppress(RuntimeError):  # the loop is closed, so nobody is waiting
            loop.call_soon_threadsafe(resolve, waiting)


def resolve(jobs: Iterable[Job]) -> None:
    for job in jobs:
        job.resolve()


class Writer(Protocol):
    """Schedules a process's writes in the way that suits its database."""

    def write(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> T: ...

    def awrite(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> WriteFuture[T]: ...

    def flush(self) -> None:
        """Returns once the jobs that are waiting have finished."""

    def close(self) -> None:
        """Finishes the jobs that are waiting, and ends the threads. A later write starts them again."""
