"""The embedded store."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sayso.core.protected import protect
from sayso.store.driver import Sql

FOLDER = ".sayso"
LOCK_WAIT = 5.0
_TEXT = partial(str, encoding="utf-8", errors="replace")
"""One damaged byte must spoil its own event, not every query that meets it."""


class Sqlite:
    """One file in WAL mode, synced at every commit. Other processes learn of news by looking."""

    embedded = True
    errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        self.location = str(self.path)
        self.column_types = {"id": "TEXT", "bytes": "BLOB", "clustered": "WITHOUT ROWID"}
        for suffix in ("", "-wal", "-shm", "-journal"):
            protect(Path(self.location + suffix))

    def connect(self) -> Sql:
        if not self.path.exists():
            self._create()
        connection = sqlite3.connect(self.path, timeout=LOCK_WAIT, isolation_level=None, check_same_thread=False)
        connection.text_factory = _TEXT
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute("PRAGMA secure_delete = ON")
        return connection

    def _create(self) -> None:
        """Only the owner may read the file, and git ignores the default folder."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.parent.name == FOLDER:
            (self.path.parent / ".gitignore").write_text("*\n")
        with suppress(FileExistsError):
            os.close(os.open(self.path, os.O_CREAT | os.O_EXCL, 0o600))

    def has_table(self, sql: Sql, name: str) -> bool:
        return sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None

    def prepare(self, sql: Sql) -> None:
        deadline = time.monotonic() + LOCK_WAIT
        while True:
            try:
                sql.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.OperationalError as error:  # this one statement does not wait for a lock by itself
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def begin_writing(self, sql: Sql) -> None:
        sql.execute("BEGIN IMMEDIATE")

    def begin_reading(self, sql: Sql) -> None:
        sql.execute("BEGIN")

    def purge(self, sql: Sql) -> None:
        sql.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def announce(self, sql: Sql, run_ids: Sequence[str]) -> None:
        """SQLite has no way to."""

    def listen(self, on_news: Callable[[str], None]) -> None:
        """Nothing is announced."""

    def close(self) -> None:
        """It holds nothing open itself."""
