"""Deterministic races between two stores on one PostgreSQL."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

PATIENCE = 30
_WAITING = "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE NOT granted AND datname = current_database()"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.005)


class Gate:
    """Stops the first thread that passes it, until it is opened."""

    def __init__(self):
        self.reached, self.opened, self._first = threading.Event(), threading.Event(), threading.Lock()

    def stop(self):
        if self._first.acquire(blocking=False):
            self.reached.set()
            assert self.opened.wait(PATIENCE)


@contextmanager
def after(owner, name):
    """A gate just after the first call of a function."""
    gate, real = Gate(), getattr(owner, name)

    def gated(*arguments, **keywords):
        result = real(*arguments, **keywords)
        gate.stop()
        return result

    with patch.object(owner, name, gated):
        yield gate


def before_commit(runtime):
    """A gate in the runtime's next writing transaction, which has then read and decided, but not committed."""
    return after(runtime.store.witness, "committing")


class Racer:
    def __init__(self, connection):
        self._connection = connection

    def waiting(self):
        return len(self._connection.execute(_WAITING).fetchall())

    def __call__(self, gated, first, second):
        """Stops `first` at its gate, and lets `second` go as far as it can, before `first` may go on.

        Returns both futures, finished. `self.waited` says whether `second` had to wait for a lock.
        """
        with ThreadPoolExecutor(2) as threads, gated as gate:
            try:
                one = threads.submit(first)
                wait_until(lambda: gate.reached.is_set() or one.done())
                assert gate.reached.is_set(), f"The first never reached its gate: {one.result()}"
                other = threads.submit(second)
                wait_until(lambda: other.done() or self.waiting())
                self.waited = not other.done()
            finally:
                gate.opened.set()
        return one, other
