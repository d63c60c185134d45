"""The clock that every stored time comes from: the host's, corrected to the database's on PostgreSQL."""

import time

_offset_ns = 0


def time_ns() -> int:
    """Returns nanoseconds since 1970."""
    return time.time_ns() + _offset_ns


def set_offset(seconds: float) -> None:
    """Sets how far the database's clock is ahead of the host's. The offset holds for the whole process.

    So a process that uses several databases follows the clock of the one that it compared with last.
    """
    global _offset_ns
    _offset_ns = round(seconds * 1e9)
