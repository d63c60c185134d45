"""What a run's lease holder and outsiders may store, and who wins when both do."""

import pytest

from sayso import Conflict, StoreError
from sayso.core.events import Asked, Decided, Ended, Noted, Requested, RunMoved, RunStarted, Started
from sayso.core.status import CallStatus, RunStatus, Wait
from sayso.core.values import call_id
from tests.kit import kinds

ENDS = "ok failed invalid denied blocked limited rejected cancelled"
MAY_BECOME = {
    "queued": f"running pending unknown {ENDS}",
    "running": "pending unknown ok failed blocked",
    "pending": "queued unknown rejected cancelled",
    "unknown": "queued ok failed",
} | dict.fromkeys(ENDS.split(), "")


def moving(call, status):
    """An event that gives the call this status."""
    special = {
        "queued": Decided(status=CallStatus.QUEUED),
        "running": Started(),
        "pending": Asked(waits_for=Wait.AGENT),
    }
    return special.get(status, Ended(status=CallStatus(status))).but(call=call, tool="local.pay")


async def with_call(store, status="queued"):
    """The lease holder's journal of a stored run, and the id of the run's one call."""
    journal = store.start(RunStarted())
    call = call_id(journal.state.id, 1)
    journal.add(Requested(call=call, tool="local.pay"))
    if status != "queued":
        journal.add(moving(call, status))
    await journal.commit()
    return journal, call


@pytest.fixture
def store(runtime):
    yield runtime.store
    for journal in list(runtime.store.owned.values()):
        journal.drop()


@pytest.mark.parametrize("status", MAY_BECOME)
async def test_an_illegal_change_of_status_is_refused_before_it_is_stored(store, status):
    journal, call = await with_call(store, status)
    stored = store.events(journal.state.id)
    for after in set(MAY_BECOME) - set(MAY_BECOME[status].split()):
        with pytest.raises(StoreError, match=f"cannot go from {status} to {after}"):
            journal.add(moving(call, after))
        with pytest.raises(StoreError, match=f"cannot go from {status} to {after}"):
            await journal.propose(moving(call, after))
    await journal.commit()
    assert (store.events(journal.state.id), journal.state.calls[call].status) == (stored, status)


async def test_an_event_needs_its_call_and_a_run_ends_once(store):
    journal, call = await with_call(store, "ok")
    journal.add(RunMoved(status=RunStatus.COMPLETED))
    for event, why in [
        (Requested(call=call), "requested already"),
        (moving(call_id(journal.state.id, 2), "running"), "has no call"),
        (RunMoved(status=RunStatus.RUNNING), "cannot go from completed to running"),
    ]:
        with pytest.raises(StoreError, match=why):
            journal.add(event)


async def test_a_stale_lease_holder_stores_nothing(runtime, store):
    stale, call = await with_call(store)
    with store.db.transaction() as sql:
        sql.execute("UPDATE runs SET lease = 0")
    holder = await store.claim(stale.state.id)
    with pytest.raises(Conflict, match="taken over"):
        await stale.propose(moving(call, "running"))
    assert store.owned == {stale.state.id: holder}
    holder.add(Noted(topic="next"))
    await holder.commit()
    assert kinds(runtime, stale.state.id) == ["run_started", "requested", "noted"]
