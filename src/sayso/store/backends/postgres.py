"""The store on PostgreSQL, which any number of processes on any machines share."""

import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any, cast

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sayso.core.errors import ConfigError, StoreError
from sayso.store.backends import postgres_locks
from sayso.store.backends.driver import ANY_RUN, Transaction
from sayso.store.backends.postgres_pool import LOCK_WAIT, Pool, Use, connect
from sayso.store.backends.postgres_session import PostgresSession
from sayso.store.locks import Lock

CHANNEL = "sayso_news"

_DEFAULTS = {
    "application_name": "sayso",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
_BEGIN_ALONE = (
    *postgres_locks.BEGIN_WRITING,
    postgres_locks.EXCLUDE_OTHERS,
    f"SET LOCAL lock_timeout = '{LOCK_WAIT}s'",
)


def _parse(url: str) -> dict[str, Any]:
    """Splits a URL. The error quotes none of it, since a password with a bare `@` or `/` spills into other parts."""
    with suppress(psycopg.Error, ValueError):
        parts: dict[str, Any] = conninfo_to_dict(url)
        if "@" not in parts.get("host", "") + parts.get("dbname", "") and not parts.get("port", "").strip(
            "0123456789,"
        ):
            return parts
    raise ConfigError(
        "The store's URL cannot be read. Its form is postgresql://USER:PASSWORD@HOST:PORT/DATABASE?OPTION=VALUE, "
        "with special characters percent-encoded, such as %40 for @, %2F for / and %25 for %."
    )


class Postgres:
    """The driver for PostgreSQL. Writers run concurrently, under the advisory locks of `postgres_locks`."""

    embedded = False
    errors: tuple[type[Exception], ...] = (psycopg.Error,)

    def __init__(self, url: str) -> None:
        parts = _parse(url)
        user, port = f"{parts['user']}@" if "user" in parts else "", f":{parts['port']}" if "port" in parts else ""
        self.location = f"postgresql://{user}{parts.get('host', '')}{port}/{parts.get('dbname', '')}"
        self.place = f"{self.location} {parts.get('options', '')} {parts.get('service', '')}"
        self.conninfo = make_conninfo(**_DEFAULTS | parts | {"client_encoding": "UTF8"})
        """For other connections to the same database. It holds the password."""
        self.column_types = {"id": 'TEXT COLLATE "C"', "bytes": "BYTEA"}
        self._pools: dict[int, Pool] = {}
        """By process. A forked child neither uses nor closes its parent's connections."""
        self._closed = threading.Event()

    def _pool(self) -> Pool:
        if (pool := self._pools.get(pid := os.getpid())) is None:
            new = Pool(self.conninfo, self.location)
            if (pool := self._pools.setdefault(pid, new)) is not new:  # another thread was quicker
                new.close()
        return pool

    def connect(self) -> Transaction:
        return PostgresSession(self._pool)

    def has_table(self, tx: Transaction, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return tx.execute(query, (name,)).fetchone() is not None

    def prepare(self, tx: Transaction) -> None:
        if (encoding := tx.execute("SHOW server_encoding").fetchone()[0]) not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"The database {self.location} is in {encoding}. Create one with ENCODING 'UTF8'.")

    def lock_for_reading(self, tx: Transaction) -> None:
        """Does nothing, as the server keeps readers and writers apart."""

    def unlock(self, tx: Transaction) -> None:
        """Does nothing, as PostgreSQL's locks end with their transactions."""

    def begin_writing(self, tx: Transaction, *, wait: bool = True) -> None:
        deadline = time.monotonic() + LOCK_WAIT
        while True:  # other writers queue behind a waiting attempt, and get through between two attempts
            try:
                return cast(PostgresSession, tx).begin(Use.WRITING, _BEGIN_ALONE)
            except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
                if time.monotonic() > deadline:
                    raise

    def begin_concurrent(self, tx: Transaction, locks: Collection[Lock], *, optimistic: bool) -> None:
        cast(PostgresSession, tx).begin_concurrent(locks, optimistic)

    def begin_reading(self, tx: Transaction) -> None:
        cast(PostgresSession, tx).begin(Use.SNAPSHOT, postgres_locks.BEGIN_READING)

    def data_version(self, tx: Transaction) -> None:
        """PostgreSQL cannot tell who has written."""

    def purge(self, tx: Transaction) -> bool:
        """Only checks for readers. The files are left to autovacuum, as doing more would lock the worklog."""
        return bool(tx.execute(f"SELECT pg_try_advisory_xact_lock({postgres_locks.SNAPSHOTS_LOCK})").fetchone()[0])

    def announce(self, tx: Transaction, messages: Sequence[str]) -> None:
        """Notifies after the commit: a transaction that notifies holds a server-wide lock while it waits for the disk.

        It uses the function, since pg_stat_statements would keep the message of a NOTIFY command.
        """
        rows = [(CHANNEL, message) for message in messages]
        cast(PostgresSession, tx).execute_after_commit("SELECT pg_notify(?, ?)", rows)

    def listen(self, on_message: Callable[[str], None]) -> None:
        arguments = (on_message, self._closed)
        threading.Thread(target=self._listen, args=arguments, name="sayso listener", daemon=True).start()

    def _listen(self, on_message: Callable[[str], None], closed: threading.Event) -> None:
        while not closed.is_set():
            with suppress(psycopg.Error), connect(self.conninfo) as connection:
                connection.execute(f"LISTEN {CHANNEL}")
                on_message(ANY_RUN)  # whatever was announced until now was missed
                while not closed.is_set():
                    for notice in connection.notifies(timeout=0.5):
                        on_message(notice.payload)
            closed.wait(0.5)

    def close(self) -> None:
        closed, self._closed = self._closed, threading.Event()
        closed.set()
        if pool := self._pools.pop(os.getpid(), None):
            pool.close()
