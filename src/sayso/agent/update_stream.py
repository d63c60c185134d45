"""Passing a run's updates to the code that streams the run."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any

from sayso.core.events import Event, Requested
from sayso.core.results import CallUpdate, Run, RunUpdate, TextUpdate, Update
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.threads import block

Work = Callable[["UpdateStream"], Coroutine[Any, Any, Run]]


class UpdateStream:
    """Hands updates over in batches, so that a chunk of text needs no switch of task or thread."""

    def __init__(self) -> None:
        self._updates: list[Update] = []
        self._filled, self._drained = asyncio.Event(), asyncio.Event()

    def put(self, update: Update) -> None:
        if not self._updates:
            self._filled.set()
            self._drained.clear()
        self._updates.append(update)

    def text(self, chunk: str) -> None:
        self.put(TextUpdate(chunk))

    def stored(self, state: RunState, event: Event) -> None:
        """Publishes a call's request or result. The journal calls this once the event is on disk."""
        if isinstance(event, Requested):
            self.put(CallUpdate("call", state.calls[event.call].view(state.start.caller)))
        elif isinstance(event.status, CallStatus) and (event.status.settled or event.status is CallStatus.UNKNOWN):
            self.put(CallUpdate("result", state.calls[event.call].view(state.start.caller)))

    async def drained(self) -> None:
        """Waits until the reader has dealt with every update, so that it can change the agent between steps."""
        await self._drained.wait()

    async def batches(self, work: Work) -> AsyncGenerator[list[Update], None]:
        """Does the work and yields its updates. Closing the generator early cancels the work."""
        task = asyncio.ensure_future(work(self))
        task.add_done_callback(lambda _: self._filled.set())
        try:
            while self._updates or not task.done():
                if self._updates:
                    batch, self._updates = self._updates, []
                    yield batch
                else:
                    self._drained.set()
                    self._filled.clear()
                    await self._filled.wait()
            yield [RunUpdate.of(task.result())]
        finally:
            if task.cancel():
                await asyncio.wait([task])


async def stream(work: Work) -> AsyncGenerator[Update, None]:
    """Does the work and yields its updates one by one."""
    batches = UpdateStream().batches(work)
    try:
        async for batch in batches:
            for update in batch:
                yield update
    finally:
        await batches.aclose()


def stream_blocking(work: Work) -> Generator[Update, None, None]:
    """Like `stream`, for code that is not async."""
    batches = UpdateStream().batches(work)

    async def take() -> list[Update] | None:
        return await anext(batches, None)

    try:
        while batch := block(take()):
            yield from batch
    finally:
        if not sys.is_finalizing():  # by then the loop's thread no longer runs
            block(batches.aclose())
