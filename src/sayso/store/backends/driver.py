"""What the queries need from a database. They are written once, in SQL that SQLite and PostgreSQL both take."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol


class Rows(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Transaction(Protocol):
    """A connection in autocommit mode whose parameters are written `?`."""

    def execute(self, query: str, parameters: Sequence[Any] = ..., /) -> Rows: ...

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> object: ...

    def close(self) -> None: ...


class Driver(Protocol):
    """One kind of database, at one address."""

    location: str
    """For messages: it holds no password."""
    place: str
    """The same, with whatever else tells two stores apart."""
    embedded: bool
    """In this process: a small read is quicker than a change of thread, and the key may be a file on this machine."""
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

    def begin_writing(self, tx: Transaction, *, patient: bool = True) -> None:
        """Starts a transaction that no other writer, in any process, runs beside."""

    def begin_reading(self, tx: Transaction) -> None:
        """Starts a transaction that sees one moment of the store."""

    def purge(self, tx: Transaction) -> bool:
        """Drops what the database's own files still hold of erased rows, as far as it can.

        False, without waiting, while a reader could still see those rows.
        """

    def announce(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        """Tells other processes, once the transaction commits, that these runs have news."""

    def listen(self, on_news: Callable[[str], None]) -> None:
        """Has `on_news` called, on any thread, with the run ids that other processes announce, until `close`."""

    def close(self) -> None: ...
