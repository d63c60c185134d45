"""The driver for SQLite, the embedded store."""

import os
import sqlite3
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import cast

from sayso.core.errors import StoreError
from sayso.core.protected import protect
from sayso.store.backends import sqlite_files
from sayso.store.backends.driver import Transaction
from sayso.store.backends.sqlite_locks import CONNECTION, LOCK_WAIT, SqliteConnection
from sayso.store.locks import Lock

FOLDER = ".sayso"
_TEXT = partial(str, encoding="utf-8", errors="replace")
"""One damaged byte must spoil its own event, not every query that meets it."""


class Sqlite:
    """One file in WAL mode, synced at every commit. Other processes learn of changes by polling."""

    embedded = True
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.location = self.place = str(self.path)
        self.column_types = {"id": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"}
        for suffix in ("", "-wal", "-shm", "-journal", sqlite_files.LOCK_SUFFIX):
            protect(Path(self.location + suffix))
        self._opened: sqlite_files.Identity | None = None
        """The file that this driver opened. Until `close`, the driver neither creates nor accepts another."""
        self._lost: str | None = None
        """Why the store cannot be used until it is closed. Only opening it again checks what is left of it."""

    def connect(self) -> Transaction:
        self._refuse_if_lost()
        if self._opened and sqlite_files.identity(self.location) != self._opened:
            raise StoreError(sqlite_files.lost(self.location))
        sqlite_files.check_if_open(self.location)
        if not self.path.exists():
            self._create()
        connection = sqlite3.connect(
            self.path, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False, factory=CONNECTION
        )
        connection.text_factory = _TEXT
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA secure_delete = ON")
        if self._opened:
            connection.attach(self.location)
        return connection

    def _refuse_if_lost(self) -> None:
        if self._lost:
            raise StoreError(self._lost)

    def _create(self) -> None:
        """Creates a file that only this system user may read, and has git ignore the default folder."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.parent.name == FOLDER:
            (self.path.parent / ".gitignore").write_text("*\n")
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))

    def has_table(self, tx: Transaction, name: str) -> bool:
        return tx.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None

    def prepare(self, tx: Transaction) -> None:
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                tx.execute("PRAGMA journal_mode = WAL").fetchall()
                break
            except sqlite3.OperationalError as error:  # this one statement does not wait for a lock by itself
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        cast(SqliteConnection, tx).attach(self.location)
        self._opened = sqlite_files.identity(self.location)

    def lock_for_reading(self, tx: Transaction) -> None:
        self._refuse_if_lost()
        cast(SqliteConnection, tx).lock_for_reading()

    def unlock(self, tx: Transaction) -> None:
        cast(SqliteConnection, tx).unlock()

    def begin_writing(self, tx: Transaction, *, wait: bool = True) -> None:
        self._refuse_if_lost()
        try:
            cast(SqliteConnection, tx).lock_for_writing(LOCK_WAIT if wait else 0)
        except StoreError as error:
            self._lost = str(error)
            raise
        tx.execute("BEGIN IMMEDIATE")

    def begin_concurrent(self, tx: Transaction, locks: Collection[Lock], *, optimistic: bool) -> None:
        """SQLite has one writer at a time, which is as good as holding every lock."""
        self.begin_writing(tx)

    def begin_reading(self, tx: Transaction) -> None:
        tx.execute("BEGIN")

    def data_version(self, tx: Transaction) -> object:
        return tx, tx.execute("PRAGMA data_version").fetchall()

    def purge(self, tx: Transaction) -> bool:
        return cast(SqliteConnection, tx).empty_log()

    def announce(self, tx: Transaction, messages: Sequence[str]) -> None:
        """Does nothing, as SQLite cannot reach other processes."""

    def listen(self, on_message: Callable[[str], None]) -> None:
        """Does nothing, as nothing is announced."""

    def close(self) -> None:
        self._opened = self._lost = None
