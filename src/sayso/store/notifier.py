"""Waiting for a run to change, in this process or another."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TypeVar

from sayso.core.json import dumps, loads
from sayso.store.backends.driver import ANY_RUN, Driver, Transaction

T = TypeVar("T")
_PIECE = 1200
"""Characters in one announcement, which holds 8,000 bytes. JSON spends up to six on each."""


class Notifier:
    """Wakes a run's watchers. A wake-up is only a hint to read the store, which stays the source of truth.

    The notifier also carries a model's text while the model is writing it. Those chunks are never stored.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._watchers: dict[str, set[Callable[[], object]]] = {}
        self._text_subscribers: dict[str, set[Callable[[str], object]]] = {}
        self._listening_in: int | None = None

    def publish_change(self, run_id: str) -> None:
        """Wakes, from any thread, this process's watchers of a run that has changed. ANY_RUN wakes them all."""
        for watched in list(self._watchers) if run_id == ANY_RUN else (run_id, ANY_RUN):
            for wake in tuple(self._watchers.get(watched, ())):
                with suppress(RuntimeError):  # its loop is closed
                    wake()

    def publish_text(self, run_id: str, text: str) -> None:
        """Passes a chunk of the run's text, from any thread, to its subscribers in this process."""
        for callback in tuple(self._text_subscribers.get(run_id, ())):
            with suppress(RuntimeError):
                callback(text)

    def broadcast_text(self, tx: Transaction, texts: Mapping[str, Sequence[str]]) -> None:
        """Passes runs' chunks of text to every process that listens, including this process."""
        whole = ((run, "".join(chunks)) for run, chunks in texts.items())
        # The offset keeps equal pieces apart, which PostgreSQL would deliver once.
        pieces = [
            f"{run} {dumps([at, text[at : at + _PIECE]])}" for run, text in whole for at in range(0, len(text), _PIECE)
        ]
        self._driver.announce(tx, pieces)

    def _receive(self, announced: str) -> None:
        run_id, _, piece = announced.partition(" ")
        if not piece:
            self.publish_change(run_id)
        elif run_id in self._text_subscribers:
            self.publish_text(run_id, loads(piece)[1])

    def listen(self) -> None:
        """Starts to receive what other processes announce. Watching and subscribing call this by themselves."""
        if self._listening_in != os.getpid():
            self._listening_in = os.getpid()
            self._driver.listen(self._receive)

    @contextmanager
    def watch(self, run_id: str = ANY_RUN) -> Iterator["Watch"]:
        """Watches a run, or all runs. Start watching before you read, so that no change falls between the two."""
        watch = Watch(0.25 if self._driver.embedded else 2.0)
        with self._subscribed(self._watchers, run_id, watch.wake):
            yield watch

    @contextmanager
    def subscribe_to_text(self, run_id: str, callback: Callable[[str], object]) -> Iterator[None]:
        """Has `callback` called, on this event loop, with each chunk of the run's text."""
        loop = asyncio.get_running_loop()
        with self._subscribed(self._text_subscribers, run_id, lambda text: loop.call_soon_threadsafe(callback, text)):
            yield

    @contextmanager
    def _subscribed(self, table: dict[str, set[T]], run_id: str, subscriber: T) -> Iterator[None]:
        table.setdefault(run_id, set()).add(subscriber)
        try:
            self.listen()
            yield
        finally:
            subscribers = table.get(run_id, set())
            subscribers.discard(subscriber)
            if not subscribers:
                table.pop(run_id, None)

    def close(self) -> None:
        self._listening_in = None


class Watch:
    """What one watcher waits on."""

    def __init__(self, poll_seconds: float) -> None:
        self._poll_seconds = poll_seconds
        self._loop = asyncio.get_running_loop()
        self._changed = asyncio.Event()

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._changed.set)

    async def wait(self) -> None:
        """Returns after a change, or after a short while, since not every change is announced."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._poll_seconds):
                await self._changed.wait()
        self._changed.clear()
