"""Waiting for a run to change, in this process or another."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sayso.store.driver import Driver

ANY_RUN = "*"


class News:
    """Wakes those who watch a run. A wake-up is only a hint to read the store, which stays the truth."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._watchers: dict[str, set[Callable[[], object]]] = {}
        self._listening = False

    def tell(self, run_id: str) -> None:
        """Says, from any thread, that the run has changed."""
        for wake in (*self._watchers.get(run_id, ()), *self._watchers.get(ANY_RUN, ())):
            with suppress(RuntimeError):  # its loop is closed
                wake()

    @contextmanager
    def watch(self, run_id: str = ANY_RUN) -> Iterator["Watch"]:
        """Start watching before reading, and no change falls between the two."""
        if not self._listening:
            self._listening = True
            self._driver.listen(self.tell)
        watch = Watch(0.25 if self._driver.embedded else 2.0)
        self._watchers.setdefault(run_id, set()).add(watch.wake)
        try:
            yield watch
        finally:
            watchers = self._watchers.get(run_id, set())
            watchers.discard(watch.wake)
            if not watchers:
                self._watchers.pop(run_id, None)

    def close(self) -> None:
        self._listening = False


class Watch:
    """One watcher's end of the news."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    async def wait(self) -> None:
        """Returns when there is news, or after a short while: not every change is announced."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience):
                await self._changed.wait()
        self._changed.clear()
