"""Advancing a background run until it ends or pauses. Workers do the same on both databases."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial

from sayso.core.errors import Conflict, SaysoError, StoreError
from sayso.core.events import Noted
from sayso.core.results import TextUpdate
from sayso.core.threads import cut_off_writes
from sayso.core.values import now
from sayso.project import Project
from sayso.runtime.lifecycle import RETRY_MS
from sayso.store import Journal, Transaction, locks
from sayso.store.repositories import worklog

STALLED = "stalled"
"""The topic of the note that says why a run cannot be advanced."""
STORE_RETRY_MS = 5000
"""A store that failed is usually back sooner than a missing agent."""

_log = logging.getLogger("sayso")


class Advancer:
    """Advances up to `concurrency` runs at once. `on_text` gets a run's id and each chunk of its model's text."""

    def __init__(self, project: Project, concurrency: int, on_text: Callable[[str, str], None]) -> None:
        self._project, self._store, self._on_text = project, project.runtime.store, on_text
        self._slots = asyncio.Semaphore(concurrency)
        self.tasks: dict[asyncio.Task[None], str] = {}
        """The work under way, with its runs' ids."""

    def start(self, run_id: str) -> asyncio.Task[None]:
        """Starts a task that advances the run. The task never fails: an error is logged, and noted in the run."""
        task = asyncio.create_task(self._advance(run_id), name=f"advance {run_id}")
        self.tasks[task] = run_id
        task.add_done_callback(self.tasks.pop)
        return task

    async def _advance(self, run_id: str) -> None:
        async with self._slots:
            try:
                if not self._store.draining:
                    await self._resume(run_id)
            except Conflict:
                pass  # another process holds the lease, and a retry would only make the two displace each other
            except Exception as error:
                await self._postpone(run_id, error)

    async def _resume(self, run_id: str) -> None:
        async with aclosing(self._project.astream_resume(run_id)) as updates:
            async for update in updates:
                if isinstance(update, TextUpdate):
                    self._on_text(run_id, update.text)

    async def _postpone(self, run_id: str, error: Exception) -> None:
        """Has the run tried again later. Another process, or this one by then, may have what the run needs."""
        reason = self._store.secrets.scrub(str(error) if isinstance(error, SaysoError) else repr(error))
        wait_ms, is_new = STORE_RETRY_MS if isinstance(error, StoreError) else RETRY_MS, True
        try:
            await self._store.awrite(partial(_reschedule, run=run_id, wait_ms=wait_ms), [locks.run(run_id)])
        except StoreError:
            await asyncio.sleep(1)  # the run is still due, and would be claimed again at once
        except SaysoError:
            return
        if not isinstance(error, StoreError):
            with suppress(SaysoError):
                is_new = await self._note(run_id, reason)
        if is_new:
            _log.warning("The run %s cannot be advanced. %s", run_id, reason)

    async def _note(self, run_id: str, reason: str) -> bool:
        """Notes in the run why it is stalled. Returns False if the run has that note already."""
        journal = await Journal.open(self._store, run_id)
        if journal.state.notes.get(STALLED) == reason:
            return False
        if not journal.state.status.ended:
            journal.add(Noted(topic=STALLED, value=reason))
            await journal.commit(retry_ms=RETRY_MS)
        return True

    async def close(self, grace: float) -> None:
        """Starts no new step, and waits for those under way. Every run is then left for the next process."""
        self._store.draining = True
        try:
            if self.tasks:
                await asyncio.wait(self.tasks, timeout=grace)
        finally:
            if late := [task for task in self.tasks if task.cancel()]:
                cut_off_writes(self._store)
                await asyncio.wait(late)
            self._store.draining = False


def _reschedule(tx: Transaction, run: str, wait_ms: int) -> None:
    """Makes a run due later, also if its lease holder is dead. Needs neither the key nor the run's events."""
    worklog.claim(tx, run, "rescheduling")
    worklog.release(tx, run, "rescheduling", ended=False)
    worklog.make_due(tx, run, now() + wait_ms)
