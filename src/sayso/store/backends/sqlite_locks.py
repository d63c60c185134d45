"""A connection to the embedded store whose reads and writes stay apart even after SQLite's own locks were dropped.

`sqlite_files` says how that happens. Each connection therefore also takes `flock` locks, which belong to a descriptor
on Linux, macOS and the BSDs alike, on files that SQLite does not lock:

- a writer locks the `-lock` file exclusively;
- readers share the `-wal` file, and a checkpoint, which alone can change pages under a reader, locks it exclusively.

Windows needs none of this. Its locks belong to a handle, and a file that is open cannot be deleted or replaced.
"""

import os
import sqlite3
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from sayso.core.errors import StoreError
from sayso.store.backends import sqlite_files
from sayso.store.locks import Lock

if sys.platform != "win32":
    import fcntl

LOCK_WAIT = 5.0
CHECKPOINT_WAIT = 30.0
LOG_BYTES = 4 << 20
"""The size of the write-ahead log at which it is moved into the database, as SQLite would by itself."""


class SqliteConnection(sqlite3.Connection):
    """A `Transaction` that relies on SQLite's own locks. Writers take turns, and a read costs no round trip."""

    alone = True

    def lock(self, *locks: Lock) -> None:
        pass

    def require_alone(self) -> None:
        pass

    def lock_if_free(self, lock: Lock) -> str:
        return "TRUE"

    def prefetch(self, query: str, parameters: Sequence[Any] = (), /) -> None:
        pass

    def assume(self, query: str, parameters: Sequence[Any], /) -> bool:
        return False

    def attach(self, path: str) -> None:
        """Opens the files that the extra locks are taken on. Call it once the store is in WAL mode."""

    def lock_for_reading(self) -> None:
        """Keeps what this connection reads from changing, until `unlock`."""

    def lock_for_writing(self, wait: float) -> None:
        """Keeps all other writers out, until `unlock`. Raises StoreError if the store's files are gone."""

    def unlock(self) -> None:
        """Releases the extra locks, at the end of each use of the connection."""

    def empty_log(self) -> bool:
        """Moves the write-ahead log into the database and empties it. Returns False while it is being read."""
        return self._checkpoint("TRUNCATE")

    def _checkpoint(self, mode: str) -> bool:
        (wait,) = self.execute("PRAGMA busy_timeout").fetchone()
        self.execute("PRAGMA busy_timeout = 0").fetchall()  # it would keep all writers out while it waited
        try:
            return not self.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()[0][0]
        finally:
            self.execute(f"PRAGMA busy_timeout = {wait}").fetchall()


def _try_lock(fd: int, kind: int, wait: float = 0) -> bool:
    waited, pause = 0.0, 0.0005
    while True:
        try:
            fcntl.flock(fd, kind | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            if waited >= wait:
                return False
        time.sleep(pause)
        waited, pause = waited + pause, min(2 * pause, 0.01)


class PosixConnection(SqliteConnection):
    """A connection that also takes the `flock` locks."""

    _files: sqlite_files.OpenFiles | None = None
    _reading = _writing = False
    _checkpoint_above = LOG_BYTES

    def attach(self, path: str) -> None:
        if self._files:
            return
        self.execute("PRAGMA wal_autocheckpoint = 0").fetchall()
        self.execute(f"PRAGMA journal_size_limit = {LOG_BYTES}").fetchall()
        self.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall()  # which opens the log and its index
        with ExitStack() as stack:
            files, release = sqlite_files.retain(path)
            stack.callback(release, super().close)
            stack.callback(os.close, writers := os.open(path + sqlite_files.LOCK_SUFFIX, os.O_RDONLY))
            stack.callback(os.close, readers := os.open(path + "-wal", os.O_RDONLY))
            self._files, self._writers, self._readers, self._closing = files, writers, readers, stack.pop_all()

    def lock_for_reading(self) -> None:
        if not _try_lock(self._readers, fcntl.LOCK_SH, CHECKPOINT_WAIT):
            raise sqlite3.OperationalError("database is locked")
        self._reading = True

    def lock_for_writing(self, wait: float) -> None:
        if not _try_lock(self._writers, fcntl.LOCK_EX, wait):
            raise sqlite3.OperationalError("database is locked")
        self._writing = True
        if self._files:
            self._files.check()

    def unlock(self) -> None:
        if self._writing:
            self._shorten_log()
            fcntl.flock(self._writers, fcntl.LOCK_UN)
        if self._reading:
            fcntl.flock(self._readers, fcntl.LOCK_UN)
        self._reading = self._writing = False

    def _shorten_log(self) -> None:
        size = self._files.log_bytes() if self._files else 0
        if size <= LOG_BYTES:
            self._checkpoint_above = LOG_BYTES
        elif size > self._checkpoint_above and self._exclude_readers():
            self._checkpoint_above = size + LOG_BYTES  # another program's reader may keep the log from starting over
            with suppress(sqlite3.Error, StoreError):  # the commit stands, and the next commit reports the error
                self._checkpoint("PASSIVE")

    def empty_log(self) -> bool:
        self.lock_for_writing(LOCK_WAIT)
        return self._exclude_readers() and super().empty_log()

    def _exclude_readers(self) -> bool:
        self._reading = _try_lock(self._readers, fcntl.LOCK_EX)
        return self._reading

    def _checkpoint(self, mode: str) -> bool:
        """Also counts SQLite's checkpoints in the file's header. An older copy of the file shows by a lower count."""
        (count,) = self.execute("PRAGMA user_version").fetchone()
        self.execute(f"PRAGMA user_version = {count + 1}")
        done = super()._checkpoint(mode)
        if self._files:
            self._files.check()  # which notes the new count
        return done

    def close(self) -> None:
        if self._files is None:
            super().close()
            return
        self._files = None
        with self._closing:
            self.rollback()  # before the locks go

    def __del__(self) -> None:
        with suppress(Exception):
            self.close()


CONNECTION = SqliteConnection if sys.platform == "win32" else PosixConnection
