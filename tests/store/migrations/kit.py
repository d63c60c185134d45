"""Putting a store that the first release made on either database."""

import gzip
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from sayso.core import wall_clock
from sayso.store.backends.locations import driver_for
from sayso.store.migrations import format_1, steps


def restore(fixture, location, monkeypatch):
    """Restores the fixture to `location`, and sets the clock to a minute after its last event."""
    file = location if isinstance(location, Path) else Path("old.db")
    file.write_bytes(gzip.decompress(fixture.read_bytes()))
    with closing(sqlite3.connect(file)) as old:
        [(stopped_at,)] = old.execute("SELECT max(at) FROM events")
        if file != location:
            _copy_to_postgres(old, location)
    monkeypatch.setattr(wall_clock, "_offset_ns", (stopped_at + 60_000) * 10**6 - time.time_ns())
    monkeypatch.setattr(wall_clock, "set_offset", lambda seconds: None)  # or PostgreSQL's clock would correct it


def _copy_to_postgres(old, url):
    """Inserts the same rows into the tables that the release made there."""
    driver = driver_for(url)
    with closing(driver.connect()) as tx:
        driver.prepare(tx)
        driver.begin_writing(tx)
        steps.run(driver, tx, format_1.STEPS)
        for (table,) in old.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"):
            for row in old.execute(f"SELECT * FROM {table}"):
                tx.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)
        tx.execute("COMMIT")
