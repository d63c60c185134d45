"""Progress notifications for one request: the source's own, and heartbeats so that the client does not time out."""

import asyncio
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

from sayso.core.progress import progress_listener

HEARTBEAT_SECONDS = 5.0
STEP = 0.001
"""What a heartbeat adds, since MCP requires each notification's progress to be greater than the last."""
BACKLOG = 16


class ProgressSender:
    """A context manager that passes the progress of the calls that this task makes to `send`."""

    def __init__(self, send: Callable[[float, float | None], Awaitable[None]]) -> None:
        self._send, self._loop = send, asyncio.get_running_loop()
        self._last: tuple[float, float | None] | None = None
        self._unsent: deque[tuple[float, float | None]] = deque(maxlen=BACKLOG)
        self._sending: asyncio.Task[None] | None = None
        self._ended = False

    def __enter__(self) -> Self:
        self._token = progress_listener.set(self._report)
        self._heartbeat = self._loop.call_later(HEARTBEAT_SECONDS, self._beat)
        return self

    def __exit__(self, *_: object) -> None:
        progress_listener.reset(self._token)
        self._end()
        if self._sending:
            self._sending.cancel()

    async def finish(self) -> None:
        """Send what is left. Call this before the result goes out, since no notification may follow the result."""
        self._end()
        if self._sending:
            await asyncio.wait([self._sending])

    def _end(self) -> None:
        self._ended = True
        self._heartbeat.cancel()

    def _report(self, progress: float, total: float | None) -> None:
        if not self._ended:  # a write outlives a client that has left, and may outlive its loop
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._add, progress, total)

    def _beat(self) -> None:
        self._add(*self._last or (0, None))

    def _add(self, progress: float, total: float | None) -> None:
        if self._ended:
            return
        if self._last and progress <= self._last[0]:
            progress = max(round(self._last[0] + STEP, 6), math.nextafter(self._last[0], math.inf))
        self._last = progress, total if total is not None and progress <= total else None
        self._unsent.append(self._last)
        if self._sending is None or self._sending.done():
            self._sending = self._loop.create_task(self._send_all())
        self._heartbeat.cancel()
        self._heartbeat = self._loop.call_later(HEARTBEAT_SECONDS, self._beat)

    async def _send_all(self) -> None:
        with suppress(OSError):  # the client has gone
            while self._unsent:
                await self._send(*self._unsent.popleft())
