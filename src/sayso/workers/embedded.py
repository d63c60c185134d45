"""Scheduling on SQLite, where the store's list of due runs is all the queue that there is."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sayso.project import Project
from sayso.runtime import approvals
from sayso.store import Store
from sayso.store.repositories import worklog
from sayso.workers.advancing import Advancer
from sayso.workers.periodic import EXPIRE_EVERY, MAINTAIN_EVERY, every, running


@asynccontextmanager
async def advancing(project: Project, concurrency: int, grace: float) -> AsyncIterator[None]:
    """Advances the store's due runs while the body runs."""
    store = project.runtime.store
    advancer = Advancer(project, concurrency, store.notifier.publish_text)
    try:
        async with running(
            every(1, partial(_dispatch, store, advancer, concurrency)),
            every(EXPIRE_EVERY, partial(approvals.expire, store)),
            every(MAINTAIN_EVERY, project.runtime.amaintain),
        ):
            yield
    finally:
        await advancer.close(grace)


async def _dispatch(store: Store, advancer: Advancer, concurrency: int) -> None:
    with store.notifier.watch() as watch:
        while True:
            if free := concurrency - len(advancer.tasks):
                taken = set(advancer.tasks.values())  # each is listed as due until its task has claimed it
                due = await store.aread(partial(worklog.due, limit=concurrency))
                for run_id in [run_id for run_id in due if run_id not in taken][:free]:
                    advancer.start(run_id).add_done_callback(lambda _: watch.wake())
            await watch.wait()
