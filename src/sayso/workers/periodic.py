"""Work that comes round again, and goes on through an outage of the store."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from sayso.core.errors import SaysoError

EXPIRE_EVERY = 1
MAINTAIN_EVERY = 30

_log = logging.getLogger("sayso")


async def every(seconds: float, chore: Callable[[], Awaitable[object]]) -> None:
    """Does the chore now, and again after each pause. A failure that lasts is logged once."""
    trouble = None
    while True:
        try:
            await chore()
            trouble = None
        except Exception as error:
            if (task := asyncio.current_task()) and task.cancelling():
                return  # it failed as it was being stopped
            if trouble != (trouble := str(error)):
                _log.warning("%s", trouble, exc_info=not isinstance(error, SaysoError))
        await asyncio.sleep(seconds)


@asynccontextmanager
async def running(*loops: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Runs endless loops beside the body."""
    tasks = [asyncio.create_task(loop) for loop in loops]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
