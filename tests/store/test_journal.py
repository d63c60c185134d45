"""What a run's lease holder and outsiders may store, and who wins when both do."""

import asyncio
from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest

from sayso import Conflict, StoreError
from sayso.core.conversation import Conversation
from sayso.core.errors import DamagedRun
from sayso.core.events import (
    CancelRequested,
    Decided,
    Ended,
    Noted,
    Requested,
    RunStarted,
    RunStatusChanged,
    Started,
    Tainted,
    WaitStarted,
)
from sayso.core.status import CallStatus, RunStatus, Wait
from sayso.core.values import Caller, Reservation, call_id
from sayso.store import Journal, leases, locks
from sayso.store.journal import Proposal
from sayso.store.repositories import conversations, retries, turns, worklog
from sayso.store.repositories.damage import StoredRun
from tests.kit import kinds, pass_time, whole_log
from tests.store.repositories.test_writes import write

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
        "pending": WaitStarted(waits_for=Wait.AGENT),
    }
    return replace(special.get(status, Ended(status=CallStatus(status))), call=call, tool="local.pay")


async def with_call(store, status="queued", **start):
    """The lease holder's journal of a stored run, and the id of the run's one call."""
    journal = Journal.start(store, RunStarted(**start))
    call = call_id(journal.state.id, 1)
    journal.add(Requested(call=call, tool="local.pay"))
    if status != "queued":
        journal.add(moving(call, status))
    await journal.commit()
    return journal, call


@pytest.fixture
def store(runtime):
    yield runtime.store
    for journal in list(runtime.store.held_runs.values()):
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
    journal.add(RunStatusChanged(status=RunStatus.COMPLETED))
    for event, why in [
        (Requested(call=call), "requested already"),
        (moving(call_id(journal.state.id, 2), "running"), "has no call"),
        (RunStatusChanged(status=RunStatus.RUNNING), "cannot go from completed to running"),
    ]:
        with pytest.raises(StoreError, match=why):
            journal.add(event)


async def test_a_stale_lease_holder_stores_nothing(runtime, store):
    stale, call = await with_call(store)
    with store.db.transaction() as sql:
        sql.execute("UPDATE runs SET lease = 0")
    holder = await Journal.claim(store, stale.state.id)
    with pytest.raises(Conflict, match="taken over"):
        await stale.propose(moving(call, "running"))
    assert store.held_runs == {stale.state.id: holder}
    holder.add(Noted(topic="next"))
    await holder.commit()
    assert kinds(runtime, stale.state.id) == ["run_started", "requested", "noted"]


async def test_of_two_changes_to_a_call_the_first_stored_stands(store):
    holder, call = await with_call(store, "pending")
    outsider, heard = await Journal.open(store, holder.state.id), []
    holder.on_stored = heard.append
    rejection = await outsider.propose(Decided(call=call, status=CallStatus.REJECTED))
    late = await holder.propose(moving(call, "queued"))
    assert (rejection.taken, late.taken, holder.state.calls[call].status) == (True, False, "rejected")
    assert [event.status for event in heard] == ["rejected"]


@pytest.mark.parametrize("behind_a_commit", [False, True])
async def test_of_two_proposals_to_one_journal_the_first_stands(store, behind_a_commit):
    journal, call = await with_call(store, "pending")
    changes = [journal.propose(Decided(call=call, status=CallStatus(status))) for status in ("rejected", "queued")]
    if behind_a_commit:  # so that both go into one transaction
        journal.add(Noted())
        changes.insert(0, journal.commit())
    *_, first, second = await asyncio.gather(*changes)
    assert (first.taken, second.taken, store.state(journal.state.id).calls[call].status) == (True, False, "rejected")


async def test_a_journal_that_is_ahead_of_the_store_stores_no_more_and_gives_up_its_run(store):
    holder, call = await with_call(store, "pending")
    await (await Journal.open(store, holder.state.id)).propose(Decided(call=call, status=CallStatus.REJECTED))
    holder.add(moving(call, "queued"))
    for _ in range(2):
        with pytest.raises(Conflict, match="just decided"):
            await holder.commit()
    assert (store.held_runs, holder.holder in leases.held) == ({}, False)
    assert (await Journal.claim(store, holder.state.id)).state.calls[call].status == "rejected"


async def test_an_outsiders_note_holds_nothing_up(store):
    holder, call = await with_call(store)
    outsider = await Journal.open(store, holder.state.id)
    await outsider.propose(Noted(topic="theirs"))
    holder.add(Noted(topic="added"))
    proposals = await asyncio.gather(holder.propose(moving(call, "running")), holder.propose(Noted(topic="proposed")))
    assert (await outsider.propose(Noted(topic="later"))).taken and all(each.taken for each in proposals)
    assert set(outsider.state.notes) == {"theirs", "added", "proposed", "later"}
    assert store.held_runs == {holder.state.id: holder}


@pytest.mark.parametrize(("status", "taken"), [("running", False), ("cancelled", True)])
async def test_a_request_to_cancel_stops_a_start_and_reaches_the_lease_holder(store, status, taken):
    (holder, call), told = await with_call(store), []
    holder.on_cancel = lambda: told.append(holder.state.cancelling)
    await holder.propose(Noted())
    await (await Journal.open(store, holder.state.id)).propose(CancelRequested())
    assert (await holder.propose(moving(call, status))).taken is taken
    assert told[-1:] == [True]


async def test_a_proposal_that_is_cancelled_before_its_commit_is_never_stored(runtime, store):
    journal, call = await with_call(store)
    journal.add(Noted())
    ahead, start = map(asyncio.ensure_future, (journal.commit(), journal.propose(moving(call, "running"))))
    await asyncio.sleep(0)
    journal.add(Noted())
    start.cancel()
    await asyncio.wait([ahead, start])
    await journal.commit()
    assert start.cancelled() and kinds(runtime, journal.state.id)[2:] == ["noted", "noted"]


async def test_a_commit_with_nothing_to_store_leaves_the_store_alone(store):
    journal, _ = await with_call(store)
    assert await journal.commit() is None


@pytest.mark.parametrize(
    ("status", "retry_ms", "due"), [("running", 0, True), ("running", 60_000, False), ("paused", 0, False)]
)
async def test_a_background_run_is_due_when_it_is_given_up_unfinished_or_decided(store, status, retry_ms, due):
    journal, call = await with_call(store, "pending", background=True)
    run, due_runs = journal.state.id, partial(store.db.read, partial(worklog.due, limit=5))
    journal.add(RunStatusChanged(status=RunStatus(status)))
    await journal.commit(release=True, retry_ms=retry_ms)
    assert (due_runs(), store.held_runs) == ([run] if due else [], {})
    outsider = await Journal.open(store, run)
    await outsider.propose(moving(call, "queued"), precondition=lambda tx, revision: False)
    assert due_runs() == ([run] if due else [])
    await outsider.propose(moving(call, "queued"))
    assert due_runs() == [run]


@pytest.mark.parametrize(("inherited", "seen"), [(False, "a page"), (True, None)])
async def test_a_conversation_is_tainted_only_by_what_the_run_itself_read(store, inherited, seen):
    journal = Journal.start(store, RunStarted(conversation_id="c"), conversation=Conversation("c"))
    journal.add(Tainted(untrusted="a page", inherited=inherited))
    await journal.commit()
    assert store.db.read(partial(conversations.seen, conversation_id="c")).untrusted == seen


async def test_a_commit_reads_the_configurations_revision(runtime, store):
    (journal, _), seen = await with_call(store), []
    await runtime.admin.aset_secret("bank", "first-key")
    await journal.propose(Noted(), precondition=lambda tx, revision: seen.append(revision) or True)
    assert seen == [await journal.commit(release=True)] == [(await runtime.catalog.config()).revision]


async def test_a_run_that_is_given_up_with_a_retry_is_due_after_it(store, monkeypatch):
    journal, _ = await with_call(store, background=True)
    journal.add(RunStatusChanged(status=RunStatus.PAUSED))
    await journal.commit(release=True, retry_ms=60_000)
    pass_time(monkeypatch, 61)
    assert store.db.read(partial(worklog.due, limit=5)) == [journal.state.id]


async def test_a_proposal_that_is_refused_leaves_the_call_open_to_the_next(store):
    journal, call = await with_call(store)
    journal.add(Noted())
    refused = journal.propose(moving(call, "running"), precondition=lambda tx, revision: False)
    _, first, second = await asyncio.gather(journal.commit(), refused, journal.propose(moving(call, "denied")))
    assert (first.taken, second.taken) == (False, True)


async def test_a_commit_wakes_whoever_watches_the_run(store, monkeypatch):
    (journal, _), told = await with_call(store), []
    monkeypatch.setattr(store.notifier, "publish_change", told.append)
    await journal.propose(Noted())
    assert journal.state.id in told


async def test_a_lease_holders_own_events_do_not_make_its_run_due(store):
    journal, _ = await with_call(store, background=True)
    assert store.db.read(lambda sql: sql.execute("SELECT due FROM runs").fetchall()) == [(None,)]
    journal.drop()


async def test_each_untrusted_result_taints_its_conversation(store):
    journal = Journal.start(store, RunStarted(conversation_id="c"), conversation=Conversation("c"))
    call = call_id(journal.state.id, 1)
    for event in (Requested(call=call), replace(moving(call, "ok"), untrusted="a page")):
        journal.add(event)
    await journal.commit()
    assert store.db.read(partial(conversations.seen, conversation_id="c")).untrusted == "a page"


@pytest.mark.parametrize(
    ("in_turn", "release", "event", "locks_conversation"),
    [
        (True, True, Noted(), True),
        (True, False, Noted(), False),
        (False, True, Noted(), False),
        (False, False, Tainted(untrusted="a page"), True),
    ],
)
async def test_a_commit_locks_its_conversation_only_to_pass_the_turn_or_to_taint_it(
    store, in_turn, release, event, locks_conversation
):
    journal, _ = await with_call(store, conversation_id="c", conversation="key" if in_turn else None)
    of_conversation = [locks.conversation(journal.state.conversation_id)] if locks_conversation else []
    assert journal._locks([Proposal(event, "")], release) == [locks.run(journal.state.id), *of_conversation]


@pytest.mark.parametrize("conversation", ["c", None])
async def test_a_commit_locks_its_key_its_counters_and_its_equal_writes(store, conversation):
    journal = Journal.start(store, RunStarted(), key="k")
    reservation = Reservation("calls", 1, 5, 60, summed=False, rule="", limit="")
    start = Proposal(Started(), "", reservations=[reservation], write=write(conversation=conversation))
    needed = [locks.run(journal.state.id), locks.named("run key", "k"), locks.counter("calls"), locks.write("same")]
    of_conversation = [locks.conversation("c")] if conversation else []
    assert journal._locks([start, Proposal(Tainted(untrusted="a page"), "")], release=False) == needed + of_conversation


async def test_a_commit_that_is_made_again_after_a_lost_reply_stores_its_events_once(runtime, store, monkeypatch):
    await runtime.admin.aset_secret("bank", "first-key")  # so that the configuration has a revision
    (journal, _), awrite = await with_call(store), store.awrite
    with monkeypatch.context() as patch:
        patch.setattr(store, "awrite", lambda work, locks: store.write(work, locks) and awrite(work, locks))
        for topic in ("first", "second"):
            journal.add(Noted(topic=topic))
        assert await journal.commit() == (await runtime.catalog.config()).revision
    assert journal._head[:3] == store.read(partial(worklog.head_of, run=journal.state.id))[:3]
    await journal.propose(Noted(topic="third"))
    assert kinds(runtime, journal.state.id)[2:] == ["noted"] * 3


@pytest.mark.parametrize("root", [None, "run_" + "0" * 23])
async def test_an_outsiders_decision_makes_the_outermost_run_due(store, root):
    outermost = Journal.start(store, RunStarted(background=True), run_id=root or "")
    await outermost.commit()
    journal, call = await with_call(store, "pending", background=True, root=root)
    for each in (outermost, journal):
        each.add(RunStatusChanged(status=RunStatus.PAUSED))
        await each.commit(release=True)
    await (await Journal.open(store, journal.state.id)).propose(moving(call, "queued"))
    assert store.read(partial(worklog.due, limit=5)) == [root or journal.state.id]


async def test_a_holder_is_told_to_stop_only_after_a_request_to_cancel(store):
    (holder, _), told = await with_call(store), []
    holder.on_cancel = lambda: told.append(True)
    await holder.propose(Noted())
    assert (told, store.held_runs) == ([], {holder.state.id: holder})


async def test_a_claim_that_is_refused_leaves_no_lease_holder_behind(store):
    journal, _ = await with_call(store)
    before = set(leases.held)
    with pytest.raises(Conflict):
        await Journal.claim(store, journal.state.id)
    assert leases.held <= before


async def test_retries_and_reused_keys_are_recorded_with_their_events(store):
    journal, call = await with_call(store)
    journal.add(WaitStarted(call=call, waits_for=Wait.APPROVAL, retries=("earlier",)))
    journal.add(Decided(call=call, status=CallStatus.QUEUED))
    journal.add(Started(call=call, idempotency_key="earlier"))
    journal.add(moving(call, "ok"))
    await journal.commit()
    assert store.read(lambda tx: retries.under_key(tx, "earlier")) == [call]
    assert store.read(lambda tx: retries.succeeded(tx, "later", {"earlier"})) == call


async def test_a_claim_locks_its_run_and_takes_its_lease(store, monkeypatch):
    (journal, _), awrite, locked = await with_call(store), store.awrite, []
    await journal.commit(release=True)
    monkeypatch.setattr(store, "awrite", lambda work, locks=None: locked.append(locks) or awrite(work, locks))
    claimed = await Journal.claim(store, journal.state.id)
    assert (locked[0], claimed.holder in leases.held) == ([locks.run(journal.state.id)], True)


async def test_every_event_is_salted_and_masked_for_its_own_caller(runtime, store, monkeypatch):
    await runtime.admin.aset_secret("bank", "first-key")
    await runtime.catalog.config()
    callers, for_caller = [], type(store.secrets).for_caller
    monkeypatch.setattr(
        type(store.secrets), "for_caller", lambda *given: callers.append(given[1:]) or for_caller(*given)
    )
    journal, _ = await with_call(store, caller=Caller(owner="acme", user="u1"))
    await journal.propose(Noted(value="first-key"))
    stored = store.read(
        lambda sql: sql.execute("SELECT data FROM events WHERE run = ?", (journal.state.id,)).fetchall()
    )
    assert len(stored) == 3 and all(journal._salt in data and "first-key" not in data for (data,) in stored)
    assert set(callers) == {("acme", "u1")}


async def test_a_run_passes_its_conversations_turn_on_when_it_is_given_up(store, monkeypatch):
    woken = []
    monkeypatch.setattr(turns, "wake_next", lambda tx, conversation_id: woken.append(conversation_id))
    journal, _ = await with_call(store, conversation_id="c", conversation="key")
    assert woken == []
    await journal.commit(release=True)
    assert woken == [journal.state.conversation_id]


@pytest.mark.parametrize("retry_ms", [0, 60_000])
async def test_a_called_agents_run_makes_the_outermost_run_due_no_sooner_than_it_asks(store, retry_ms):
    outermost, _ = await with_call(store, background=True)
    outermost.add(RunStatusChanged(status=RunStatus.PAUSED))
    await outermost.commit(release=True)
    called, _ = await with_call(store, background=True, root=outermost.state.id)
    called.add(RunStatusChanged(status=RunStatus.PAUSED))
    await called.commit(release=True, retry_ms=retry_ms)
    assert store.read(partial(worklog.due, limit=5)) == []


async def test_a_damaged_run_is_cancelled_by_a_named_person_and_its_watchers_are_woken(runtime, store, monkeypatch):
    (journal, _), told = await with_call(store), []
    await journal.commit(release=True)
    store.write(lambda sql: sql.execute("UPDATE events SET data = 'damaged' WHERE type = 'requested'") and None)
    monkeypatch.setattr(store.notifier, "publish_change", told.append)
    await Journal.cancel_damaged(store, journal.state.id, "dana")
    assert journal.state.id in told and "dana" in whole_log(runtime)


async def test_a_run_is_stored_with_the_hash_of_its_request(store):
    await Journal.start(store, RunStarted(), key="k", request="hash").commit()
    assert store.read(lambda tx: tx.execute("SELECT key, request FROM runs").fetchall()) == [("k", "hash")]


@pytest.mark.parametrize(("error", "still_due"), [(DamagedRun, False), (MemoryError, True)])
async def test_a_claim_that_fails_leaves_the_run_to_the_next_worker_unless_it_is_damaged(
    store, monkeypatch, error, still_due
):
    journal, _ = await with_call(store, background=True)
    await journal.commit(release=True)
    if error is DamagedRun:
        store.write(lambda tx: tx.execute("UPDATE events SET data = 'damaged' WHERE type = 'requested'") and None)
    else:
        monkeypatch.setattr(StoredRun, "fold", Mock(side_effect=error))
    with pytest.raises(error):
        await Journal.claim(store, journal.state.id)
    assert store.read(partial(worklog.due, limit=5)) == ([journal.state.id] if still_due else [])


async def test_a_run_that_has_ended_is_no_longer_due(store):
    journal, _ = await with_call(store, "ok", background=True)
    await (await Journal.open(store, journal.state.id)).propose(Noted())
    journal.add(RunStatusChanged(status=RunStatus.COMPLETED))
    await journal.commit(release=True)
    assert store.read(partial(worklog.due, limit=5)) == []


async def test_a_release_with_nothing_to_store_finds_an_outsiders_events(store):
    journal, _ = await with_call(store)
    await (await Journal.open(store, journal.state.id)).propose(Noted(topic="theirs"))
    await journal.commit(release=True)
    assert list(journal.state.notes) == ["theirs"]


async def test_an_added_event_is_stored_although_a_proposal_would_be_refused(runtime, store):
    journal, call = await with_call(store)
    await (await Journal.open(store, journal.state.id)).propose(CancelRequested())
    journal.add(moving(call, "running"))
    await journal.commit()
    assert kinds(runtime, journal.state.id)[-1] == "started"


async def test_a_called_agents_commit_wakes_whoever_watches_the_outermost_run(store, monkeypatch):
    (outermost, _), told = await with_call(store), []
    called, _ = await with_call(store, root=outermost.state.id)
    monkeypatch.setattr(store.notifier, "publish_change", told.append)
    await called.propose(Noted())
    assert outermost.state.id in told


@pytest.mark.parametrize(("conversation", "event"), [("c", Noted()), (None, Tainted(untrusted="a page"))])
async def test_only_a_taint_in_a_conversation_is_noted_there(store, monkeypatch, conversation, event):
    journal, _ = await with_call(store, conversation_id=conversation)
    monkeypatch.setattr(conversations, "note_seen", note_seen := Mock())
    assert (await journal.propose(event)).taken and not note_seen.called


async def test_of_two_starts_in_one_commit_only_the_first_gets_the_last_place_in_a_limit(store):
    journal, first = await with_call(store)
    journal.add(Requested(call=(second := call_id(journal.state.id, 2)), tool="local.pay"))
    place = Reservation("calls", 1, 1, 60, summed=False, rule="", limit="")
    starts = [journal.propose(moving(call, "running"), [place]) for call in (first, second)]
    _, *proposals = await asyncio.gather(journal.commit(), *starts)
    assert [each.taken for each in proposals] == [True, False]
