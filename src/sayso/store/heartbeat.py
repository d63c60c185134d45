"""Keeping the leases of the runs that this process is advancing, and passing on requests to cancel those runs."""

import time
from collections.abc import Callable, Sequence
from typing import Protocol

from sayso.core.events import CancelRequested
from sayso.core.state import RunState
from sayso.store.backends.database import Database
from sayso.store.repositories import worklog

RENEW_EVERY = 3.0


class HeldRun(Protocol):
    """What the heartbeat needs of a `Journal`."""

    state: RunState
    seq: int
    holder: str | None
    on_cancel: Callable[[], object] | None


class Heartbeat:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._renewed_at = 0.0

    def beat(self, runs: Sequence[HeldRun]) -> None:
        """Renews the leases if that is due, and stops each run that someone has asked to cancel."""
        if time.monotonic() - self._renewed_at > RENEW_EVERY:
            leases = [(run.state.id, run.holder) for run in runs]
            self._db.write(lambda tx: worklog.renew_leases(tx, leases), locks=[])
            self._renewed_at = time.monotonic()
        with self._db.connection() as tx:
            stored = worklog.last_seq_by_holder(tx)
            for run in runs:
                if stored.get(run.holder, 0) > (seq := run.seq) > 0:
                    kinds = [entry.type for entry in worklog.entries(tx, run.state.id, seq)]
                    if CancelRequested.kind in kinds and (stop := run.on_cancel):
                        stop()
