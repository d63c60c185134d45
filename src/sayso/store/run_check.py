"""Checking one run's hash chain, which is quick enough to do whenever the run is shown. `verify` checks the seals."""

from sayso.store.driver import Sql
from sayso.store.entries import COLUMNS, Entry, link

MISSING, CHANGED = "is missing", "was changed"


def _follows(entry: Entry, previous: bytes) -> bool:
    try:
        return entry.hash == link(previous, entry[:7], entry.digest)
    except TypeError:
        return False


def faulty_events(sql: Sql, run_id: str) -> dict[int, str]:
    """MISSING or CHANGED, by the event's number. Of a gap, only the first is named. Read it in one snapshot."""
    length, erased = sql.execute("SELECT seq, erased FROM runs WHERE id = ?", (run_id,)).fetchone() or (0, True)
    rows = sql.execute(f"SELECT {COLUMNS} FROM events WHERE run = ? ORDER BY seq", (run_id,)).fetchall()
    faults, expected, previous = {}, 1, b""
    for entry in map(Entry._make, rows):
        if entry.seq != expected:
            faults[expected] = MISSING
        elif not _follows(entry, previous):
            faults[entry.seq] = CHANGED
        if entry.damaged or (entry.data is None and not erased):
            faults[entry.seq] = CHANGED
        expected, previous = entry.seq + 1, entry.hash
    if expected <= length:
        faults[expected] = MISSING
    return faults
