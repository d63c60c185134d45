"""The store on PostgreSQL, which any number of processes on any machines share."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from sayso.core.errors import ConfigError, StoreError
from sayso.store.backends.driver import Transaction
from sayso.store.backends.poolers import require_own_session
from sayso.store.backends.postgres_pool import ALONE, LOCK_WAIT, Connection, Pool, Session
from sayso.store.notifier import ANY_RUN

CHANNEL = "sayso_news"
WRITERS_LOCK = int.from_bytes(b"sayso")
SNAPSHOTS_LOCK = WRITERS_LOCK + 100
"""Shared by all who read one moment of the store, so that an erasure can tell when they are done."""
FROZEN_AFTER = 4
"""Seconds of silence after which a writer loses the lock: soon enough for the others to renew their leases."""

_DEFAULTS = {
    "application_name": "sayso",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "tcp_user_timeout": "20000",
}
# Every query has an index made for it, which the planner passes over while a growing table's statistics lag.
_SETTINGS = f"SET lock_timeout = '{LOCK_WAIT}s'; SET enable_seqscan = off; SET jit = off"
# For each transaction, so that nothing that was set on a pooled session can weaken a commit.
_SYNCHRONOUS = (
    "SET LOCAL synchronous_commit TO DEFAULT;"
    " SELECT set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)"
)
# `tcp_user_timeout` is for a client that freezes while a large result is on its way to it.
_BEGIN_WRITING = (
    f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '{FROZEN_AFTER}s';"
    f" SET LOCAL tcp_user_timeout = '{FROZEN_AFTER}s'; {_SYNCHRONOUS}; SELECT pg_advisory_xact_lock({WRITERS_LOCK})"
)
_BEGIN_READING = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0;"
    f" SELECT pg_advisory_xact_lock_shared({SNAPSHOTS_LOCK})"
)
_CONNECTIONS = {_BEGIN_WRITING: 2, _BEGIN_READING: 4, ALONE: 4}


def _parse(url: str) -> dict[str, Any]:
    """A password with a bare `@` or `/` spills into other parts, so nothing of a URL that looks wrong is shown."""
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
    """Writers take turns on one advisory lock, as they do on SQLite, so no query needs a lock on a row."""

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
        self._pool = Pool(self._open, _CONNECTIONS)
        self._closed = threading.Event()
        self._pooler_checked = False

    def _dial(self) -> Connection:
        return psycopg.connect(self.conninfo, autocommit=True, prepare_threshold=None)

    def _open(self) -> Connection:
        connection = self._dial()
        try:
            if not self._pooler_checked:
                require_own_session(connection, self._dial, self.location)
                self._pooler_checked = True
            connection.execute(_SETTINGS)
        except BaseException:
            connection.close()
            raise
        return connection

    def connect(self) -> Transaction:
        if self._pool.pid != os.getpid():  # psycopg leaves a parent's connections open when it drops them
            self._pool = Pool(self._open, _CONNECTIONS)
        return Session(self._pool)

    def has_table(self, tx: Transaction, name: str) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?"
        return tx.execute(query, (name,)).fetchone() is not None

    def prepare(self, tx: Transaction) -> None:
        if (encoding := tx.execute("SHOW server_encoding").fetchone()[0]) not in ("UTF8", "SQL_ASCII"):
            raise StoreError(f"The database {self.location} is in {encoding}. Create one with ENCODING 'UTF8'.")

    def lock_for_reading(self, tx: Transaction) -> None:
        """The server keeps readers and writers apart."""

    def unlock(self, tx: Transaction) -> None:
        """Its locks end with their transactions."""

    def begin_writing(self, tx: Transaction, *, patient: bool = True) -> None:
        tx.execute(_BEGIN_WRITING)

    def begin_reading(self, tx: Transaction) -> None:
        tx.execute(_BEGIN_READING)

    def purge(self, tx: Transaction) -> bool:
        """The files are left to autovacuum, as to do more would lock the worklog."""
        return bool(tx.execute(f"SELECT pg_try_advisory_xact_lock({SNAPSHOTS_LOCK})").fetchone()[0])

    def announce(self, tx: Transaction, run_ids: Sequence[str]) -> None:
        tx.executemany(f"NOTIFY {CHANNEL}, ?", [(run,) for run in run_ids])

    def listen(self, on_news: Callable[[str], None]) -> None:
        threading.Thread(target=self._listen, args=(on_news, self._closed), name="sayso news", daemon=True).start()

    def _listen(self, on_news: Callable[[str], None], closed: threading.Event) -> None:
        while not closed.is_set():
            with suppress(psycopg.Error), self._open() as connection:
                connection.execute(f"LISTEN {CHANNEL}")
                on_news(ANY_RUN)  # whatever was announced until now was missed
                while not closed.is_set():
                    for notice in connection.notifies(timeout=0.5):
                        on_news(notice.payload)
            closed.wait(0.5)

    def close(self) -> None:
        closed, self._closed = self._closed, threading.Event()
        closed.set()
        if self._pool.pid == os.getpid():
            self._pool.drop_idle()
