"""What the queries need from a database. They are written once, in SQL that SQLite and PostgreSQL both take."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

from sayso.store.locks import Lock

ANY_RUN = "*"
"""In place of a run's id in an announcement: any run may have changed."""


class Retry(Exception):
    """Raised inside a transaction that runs beside others, to have it undone and done again."""

    def __init__(self, *, alone: bool = False) -> None:
        super().__init__("other transactions kept it waiting for too long")
        self.alone = alone
        """Whether the next attempt must run with no other writer beside it."""


class Rows(Protocol):
    """A statement's result. On PostgreSQL, reading it costs a round trip if the statement has not been sent yet."""

    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Transaction(Protocol):
    """A connection in autocommit mode whose parameters are written `?`.

    The members after `close` serve a writing transaction that runs beside others (see `sayso.store.locks`). They do
    nothing on SQLite.
    """

    def execute(self, query: str, parameters: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def close(self) -> None: ...

    @property
    def alone(self) -> bool:
        """True if no other writer runs beside this transaction."""

    def lock(self, *locks: Lock) -> None:
        """Takes locks whose names were not known when the transaction began. Read what they guard after this call."""

    def require_alone(self) -> None:
        """Has the transaction start again with no other writer beside it, unless it is alone already."""

    def lock_if_free(self, lock: Lock) -> str:
        """Returns an SQL condition that takes the lock, or is false at once if another transaction holds it."""

    def prefetch(self, query: str, parameters: Sequence[Any] = ..., /) -> None:
        """Sends a query along with the next round trip, so that the next `execute` of the same query needs none.

        The answer is discarded if the transaction takes a lock, or writes to a table that the query names.
        """

    def assume(self, query: str, parameters: Sequence[Any], /) -> bool:
        """Offers to go on as if the query had found a row. If this returns False, the caller must read instead.

        The database checks the assumption before it applies any later write. If the assumption is wrong, the
        transaction starts again, and this returns False. Call it before the transaction's first write.

        Such a transaction is sent again if its connection is lost, perhaps after it has committed. So its writes must
        make the assumption wrong, and its next attempt must recognize them.
        """


class Driver(Protocol):
    """One kind of database, at one address."""

    location: str
    """The address for messages. It holds no password."""
    place: str
    """The location, with whatever else tells two stores apart."""
    embedded: bool
    """True if the database runs in this process. A small read is then quicker than a change of thread, writers take
    turns, and the key may be a file on this machine.
    """
    errors: tuple[type[Exception], ...]
    column_types: dict[str, str]
    """The database's names for `{id}` (text that sorts by its bytes) and `{bytes}`, and `{clustered}` if it can keep
    a table in its primary key.
    """

    def connect(self) -> Transaction: ...

    def has_table(self, tx: Transaction, name: str) -> bool: ...

    def prepare(self, tx: Transaction) -> None:
        """Sets the database up, outside any transaction, whenever the store is opened."""

    def lock_for_reading(self, tx: Transaction) -> None:
        """Called before a connection is used for reading, if the database needs help to keep its reads whole."""

    def unlock(self, tx: Transaction) -> None:
        """Called after each use of a connection."""

    def begin_writing(self, tx: Transaction, *, wait: bool = True) -> None:
        """Starts a transaction that no other writer, in any process, runs beside."""

    def begin_concurrent(self, tx: Transaction, locks: Collection[Lock], *, optimistic: bool) -> None:
        """Starts a writing transaction that holds these locks. Only an `optimistic` one accepts `tx.assume`.

        Any statement of the transaction may raise Retry.
        """

    def begin_reading(self, tx: Transaction) -> None:
        """Starts a transaction that sees one moment of the store."""

    def data_version(self, tx: Transaction) -> object | None:
        """Returns a value that is equal to an earlier one only if this connection alone has written in between.

        Returns None if the database cannot tell.
        """

    def purge(self, tx: Transaction) -> bool:
        """Drops what the database's own files still hold of erased rows, as far as it can.

        Returns False, without waiting, while a reader could still see those rows.
        """

    def announce(self, tx: Transaction, messages: Sequence[str]) -> None:
        """Sends messages to the processes that `listen`. Inside a transaction, they go once it has committed."""

    def listen(self, on_message: Callable[[str], None]) -> None:
        """Has `on_message` called, on any thread, with each message that a process announces, until `close`."""

    def close(self) -> None: ...
