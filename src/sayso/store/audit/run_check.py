"""Checking one run's hash chain, which is quick enough to do whenever the run is read. `verify` checks the seals."""

from collections.abc import Sequence

from sayso.store.audit.entries import Entry, link

MISSING, CHANGED = "is missing", "was changed"


def _follows(entry: Entry, previous: bytes) -> bool:
    try:
        return entry.hash == link(previous, entry[:7], entry.digest)
    except TypeError:
        return False


def chain_faults(entries: Sequence[Entry], length: int, *, erased: bool) -> dict[int, str]:
    """MISSING or CHANGED, by the event's number. Of a gap, only the first is named.

    The data is not compared with its digest here. `Entry.damaged` does that.
    """
    faults, expected, previous = {}, 1, b""
    for entry in entries:
        if type(entry.seq) is not int:
            faults[expected] = CHANGED
            continue
        if entry.seq != expected:
            faults[expected] = MISSING
        elif not _follows(entry, previous):
            faults[entry.seq] = CHANGED
        if entry.data is None and not erased:
            faults[entry.seq] = CHANGED
        expected, previous = entry.seq + 1, entry.hash
    if expected <= length:
        faults[expected] = MISSING
    return faults
