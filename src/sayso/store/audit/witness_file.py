"""The file outside a store in which this machine keeps the newest events and checkpoints that it saw committed."""

import logging
import mmap
import os
import tempfile
import threading
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_state_path

from sayso.core.protected import protect
from sayso.store.backends.driver import Driver

_SLOT_BYTES = 128
_CHECKPOINT_SLOTS = 16
_EVENT_SLOTS, _CONCURRENT_EVENT_SLOTS = 16, 64
"""Each thread of each process prefers one slot, so writers need no lock. PostgreSQL has more writers at a time."""
_TEMPORARY = "temporary-"

_log = logging.getLogger("sayso")


class Sighting(NamedTuple):
    """An event that was seen in the store or, with no `run`, a checkpoint."""

    acknowledged: int
    """The store's latest acknowledged restore at the time. A later acknowledgement excuses this sighting."""
    run: str
    number: int
    hash: str

    def to_line(self) -> bytes:
        text = f"{self.acknowledged},{self.run},{self.number},{self.hash}".encode()
        return (b"%08x %s" % (zlib.crc32(text), text)).ljust(_SLOT_BYTES - 1) + b"\n"


def sightings(lines: Iterable[bytes]) -> list[Sighting]:
    """Parses lines. Skips a line that is empty, or was read while it was being written."""
    found = []
    for line in lines:
        checksum, _, text = line.strip().partition(b" ")
        if text and checksum == b"%08x" % zlib.crc32(text):
            acknowledged, run, number, hashed = text.decode().split(",")
            found.append(Sighting(int(acknowledged), run, int(number), hashed))
    return found


class WitnessFile:
    """One store's file. It is mapped into memory, so a commit costs no system call and its line outlasts a kill."""

    def __init__(self, driver: Driver, store_id: str) -> None:
        folder = user_state_path("sayso", appauthor=False)
        protect(folder)
        temporary = driver.embedded and Path(driver.location).is_relative_to(Path(tempfile.gettempdir()).resolve())
        self._place = (_TEMPORARY if temporary else "") + sha256(os.fsencode(driver.place)).hexdigest()[:24]
        self._store_id, self._location = store_id, driver.location
        self.path = folder / "stores" / f"{self._place}.{store_id}"
        self._content: mmap.mmap | bytearray | None = None
        self._event_slots = _EVENT_SLOTS if driver.embedded else _CONCURRENT_EVENT_SLOTS
        self._slots = self._event_slots + _CHECKPOINT_SLOTS

    def all_lines(self) -> set[bytes]:
        """Returns the lines of this file, and of every other file that says what a store in this place should hold."""
        lines = set(bytes(self._content or b"").split(b"\n"))
        for file in (self.path, *self._predecessors(), *self._other_places()):
            with suppress(OSError):
                lines.update(file.read_bytes().split(b"\n"))
        return lines

    def _files(self, pattern: str) -> list[Path]:
        with suppress(OSError):
            return [file for file in self.path.parent.glob(pattern) if file != self.path]
        return []

    def _predecessors(self) -> list[Path]:
        """Returns the files of earlier stores in this place. A restart is expected to empty the temporary folder."""
        files = self._files(f"{self._place}.*")
        if files and self._place.startswith(_TEMPORARY):
            import psutil

            with suppress(OSError):
                return [file for file in files if file.stat().st_mtime > psutil.boot_time()]
        return files

    def _other_places(self) -> list[Path]:
        """Returns this store's files from other places, since it may be a backup that was restored under a new name.

        Once the store has been written here, it is independent of its copies, and none are returned.
        """
        files = [] if os.access(self.path, os.F_OK) else self._files(f"*.{self._store_id}")
        return [file for file in files if not file.name.startswith(_TEMPORARY)]

    def forget_predecessors(self) -> None:
        for file in self._files(f"{self._place}.*"):
            with suppress(OSError):
                file.unlink()

    def lines(self) -> set[bytes]:
        """Returns this file's lines. The first call makes the file."""
        return set(bytes(self._mapped()).split(b"\n"))

    def write(self, sighting: Sighting, older: Collection[bytes]) -> bytes:
        """Writes and returns a line. It replaces one of the `older` lines, as any other may be of a later commit."""
        first, count = (0, self._event_slots) if sighting.run else (self._event_slots, _CHECKPOINT_SLOTS)
        content, preferred = self._mapped(), threading.get_native_id()
        for step in range(count + 1):  # if no line is older, the last step is back at the preferred slot
            start = (first + (preferred + step) % count) * _SLOT_BYTES
            if bytes(content[start : start + _SLOT_BYTES - 1]) in older:
                break
        content[start : start + _SLOT_BYTES] = line = sighting.to_line()
        return line[:-1]

    def sync(self) -> None:
        """Puts the file on disk, and makes it again if it was deleted."""
        if isinstance(content := self._content, mmap.mmap):
            if not os.access(self.path, os.F_OK):
                self._content = content = self._open(bytes(content))
            if isinstance(content, mmap.mmap):
                with suppress(OSError):
                    content.flush()

    def _mapped(self) -> mmap.mmap | bytearray:
        if self._content is None:
            self._content = self._open((b" " * (_SLOT_BYTES - 1) + b"\n") * self._slots)
        return self._content

    def _open(self, initial: bytes) -> mmap.mmap | bytearray:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self.path.open("a+b", buffering=0) as file:  # appending harms nothing if two make it at once
                if file.tell() < len(initial):
                    file.write(initial)
                return mmap.mmap(file.fileno(), len(initial))
        except (OSError, ValueError) as error:
            _log.warning(
                "A restore of %s will be noticed here only while this process runs. %s cannot be written: %s. "
                "Set XDG_STATE_HOME to a folder that can.",
                *(self._location, self.path, error),
            )
            return bytearray(initial)
