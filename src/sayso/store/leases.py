"""Who owns a run, and whether that process is known to be dead."""

import os
import platform
from functools import cache
from hashlib import sha256
from pathlib import Path

LEASE_MS = 10_000

held: set[str] = set()
"""The holders that this process is using now."""


@cache
def _pid_space() -> str:
    """Equal only for processes that can see each other's ids: the same host, boot and container."""
    names = [platform.node()]
    if (boot := Path("/proc/sys/kernel/random/boot_id")).exists():
        names += [boot.read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return sha256(" ".join(names).encode()).hexdigest()[:12]


def this_process() -> str:
    return f"{_pid_space()}:{os.getpid()}"


def new_holder() -> str:
    """A name for one spell of owning one run."""
    holder = f"{this_process()}/{os.urandom(6).hex()}"
    held.add(holder)
    return holder


def is_dead(process: str) -> bool:
    """True only if it is certain. Of a process elsewhere, nothing is known."""
    return _status_of(process) in ("zombie", "dead")


def is_frozen(process: str) -> bool:
    """Whether it is a process on this machine that is suspended, and could still wake and write."""
    return _status_of(process) in ("stopped", "tracing-stop")


def _status_of(process: str) -> str | None:
    space, _, pid = process.partition(":")
    if space != _pid_space():
        return None
    import psutil  # needed only after a crash

    try:
        return str(psutil.Process(int(pid)).status())
    except psutil.NoSuchProcess:
        return "dead"


def is_gone(holder: str) -> bool:
    """Whether a run can be taken from this holder before its lease lapses."""
    process = holder.partition("/")[0]
    return holder not in held if process == this_process() else is_dead(process)
