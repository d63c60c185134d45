"""Recording changes to configuration and accounts in the worklog."""

from collections.abc import Sequence

from sayso.core.events import Changed, Event, RunStarted, RunStatusChanged
from sayso.core.status import RunStatus
from sayso.core.values import Caller, new_id
from sayso.store.audit.entries import encode, new_salt
from sayso.store.backends.driver import Transaction
from sayso.store.repositories import worklog


def append(tx: Transaction, changes: Sequence[Changed]) -> str:
    """Puts changes in the worklog, as a run of their own. Returns its id."""
    run, start = new_id("run"), RunStarted(caller=Caller(tiers=()))
    events: list[Event] = [start, *changes, RunStatusChanged(status=RunStatus.COMPLETED)]
    worklog.create(tx, run, start, worklog.NewRun("change"))
    worklog.append(tx, run, worklog.Head(), [(event, encode(event, new_salt())) for event in events])
    return run
