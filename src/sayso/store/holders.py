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
    space, _, pid = process.partition(":")
    if space != _pid_space():
        return False
    import psutil  # needed only after a crash

    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_gone(holder: str) -> bool:
    """Whether a run can be taken from this holder before its lease lapses."""
    process = holder.partition("/")[0]
    return holder not in held if process == this_process() else is_dead(process)
