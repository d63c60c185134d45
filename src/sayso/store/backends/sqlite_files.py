"""Keeping an SQLite store's files in use, whatever else this process does with them, and noticing when they are gone.

POSIX drops all of a process's locks on a file when the process closes any descriptor of it, as a tool does that reads
the project folder. Two of SQLite's locks say "this store is open": without them another process deletes the live
write-ahead log, or resets its index. Here they are held a second time, in a way that no `close` undoes.
"""

import os
import struct
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from sayso.core.errors import StoreError

if sys.platform != "win32":
    import fcntl

LOCK_SUFFIX = "-lock"
_IN_USE = {"": (0x40000002, 510), "-shm": (128, 1)}
"""The start and length of the bytes that SQLite read-locks in each file, for as long as it has the store open."""
_CHECKPOINTS = (4, 60)
"""The length and offset of `user_version` in the database file, where Sayso counts its checkpoints."""
_KEEPER = """
import fcntl, os, signal, sys
for name in ("SIGINT", "SIGTERM", "SIGHUP"):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
for fd, start, length in zip(*[map(int, sys.argv[1:])] * 3):
    fcntl.lockf(fd, fcntl.LOCK_SH, length, start)
os.write(1, b".")
os.read(0, 1)
"""

Identity = tuple[int, int]
Range = tuple[int, int, int]


def identity(file: str | int) -> Identity | None:
    """Returns what tells a file from another of the same name, or None if there is no such file."""
    try:
        found = os.stat(file)  # noqa: PTH116  it may be a descriptor
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def _lock_descriptions(ranges: list[Range], kind: int) -> None:
    """Takes Linux's open-file-description locks, which conflict with POSIX locks but belong to one descriptor."""
    if sys.platform != "linux" or not hasattr(fcntl, "F_OFD_SETLKW"):
        raise OSError("This system has no open-file-description locks.")
    for fd, start, length in ranges:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLKW, struct.pack("hhqqi4x", kind, os.SEEK_SET, start, length, 0))


def _start_keeper(ranges: list[Range]) -> "subprocess.Popen[bytes]":
    """Starts a small process that holds POSIX locks until its parent stops it or dies. No tool runs in it."""
    command = [sys.executable, "-I", "-S", "-c", _KEEPER, *(str(number) for each in ranges for number in each)]
    pipe, fds = subprocess.PIPE, [fd for fd, _, _ in ranges]
    keeper = subprocess.Popen(command, stdin=pipe, stdout=pipe, pass_fds=fds, start_new_session=True, cwd="/")
    if not (keeper.stdout and keeper.stdout.read(1)):
        keeper.communicate()
        raise OSError("the process that holds its locks did not start")
    return keeper


class OpenFiles:
    """One store's files, shared by all of this process's connections to them.

    The descriptors stay open until the last of those connections is closed, as closing any drops SQLite's own locks.
    """

    def __init__(self, path: str) -> None:
        self.path, self.connections = path, 0
        self._keeper: subprocess.Popen[bytes] | None = None
        self._checkpoints = b""
        with suppress(FileExistsError):  # it stays empty, and whoever may use the store must be able to open it
            os.close(os.open(path + LOCK_SUFFIX, os.O_CREAT | os.O_EXCL, 0o644))
            Path(path + LOCK_SUFFIX).chmod(0o644)
        with ExitStack() as stack:
            self._fds: dict[str, int] = {}
            for suffix in ("", "-wal", "-shm", LOCK_SUFFIX):
                self._fds[suffix] = fd = os.open(path + suffix, os.O_RDONLY)
                stack.callback(os.close, fd)
            self._identities = {path + suffix: identity(fd) for suffix, fd in self._fds.items()}
            self._ranges = [(self._fds[suffix], start, length) for suffix, (start, length) in _IN_USE.items()]
            try:
                _lock_descriptions(self._ranges, fcntl.F_RDLCK)
            except OSError:
                self._keeper = _start_keeper(self._ranges)
            self._descriptors = stack.pop_all()

    def log_bytes(self) -> int:
        """Returns the size of the write-ahead log."""
        return os.fstat(self._fds["-wal"]).st_size

    def check(self) -> None:
        """Raises StoreError if a commit now would not reach the store that the next process opens."""
        if changed := self._changed():
            raise StoreError(lost(changed))
        if self._keeper and self._keeper.poll() is not None:
            raise StoreError(f"The process that held the locks of the store {self.path} has ended. Restart this one.")

    def _changed(self) -> str | None:
        """Returns the file that was deleted, moved, replaced or overwritten with an older copy, if any was."""
        for name, known in self._identities.items():
            if identity(name) != known:
                return name
        known_count = self._checkpoints  # first: another thread may see a later count meanwhile
        if (count := os.pread(self._fds[""], *_CHECKPOINTS)) < known_count:
            return self.path
        self._checkpoints = count
        return None

    def unlock(self) -> None:
        """Lets SQLite see that its connection is the last, so that it moves the log into the database as it closes."""
        if self._changed() and identity(self.path + "-wal"):
            return  # that log may be another store's by now, and SQLite would delete it
        if self._keeper:
            self._keeper.communicate(b".")
        else:
            _lock_descriptions(self._ranges, fcntl.F_UNLCK)

    def close(self) -> None:
        if self._keeper and self._keeper.returncode is None:
            self._keeper.communicate(b".")
        self._descriptors.close()


def lost(file: str) -> str:
    """Returns the error message for a store's file that is no longer the file that was opened."""
    return (
        f"The store's file {file} was deleted, moved or replaced while this process had it open. "
        "Nothing can be recorded, so no tool runs. Stop this process, put the store back, and start it again."
    )


_open: dict[Identity | None, OpenFiles] = {}
_registry_lock = threading.RLock()


def check_if_open(path: str) -> None:
    """Checks the files of a store that is open already. A new connection would silently replace a deleted log."""
    if files := _open.get(identity(path)):
        files.check()


def retain(path: str) -> tuple[OpenFiles, Callable[[Callable[[], None]], None]]:
    """Returns the files that a connection has just opened, and a function that releases them around its `close`."""
    with _registry_lock:
        if (key := identity(path)) not in _open:
            _open[key] = OpenFiles(path)
        _open[key].connections += 1
        return _open[key], partial(_release, key)


def _release(key: Identity | None, close_connection: Callable[[], None]) -> None:
    with _registry_lock, ExitStack() as stack:
        files = _open[key]
        files.connections -= 1
        if is_last := not files.connections:
            stack.callback(_open.pop(key).close)
        stack.callback(close_connection)
        if is_last:
            files.unlock()
