"""Periodic tasks that keep running through an outage of the store."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from sayso.core.errors import SaysoError

EXPIRE_EVERY = 1
MAINTAIN_EVERY = 30

_log = logging.getLogger("sayso")


async def every(seconds: float, action: Callable[[], Awaitable[object]]) -> None:
    """Calls `action` now, and again after each pause. A failure that repeats is logged once."""
    last_error = None
    while True:
        try:
            await action()
            last_error = None
        except Exception as error:
            if (task := asyncio.current_task()) and task.cancelling():
                return  # the action failed while the task was being cancelled
            if str(error) != last_error:
                last_error = str(error)
                _log.warning("%s", last_error, exc_info=not isinstance(error, SaysoError))
        await asyncio.sleep(seconds)


@asynccontextmanager
async def running(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs endless loops while the body runs."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
