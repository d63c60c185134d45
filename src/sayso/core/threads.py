"""Crossing between blocking and async code, in both directions."""

import asyncio
import atexit
import contextvars
import functools
import inspect
import logging
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from typing import Any, ParamSpec, TypeVar

from sayso.core.errors import ConfigError

P = ParamSpec("P")
T = TypeVar("T")

# Not the application's choice of loop, such as uvloop: child processes are started with options that only these take.
if sys.platform == "win32":
    _StockLoop = asyncio.ProactorEventLoop
else:
    _StockLoop = asyncio.SelectorEventLoop

running_threads: contextvars.ContextVar[set[Future[Any]] | None] = contextvars.ContextVar("threads", default=None)
"""During an attempt at a write, the futures of its unfinished threads. A timeout cannot end a thread."""

writes_under_way: "weakref.WeakKeyDictionary[asyncio.Task[Any], object]" = weakref.WeakKeyDictionary()
"""Tasks that only `cut_off_writes` cancels, each with the group that it belongs to."""

_lock = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def background_loop() -> asyncio.AbstractEventLoop:
    """Return Sayso's own event loop, which has its own thread. It runs blocking calls and holds lasting connections."""
    with _lock:
        if (loop := _loops.get(os.getpid())) is None:  # a forked child has the parent's loop but not its thread
            loop = _loops[os.getpid()] = _StockLoop()
            threading.Thread(target=_serve, args=(loop,), name="sayso loop", daemon=True).start()
    return loop


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(KeyboardInterrupt, SystemExit):  # a task raised it, and whoever awaits that task gets it too
            loop.run_forever()


@atexit.register
def _close_generators() -> None:
    """HTTP sessions close with their loop's async generators. Registered first, this runs after all else."""
    if loop := _loops.get(os.getpid()):
        with suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result(5)


async def run_on_background_loop(work: Coroutine[Any, Any, T]) -> T:
    """Await the work on the background loop, from any loop."""
    if asyncio.get_running_loop() is (loop := background_loop()):
        return await work
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))


def block(work: Coroutine[Any, Any, T]) -> T:
    """Run the work on the background loop and wait. Ctrl-C cancels it cleanly; a second Ctrl-C cuts off its writes."""
    loop = background_loop()
    if asyncio._get_running_loop() is loop:
        work.close()
        raise ConfigError("A blocking Sayso method was called from async code. Await its async form, such as `arun`.")
    done = threading.Event()
    tasks: list[asyncio.Task[T]] = []

    def start() -> None:
        tasks.append(loop.create_task(work))
        tasks[0].add_done_callback(lambda _: done.set())

    loop.call_soon_threadsafe(start)
    try:
        done.wait()
    except BaseException:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        try:
            if not done.wait(0.5) and writes_under_way:
                logging.getLogger("sayso").warning("Waiting for a write that has begun. Ctrl-C again cuts it off.")
            done.wait()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(cut_off_writes)
            done.wait()
        raise
    return tasks[0].result()


def cut_off_writes(group: object = None) -> None:
    """Cancel the writes under way on this event loop: those of one group, or all."""
    for task in asyncio.all_tasks():
        if task in writes_under_way and group in (None, writes_under_way[task]):
            task.cancel()


def blocking(method: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    """Return the blocking form of an async method."""

    @functools.wraps(method)
    def wait_for_it(*args: P.args, **kwargs: P.kwargs) -> T:
        return block(method(*args, **kwargs))

    wait_for_it.__name__ = method.__name__.removeprefix("a")
    return wait_for_it


def threaded(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Returns the async form of a blocking method: it has the same parameters, and runs the method on a thread."""

    @functools.wraps(method)
    async def on_thread(*args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.to_thread(method, *args, **kwargs)

    on_thread.__name__ = f"a{method.__name__}"
    return on_thread


async def call_any(function: Callable[[], Any], label: str = "") -> Any:
    """Calls a user's function: an async one here, a plain one on a thread. Bind arguments with `functools.partial`.

    Each plain call gets a daemon thread of its own, so one that hangs delays neither other calls nor the exit.
    """
    if inspect.iscoroutinefunction(function):
        return await function()
    future: Future[Any] = Future()
    track_thread(future)
    run = contextvars.copy_context().run
    threading.Thread(target=run, args=(run_into, future, function), name=f"sayso {label}", daemon=True).start()
    result = await asyncio.wrap_future(future)
    return await result if inspect.isawaitable(result) else result


def track_thread(future: Future[Any]) -> None:
    """Keep a thread's future in `running_threads` until it is done, and no longer, as it holds the thread's result."""
    if (threads := running_threads.get()) is not None:
        threads.add(future)
        future.add_done_callback(threads.discard)


def run_into(future: Future[Any], function: Callable[[], Any]) -> None:
    """Calls the function and gives the future its result or error, unless the future was cancelled first."""
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except StopIteration as error:  # an asyncio future cannot carry it
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)


async def wait_despite_cancellation(
    task: asyncio.Task[Any], timeout: float | None = None
) -> asyncio.CancelledError | None:
    """Wait for the task or the timeout. Returns the waiter's own cancellation, if any, to be raised later."""
    deadline, cancellation = None if timeout is None else time.monotonic() + timeout, None
    while not task.done() and (timeout is None or timeout > 0):
        # AnyIO cancels a task again at each of its waits, which would make this a busy loop.
        anyio = sys.modules.get("anyio") if cancellation else None
        try:
            with anyio.CancelScope(shield=True) if anyio else nullcontext():
                await asyncio.wait([task], timeout=timeout)
            break
        except asyncio.CancelledError as error:
            cancellation = cancellation or error
            timeout = None if deadline is None else deadline - time.monotonic()
    return cancellation
