"""The worker for PostgreSQL. It runs Procrastinate's worker, restarts it after outages, and requeues lost runs."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

import procrastinate
import psycopg
from procrastinate.exceptions import ConnectorException
from procrastinate.jobs import Status
from procrastinate.manager import JobManager
from psycopg_pool import AsyncConnectionPool

from sayso.core.errors import StoreError
from sayso.project import Project
from sayso.runtime import approvals
from sayso.store import Store
from sayso.store.locations import connection_string
from sayso.store.repositories import job_queue
from sayso.workers.advancing import Advancer
from sayso.workers.periodic import EXPIRE_EVERY, MAINTAIN_EVERY, every, running

SWEEP_EVERY = 1
POLL_EVERY = 0.5
"""Procrastinate misses a job that is announced while it looks for one, and then waits this long."""
FORGOTTEN_AFTER = 60
"""Seconds of silence after which a worker and its jobs are dropped. Its runs were taken over long before."""

_log = logging.getLogger("sayso")


@asynccontextmanager
async def advancing(project: Project, concurrency: int, grace: float) -> AsyncIterator[None]:
    """Advances the queue's runs while the body runs."""
    store = project.runtime.store
    relay = _TextRelay(store)
    advancer = Advancer(project, concurrency, relay.add)
    async with running(relay.send()):
        try:
            async with running(
                every(0.5, partial(_take_jobs, project, advancer, concurrency)),
                every(SWEEP_EVERY, partial(_sweep, store, set())),
                every(EXPIRE_EVERY, partial(approvals.expire, store)),
            ):
                try:
                    yield
                finally:
                    store.draining = True  # at once: to leave the queue takes a while if the database is away
        finally:
            await advancer.close(grace)


async def _take_jobs(project: Project, advancer: Advancer, concurrency: int) -> None:
    """Runs Procrastinate's worker until it ends, as when the database restarts or the worker was pruned as stalled."""
    cause = "Its connection ended."
    try:
        async with _app(project, advancer).open_async() as app:
            await app.run_worker_async(
                queues=[job_queue.QUEUE],
                concurrency=concurrency,
                fetch_job_polling_interval=POLL_EVERY,
                update_heartbeat_interval=job_queue.HEARTBEAT,
                stalled_worker_timeout=FORGOTTEN_AFTER,
                shutdown_graceful_timeout=0,
                delete_jobs="always",
                install_signal_handlers=False,
            )
    except (ConnectorException, psycopg.Error) as error:
        cause = " ".join(str(error.__cause__ or error).split())
    raise StoreError(f"The worker lost the queue, and joins it again. {cause}")


def _app(project: Project, advancer: Advancer) -> procrastinate.App:
    conninfo = connection_string(project.runtime.store)
    app = procrastinate.App(connector=procrastinate.PsycopgConnector(pool_factory=partial(_pool, conninfo)))

    @app.task(name=job_queue.ADVANCE, queue=job_queue.QUEUE)
    async def advance(run_id: str) -> None:
        await asyncio.shield(advancer.start(run_id))  # a running call must outlive a worker that lost its connection

    @app.periodic(cron=f"* * * * * */{MAINTAIN_EVERY}")
    @app.task(name="sayso.maintain", queue=job_queue.QUEUE, queueing_lock="sayso.maintain", priority=2)
    async def maintain(timestamp: int) -> None:
        try:
            await project.runtime.amaintain()
            await _forget_stalled(app.job_manager)
        except (StoreError, ConnectorException) as error:  # the next period tries again
            _log.warning("Maintenance failed. %s", error)

    return app


async def _forget_stalled(jobs: JobManager) -> None:
    """Drops silent workers and their jobs. The sweep has given their runs new jobs."""
    await jobs.prune_stalled_workers(FORGOTTEN_AFTER)
    for job in await jobs.get_stalled_jobs(queue=job_queue.QUEUE, seconds_since_heartbeat=FORGOTTEN_AFTER):
        with suppress(ConnectorException):  # not retried, as its worker could wake and mark the retry as done
            await jobs.finish_job(job, Status.ABORTED, delete_job=True)


def _pool(conninfo: str, **_: object) -> AsyncConnectionPool:
    """Returns a pool that does not check its connections. A failed connection ends the worker, and the pool too."""
    return AsyncConnectionPool(conninfo, open=False, min_size=1, max_size=2, timeout=3, configure=_set_up)


async def _set_up(connection: psycopg.AsyncConnection[Any]) -> None:
    """Uses autocommit, so that a frozen worker holds no lock. A job's status is not worth a wait for the disk."""
    await connection.set_autocommit(True)
    await connection.execute("SET synchronous_commit = off; SET default_transaction_isolation = 'read committed'")


async def _sweep(store: Store, suspects: set[str]) -> None:
    """Queues the runs whose worker or job was lost. A run must be found twice, as it may be about to be claimed."""
    found = await store.aread(job_queue.without_job)
    lost = [run for run in found if run in suspects]
    suspects.clear()
    suspects.update(set(found).difference(lost))
    if lost:
        await store.awrite(partial(job_queue.requeue, runs=lost), locks=[])


class _TextRelay:
    """Sends models' live text to the servers. Text that arrives during one message is batched into the next."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._texts: dict[str, list[str]] = {}
        self._filled = asyncio.Event()

    def add(self, run_id: str, text: str) -> None:
        self._texts.setdefault(run_id, []).append(text)
        self._filled.set()

    async def send(self) -> None:
        while await self._filled.wait():
            self._filled.clear()
            texts, self._texts = self._texts, {}
            with suppress(StoreError):  # the stored reply has the whole text
                await self._store.aread(partial(self._store.notifier.broadcast_text, texts=texts))
