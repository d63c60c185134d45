"""How statements travel to PostgreSQL in few round trips.

In a transaction, statements are held back until a result is needed, and then go as one message. So a transaction takes
two round trips: its locks and reads, and then its writes and COMMIT. One that can `assume` what it would read takes
one, and then holds no lock while a message is on the network.

A message is plain SQL with its values quoted, and not a pipeline of prepared statements. The server's timeout notices a
frozen client only between two messages, and would miss one that freezes in the middle of a pipeline.
"""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import errors

from sayso.store.backends import postgres_locks, postgres_pool
from sayso.store.backends.driver import Retry
from sayso.store.backends.postgres_pool import Pool, PooledConnection, StatementResult, Use
from sayso.store.locks import Lock

_MESSAGE_BYTES = 256 * 1024
_CONFLICTS = (errors.DeadlockDetected, errors.LockNotAvailable, errors.SerializationFailure)
_WRITTEN_TABLE = re.compile(r"\s*(?:INSERT INTO|UPDATE|DELETE FROM) (\w+)")


def _conditional_writes(locks: Collection[Lock], query: bytes, writes: list[bytes]) -> tuple[bytes, bytes, bytes]:
    """Returns three statements, which try the locks, say whether the query then finds a row, and write only if so.

    The writes hold users' data, which must stay out of the server's log and statistics. So they are skipped, not
    aborted, as the server logs the text of a message that fails. And they reach the DO block through a setting, as
    pg_stat_statements keeps the whole text of a DO block, but drops the values of a SELECT.
    """
    are_free = postgres_locks.take_if_free(locks, share_store=True).encode()
    quote = b"$q%s$" % os.urandom(8).hex().encode()  # random, so that no value can contain it
    script = quote + b"\n;".join(writes) + b"\n" + quote  # never empty, which would mean "skipped"
    return (
        b"SELECT set_config('sayso.locked', (%s)::text, true)" % are_free,
        b"SELECT set_config('sayso.writes', CASE WHEN current_setting('sayso.locked')::bool AND EXISTS (%s)"
        b" THEN %s ELSE '' END, true) <> ''" % (query, script),
        b"DO $$ BEGIN EXECUTE current_setting('sayso.writes'); END $$",
    )


class _Statement:
    """A statement and its result. Asking for the result sends the statement, if it is still held back."""

    __slots__ = ("_send", "result", "text")

    def __init__(self, text: bytes, send: Callable[[], None]) -> None:
        self.text, self._send = text, send
        self.result: StatementResult | None = None

    @property
    def is_read(self) -> bool:
        return self.text.lstrip().startswith(b"SELECT")

    def _result(self) -> StatementResult:
        if self.result is None:
            self._send()
        if self.result is None:
            raise psycopg.OperationalError("the statement's transaction has ended without its result")
        return self.result

    @property
    def rowcount(self) -> int:
        return self._result()[0]

    def fetchall(self) -> list[Any]:
        return self._result()[1]

    def fetchone(self) -> Any:
        return next(iter(self), None)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.fetchall())


class PostgresSession:
    """A `Transaction` that borrows a connection for one statement, or for one transaction."""

    def __init__(self, pool: Callable[[], Pool]) -> None:
        self._current_pool = pool
        self._borrowed: tuple[Pool, PooledConnection] | None = None
        self._reset()

    def _reset(self) -> None:
        self._use = Use.STATEMENT
        self._locks: Collection[Lock] | None = None
        """The locks that a concurrent transaction began with. None in any other."""
        self._late_locks: set[Lock] = set()
        """The locks that `lock` has added since."""
        self._optimistic = False
        """Whether the whole transaction may still go in one message."""
        self._opening: Sequence[str] = ()
        """The statements that begin the transaction, until they are sent."""
        self._assumption: _Statement | None = None
        """The query given to `assume`, until the server has checked it."""
        self._held: list[_Statement] = []
        """The statements that are held back for the next round trip."""
        self._held_bytes = 0
        self._prefetched: dict[tuple[str, tuple[Any, ...]], _Statement] = {}
        self._after_commit: list[bytes] = []
        self._failure: BaseException | None = None
        """The error that ended the transaction. It is raised again, in case the transaction's work has caught it."""

    def begin(self, use: Use, statements: Sequence[str]) -> None:
        """Begins a transaction at once."""
        self._use = use
        try:
            self._send_first([statement.encode() for statement in statements])
        except BaseException:
            self.close()
            raise

    def begin_concurrent(self, locks: Collection[Lock], optimistic: bool) -> None:
        """Begins a writing transaction with the next round trip."""
        self._use, self._locks, self._optimistic = Use.WRITING, frozenset(locks), optimistic
        self._opening = postgres_locks.BEGIN_WRITING

    def execute(self, query: str, parameters: Sequence[Any] = (), /) -> _Statement:
        if self._use is Use.STATEMENT:
            return self._run_outside_transaction(query, [parameters])
        if self._prefetched and (statement := self._find_prefetched(query, parameters)):
            return statement
        statement = self._hold(query, parameters)
        if query == "COMMIT":
            self._commit()
        elif query == "ROLLBACK":
            self._send()
            self.close()
        elif ";" in query or self._held_bytes > _MESSAGE_BYTES:  # a script has several results, so it goes last
            self._send()
        return statement

    def executemany(self, query: str, rows: Iterable[Sequence[Any]], /) -> None:
        if self._use is Use.STATEMENT:
            self._run_outside_transaction(query, rows)
        else:
            for row in rows:
                self.execute(query, row)

    def execute_after_commit(self, query: str, rows: Iterable[Sequence[Any]]) -> None:
        """Sends statements right behind the COMMIT, or at once outside a transaction."""
        if self._use is Use.STATEMENT:
            self._run_outside_transaction(query, rows)
        else:
            self._after_commit += [self._connection().bind(query, row) for row in rows]

    @property
    def alone(self) -> bool:
        return self._use is Use.WRITING and self._locks is None

    def lock(self, *locks: Lock) -> None:
        if self._locks is not None and (missing := set(locks).difference(self._locks, self._late_locks)):
            self._optimistic = False
            self._late_locks |= missing
            self._prefetched.clear()
            self._hold(postgres_locks.take(missing), ())

    def require_alone(self) -> None:
        if self._locks is not None:
            self._failure = Retry(alone=True)
            raise self._failure

    def lock_if_free(self, lock: Lock) -> str:
        return postgres_locks.take_if_free([lock])

    def prefetch(self, query: str, parameters: Sequence[Any] = (), /) -> None:
        if self._use is not Use.STATEMENT and (key := (query, tuple(parameters))) not in self._prefetched:
            self._prefetched[key] = self._hold(query, parameters)

    def _find_prefetched(self, query: str, parameters: Sequence[Any]) -> _Statement | None:
        """Takes the prefetched answer to a read. For a write, discards the answers that it could change."""
        if query.lstrip().startswith("SELECT"):
            is_hashable = not any(isinstance(value, list) for value in parameters)
            return self._prefetched.pop((query, tuple(parameters)), None) if is_hashable else None
        table = written[1] if (written := _WRITTEN_TABLE.match(query)) else ""  # "" discards them all
        self._prefetched = {key: each for key, each in self._prefetched.items() if table not in key[0]}
        return None

    def assume(self, query: str, parameters: Sequence[Any], /) -> bool:
        if not (self._optimistic and self._opening) or self._assumption:
            return False
        self._assumption = self._hold(query, parameters)
        return True

    def _hold(self, query: str, parameters: Sequence[Any]) -> _Statement:
        """Holds a statement back for the next round trip."""
        self._held.append(statement := _Statement(self._connection().bind(query, parameters), self._send))
        self._held_bytes += len(statement.text)
        return statement

    def _run_outside_transaction(self, query: str, rows: Iterable[Sequence[Any]]) -> _Statement:
        """Runs a statement outside any transaction. The store writes only in transactions, so it may be sent again."""
        statement = _Statement(b"", lambda: None)
        try:
            if texts := [self._connection().bind(query, row) for row in rows]:
                statement.result = self._send_first(texts)[0]
        finally:
            self.close()
        return statement

    def _send(self) -> None:
        """Sends all that is held back. An assumption is checked before any write that follows it is sent."""
        if self._assumption and not all(statement.is_read for statement in self._held):
            self._send_held(self._held.index(self._assumption) + 1)
        self._send_held(len(self._held))

    def _commit(self) -> None:
        """Sends what is held back, which ends in COMMIT, and gives the connection back."""
        # NOTIFY waits for a lock. A timeout there must not look like a conflict in the work that has just committed.
        after = [b"SET LOCAL lock_timeout = 0", *self._after_commit] if self._after_commit else []
        if self._assumption and self._optimistic:
            self._commit_in_one_message(self._assumption, after)
        else:
            if self._opening:  # a stale connection must show before the COMMIT, which cannot be sent again
                self._send_held(self._held.index(self._assumption) + 1 if self._assumption else 0)
            self._send_held(len(self._held), after)
        self.close()

    def _send_held(self, count: int, after: Sequence[bytes] = ()) -> None:
        """Sends the first `count` statements that are held back. Raises Retry if the assumption among them is wrong."""
        statements, self._held = self._held[:count], self._held[count:]
        self._held_bytes = sum(len(statement.text) for statement in self._held)
        if self._opening:
            take_locks = postgres_locks.take(self._locks or (), share_store=True).encode()
            self._exchange(statements, before=[take_locks], after=after)
        elif statements or self._failure:
            self._exchange(statements, after=after)
        assumption, self._assumption = self._assumption, None
        if assumption and not assumption.rowcount:
            self._failure = Retry()
            raise self._failure

    def _commit_in_one_message(self, assumption: _Statement, after: list[bytes]) -> None:
        """Sends the whole transaction at once. Raises Retry, with nothing written, if the assumption is wrong.

        The same happens if a lock is not free. The reads that follow the assumption see all of the writes.
        """
        at = self._held.index(assumption)
        before, rest, commit = self._held[:at], self._held[at + 1 : -1], self._held[-1]
        writes = [statement.text for statement in rest if not statement.is_read]
        reads = [statement for statement in rest if statement.is_read]
        texts = _conditional_writes(self._locks or (), assumption.text, writes)
        lock, check, write = (_Statement(text, self._send) for text in texts)
        self._exchange([*before, lock, check, write, *reads, commit], after=after)
        if check.fetchone() != (True,):
            raise Retry

    def _exchange(
        self, statements: list[_Statement], *, before: Sequence[bytes] = (), after: Sequence[bytes] = ()
    ) -> None:
        """Makes one round trip in a transaction, and gives the statements their results.

        The first round trip also begins the transaction. After a failure, every later one fails in the same way.
        """
        if self._failure:
            raise self._failure
        opening, self._opening = [text.encode() for text in self._opening], ()
        texts = [*opening, *before, *(statement.text for statement in statements), *after]
        try:
            results = self._send_first(texts) if opening else self._connection().send(texts)
        except BaseException as error:
            self._failure = error
            if self._locks is not None and isinstance(error, (*_CONFLICTS, errors.UniqueViolation)):
                self._failure = Retry(alone=isinstance(error, errors.UniqueViolation))
                raise self._failure from None
            raise
        for statement, result in zip(statements, results[len(opening) + len(before) :], strict=False):
            statement.result = result

    def _send_first(self, texts: list[bytes]) -> list[StatementResult]:
        """Sends the first message over a borrowed connection, and over another if that connection was stale."""
        deadline = time.monotonic() + postgres_pool.RESTART_WAIT
        while True:
            connection = self._connection()
            try:
                return connection.send(texts)
            except psycopg.Error:
                if not connection.broken or time.monotonic() > deadline:
                    raise
                self._give_back(stale=True)

    def _connection(self) -> PooledConnection:
        """Returns the borrowed connection, and borrows one first if there is none."""
        deadline = 0.0
        while self._borrowed is None:
            pool = self._current_pool()
            self._borrowed = pool, pool.take(self._use)
            try:
                pool.clock.follow(connection := self._borrowed[1])
            except psycopg.Error:
                deadline = deadline or time.monotonic() + postgres_pool.RESTART_WAIT
                if not connection.broken or time.monotonic() > deadline:
                    raise
                self._give_back(stale=True)
        return self._borrowed[1]

    def _give_back(self, *, stale: bool = False) -> None:
        borrowed, self._borrowed = self._borrowed, None
        if borrowed:
            pool, connection = borrowed
            if stale:
                pool.replace_idle()
            pool.give_back(connection, self._use)

    def close(self) -> None:
        """Rolls back a transaction that is still open. The session can be used again."""
        try:
            self._give_back()
        finally:
            self._reset()
