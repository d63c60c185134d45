"""Keeping this process's time in step with the database's, so that hosts with wrong clocks agree."""

import math
import time
from typing import Any

import psycopg

from sayso.core import wall_clock

COMPARE_EVERY = 5.0
_JUMP = 0.1
"""Seconds by which the host's clock must leave its uptime to count as set, or as resumed from a suspension."""


class DatabaseClock:
    """Measures how far the host's clock is from the database's, and has `now()` correct for that."""

    def __init__(self) -> None:
        self._offset = 0.0
        self._compared_at = -math.inf
        self._booted_at = 0.0
        """The host's time less its uptime, which stays the same until the clock jumps."""

    def follow(self, connection: psycopg.Connection[Any]) -> None:
        """Compares the clocks, in one round trip, if the last comparison is old or the host's clock has jumped."""
        before, uptime = time.time(), time.monotonic()
        if uptime - self._compared_at < COMPARE_EVERY and abs(before - uptime - self._booted_at) < _JUMP:
            return
        [(database,)] = connection.execute("SELECT extract(epoch FROM clock_timestamp())::float8").fetchall()
        after = time.time()
        # The database read its clock at some moment between the two. The offset moves only as far as that proves it
        # wrong, so a slow answer does no harm, and a host whose clock is right keeps an offset of zero.
        self._offset = min(max(self._offset, database - after), database - before)
        self._compared_at, self._booted_at = uptime, before - uptime
        wall_clock.set_offset(self._offset)
