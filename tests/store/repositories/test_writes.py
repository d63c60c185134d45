"""Which earlier writes bear on a new one, for each state that an earlier write can be in."""

from dataclasses import replace

import pytest

from sayso.core.calls import CallState
from sayso.core.conversation import ReplyRef
from sayso.core.events import Decided, Ended, Requested, RunStarted, Started, WaitStarted
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Decision
from sayso.core.values import Caller, call_id
from sayso.store import Journal, leases
from sayso.store.repositories import writes
from sayso.store.repositories.writes import EarlierWrites, Write

RUN = "run_" + "0" * 23
FIRST, SECOND, THIRD = (call_id(RUN, number) for number in (1, 2, 3))
OK, UNKNOWN, DENIED = (Ended(status=CallStatus(status)) for status in ("ok", "unknown", "denied"))
UNCERTAIN = Ended(status=CallStatus.FAILED, doubt=True)
NOTHING, REPEAT = EarlierWrites(), EarlierWrites(repeats=FIRST)
EQUAL, OTHER = EarlierWrites(equal=(FIRST,)), EarlierWrites(others=(FIRST,))


def write(call=SECOND, **changes):
    fields = {"tool": "local.pay", "owner": None, "user": "u1", "digest": "same", "root": RUN}
    fields |= {"conversation": "c", "reply_ref": ReplyRef("message", call), "idempotent": False, "may_repeat": False}
    return Write(call=call, **fields | changes)


def record(sql, begun, *events):
    writes.begin(sql, begun, begun.call)
    call = CallState.of(Requested(call=begun.call))
    call.apply(Started(call=begun.call))
    for event in events:
        writes.follow(sql, call, replace(event, call=begun.call))


def test_a_retry_keeps_its_own_key_beside_an_equal_call_with_another(sql):
    """An upgraded store can hold both, as the first release gave each call its own key."""
    for call in (FIRST, SECOND):
        record(sql, write(call, idempotent=True), UNKNOWN)
    keys = [writes.find_earlier(sql, write(call, idempotent=True))[0].idempotency_key for call in (SECOND, THIRD)]
    assert keys == [SECOND, FIRST]


@pytest.fixture
async def sql(runtime):
    """A transaction, in a store where this process holds the run."""
    journal = Journal.start(runtime.store, RunStarted(), run_id=RUN)
    await journal.commit()
    journal.drop()
    leases.held.add(journal.holder)  # it is alive, but renews no lease behind the test's back
    with runtime.store.db.transaction() as sql:
        yield sql
    leases.held.discard(journal.holder)


@pytest.mark.parametrize(
    ("events", "equal", "other", "equal_elsewhere"),
    [
        ([OK], REPEAT, NOTHING, NOTHING),
        ([UNKNOWN], EQUAL, OTHER, EQUAL),
        ([UNCERTAIN], EQUAL, OTHER, EQUAL),
        ([replace(UNCERTAIN, reported=True)], EQUAL, NOTHING, EQUAL),
        ([WaitStarted()], EQUAL, NOTHING, NOTHING),
        ([WaitStarted(), Decided(status=CallStatus.QUEUED)], EQUAL, NOTHING, NOTHING),
        ([WaitStarted(), DENIED], NOTHING, NOTHING, NOTHING),
        ([UNKNOWN, WaitStarted()], EQUAL, OTHER, EQUAL),
        ([UNKNOWN, DENIED], EQUAL, OTHER, EQUAL),
        ([UNKNOWN, Decided(status=CallStatus.QUEUED, decision=Decision.NOT_HAPPENED)], NOTHING, NOTHING, NOTHING),
    ],
)
def test_what_an_earlier_write_means_for_the_next(sql, events, equal, other, equal_elsewhere):
    record(sql, write(FIRST), *events)
    assert writes.find_earlier(sql, write()) == (equal, None)
    assert writes.find_earlier(sql, write(digest="other")) == (other, None)
    assert writes.find_earlier(sql, write(conversation="d")) == (equal_elsewhere, None)
    assert writes.find_earlier(sql, write(digest="other", tool="local.mail")) == (NOTHING, None)


def test_writes_that_wait_outside_any_conversation_do_not_bear_on_each_other(sql):
    record(sql, write(FIRST, conversation=None), WaitStarted())
    assert writes.find_earlier(sql, write(conversation=None)) == (NOTHING, None)


def test_a_write_is_not_uncertain_about_itself(sql):
    record(sql, write(FIRST))
    assert (
        writes.find_earlier(sql, write(FIRST))
        == writes.find_earlier(sql, write(FIRST, digest="edited"))
        == (NOTHING, None)
    )


@pytest.mark.parametrize("lost", ["lease = 0", "holder = NULL", "holder = holder || '-gone'"])
def test_a_running_write_is_waited_for_only_while_its_process_holds_the_run(sql, lost):
    record(sql, write(FIRST))
    assert writes.find_earlier(sql, write()) == (NOTHING, FIRST)
    assert writes.find_earlier(sql, write(digest="other")) == (NOTHING, None)
    sql.execute(f"UPDATE runs SET {lost}")
    assert writes.find_earlier(sql, write()) == (EQUAL, None)


def test_a_program_neither_repeats_a_write_nor_is_repeated(sql):
    record(sql, write(FIRST), OK)
    assert writes.find_earlier(sql, write(reply_ref=None))[0] == NOTHING
    record(sql, write(reply_ref=None), OK)
    assert sql.execute("SELECT call FROM writes").fetchall() == []


@pytest.mark.parametrize(
    ("between", "expected"),
    [(ReplyRef("message", FIRST, unordered=True), REPEAT), (ReplyRef("message", FIRST), NOTHING), (None, NOTHING)],
)
def test_a_write_in_between_makes_it_no_repeat_unless_the_two_ran_side_by_side(sql, between, expected):
    record(sql, write(FIRST), OK)
    record(sql, write(THIRD, digest="other", reply_ref=between), OK)
    assert writes.find_earlier(sql, write())[0] == expected


def test_a_sweep_drops_only_what_has_expired(sql):
    record(sql, write(FIRST), UNCERTAIN)
    record(sql, write(SECOND), UNKNOWN)
    record(sql, write(THIRD), UNKNOWN, DENIED)
    writes.sweep(sql, 2**62)
    assert sql.execute("SELECT call FROM writes").fetchall() == [(SECOND,)]


@pytest.mark.parametrize(("owner", "kept"), [(None, SECOND), ("acme", FIRST)])
def test_erasing_a_user_leaves_another_owners_user_of_that_name(sql, owner, kept):
    record(sql, write(FIRST), UNKNOWN)
    record(sql, write(SECOND, owner="acme"), UNKNOWN)
    writes.erase(sql, owner, "u1")
    assert sql.execute("SELECT call FROM writes").fetchall() == [(kept,)]


def test_a_conversation_that_starts_afresh_keeps_uncertainty_only_about_equal_calls(sql):
    record(sql, write(FIRST), UNKNOWN)
    writes.leave_conversation(sql, "c")
    assert [writes.find_earlier(sql, write(digest=digest))[0] for digest in ("same", "other")] == [EQUAL, NOTHING]


def test_another_tools_write_hides_no_later_one(sql):
    record(sql, write(FIRST, tool="local.mail", digest="other"), UNKNOWN)
    record(sql, write(SECOND), UNKNOWN)
    assert writes.find_earlier(sql, write(THIRD))[0].equal == (SECOND,)


@pytest.mark.parametrize(
    ("start", "conversation", "expected"),
    [
        ({}, None, None),
        ({}, "c", "c"),
        ({"model": "m"}, None, RUN),
        ({"model": "m", "root": "outermost"}, None, "outermost"),
    ],
)
def test_a_write_from_the_log_belongs_to_its_conversation_or_else_to_its_models_run(sql, start, conversation, expected):
    call = CallState.of(Requested(call=FIRST, tool="local.pay"))
    writes.add_from_log(sql, RunState(RUN, RunStarted(**start)), call, conversation)
    assert sql.execute("SELECT call, conversation FROM writes").fetchall() == [(FIRST, expected)]


def test_a_write_from_the_log_is_erased_with_its_user(sql):
    state = RunState(RUN, RunStarted(caller=Caller(owner="acme", user="u1")))
    writes.add_from_log(sql, state, CallState.of(Requested(call=FIRST, tool="local.pay")), None)
    writes.erase(sql, "acme", "u1")
    assert sql.execute("SELECT call FROM writes").fetchall() == []


def test_a_success_is_swept_once_it_can_no_longer_be_repeated(sql):
    record(sql, write(FIRST), replace(OK, at=0))
    writes.sweep(sql, writes.REPEAT_MS)
    assert sql.execute("SELECT call FROM writes").fetchall() == []


@pytest.mark.parametrize(("idempotent", "succeeded"), [(False, FIRST), (True, None)])
def test_an_attempt_that_has_succeeded_holds_up_only_a_write_that_is_not_idempotent(
    sql, monkeypatch, idempotent, succeeded
):
    monkeypatch.setattr(writes.retries, "succeeded", lambda *_: FIRST)
    earlier, _ = writes.find_earlier(sql, write(idempotent=idempotent, attempts=(FIRST,)))
    assert earlier.succeeded == succeeded
