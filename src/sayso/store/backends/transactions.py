"""Writing transactions on the calling thread, with the restore witness told of each."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sayso.core.errors import StoreError
from sayso.store.audit.witness import Witness
from sayso.store.backends.connections import Connections
from sayso.store.backends.driver import Retry, Transaction
from sayso.store.locks import Lock

T = TypeVar("T")
RETRY_FOR = 30.0
"""Seconds for which a transaction that meets deadlocks or held locks is tried again."""


class Transactions:
    """Begins and commits writing transactions. `on_commit` is called after each commit, on the same thread."""

    def __init__(self, connections: Connections, witness: Witness, on_commit: Callable[[], None]) -> None:
        self.connections, self.driver, self.on_commit = connections, connections.driver, on_commit
        self._witness = witness

    def begin(self, tx: Transaction, *, wait: bool = True) -> None:
        """Begins a transaction that runs alone."""
        self.driver.begin_writing(tx, wait=wait)
        self._witness.began(tx)

    def commit(self, tx: Transaction) -> None:
        self._witness.committing(tx)
        tx.execute("COMMIT")
        self._witness.committed(tx)

    @contextmanager
    def alone(self) -> Iterator[Transaction]:
        """Opens a transaction that no other writer runs beside, so that it never has to be done again."""
        with self.connections.borrow("written") as tx:
            self.begin(tx)
            yield tx
            self.commit(tx)
        self.on_commit()

    def run(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None) -> T:
        """Commits the work under these locks, or alone if they are None. After a conflict, it does the work again.

        Only the first attempt is optimistic, so that later ones wait for their locks and read what is stored.
        """
        deadline, optimistic = time.monotonic() + RETRY_FOR, True
        while locks is not None:
            try:
                return self._attempt(work, locks, optimistic)
            except Retry as retry:
                if retry.alone:
                    break
                if time.monotonic() > deadline:
                    raise StoreError(f"The store {self.driver.location} cannot be written: {retry}.") from None
                optimistic = False
        with self.alone() as tx:
            return work(tx)

    def _attempt(self, work: Callable[[Transaction], T], locks: Collection[Lock], optimistic: bool) -> T:
        with self.connections.borrow("written") as tx:
            self.driver.begin_concurrent(tx, locks, optimistic=optimistic)
            self._witness.began(tx)
            result = work(tx)
            self.commit(tx)
        self.on_commit()
        return result
