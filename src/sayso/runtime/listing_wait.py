"""Lets a page be shown without the tools of a source that is slow to list them."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from sayso.core.operation import Source

T = TypeVar("T")
NO_ANSWER_YET = "It has not answered yet."

_timeout: ContextVar[float | None] = ContextVar("timeout for a listing", default=None)
_in_progress: dict[tuple[asyncio.AbstractEventLoop, Source], tuple[float, asyncio.Task[Any]]] = {}
"""The listings that have not ended, each with the time at which it began."""


@contextmanager
def waiting_at_most(seconds: float | None) -> Iterator[None]:
    """Inside this block, a source that takes longer to list its tools counts as down, with NO_ANSWER_YET."""
    token = _timeout.set(seconds)
    try:
        yield
    finally:
        _timeout.reset(token)


async def listed_in_time(source: Source, listing: Callable[[], Coroutine[Any, Any, T]]) -> T | str:
    """Returns the listing, or NO_ANSWER_YET. A late listing continues, and later callers share it and its deadline."""
    if (timeout := _timeout.get()) is None:
        return await listing()
    key = asyncio.get_running_loop(), source
    if key not in _in_progress:
        _in_progress[key] = time.monotonic(), asyncio.create_task(listing())
        _in_progress[key][1].add_done_callback(lambda _: _in_progress.pop(key))
    began, task = _in_progress[key]
    await asyncio.wait([task], timeout=max(0, began + timeout - time.monotonic()))
    return task.result() if task.done() else NO_ANSWER_YET
