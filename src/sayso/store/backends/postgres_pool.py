"""A process's connections to PostgreSQL, kept by psycopg_pool."""

import logging
import re
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any, Self

import psycopg
from psycopg.adapt import Buffer, Loader, Transformer
from psycopg.pq import TransactionStatus
from psycopg_pool import ConnectionPool, PoolTimeout

from sayso.store.backends.poolers import require_own_session
from sayso.store.backends.postgres_clock import DatabaseClock
from sayso.store.backends.postgres_writer import THREADS

LOCK_WAIT = 30
"""Seconds to wait for a lock or a free connection."""
RESTART_WAIT = 5.0
"""Seconds that a server which was reached before gets to come back."""

# Every query has an index made for it, which the planner passes over while a growing table's statistics lag.
_SETTINGS = f"SET lock_timeout = '{LOCK_WAIT}s'; SET enable_seqscan = off; SET jit = off"

_POOL_NAME = "sayso"

StatementResult = tuple[int, list[Any]]
"""A statement's count of rows, and its rows."""


class Use(Enum):
    """What a connection is borrowed for. Each use has a quota, so a read inside a transaction never waits for it."""

    WRITING = "writing"
    SNAPSHOT = "snapshot"
    STATEMENT = "one statement outside any transaction"


QUOTAS = {Use.WRITING: THREADS + 2, Use.SNAPSHOT: 4, Use.STATEMENT: 4}
"""The two writing connections beyond the writer's threads are for renewing leases and for sealing the log."""


def _escape_nul(text: str) -> str:
    """PostgreSQL's text cannot hold NUL. This escape keeps texts distinct and in order, and never alters JSON."""
    return text.replace("\1", "\1\2").replace("\0", "\1\1")


class _TextLoader(Loader):
    """Undoes `_escape_nul`."""

    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return re.sub("\1([\1\2])", lambda escape: chr(ord(escape[1]) - 1), text) if "\1" in text else text


class PooledConnection(psycopg.Connection[Any]):
    """A connection that sends many statements in one message, with their values quoted by libpq."""

    @classmethod
    def connect(cls, conninfo: str = "", **options: Any) -> Self:
        """Connects. The pool passes an `opener`, which knows what to do about a server that is away."""
        opener: Callable[[], Self] | None = options.get("opener")
        return opener() if opener else super().connect(conninfo, **options)

    def set_up(self) -> None:
        self.execute(_SETTINGS)
        self.adapters.register_loader("text", _TextLoader)
        self._cursor, self._as_literal = self.cursor(), Transformer(self).as_literal

    def _quote(self, value: object) -> bytes:
        if isinstance(value, str):
            return self._as_literal(_escape_nul(value))
        if isinstance(value, int):
            return b" %d" % value  # the space keeps a minus sign from starting a comment
        return b"NULL" if value is None else self._as_literal(value)

    def bind(self, query: str, parameters: Sequence[Any]) -> bytes:
        """Returns the query with a value in place of each `?`."""
        if not parameters:
            return query.encode()
        first, *parts = query.encode().split(b"?")
        return first + b"".join([self._quote(value) + part for value, part in zip(parameters, parts, strict=True)])

    def send(self, statements: Sequence[bytes]) -> list[StatementResult]:
        """Runs the statements in one round trip."""
        cursor, results = self._cursor.execute(b"\n;".join(statements)), []
        while result := cursor.pgresult:
            results.append((cursor.rowcount, cursor.fetchall() if result.ntuples else []))
            if not cursor.nextset():
                break
        return results


def _is_about_another_pool(record: logging.LogRecord) -> bool:
    """A lost connection is either replaced unnoticed or reported in a StoreError, so the pool need not log it."""
    return not any(isinstance(each, PooledConnection) or each == _POOL_NAME for each in record.args or ())


logging.getLogger("psycopg.pool").addFilter(_is_about_another_pool)


def connect(conninfo: str) -> PooledConnection:
    return PooledConnection.connect(conninfo, autocommit=True, prepare_threshold=None)


class _Opener:
    """Opens connections for the pool's thread, and keeps the latest error, which the pool would only log."""

    def __init__(self, conninfo: str, location: str) -> None:
        """Makes the first connection at once, so that a wrong address, password or pooler is reported at once."""
        self._conninfo, self._first = conninfo, [first := connect(conninfo)]
        self.error: psycopg.Error | None = None
        self.closed = threading.Event()
        try:
            require_own_session(first, lambda: connect(conninfo), location)
        except BaseException:
            first.close()
            raise

    def __call__(self) -> PooledConnection:
        """Tries ten times a second while the server restarts. The pool's own back-off would lose seconds."""
        deadline = time.monotonic() + RESTART_WAIT
        while True:
            try:
                connection = self._first.pop() if self._first else connect(self._conninfo)
                connection.set_up()
            except psycopg.Error as error:
                self.error = error
                if time.monotonic() > deadline or self.closed.wait(0.1):
                    raise
            else:
                self.error = None
                return connection


class Pool:
    """Lends connections without testing them. A stale connection shows by failing, and `replace_idle` follows."""

    def __init__(self, conninfo: str, location: str) -> None:
        self.clock = DatabaseClock()
        self._quotas = {use: threading.Semaphore(count) for use, count in QUOTAS.items()}
        self._opener = _Opener(conninfo, location)
        self._pool = ConnectionPool(
            connection_class=PooledConnection,
            kwargs={"opener": self._opener},
            name=_POOL_NAME,
            min_size=1,
            max_size=sum(QUOTAS.values()),
            max_idle=60,
            reconnect_timeout=0,
            num_workers=1,
            open=True,
        )
        self._pool.wait(LOCK_WAIT)  # or the first caller would have the pool open a second connection

    def take(self, use: Use) -> PooledConnection:
        """Lends a connection, once this use's quota has room."""
        if not self._quotas[use].acquire(timeout=LOCK_WAIT):
            raise psycopg.OperationalError(f"none of this process's connections came free in {LOCK_WAIT} s")
        try:
            return self._wait_for_connection()
        except BaseException:
            self._quotas[use].release()
            raise

    def _wait_for_connection(self) -> PooledConnection:
        """Asks in short steps, because the pool resumes connecting only when it is asked."""
        began = time.monotonic()
        while True:
            try:
                return self._pool.getconn(timeout=0.25)
            except PoolTimeout:
                error = self._opener.error
                if time.monotonic() - began > (RESTART_WAIT if error else LOCK_WAIT):
                    raise psycopg.OperationalError(str(error or f"no connection was made in {LOCK_WAIT} s")) from None

    def give_back(self, connection: PooledConnection, use: Use) -> None:
        """Takes a connection back, and rolls back a transaction that is still open on it."""
        try:
            if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                with suppress(psycopg.Error):
                    connection.rollback()
        finally:
            self._pool.putconn(connection)
            self._quotas[use].release()

    def replace_idle(self) -> None:
        """Replaces all connections after one was found stale, since the others have probably been cut too."""
        self._pool.drain()

    def close(self) -> None:
        """Closes the idle connections now, and each of the others when it is given back."""
        self._opener.closed.set()
        self._pool.close()
