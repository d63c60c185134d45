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

_longest: ContextVar[float | None] = ContextVar("longest wait for a listing", default=None)
_under_way: dict[tuple[asyncio.AbstractEventLoop, Source], tuple[float, asyncio.Task[Any]]] = {}


@contextmanager
def waiting_at_most(seconds: float | None) -> Iterator[None]:
    """Inside this block, a source that takes longer to list its tools counts as down, with NO_ANSWER_YET."""
    token = _longest.set(seconds)
    try:
        yield
    finally:
        _longest.reset(token)


async def listed_in_time(source: Source, listing: Callable[[], Coroutine[Any, Any, T]]) -> T | str:
    """The listing, or NO_ANSWER_YET. A late one goes on, and whoever asks meanwhile shares it and its deadline."""
    if (longest := _longest.get()) is None:
        return await listing()
    key = asyncio.get_running_loop(), source
    if key not in _under_way:
        _under_way[key] = time.monotonic(), asyncio.create_task(listing())
        _under_way[key][1].add_done_callback(lambda _: _under_way.pop(key))
    began, task = _under_way[key]
    await asyncio.wait([task], timeout=max(0, began + longest - time.monotonic()))
    return task.result() if task.done() else NO_ANSWER_YET
