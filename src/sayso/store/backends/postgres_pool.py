"""A bounded number of connections to PostgreSQL, and the way that statements travel over them."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.adapt import Buffer, Loader, Transformer
from psycopg.pq import TransactionStatus

Connection = psycopg.Connection[Any]

ALONE = ""
"""The use of a connection for a statement outside any transaction."""
LOCK_WAIT = 30
RESTART_WAIT = 5.0
"""How long a server that was there before gets to come back."""
_MESSAGE_BYTES = 256 * 1024


def _storable(value: object) -> object:
    """PostgreSQL's text cannot hold NUL. This escape keeps texts distinct and in order, and never alters JSON."""
    if isinstance(value, str):
        return value.replace("\1", "\1\2").replace("\0", "\1\1")
    return int(value) if isinstance(value, bool) else value


class _Text(Loader):
    def load(self, data: Buffer) -> str:
        text = str(data, "utf-8")
        return re.sub("\1([\1\2])", lambda escape: chr(ord(escape[1]) - 1), text) if "\1" in text else text


class _Link:
    """One connection."""

    def __init__(self, connection: Connection) -> None:
        connection.adapters.register_loader("text", _Text)
        self.connection, self._cursor = connection, connection.cursor()
        self._quote = Transformer(connection).as_literal

    def bind(self, query: str, parameters: Sequence[Any]) -> bytes:
        if not parameters:
            return query.encode()
        first, *parts = query.encode().split(b"?")
        values = (b"NULL" if value is None else self._quote(_storable(value)) for value in parameters)
        return first + b"".join(value + part for value, part in zip(values, parts, strict=True))

    def run(self, statements: list[bytes]) -> Iterator[tuple[int, list[Any]]]:
        """Each statement's count of rows, and its rows."""
        cursor = self._cursor.execute(b"\n;".join(statements))
        while result := cursor.pgresult:
            yield cursor.rowcount, cursor.fetchall() if result.ntuples else []
            if not cursor.nextset():
                return


class Pool:
    """Connections, of which none is tested before use: a stale one shows by failing, and is then replaced.

    `counts` has how many may be in use for the transactions that each statement begins, and ALONE. As each use has
    its own, a read made inside a transaction never waits for that transaction's end.
    """

    def __init__(self, open_one: Callable[[], Connection], counts: Mapping[str, int]) -> None:
        self.pid = os.getpid()
        self.reached = False
        self.idle: list[_Link] = []
        self.slots = {use: threading.Semaphore(count) for use, count in counts.items()}
        self._open = open_one

    def take(self) -> _Link:
        try:
            return self.idle.pop()
        except IndexError:
            link, self.reached = _Link(self._open()), True
            return link

    def drop_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self.idle.pop().connection.close()


class _Result:
    """A statement's rows. To ask for them sends the statement, if it is still held back."""

    def __init__(self, send: Callable[[], None]) -> None:
        self._send = send
        self.outcome: tuple[int, list[Any]] | None = None

    def _outcome(self) -> tuple[int, list[Any]]:
        if self.outcome is None:
            self._send()
        if self.outcome is None:
            raise psycopg.OperationalError("the statement's transaction has failed")
        return self.outcome

    @property
    def rowcount(self) -> int:
        return self._outcome()[0]

    def fetchall(self) -> list[Any]:
        return self._outcome()[1]

    def fetchone(self) -> Any:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetchall())


class Session:
    """Borrows a connection for one statement, or for one transaction.

    In a transaction, statements are held back until a result is needed, and go as one message with their values
    quoted by libpq. That spares round trips under the writers' lock. It also leaves the server waiting only between
    whole messages, where its timeout sees a frozen client; inside a pipeline of prepared statements it does not.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._link: _Link | None = None
        self._slot: threading.Semaphore | None = None
        self._held: list[tuple[bytes, _Result]] = []
        self._held_bytes = 0

    def execute(self, query: str, parameters: Sequence[Any] = (), /) -> _Result:
        if self._link is None:
            return self._begin(query, [parameters])
        result = self._hold(self._link, query, parameters)
        if query in ("COMMIT", "ROLLBACK") or ";" in query or self._held_bytes > _MESSAGE_BYTES:
            self._send()
        return result

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        if self._link is None:
            self._begin(query, list(rows))
        else:
            for row in rows:
                self.execute(query, row)

    def _hold(self, link: _Link, query: str, parameters: Sequence[Any]) -> _Result:
        text, result = link.bind(query, parameters), _Result(self._send)
        self._held.append((text, result))
        self._held_bytes += len(text)
        return result

    def _begin(self, query: str, rows: list[Sequence[Any]]) -> _Result:
        """The store writes only in transactions, so what comes outside one may be sent again."""
        pool, deadline, result = self._pool, 0.0, _Result(self._send)
        while True:
            slot, link = pool.slots.get(query) or pool.slots[ALONE], None
            if not slot.acquire(timeout=LOCK_WAIT):
                raise psycopg.OperationalError(f"none of this process's connections came free in {LOCK_WAIT} s")
            self._slot = slot
            try:
                self._link = link = pool.take()
                for row in rows:
                    result = self._hold(link, query, row)
                self._send()
                return result
            except BaseException as error:
                lost = isinstance(error, psycopg.Error) and (link is None or link.connection.broken)
                self.close()
                deadline = deadline or time.monotonic() + RESTART_WAIT
                if not lost or not pool.reached or time.monotonic() > deadline:
                    raise
            pool.drop_idle()
            time.sleep(0 if link else 0.1)

    def _send(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if (link := self._link) is None:
            return
        if held:
            for (_, result), outcome in zip(held, link.run([text for text, _ in held]), strict=False):
                result.outcome = outcome
        if link.connection.pgconn.transaction_status == TransactionStatus.IDLE:
            self._pool.idle.append(link)
            self._link = None
            self.close()

    def close(self) -> None:
        link, slot = self._link, self._slot
        self._link, self._slot, self._held, self._held_bytes = None, None, [], 0
        if link:
            link.connection.close()
        if slot:
            slot.release()
