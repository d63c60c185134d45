"""A store's open connections: lending them out, opening the store on first use, and surviving a fork."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sayso.core.errors import StoreError
from sayso.store.backends.driver import Driver, Transaction

FORK_WAIT = 10.0


class Connections:
    """Connects on first use, and again after `close` or a fork. `on_open` is then given the first connection."""

    def __init__(self, driver: Driver, on_open: Callable[[Transaction], None]) -> None:
        self.driver, self._on_open = driver, on_open
        self._inherited: list[Transaction] = []
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._open: set[Transaction] = set()
        self._idle: list[Transaction] = []
        self._idle_nonblocking: list[Transaction] = []
        self._is_opened = False

    @contextmanager
    def borrow(self, verb: str = "read", *, wait: bool = True) -> Iterator[Transaction]:
        """Lends a connection. The database's errors come out as a StoreError that says the store cannot be `verb`.

        Without `wait`, an SQLite connection fails at once where it would wait for a lock.
        """
        tx, idle = None, self._idle if wait else self._idle_nonblocking
        try:
            try:
                tx = idle.pop()
            except IndexError:
                tx = self._connect()
                if not wait:
                    tx.execute("PRAGMA busy_timeout = 0").fetchall()
            if verb == "read":
                self.driver.lock_for_reading(tx)
            yield tx
            self.driver.unlock(tx)
        except BaseException as error:
            if tx is not None:
                self._discard(tx)  # which ends its transaction
            if isinstance(error, self.driver.errors):
                self._drop_idle()
                cause = " ".join(str(error).split())
                raise StoreError(f"The store {self.driver.location} cannot be {verb}: {cause}") from error
            raise
        idle.append(tx)

    def _connect(self) -> Transaction:
        if self._inherited and self.driver.embedded:
            raise StoreError(f"This process was forked while {self.driver.location} was in use, so it cannot use it.")
        with self._lock:
            self._open.add(tx := self.driver.connect())
            try:
                if not self._is_opened:
                    self._on_open(tx)
                    self._is_opened = True
            except BaseException:
                self._discard(tx)
                raise
            return tx

    def _discard(self, tx: Transaction) -> None:
        tx.close()
        self._open.discard(tx)

    def _drop_idle(self) -> None:
        for idle in (self._idle, self._idle_nonblocking):
            with suppress(IndexError):
                while True:
                    self._discard(idle.pop())

    def before_fork(self) -> None:
        """Closes all SQLite connections. A child would not inherit their locks, but would believe that it had."""
        self._lock.acquire()
        deadline = time.monotonic() + FORK_WAIT
        while self.driver.embedded and self._open and time.monotonic() < deadline:
            self._drop_idle()
            time.sleep(0.001 if self._open else 0)

    def after_fork(self, *, in_child: bool) -> None:
        if in_child:
            self._inherited += self._open  # closing them would end them for the parent too
            self._reset()
        else:
            self._lock.release()

    def close(self) -> None:
        """Closes every connection that is not in use."""
        with self._lock:
            self._drop_idle()
            self.driver.close()
            self._is_opened = False
