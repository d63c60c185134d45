"""A thread that calls a function each second, for as long as the store is in use."""

import threading
from collections.abc import Callable

INTERVAL = 1.0


class Ticker:
    """Calls `tick` from the first `wake`. It stops once `tick` returns False and there was no `wake` meanwhile."""

    def __init__(self, tick: Callable[[], bool]) -> None:
        self._tick = tick
        self._lock = threading.Lock()
        self._woken = False
        self._stopping = threading.Event()
        self._thread: threading.Thread | None = None

    def is_running(self) -> bool:
        return self._thread is not None

    def wake(self) -> None:
        if self._woken and self._thread:
            return
        with self._lock:
            self._woken = True
            if self._thread is None:
                self._stopping = threading.Event()
                self._thread = threading.Thread(target=self._run, name="sayso ticker", daemon=True)
                self._thread.start()

    def _run(self) -> None:
        while True:
            self._woken = False
            is_needed = not self._stopping.wait(INTERVAL) and self._tick()
            with self._lock:
                if self._stopping.is_set() or not (is_needed or self._woken):
                    self._thread = None
                    return

    def stop(self) -> None:
        """Waits for a tick that is under way, and ends the thread."""
        with self._lock:
            thread = self._thread
            self._stopping.set()
        if thread:
            thread.join()
