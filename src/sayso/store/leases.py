"""Lease holders, and whether a holder's process is known to be dead."""

import os
import platform
from functools import cache
from hashlib import sha256
from pathlib import Path

LEASE_MS = 10_000

held: set[str] = set()
"""The lease holders that this process is using now."""


@cache
def _pid_space() -> str:
    """Returns a name that processes share only if they can see each other's ids: the same host, boot and container."""
    names = [platform.node()]
    if (boot := Path("/proc/sys/kernel/random/boot_id")).exists():
        names += [boot.read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return sha256(" ".join(names).encode()).hexdigest()[:12]


def this_process() -> str:
    return f"{_pid_space()}:{os.getpid()}"


def new_holder() -> str:
    """Returns a new lease holder's name. Each claim of a run gets its own."""
    holder = f"{this_process()}/{os.urandom(6).hex()}"
    held.add(holder)
    return holder


def is_dead(process: str) -> bool:
    """Returns True only if the process is certainly dead. Nothing is known of a process on another machine."""
    return _status_of(process) in ("zombie", "dead")


def is_frozen(process: str) -> bool:
    """Returns whether the process is on this machine and suspended, so that it could still wake and write."""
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
    """Returns whether a run can be taken from this holder before its lease expires."""
    process = holder.partition("/")[0]
    return holder not in held if process == this_process() else is_dead(process)
