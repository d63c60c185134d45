"""An event is checked before it is stored, and a run that is damaged all the same spoils nothing else."""

import asyncio

import pytest

from sayso import Conflict, StoreError
from sayso.core.events import Decided, Ended, Noted, Requested, RunStatusChanged, Started
from sayso.core.status import CallStatus, Decision, RunStatus
from sayso.store import Journal
from sayso.store.audit.verify import verify
from sayso.store.repositories import worklog
from tests.kit import whole_log


@pytest.fixture
def waiting(open_runtime, shop):
    runtime = open_runtime(tools=[shop])
    return runtime, runtime.call("refund", {"order": "A", "cents": 1}, role="operator", user="ann")


def decision(call, status=CallStatus.REJECTED):
    return Decided(call=call.id, tool=call.tool, decision=Decision.REJECTED, status=status)


ILLEGAL = {
    "pending to running": lambda call: Started(call=call.id, tool=call.tool),
    "pending to ok": lambda call: Ended(call=call.id, tool=call.tool, status=CallStatus.OK),
    "no such call": lambda call: Ended(call=f"{call.id}0", tool=call.tool, status=CallStatus.OK),
    "requested twice": lambda call: Requested(call=call.id, tool=call.tool),
}


@pytest.mark.parametrize("make", ILLEGAL.values(), ids=ILLEGAL)
async def test_an_illegal_event_is_refused_and_never_stored(waiting, make):
    runtime, call = waiting
    before, journal = runtime.store.events(call.run_id), await Journal.open(runtime.store, call.run_id)
    with pytest.raises(StoreError, match=call.id):
        await journal.propose(make(call))
    with pytest.raises(StoreError, match=call.id):
        journal.add(make(call))
    await journal.commit()
    assert runtime.store.events(call.run_id) == before and runtime.get_call(call.id) == call


async def test_a_run_that_has_ended_stays_so(runtime):
    journal = await Journal.open(runtime.store, (await runtime.acall("nothing")).run_id)
    with pytest.raises(StoreError, match="cannot go from"):
        journal.add(RunStatusChanged(status=RunStatus.RUNNING))


@pytest.mark.parametrize("together", [True, False])
async def test_of_two_proposals_for_one_call_only_the_first_is_stored(waiting, together):
    runtime, call = waiting
    journal = await Journal.open(runtime.store, call.run_id)
    if together:  # both then wait for this commit, and go into the next one
        journal.add(Noted(topic="note"))
    first = [journal.commit()] if together else []
    *_, one, two = await asyncio.gather(*first, journal.propose(decision(call)), journal.propose(decision(call)))
    assert (one.taken, two.taken) == (True, False)
    assert not runtime.get_run(call.run_id).damaged


async def test_an_added_event_is_not_stored_on_top_of_anothers_decision(waiting):
    runtime, call = waiting
    journal = await Journal.claim(runtime.store, call.run_id)
    await runtime.areject(call.id, by="dana")
    journal.add(decision(call, CallStatus.CANCELLED))
    with pytest.raises(Conflict, match="just decided"):
        await journal.commit()
    assert runtime.get_call(call.id).status == "rejected" and not runtime.get_run(call.run_id).damaged


DAMAGE = [
    "UPDATE events SET data = '{' WHERE run = ? AND seq = 1",
    "UPDATE events SET data = '[]' WHERE run = ? AND type = 'requested'",
    "UPDATE events SET data = replace(data, 'Refund', 'Return') WHERE run = ?",
    "UPDATE events SET type = 'nonsense' WHERE run = ? AND type = 'asked'",
    "UPDATE events SET status = 'nonsense' WHERE run = ? AND type = 'requested'",
    "UPDATE events SET call = 'call_other' WHERE run = ? AND type = 'asked'",
    "UPDATE events SET data = NULL WHERE run = ? AND type = 'asked'",
    "UPDATE events SET data = NULL WHERE run = ? AND seq = 1",
    "UPDATE events SET tool = 'local.other' WHERE run = ? AND type = 'requested'",
    "DELETE FROM events WHERE run = ? AND seq = 2",
    "DELETE FROM events WHERE run = ? AND seq = 1",
    "DELETE FROM events WHERE run = ? AND seq > 2",
    "DELETE FROM events WHERE run = ?",
]


@pytest.mark.parametrize("statement", DAMAGE)
def test_a_damaged_run_shows_as_damaged_and_cannot_be_resumed(waiting, shop, statement):
    runtime, call = waiting
    other = runtime.call("refund", {"order": "B", "cents": 2}, role="operator")
    runtime.store.db.write(lambda sql: sql.execute(statement, (call.run_id,)) and None)
    assert [(run.id, run.damaged, run.status, run.pending) for run in runtime.runs()] == [
        (other.run_id, False, "paused", [other]),
        (call.run_id, True, "paused", []),
    ]
    assert [(each.id, each.damaged) for each in runtime.calls(status="pending")] == [(other.id, False), (call.id, True)]
    assert abs((runtime.get_run(call.run_id).started_at - call.requested_at).total_seconds()) < 60
    for attempt in (lambda: runtime.approve(call.id, by="dana"), lambda: runtime.resume(call.run_id)):
        with pytest.raises(StoreError, match="log verify"):
            attempt()
    assert shop.done == [] and not verify(runtime.store).ok


@pytest.mark.parametrize("statement", [DAMAGE[0], DAMAGE[2], DAMAGE[-2]])
def test_a_damaged_run_can_be_cancelled_and_erased(waiting, statement):
    runtime, call = waiting
    runtime.store.db.write(lambda sql: sql.execute(statement, (call.run_id,)) and None)
    run = runtime.cancel(call.run_id, by="dana")
    assert (run.status, run.damaged, run.calls[0].status) == ("cancelled", True, "cancelled")
    assert runtime.calls(status="pending") == [] and runtime.erase("ann") == 1
    assert "ann" not in whole_log(runtime)


def test_a_damaged_orphan_does_not_stop_maintenance(waiting):
    runtime, call = waiting
    for statement in (DAMAGE[0], "UPDATE runs SET holder = 'elsewhere:1/a' WHERE id = ?"):
        runtime.store.db.write(lambda sql, s=statement: sql.execute(s, (call.run_id,)) and None)
    runtime.maintain()
    assert runtime.store.db.read(lambda sql: worklog.orphans(sql, background=False)) == []
