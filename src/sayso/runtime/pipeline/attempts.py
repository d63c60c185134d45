"""One attempt at a write. Cancelling the run does not stop an attempt, and one that outlives its timeout is tracked.

Until an attempt has stopped, "it did not happen" could still become untrue. So the process that runs an overdue
attempt keeps a short-lived record in the store, which every other process sees.
"""

import asyncio
import logging
from collections.abc import Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from functools import cache, partial
from typing import Any

from sayso.core.calls import CallState
from sayso.core.errors import SaysoError
from sayso.core.events import Noted
from sayso.core.state import RunState
from sayso.core.threads import (
    background_loop,
    running_threads,
    track_thread,
    wait_despite_cancellation,
    writes_under_way,
)
from sayso.core.values import run_id_of
from sayso.store import Journal, Store, leases
from sayso.store.repositories.cache import Namespace

OVERDUE = Namespace("overdue attempt", str)
"""The process in which an attempt outlives its timeout, by the call's id."""
UNWIND_SECONDS = 1.0
"""How long a tool that was cancelled at its timeout gets to finish."""
LOOK_EVERY = 0.25
"""Seconds between two checks whether an overdue attempt has stopped."""
LOOKS_PER_RENEWAL = 12

_overdue: set["Attempt"] = set()
_log = logging.getLogger("sayso")


class Attempt:
    """A write's code, in a task of its own, with the threads that were started for it."""

    def __init__(self, call_id: str, work: Coroutine[Any, Any, Any], group: object = None) -> None:
        self.call_id, self.process = call_id, leases.this_process()
        self._threads: set[Future[Any]] = set()
        self._threads_at_timeout: list[Future[Any]] = []
        self._shielded: list[asyncio.Task[Any]] = []
        _track_executor_work()
        context = copy_context()
        context.run(running_threads.set, self._threads)
        self.task = asyncio.create_task(_without_exit(work), context=context)
        writes_under_way[self.task] = group
        self.cancellation: asyncio.CancelledError | None = None
        """A cancellation of the waiting task, to raise once the outcome is recorded."""
        self.timed_out = False

    async def wait(self, timeout: float, *, cancel_at_timeout: bool) -> None:
        """Returns when the task has ended or the time is up."""
        self.cancellation = await wait_despite_cancellation(self.task, timeout)
        self.timed_out = not self.task.done()
        if self.timed_out:
            self.task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._threads_at_timeout = [thread for thread in self._threads.copy() if not thread.done()]
            self._shielded = _shielded_tasks(self._threads)
            if cancel_at_timeout and not _awaits_an_anyio_thread(self.task):
                self.task.cancel()
                self.cancellation = await wait_despite_cancellation(self.task, UNWIND_SECONDS) or self.cancellation

    @property
    def stopped(self) -> bool:
        tasks_stopped = all(task.done() for task in (self.task, *self._shielded)) or self.task.get_loop().is_closed()
        return tasks_stopped and all(thread.done() for thread in self._threads.copy())

    @property
    def returned(self) -> bool:
        """Whether the tool's code came to its end without an error."""
        left_running: list[Future[Any] | asyncio.Task[Any]] = [*self._threads_at_timeout, *self._shielded]
        parts = left_running if left_running and self.task.cancelled() else [self.task]
        return all(part.done() and not part.cancelled() and part.exception() is None for part in parts)

    async def watch(self, store: Store) -> None:
        """Records in the store that the attempt is still running, until it stops."""
        _overdue.add(self)
        try:
            await self._renew(store)
        finally:
            asyncio.run_coroutine_threadsafe(self._report_its_end(store), background_loop())

    async def _renew(self, store: Store) -> None:
        keep_for = leases.LEASE_MS / 1000
        await store.awrite(lambda tx: OVERDUE.put(tx, self.call_id, self.process, keep_for), locks=[])

    async def _report_its_end(self, store: Store) -> None:
        looks = 0
        while self in _overdue:
            await asyncio.sleep(LOOK_EVERY)
            looks += 1
            try:
                if self.stopped:
                    _overdue.discard(self)
                    await self._note_its_end(store)
                elif looks % LOOKS_PER_RENEWAL == 0:
                    await self._renew(store)
            except SaysoError as error:
                _log.warning("The overdue attempt at %s cannot be recorded. %s", self.call_id, error)

    async def _note_its_end(self, store: Store) -> None:
        journal = await Journal.open(store, run_id_of(self.call_id))
        await store.awrite(lambda tx: OVERDUE.delete(tx, self.call_id), locks=[])
        if not journal.state.erased:
            how = "returned without an error, so it has probably taken effect" if self.returned else "stopped"
            journal.add(Noted(topic=_topic(self.call_id), value=f"After its timeout, the tool {how}."))
            await journal.commit()


async def _without_exit(work: Coroutine[Any, Any, Any]) -> Any:
    try:
        return await work
    except SystemExit as error:  # from a task of its own, it would end the event loop
        raise RuntimeError("The tool tried to exit.") from error


@cache
def _track_executor_work() -> None:
    """Wraps a function of asyncio, once, so that an attempt knows of the work that its tool awaits on other threads.

    Cancelling a task does not stop such work, and asyncio has no public way to learn when it ends. `to_thread`,
    `run_in_executor` (also uvloop's) and `wrap_future` all link the work's future to the loop with `_chain_future`.
    Outside an attempt, the wrapper changes nothing.
    """
    futures: Any = asyncio.futures
    untracked = futures._chain_future

    def chain_future(source: object, destination: object) -> None:
        if isinstance(source, Future):
            track_thread(source)
        untracked(source, destination)

    futures._chain_future = chain_future


def _shielded_tasks(threads: set[Future[Any]]) -> list[asyncio.Task[Any]]:
    """Returns the tasks that an attempt awaits through `asyncio.shield`, which keep running when it is cancelled.

    `shield` adds a callback to the task, in its caller's context. The attempt's context is the one with `threads`.
    """
    return [
        task
        for task in asyncio.all_tasks()
        for callback, context in task._callbacks or ()
        if getattr(callback, "__qualname__", "").startswith("shield.") and context.get(running_threads) is threads
    ]


def _awaits_an_anyio_thread(task: asyncio.Task[object]) -> bool:
    """AnyIO, and so Starlette, has threads of its own. Only a task that is not cancelled learns when one ends."""
    step: object = task.get_coro()
    while (code := getattr(step, "cr_code", None)) and code.co_name != "run_sync_in_worker_thread":
        step = getattr(step, "cr_await", None)
    return code is not None


def _topic(call_id: str) -> str:
    return f"end of {call_id}"


async def still_runs(store: Store, call: CallState) -> bool:
    """Whether an attempt at the call is known to be under way, in any process."""
    process = call.started.process if call.started else ""
    if process == leases.this_process():
        return any(attempt.call_id == call.id and not attempt.stopped for attempt in tuple(_overdue))
    if await store.aread(partial(OVERDUE.get, name=call.id)):
        return not leases.is_dead(process)
    return not (call.ended and call.ended.stopped) and leases.is_frozen(process)


async def has_stopped(store: Store, run: RunState, call: CallState) -> bool:
    """True if the call's latest attempt has certainly stopped. False for a silent process on another host."""
    process = call.started.process if call.started else ""
    said_so = bool(call.ended and call.ended.stopped) or _topic(call.id) in run.notes
    known = process == leases.this_process() or said_so or leases.is_dead(process)
    return known and not await still_runs(store, call)
