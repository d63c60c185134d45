"""Starting and stopping the background work of a server or a worker."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from dataclasses import dataclass

from sayso.core.errors import ConfigError, extra
from sayso.project import Project
from sayso.store import Store
from sayso.store.repositories import job_queue
from sayso.workers import embedded

CONCURRENCY = 64
GRACE = 25.0
"""Seconds that running calls get at a shutdown: less than the 30 after which Kubernetes kills a process."""


@dataclass(frozen=True)
class Background:
    """A server's view of the work that goes on behind its requests."""

    store: Store

    def on_text(self, run_id: str, callback: Callable[[str], object]) -> AbstractContextManager[None]:
        """Passes on the model's text as it is written, on this event loop. The stored reply stays the truth."""
        return self.store.notifier.subscribe_to_text(run_id, callback)

    async def workers_alive(self) -> int | None:
        """Returns how many workers have sent a heartbeat lately, or None on SQLite, which needs no workers."""
        return None if self.store.is_embedded else await self.store.aread(job_queue.workers_alive)


async def _open(project: Project, concurrency: int, grace: float) -> Store:
    """Opens the store, so that a wrong address or key stops the process now, and does not fail each run later."""
    if concurrency < 1 or not grace >= 0:
        raise ConfigError(f"The concurrency must be 1 or more and the grace 0 or more, not {concurrency} and {grace}.")
    store = project.runtime.store
    await store.aread(store.key)
    if not store.is_embedded:
        await asyncio.to_thread(_install_queue, store)
    return store


def _install_queue(store: Store) -> None:
    if not store.read(job_queue.is_installed):
        with extra("postgres"):
            from procrastinate.schema import SchemaManager  # slow to import, so not inside the transaction
        store.write(lambda tx: job_queue.install(tx, SchemaManager.get_schema()))


@asynccontextmanager
async def background(
    project: Project, *, concurrency: int = CONCURRENCY, grace: float = GRACE
) -> AsyncIterator[Background]:
    """Does a server's background work while the body runs.

    Runs that were queued or decided are advanced in this process on SQLite, and by workers on PostgreSQL. When the body
    ends, no new step starts, and running calls get `grace` seconds.
    """
    store = await _open(project, concurrency, grace)
    if store.is_embedded:
        async with embedded.advancing(project, concurrency, grace):
            yield Background(store)
    else:
        store.notifier.listen()
        yield Background(store)


@asynccontextmanager
async def work(project: Project, *, concurrency: int = CONCURRENCY, grace: float = GRACE) -> AsyncIterator[None]:
    """Advances queued runs while the `async with` block runs, on either database.

    When the block ends, no new step starts, and running calls get `grace` seconds to finish.
    """
    if (await _open(project, concurrency, grace)).is_embedded:
        advancing = embedded.advancing
    else:
        from sayso.workers.worker import advancing  # which imports Procrastinate
    async with advancing(project, concurrency, grace):
        yield
