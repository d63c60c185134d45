"""Reading from and writing to a store's database, from any thread or event loop."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

from sayso.store.audit.witness import Witness
from sayso.store.backends.connections import Connections
from sayso.store.backends.driver import Driver, Transaction
from sayso.store.backends.postgres_writer import PostgresWriter
from sayso.store.backends.sqlite_writer import SqliteWriter
from sayso.store.backends.ticker import Ticker
from sayso.store.backends.transactions import Transactions
from sayso.store.backends.writer import WriteFuture, Writer
from sayso.store.locks import Lock

T = TypeVar("T")


class Database:
    """Opens on first use, and again after `close` or a fork.

    `prepare` is given the first connection. After a write, `tick` is called each second on a thread of its own, until
    it returns False. `committed` is called after each commit, on the thread that made the commit.
    """

    def __init__(
        self,
        driver: Driver,
        prepare: Callable[[Transaction], None],
        tick: Callable[[], bool],
        committed: Callable[[], None],
    ) -> None:
        self.driver, self.witness = driver, Witness(driver)
        self._prepare, self._tick, self._committed = prepare, tick, committed
        self._connections = Connections(driver, self._open)
        self._transactions = Transactions(self._connections, self.witness, self._after_commit)
        self.connection, self.transaction = self._connections.borrow, self._transactions.alone
        self._reset_threads()

    def _reset_threads(self) -> None:
        self._ticker = Ticker(self._tick)
        self._writer: Writer
        if self.driver.embedded:
            self._writer = SqliteWriter(self._transactions, self._ticker.is_running)
        else:
            self._writer = PostgresWriter(self._transactions)

    def _open(self, tx: Transaction) -> None:
        self._prepare(tx)
        self.driver.lock_for_reading(tx)
        self.witness.open(tx)
        self.driver.unlock(tx)

    def _after_commit(self) -> None:
        self._committed()
        self._ticker.wake()

    def read(self, query: Callable[[Transaction], T]) -> T:
        """Runs a query on the calling thread."""
        with self.connection() as tx:
            return query(tx)

    async def aread(self, query: Callable[[Transaction], T]) -> T:
        """Runs a small query without holding up the event loop for a network."""
        return self.read(query) if self.driver.embedded else await asyncio.to_thread(self.read, query)

    @contextmanager
    def snapshot(self) -> Iterator[Transaction]:
        """Lends a connection whose queries all see the same moment."""
        with self.connection() as tx:
            self.driver.begin_reading(tx)
            yield tx
            tx.execute("ROLLBACK")

    def write(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None = None) -> T:
        """Does the work whole or not at all, and returns once it is on disk. The work may be undone and done again.

        Without `locks`, no other writer runs beside it. `sayso.store.locks` says when to name some.
        """
        return self._writer.write(work, locks)

    def awrite(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None = None) -> WriteFuture[T]:
        """Does the same as `write`, without blocking the event loop."""
        return self._writer.awrite(work, locks)

    def write_here(self, work: Callable[[Transaction], T], locks: Collection[Lock] | None = None) -> T:
        """Does the same as `write`, but always on the calling thread. Long work then holds up no group commit."""
        return self._transactions.run(work, locks)

    def flush(self) -> None:
        """Returns once the writes that are waiting have finished."""
        self._writer.flush()

    def before_fork(self) -> None:
        self._connections.before_fork()

    def after_fork(self, *, in_child: bool) -> None:
        self._connections.after_fork(in_child=in_child)
        if in_child:
            self._reset_threads()

    def close(self) -> None:
        """Finishes the writes that are waiting, and closes every connection that is not in use."""
        self._ticker.stop()
        self._writer.close()
        self._ticker.stop()  # the last writes may have woken it
        self._connections.close()
