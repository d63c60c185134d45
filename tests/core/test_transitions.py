"""The state machine of a call, without a store or a tool."""

import ast
import copy
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import get_args

import pytest

import sayso
from sayso import Conflict, Forbidden, NotFound, StoreError
from sayso.core import commands as c
from sayso.core.commands import Ending
from sayso.core.events import Decided, Ended, Event, Linked, RunStarted, Started
from sayso.core.json import plain
from sayso.core.state import RunState
from sayso.core.status import CallStatus
from sayso.core.transitions import transition
from sayso.core.values import Caller, Severity, Tier, call_id, new_id
from sayso.core.waits import AgentWait, ApprovalWait, ExternalWait, QuestionWait

RUN = new_id("run")
CALL = call_id(RUN, 1)
GRANTS = (Tier.EDITOR, Tier.OPERATOR)
EXPIRES = 1000
ASK = c.BeginWait(ApprovalWait(arguments={"cents": 9}, grants=GRANTS, expires=EXPIRES, reason="It is large."))
ASK_ANOTHER = c.BeginWait(replace(ASK.wait, separate_approver=True))
HAND_OUT = c.BeginWait(ExternalWait(grants=GRANTS))
QUESTION = c.BeginWait(QuestionWait(summary="Which?", grants=GRANTS, expires=EXPIRES, state=7))
WRITE, READ = c.Start({"cents": 9}, Severity.DESTRUCTIVE), c.Start({}, Severity.READ_ONLY)
APPROVE, NOT_HAPPENED = c.Approve(by="dana"), c.Resolve(by="dana", happened=False)
EDIT = c.Edit({"cents": "5"}, {"cents": 5})
DENY = c.Refuse(kind=CallStatus.DENIED, text="No.")
LOST = [WRITE, c.Interrupt()]


def finish(ending):
    return c.Finish(ending=ending, content="text")


def after(*commands):
    """A run of the user uma, whose one call has been given these commands."""
    run = RunState(RUN, RunStarted(at=0, caller=Caller(user="uma")))
    for command in (c.RequestCall(tool="local.pay", raw='{"cents": 9}'), *commands):
        run.apply(transition(run, CALL, command, 1))
    return run


@pytest.mark.parametrize(
    ("commands", "status", "uncertain"),
    [
        ([DENY], "denied", False),
        ([*LOST, c.Requeue(idempotent=True), DENY], "failed", True),
        ([*LOST, NOT_HAPPENED, DENY], "denied", False),
        ([*LOST, c.Requeue(idempotent=True), WRITE, finish(Ending.FAILED)], "failed", True),
        ([WRITE, finish(Ending.FAILED)], "failed", False),
        ([WRITE, finish(Ending.UNCERTAIN), NOT_HAPPENED], "failed", False),
        ([WRITE, finish(Ending.UNCERTAIN), c.Resolve(by="dana", happened=True)], "ok", False),
        ([WRITE, finish(Ending.LOST), NOT_HAPPENED], "queued", False),
        ([READ, finish(Ending.RESULT_BLOCKED)], "blocked", False),
        ([READ, c.Interrupt(), c.Requeue()], "queued", False),
        ([ASK, c.Cancel()], "cancelled", False),
        ([ASK, APPROVE, c.LoseInRestore()], "unknown", False),
        ([READ, c.Cancel()], "failed", False),
        ([WRITE, c.Cancel()], "unknown", False),
        ([WRITE, HAND_OUT, c.Cancel()], "unknown", False),
        ([WRITE, HAND_OUT, c.Submit(by=None, value={"failed": False}), c.Cancel()], "ok", False),
        ([WRITE, HAND_OUT, c.Submit(by=None, value={"failed": True}), c.Cancel()], "failed", False),
    ],
)
def test_the_status_that_commands_lead_to(commands, status, uncertain):
    call = after(*commands).calls[CALL]
    assert (call.status, call.uncertain) == (status, uncertain)


@pytest.mark.parametrize(
    ("before", "command", "error", "message"),
    [
        ([ASK, APPROVE], c.Reject(by="omar"), Conflict, "local.pay was already approved by dana. Its status is queued"),
        ([*LOST, NOT_HAPPENED], NOT_HAPPENED, Conflict, "already resolved as not happened by dana"),
        ([WRITE], APPROVE, Conflict, "not waiting for that: its status is running"),
        ([ASK], c.Approve(by="dana", version=0), Conflict, "moved on"),
        ([ASK], c.Submit(by="dana"), Conflict, "waits for approval. Approve or reject it"),
        ([WRITE, QUESTION], APPROVE, Conflict, "waits for the answer to a question"),
        ([WRITE, c.BeginWait(AgentWait())], c.Reject(by="dana"), Conflict, "waits for another agent's run"),
        (LOST, APPROVE, Conflict, "has an unknown outcome"),
        (LOST, c.Requeue(), Conflict, "may have taken effect, so it is not retried"),
        ([*LOST, c.Requeue(idempotent=True), WRITE], c.AbortStart(), Conflict, "AbortStart is not possible"),
        ([ASK], WRITE, Conflict, "Start is not possible .* pending"),
        ([ASK], c.Expire(), Conflict, "has not expired"),
        ([], finish(Ending.SUCCEEDED), Conflict, "Finish is not possible .* queued"),
        ([], c.Refuse(kind=CallStatus.OK, text=""), Conflict, "Refuse is not possible"),
        ([], QUESTION, Conflict, "BeginWait is not possible"),
        ([WRITE], ASK, Conflict, "BeginWait is not possible"),
        ([], c.LoseInRestore(), Conflict, "LoseInRestore is not possible"),
        ([], c.CancelDamaged(), Conflict, "CancelDamaged is not possible"),
        ([], c.RequestCall(tool="local.pay"), Conflict, "already requested"),
        ([ASK], c.Approve(by="rita", tier="reader"), Forbidden, "needs the tier editor or operator; rita has reader"),
        ([ASK_ANOTHER], c.Approve(by=" Uma"), Forbidden, "wants someone else to approve"),
        ([ASK_ANOTHER, c.Approve(by="dana", edit=EDIT)], APPROVE, Forbidden, "wants someone else to approve"),
        ([ASK_ANOTHER, APPROVE, *LOST], c.Resolve(by="uma", happened=False), Forbidden, "let it run again"),
    ],
)
def test_a_refusal_says_why(before, command, error, message):
    with pytest.raises(error, match=message):
        transition(after(*before), CALL, command, 2)


def test_a_command_needs_a_call():
    with pytest.raises(NotFound, match="has no call"):
        transition(after(), call_id(RUN, 2), WRITE, 2)


def test_the_time_that_is_passed_in_decides_expiry():
    run = after(ASK)
    assert transition(run, CALL, APPROVE, EXPIRES - 1).at == EXPIRES - 1
    with pytest.raises(Conflict, match="has expired"):
        transition(run, CALL, APPROVE, EXPIRES)
    assert transition(run, CALL, c.Expire(), EXPIRES).status == "rejected"


def test_an_edit_is_approved_at_once_unless_the_rule_wants_a_separate_approver():
    edited, passed_on = (after(ask, c.Approve(by="dana", edit=EDIT)).calls[CALL] for ask in (ASK, ASK_ANOTHER))
    assert (edited.status, edited.approval.tier, passed_on.status, passed_on.approval) == (
        ("queued", "operator", "pending", None)
    )
    for call in (edited, passed_on):
        assert (call.sent, call.arguments, call.edited_by) == (EDIT.given, EDIT.arguments, "dana")
    assert passed_on.wait.reason == "It is large. dana edited this call, so someone else must approve it."


def test_only_the_next_attempt_continues_from_an_answer():
    answered = [READ, QUESTION, c.Submit(by="uma", value="Red")]
    next_attempt, retried = (
        after(*answered, *more).calls[CALL] for more in ([READ], [READ, c.Interrupt(), c.Requeue()])
    )
    assert (next_attempt.just_answered.answer, next_attempt.just_answered.state) == ("Red", 7)
    assert (retried.just_answered, [question.answer for question in retried.answered_questions]) == (None, ["Red"])


EVERY_COMMAND = [
    *(ASK, ASK_ANOTHER, HAND_OUT, QUESTION, c.BeginWait(AgentWait(grants=GRANTS)), WRITE, WRITE, READ, DENY),
    *map(finish, Ending),
    *(c.Approve(by=by, edit=edit) for by in ("uma", "dana", "omar") for edit in (None, EDIT)),
    *(c.Resolve(by=by, happened=happened) for by in ("uma", "dana", None) for happened in (True, False)),
    *(c.Approve(by="rita", tier="reader"), c.Reject(by="dana"), c.Submit(by="uma", value={"failed": False})),
    *(c.Requeue(), c.Requeue(idempotent=True), c.Expire(), c.Interrupt(), c.LoseInRestore(), c.AbortStart()),
    *(c.Cancel(), c.CancelDamaged(), c.RequestCall(tool="local.pay")),
]


def stored_and_read_back(event):
    kept = {"at": event.at, "call": event.call, "tool": event.tool, "status": event.status}
    return Event.decode(event.kind, plain(event.details() | kept))


def check_step(before, command, event, call):
    """What must hold of every accepted command, whatever came before it."""
    if before.status.settled:
        assert before.uncertain and isinstance(command, c.Resolve) and call.status.settled
    if isinstance(event, Started):
        assert before.status == "queued" and (before.approval or not before.approval_request)
    if before.status == "unknown" and call.status == "queued" and not isinstance(command, c.Resolve):
        assert command.idempotent or before.started.severity == "read-only"
    if isinstance(event, Decided) and event.decision == "approved":
        assert event.tier in GRANTS and event.at < EXPIRES
        assert not before.wait.separate_approver or event.by not in ("uma", before.edited_by)
    if isinstance(event, Ended) and before.has_lost_write:
        assert not event.unchanged and call.status not in ("denied", "cancelled")
    assert call.version == before.version + 1
    assert (call.status == "pending") == (call.open_wait is not None and call.open_wait.decision is None)


def test_commands_in_any_order_keep_the_guarantees():
    dice, accepted, reached = random.Random(17), Counter(), set()
    for _ in range(400):
        run, read_back = after(), after()
        call = run.calls[CALL]
        for _ in range(60):
            command, at, before = dice.choice(EVERY_COMMAND), dice.choice([2, 2, 2, EXPIRES]), copy.copy(call)
            try:
                event = transition(run, CALL, command, at)
            except (Conflict, Forbidden):
                event = None
            assert all(getattr(call, name) is getattr(before, name) for name in call.__slots__)  # nothing is changed
            if event:
                assert event == transition(run, CALL, command, at) and event.at == at
                run.apply(event)
                read_back.apply(stored_and_read_back(event))
                check_step(before, command, event, call)
                accepted[type(command)] += 1
                reached.add(call.status)
            if call.status.settled and dice.random() < 0.2:
                break
        assert read_back.view() == run.view()
    assert set(get_args(c.Command)) - set(accepted) == {c.RequestCall, c.CancelDamaged}  # these need another start
    assert set(CallStatus) - reached == {"invalid", "limited"}  # DENY stands for every refusal


STATUS_EVENTS = {"Requested", "WaitStarted", "Decided", "Started", "Ended"}


def chooses_a_status(node):
    """Whether the node makes one of these events, or copies an event with another status."""
    if not isinstance(node, ast.Call):
        return False
    name = ast.unparse(node.func).rpartition(".")[2]
    sets_status = any(each.arg == "status" and "CallStatus" in ast.unparse(each.value) for each in node.keywords)
    return name in STATUS_EVENTS or (name == "replace" and sets_status)


def test_only_the_state_machine_makes_events_that_change_a_calls_status():
    source = Path(sayso.__file__).parent
    texts = {path.relative_to(source).as_posix(): path.read_text() for path in source.rglob("*.py")}
    suspects = {name: text for name, text in texts.items() if "CallStatus" in text or "sayso.core" in text}
    makers = {name for name, text in suspects.items() if any(map(chooses_a_status, ast.walk(ast.parse(text))))}
    assert makers == {"core/transitions.py"}


@pytest.mark.parametrize(
    ("commands", "may_stand"),
    [
        ([WRITE, QUESTION, c.Reject(by="dana")], True),
        ([READ, QUESTION, c.Reject(by="dana")], False),
        ([*LOST, c.Requeue(idempotent=True), ASK, c.Reject(by="dana")], False),
        ([WRITE, HAND_OUT, c.Cancel(), c.Resolve(by="dana", happened=True)], False),
    ],
)
def test_a_write_that_is_rejected_halfway_says_that_it_had_begun(commands, may_stand):
    assert ("It had begun" in after(*commands).calls[CALL].content) is may_stand


def test_a_call_that_has_started_is_no_longer_cleared_to_run():
    assert [after(ASK, APPROVE, *more).calls[CALL].cleared_to_run for more in ([], [WRITE])] == [True, False]


def test_only_an_answer_counts_as_an_answer_or_a_result():
    assert after(READ, QUESTION).calls[CALL].answered_questions == []
    submitted = [WRITE, HAND_OUT, c.Submit(by=None, value={"failed": False})]
    assert after(*submitted, WRITE, HAND_OUT).calls[CALL].submitted_result is None


def test_reconcile_may_queue_a_call_that_needs_a_separate_approver():
    assert after(ASK_ANOTHER, APPROVE, *LOST, c.Resolve(by=None, happened=False)).calls[CALL].status == "queued"


def test_a_call_that_waits_for_an_agent_is_queued_again_though_it_is_a_write():
    assert after(WRITE, c.BeginWait(AgentWait()), c.Requeue()).calls[CALL].status == "queued"


def test_an_edits_summary_is_not_shown_for_other_arguments():
    edited = [ASK, c.Approve(by="dana", edit=EDIT._replace(summary="Pay 5"))]
    summaries = [after(*edited, *more).calls[CALL].summary for more in ([], [WRITE])]
    assert summaries == ["Pay 5", "Call local.pay with cents=9"]


@pytest.mark.parametrize(
    ("commands", "may_have_acted"),
    [
        ([*LOST, NOT_HAPPENED], False),
        ([*LOST, NOT_HAPPENED, ASK, APPROVE], False),
        ([*LOST, NOT_HAPPENED, WRITE], True),
    ],
)
def test_an_attempt_is_ruled_out_only_until_the_next_starts(commands, may_have_acted):
    assert after(*commands).calls[CALL].may_have_acted is may_have_acted


def test_an_editor_stays_the_editor_when_approval_is_asked_again():
    assert after(ASK, c.Approve(by="dana", edit=EDIT), ASK).calls[CALL].edited_by == "dana"


@pytest.mark.parametrize(
    ("before", "event"),
    [
        ([ASK], Started(call=CALL)),
        ([DENY], Decided(call=CALL, status=CallStatus.OK)),
        ([DENY._replace(kind=CallStatus.FAILED)], Decided(call=CALL, status=CallStatus.OK)),
        ([WRITE, finish(Ending.UNCERTAIN)], Ended(call=CALL, status=CallStatus.OK)),
    ],
)
def test_an_event_that_cannot_follow_is_not_folded_in(before, event):
    with pytest.raises(StoreError, match="cannot go from"):
        after(*before).calls[CALL].apply(event)


@pytest.mark.parametrize(
    ("commands", "text"),
    [
        ([c.Cancel()], "before this call started"),
        ([ASK, c.Cancel()], "while this call was waiting"),
        ([READ, c.Cancel()], "before this call finished"),
        ([WRITE, c.Cancel()], "cancelled after this call had begun"),
        ([WRITE, HAND_OUT, c.Submit(by=None, value={"failed": False}), c.Cancel()], "result was passed on"),
        ([WRITE, c.AbortStart()], "not carried out"),
        (LOST, "was interrupted"),
        ([ASK, APPROVE, c.LoseInRestore()], "was restored"),
        ([ASK, c.Reject(by="dana", reason="Too much.")], "rejected this call. Reason: Too much."),
        ([*LOST, c.Requeue(idempotent=True), DENY], "No. An earlier attempt may have taken effect."),
    ],
)
def test_a_call_without_a_result_says_why(commands, text):
    content = after(*commands).calls[CALL].content
    assert text in content and "agent" not in content


def test_a_cancelled_call_of_an_agent_says_that_its_work_stands():
    run = after(READ)
    run.apply(Linked(call=CALL, run=new_id("run")))
    assert transition(run, CALL, c.Cancel(), 2).content.endswith("finished. What the agent had done by then stands.")


@pytest.mark.parametrize(("before", "status"), [([], "cancelled"), ([ASK], "cancelled"), ([WRITE], "unknown")])
def test_a_damaged_call_that_was_running_is_unknown(before, status):
    run = after(*before)
    run.calls[CALL].damaged = True
    event = transition(run, CALL, c.CancelDamaged(), 2)
    assert (event.status, "was damaged" in event.content) == (status, True)


@pytest.mark.parametrize(
    ("before", "command", "fields"),
    [
        ([ASK], c.Approve(by="dana", tier="editor"), {"decision": "approved", "by": "dana", "tier": "editor"}),
        ([ASK], c.Reject(by="dana"), {"decision": "rejected", "by": "dana", "tier": "operator"}),
        ([READ, QUESTION], c.Submit(by="uma", value=7), {"decision": "answered", "by": "uma", "value": 7}),
        (LOST, c.Resolve(by="dana", happened=True), {"decision": "happened", "by": "dana"}),
        (LOST, NOT_HAPPENED, {"decision": "not-happened", "by": "dana"}),
        (LOST, c.Requeue(idempotent=True), {"decision": "retried", "by": None}),
        ([], DENY._replace(rule="r", policy="p", error="e"), {"rule": "r", "policy": "p", "error": "e"}),
        ([WRITE], finish(Ending.SUCCEEDED), {"doubt": False, "unchanged": False}),
        ([WRITE], finish(Ending.FAILED), {"doubt": False, "unchanged": True}),
        ([WRITE], finish(Ending.UNCERTAIN), {"doubt": True, "unchanged": False}),
        ([*LOST, c.Requeue(idempotent=True), WRITE], finish(Ending.LOST), {"doubt": False, "unchanged": False}),
    ],
)
def test_an_event_records_its_command(before, command, fields):
    event, expected = (
        transition(after(*before), CALL, command, 2),
        {"at": 2, "call": CALL, "tool": "local.pay"} | fields,
    )
    assert {name: getattr(event, name) for name in expected} == expected


def test_a_failure_is_certain_once_the_lost_attempt_is_ruled_out():
    assert not after(*LOST, NOT_HAPPENED, WRITE, finish(Ending.FAILED)).calls[CALL].uncertain


def test_a_question_leaves_the_calls_arguments_as_they_are():
    assert after(WRITE, QUESTION).calls[CALL].arguments == {"cents": 9}
