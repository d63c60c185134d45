"""The state machine of a call. Every change of a call's status is decided here, before anything is written.

`transition` is pure: it reads no clock and no store, and changes nothing. `CallState.apply` folds the event that it
returns into the state. To add a way for a call to change, add a class to `sayso.core.commands` and a row to `_TABLE`.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, overload

from sayso.core import commands
from sayso.core.calls import CallState, plain_summary
from sayso.core.commands import Command, Ending
from sayso.core.errors import Conflict, Forbidden, NotFound
from sayso.core.events import Decided, Ended, Event, Requested, Started, WaitStarted
from sayso.core.state import RunState
from sayso.core.status import CallStatus, Decision, Wait
from sayso.core.values import Severity, Tier
from sayso.core.waits import ApprovalWait

UNKNOWN_OUTCOME_ADVICE = "It may or may not have taken effect. Do not repeat it: a person has to find out."
CANCELLED_BEFORE_RESULT = "The run was cancelled before this call's result was passed on."
MOVED_ON = "This call has moved on since it was shown to you, so nothing was decided. Look at it again."

_QUEUED, _RUNNING, _PENDING, _UNKNOWN = CallStatus.QUEUED, CallStatus.RUNNING, CallStatus.PENDING, CallStatus.UNKNOWN
_E = TypeVar("_E", bound=Event)


@overload
def transition(run: RunState, call_id: str, command: commands.RequestCall, at: int) -> Requested: ...
@overload
def transition(run: RunState, call_id: str, command: Command, at: int) -> Event: ...
def transition(run: RunState, call_id: str, command: Command, at: int) -> Event:
    """Return the event by which a command changes a call of this run, at the time `at`.

    Raises Conflict if the call's state does not allow the command, Forbidden if the person may not give it, and
    NotFound if the run has no such call.
    """
    call = run.calls.get(call_id)
    if isinstance(command, commands.RequestCall):
        if call:
            raise Conflict(f"The call {call_id} was already requested.")
        return Requested(at=at, call=call_id, **command._asdict())
    if call is None:
        raise NotFound(f"The run {run.id} has no call {call_id!r}.")
    accepted, decide = _TABLE[type(command)]
    phase = _phase_of(call)
    if isinstance(command, commands.Decide):
        _require_decidable(call, command, phase, accepted, at)
    elif phase not in accepted:
        raise _not_possible(call, command)
    event = decide(_Subject(run, call, at), command)
    if not call.allows(event):
        raise _not_possible(call, command)
    return event


class _Subject(NamedTuple):
    """The call that a command is about, with its run and the time."""

    run: RunState
    call: CallState
    at: int

    def event(self, cls: type[_E], **fields: Any) -> _E:
        return cls(at=self.at, call=self.call.id, tool=self.call.tool, **fields)


# Refusing a command

_UNCERTAIN = "uncertain"
_WHAT_IT_NEEDS: dict[str, str] = {
    Wait.APPROVAL: "waits for approval. Approve or reject it.",
    Wait.EXTERNAL: "waits for its external result. Submit that, or reject it.",
    Wait.QUESTION: "waits for the answer to a question. Submit that, or reject it.",
    Wait.AGENT: "waits for another agent's run. Decide the calls in this run's `pending` instead.",
    CallStatus.UNKNOWN: "has an unknown outcome. Resolve it as happened or not.",
}
_DECISION_WORDS = {
    Decision.EXPIRED: "rejected when it expired",
    Decision.HAPPENED: "resolved as happened",
    Decision.NOT_HAPPENED: "resolved as not happened",
}


def _phase_of(call: CallState) -> str:
    """Return what `_TABLE` goes by: the kind of a pending call's wait, `_UNCERTAIN`, or else the call's status."""
    if call.status is _PENDING:
        return call.waits_for or _PENDING
    return _UNCERTAIN if call.ended and call.uncertain else call.status


def _not_possible(call: CallState, command: Command) -> Conflict:
    return Conflict(f"{type(command).__name__} is not possible for the call {call.id}, whose status is {call.status}.")


def _require_decidable(call: CallState, command: commands.Decide, phase: str, accepted: set[str], at: int) -> None:
    """Refuse a person's command with a message that says what happened instead, or what to do."""
    if phase not in accepted and phase not in _WHAT_IT_NEEDS:
        raise _too_late(call)
    if command.version not in (None, call.version):
        raise Conflict(MOVED_ON)
    if phase not in accepted:
        raise Conflict(f"The call {call.id} {_WHAT_IT_NEEDS[phase]}")
    if call.is_expired_at(at):
        raise Conflict(f"The call {call.id} has expired, as nobody decided on it in time.")


def _too_late(call: CallState) -> Conflict:
    last = call.decided
    if last is None or last.decision is Decision.RETRIED:
        return Conflict(f"The call {call.id} is not waiting for that: its status is {call.status}.")
    what, by = _DECISION_WORDS.get(last.decision, last.decision), f" by {last.by}" if last.by else ""
    return Conflict(f"This call of {call.tool} was already {what}{by}. Its status is {call.status}.")


# Commands from the pipeline

_REFUSALS = set(map(CallStatus, ("denied", "invalid", "blocked", "limited", "rejected", "failed")))
_STATUS_AFTER = {
    Ending.SUCCEEDED: CallStatus.OK,
    Ending.FAILED: CallStatus.FAILED,
    Ending.UNCERTAIN: CallStatus.FAILED,
    Ending.LOST: CallStatus.UNKNOWN,
    Ending.RESULT_UNUSABLE: CallStatus.FAILED,
    Ending.RESULT_BLOCKED: CallStatus.BLOCKED,
}


def _refuse(subject: _Subject, command: commands.Refuse) -> Event:
    """A refusal says nothing about an earlier attempt. If that attempt was lost, the call is uncertain."""
    call = subject.call
    if command.kind not in _REFUSALS:
        raise _not_possible(call, command)
    return subject.event(
        Ended,
        status=CallStatus.FAILED if call.has_lost_write else command.kind,
        doubt=call.has_lost_write,
        content=f"{command.text} An earlier attempt may have taken effect." if call.may_have_acted else command.text,
        rule=command.rule,
        policy=command.policy,
        error=command.error,
        repeats=command.repeats,
    )


def _begin_wait(subject: _Subject, command: commands.BeginWait) -> Event:
    """Approval is asked before the tool starts. Every other wait comes from a tool that has started."""
    if (command.wait.kind is Wait.APPROVAL) != (subject.call.status is CallStatus.QUEUED):
        raise _not_possible(subject.call, command)
    return subject.event(WaitStarted, **command.wait.event_fields())


def _start(subject: _Subject, command: commands.Start) -> Event:
    return Started(at=subject.at, call=subject.call.id, tool=subject.call.tool, **command._asdict())


def _abort_start(subject: _Subject, command: commands.AbortStart) -> Event:
    if subject.call.was_lost:  # "not carried out" may be untrue of the earlier attempt
        raise _not_possible(subject.call, command)
    text = "The run was cancelled just before this call, which was not carried out."
    return subject.event(Ended, status=CallStatus.FAILED, content=text, unchanged=True)


def _finish(subject: _Subject, command: commands.Finish) -> Event:
    """A failure says nothing about an earlier attempt. If that attempt was lost, the call is uncertain."""
    call, details = subject.call, command._asdict()
    if call.status is _QUEUED and not call.submitted_result:
        raise _not_possible(call, command)
    ending = details.pop("ending")
    if ending is not Ending.SUCCEEDED:
        uncertain = ending is Ending.UNCERTAIN or (ending is Ending.FAILED and call.has_lost_write)
        details |= {"doubt": uncertain, "unchanged": ending is Ending.FAILED and not uncertain}
    return Ended(at=subject.at, call=call.id, tool=call.tool, status=_STATUS_AFTER[ending], **details)


# Commands from people and applications


def _approve(subject: _Subject, command: commands.Approve) -> Event:
    call, by, edit = subject.call, command.by, command.edit
    tier = _deciding_tier(call, command)
    if subject.run.needs_someone_else(call, by):
        raise Forbidden(f"{by} asked for this call or edited it, and its rule wants someone else to approve it.")
    if edit and (request := call.approval_request) and request.separate_approver:
        return subject.event(WaitStarted, **_passed_on(request, call, by, edit).event_fields())
    edited = {"edit": edit.given, "arguments": edit.arguments, "summary": edit.summary} if edit else {}
    return subject.event(Decided, decision=Decision.APPROVED, status=CallStatus.QUEUED, by=by, tier=tier, **edited)


def _passed_on(request: ApprovalWait, call: CallState, editor: str, edit: commands.Edit) -> ApprovalWait:
    """Return the request that puts an approver's edit to someone else."""
    reason = f"{editor} edited this call, so someone else must approve it."
    return replace(
        request,
        summary=edit.summary or plain_summary(call.tool, edit.arguments),
        reason=reason if request.edited_by else f"{request.reason} {reason}",
        arguments=edit.arguments,
        given=edit.given,
        edited_by=editor,
    )


def _reject(subject: _Subject, command: commands.Reject) -> Event:
    tier = _deciding_tier(subject.call, command)
    return subject.event(
        Decided, decision=Decision.REJECTED, status=CallStatus.REJECTED, by=command.by, tier=tier, reason=command.reason
    )


def _deciding_tier(call: CallState, command: commands.Approve | commands.Reject) -> Tier:
    """Return the tier that the person decides with. Raises Forbidden if the tool is not granted to that tier."""
    grants = call.wait.grants if call.wait else ()
    if command.tier is None:
        return grants[-1]
    if Tier(command.tier) not in grants:
        needed = " or ".join(grants)
        raise Forbidden(f"Deciding on {call.tool} needs the tier {needed}; {command.by} has {command.tier}.")
    return Tier(command.tier)


def _submit(subject: _Subject, command: commands.Submit) -> Event:
    return subject.event(
        Decided, decision=Decision.ANSWERED, status=CallStatus.QUEUED, by=command.by, value=command.value
    )


def _resolve(subject: _Subject, command: commands.Resolve) -> Event:
    """A call that did not happen runs again, unless its run has ended or the model was already told that it failed."""
    run, call, by = subject.run, subject.call, command.by
    if command.happened:
        return subject.event(Decided, decision=Decision.HAPPENED, status=CallStatus.OK, by=by)
    if by and run.needs_someone_else(call, by):
        raise Forbidden(f"{by} asked for this call, and its rule wants someone else to let it run again.")
    status = CallStatus.FAILED if run.status.ended or call.uncertain else CallStatus.QUEUED
    return subject.event(Decided, decision=Decision.NOT_HAPPENED, status=status, by=by)


# Commands from expiry, recovery and cancellation


def _expire(subject: _Subject, command: commands.Expire) -> Event:
    if not subject.call.is_expired_at(subject.at):
        raise Conflict(f"The call {subject.call.id} has not expired.")
    return subject.event(Decided, decision=Decision.EXPIRED, status=CallStatus.REJECTED)


def _requeue(subject: _Subject, command: commands.Requeue) -> Event:
    call = subject.call
    harmless = call.started and (command.idempotent or call.started.severity is Severity.READ_ONLY)
    if call.status is CallStatus.UNKNOWN and not harmless:
        raise Conflict(f"The call {call.id} may have taken effect, so it is not retried. Resolve it first.")
    return subject.event(Decided, decision=Decision.RETRIED, status=CallStatus.QUEUED)


def _interrupt(subject: _Subject, command: commands.Interrupt) -> Event:
    return _lost(subject, "The call was interrupted")


def _lose_in_restore(subject: _Subject, command: commands.LoseInRestore) -> Event:
    if not subject.call.cleared_to_run:
        raise _not_possible(subject.call, command)
    return _lost(subject, "The store was restored to a time when this call was about to run")


def _lost(subject: _Subject, cause: str) -> Event:
    content = f"{cause}, and its outcome is unknown. {UNKNOWN_OUTCOME_ADVICE}"
    return subject.event(Ended, status=CallStatus.UNKNOWN, content=content)


def _cancel(subject: _Subject, command: commands.Cancel) -> Event:
    call = subject.call
    if result := call.submitted_result:  # no shield has seen this result, so only its status is kept
        status = CallStatus.FAILED if result["failed"] else CallStatus.OK
        return subject.event(Ended, status=status, content=CANCELLED_BEFORE_RESULT)
    if call.may_have_acted:
        return _lost(subject, "The run was cancelled after this call had begun")
    if call.status is CallStatus.PENDING:
        return subject.event(Decided, decision=Decision.CANCELLED, status=CallStatus.CANCELLED)
    if call.status is CallStatus.RUNNING:
        text = "The run was cancelled before this call finished."
        if call.child:
            text += " What the agent had done by then stands."
        return subject.event(Ended, status=CallStatus.FAILED, content=text)
    text = "The run was cancelled before this call started, and it was not carried out."
    return subject.event(Ended, status=CallStatus.CANCELLED, content=text)


def _cancel_damaged(subject: _Subject, command: commands.CancelDamaged) -> Event:
    if not subject.call.damaged:
        raise _not_possible(subject.call, command)
    status = CallStatus.UNKNOWN if subject.call.status is CallStatus.RUNNING else CallStatus.CANCELLED
    text = "The run was damaged, and was cancelled before this call had an outcome."
    return subject.event(Ended, status=status, content=text)


_TABLE: dict[type, tuple[set[str], Callable[[_Subject, Any], Event]]] = {
    commands.Refuse: ({_QUEUED}, _refuse),
    commands.BeginWait: ({_QUEUED, _RUNNING}, _begin_wait),
    commands.Start: ({_QUEUED}, _start),
    commands.AbortStart: ({_RUNNING}, _abort_start),
    commands.Finish: ({_RUNNING, _QUEUED, _UNKNOWN}, _finish),
    commands.Approve: ({Wait.APPROVAL}, _approve),
    commands.Reject: ({Wait.APPROVAL, Wait.EXTERNAL, Wait.QUESTION}, _reject),
    commands.Submit: ({Wait.EXTERNAL, Wait.QUESTION}, _submit),
    commands.Resolve: ({_UNKNOWN, _UNCERTAIN}, _resolve),
    commands.Expire: ({*Wait}, _expire),
    commands.Requeue: ({_UNKNOWN, Wait.AGENT}, _requeue),
    commands.Interrupt: ({_RUNNING}, _interrupt),
    commands.LoseInRestore: ({_QUEUED}, _lose_in_restore),
    commands.Cancel: ({_QUEUED, _RUNNING, *Wait}, _cancel),
    commands.CancelDamaged: ({_QUEUED, _RUNNING, _PENDING}, _cancel_damaged),
}
"""For each command: the phases of a call that accept it (see `_phase_of`), and the function that decides its event."""
