"""The state of one call, folded from its events. `sayso.core.transitions` decides which event comes next."""

from dataclasses import dataclass, replace

from sayso.core.errors import StoreError
from sayso.core.events import Decided, Ended, Event, Linked, Requested, Started, WaitStarted
from sayso.core.json import Json, JsonObject, dumps, loads
from sayso.core.results import Call
from sayso.core.status import NEXT_STATUSES, RESOLVED_STATUSES, CallStatus, Decision, Wait
from sayso.core.values import Caller, Severity, call_number, moment, now, run_id_of
from sayso.core.waits import ApprovalWait, CallWait, ExternalWait, QuestionWait, wait_from

SUMMARY_CHARACTERS = 500

_DECISION_TEXTS = {
    Decision.REJECTED: "A person rejected this call.",
    Decision.EXPIRED: "This call was rejected, as nobody decided on it in time.",
    Decision.CANCELLED: "The run was cancelled while this call was waiting.",
    Decision.HAPPENED: "This call took effect, but its result was lost. Do not repeat it.",
    Decision.NOT_HAPPENED: "This call did not take effect.",
}


def plain_summary(tool: str, arguments: JsonObject) -> str:
    """Return a sentence that describes a call, for a tool that has no sentence of its own."""
    listed = ", ".join(f"{name}={dumps(value)}" for name, value in arguments.items())
    short = listed if len(listed) <= SUMMARY_CHARACTERS else listed[:SUMMARY_CHARACTERS] + "…"
    return f"Call {tool} with {short}" if listed else f"Call {tool}"


def parse_arguments(raw: str) -> Json:
    """Return the arguments that a caller's text holds, or the text itself if it is not JSON."""
    try:
        return loads(raw.strip() or "{}")
    except ValueError:
        return raw


@dataclass(eq=False, slots=True)
class CallState:
    """A call so far. Only `apply` changes it."""

    id: str
    tool: str
    requested: Requested
    first_sent: Json
    """The arguments as the caller sent them. Text, if they are not JSON."""
    sent: Json
    """The arguments to validate: the caller's, or the approver's."""
    arguments: Json
    """The arguments as they were last validated."""
    status: CallStatus = CallStatus.QUEUED
    version: int = 0
    """How often the status has changed. A call's second wait has another version than its first."""
    waits: tuple[CallWait, ...] = ()
    """Every wait so far, oldest first, each with the decision that ended it."""
    started: Started | None = None
    ended: Ended | None = None
    decided: Decided | None = None
    """`started`, `ended` and `decided` hold only the latest such event. A new attempt or decision clears `ended`."""
    was_lost: bool = False
    """An attempt's outcome was lost, and nobody has said that the attempt did not happen."""
    ruled_out: bool = False
    """Someone has said that the latest attempt did not happen."""
    child: str | None = None
    """The run of the agent that carries out this call."""
    damaged: bool = False

    @classmethod
    def of(cls, requested: Requested) -> "CallState":
        sent = parse_arguments(requested.raw)
        return cls(requested.call, requested.tool, requested, sent, sent, sent)

    @property
    def number(self) -> int:
        """The call's position in its run, from 1."""
        return call_number(self.id)

    # Waits

    @property
    def wait(self) -> CallWait | None:
        """The latest wait, which is over unless the call is pending."""
        return self.waits[-1] if self.waits else None

    @property
    def open_wait(self) -> CallWait | None:
        """The wait that the call is in now."""
        return self.wait if self.status is CallStatus.PENDING else None

    @property
    def waits_for(self) -> Wait | None:
        """The kind of the open wait. None for a damaged call, which cannot be decided."""
        return wait.kind if (wait := self.open_wait) and not self.damaged else None

    def is_expired_at(self, at: int) -> bool:
        wait = self.open_wait
        return wait is not None and wait.expires is not None and wait.expires <= at

    @property
    def expired(self) -> bool:
        return self.is_expired_at(now())

    @property
    def approval_request(self) -> ApprovalWait | None:
        """The latest request for approval."""
        for wait in reversed(self.waits):
            if isinstance(wait, ApprovalWait):
                return wait
        return None

    @property
    def approval(self) -> Decided | None:
        """The approval of the latest request, if it was given."""
        return request.approval if (request := self.approval_request) else None

    @property
    def edited_by(self) -> str | None:
        """The latest approver who changed the arguments."""
        for wait in reversed(self.waits):
            if isinstance(wait, ApprovalWait) and wait.editor:
                return wait.editor
        return None

    @property
    def answered_questions(self) -> list[QuestionWait]:
        """Every question that was answered, oldest first. An attempt that starts over is given these answers."""
        return [wait for wait in self.waits if isinstance(wait, QuestionWait) and wait.ended_by(Decision.ANSWERED)]

    @property
    def just_answered(self) -> QuestionWait | None:
        """The latest question, if its answer is the latest decision. The next attempt continues from that answer."""
        return wait if isinstance(wait := self.wait, QuestionWait) and self._was_just_submitted(wait) else None

    @property
    def submitted_result(self) -> JsonObject | None:
        """An external tool's `Result` as JSON, if submitting it is the latest decision."""
        wait, decided = self.wait, self.decided
        return decided.value if isinstance(wait, ExternalWait) and decided and self._was_just_submitted(wait) else None

    def _was_just_submitted(self, wait: CallWait) -> bool:
        return self.decided is not None and wait.ended_by(Decision.ANSWERED) is self.decided

    # Attempts

    @property
    def repeatable(self) -> bool:
        """True if a second attempt does no harm, by what was declared when the latest attempt started."""
        return self.started is not None and (self.started.idempotent or self.started.severity is Severity.READ_ONLY)

    @property
    def may_have_acted(self) -> bool:
        """True if an attempt at a write was made, and nobody has said that it did not happen."""
        return self.started is not None and self.started.severity is not Severity.READ_ONLY and not self.ruled_out

    @property
    def has_lost_write(self) -> bool:
        """True if an attempt at a write was lost. No later failure or refusal proves that nothing changed."""
        return self.was_lost and self.may_have_acted

    @property
    def uncertain(self) -> bool:
        """True if the call failed but may have taken effect, and nobody has resolved it."""
        return self.status is CallStatus.FAILED and self.ended is not None and self.ended.doubt

    @property
    def cleared_to_run(self) -> bool:
        """True if a decision has queued the call, so that a side effect may follow without anyone being asked again."""
        if self.status is not CallStatus.QUEUED or not self.decided:
            return False
        if self.just_answered:
            return self.may_have_acted
        return self.decided.decision in (Decision.APPROVED, Decision.NOT_HAPPENED)

    @property
    def idempotency_key(self) -> str:
        return (self.started and self.started.idempotency_key) or self.id

    # Folding events

    def allows(self, event: Event) -> bool:
        """Return whether the event can follow the call's present status in a worklog."""
        if event.status is None:
            return True
        if isinstance(event, Decided) and self.status is CallStatus.FAILED and self.started:
            return event.status in RESOLVED_STATUSES
        if isinstance(event, WaitStarted) and self.waits_for is Wait.APPROVAL is event.waits_for:
            return event.status is CallStatus.PENDING  # an edit is passed on to another approver
        return event.status in NEXT_STATUSES.get(self.status, ())

    def check(self, event: Event) -> None:
        """Raise StoreError if the event cannot follow the call's present status."""
        if not self.allows(event):
            raise StoreError(f"The call {self.id} cannot go from {self.status} to {event.status}.")

    def apply(self, event: Event) -> None:
        """Fold in one of this call's events."""
        self.check(event)
        match event:
            case Started():
                self.started, self.ended, self.arguments = event, None, event.arguments
            case Ended():
                self.ended = event
            case WaitStarted():
                self.waits += (wait_from(event),)
                if event.waits_for is Wait.APPROVAL:
                    self.arguments = event.arguments
            case Decided():
                self._apply_decision(event)
            case Linked():
                self.child = event.run
        if isinstance(event, (Started, WaitStarted)) and event.given is not None:
            self.sent = event.given
        if isinstance(event.status, CallStatus):
            self.status = event.status
            self.version += 1
            self.was_lost = self.was_lost or event.status is CallStatus.UNKNOWN
            self.ruled_out = self.ruled_out and event.status not in (CallStatus.RUNNING, CallStatus.UNKNOWN)

    def _apply_decision(self, event: Decided) -> None:
        self.decided, self.ended = event, None
        if wait := self.open_wait:
            self.waits = (*self.waits[:-1], replace(wait, decision=event))
        if event.decision is Decision.NOT_HAPPENED:
            self.was_lost, self.ruled_out = False, True
        if event.edit is not None:
            self.sent, self.arguments = event.edit, event.arguments

    # What users see

    @property
    def content(self) -> Json:
        """The result, or a sentence that says why there is none."""
        if self.ended:
            return self.ended.content
        if not self.decided or not self.status.settled:
            return None
        text = _DECISION_TEXTS.get(self.decided.decision, "")
        waited_after_start = self.wait is not None and self.wait.kind is not Wait.APPROVAL
        if self.may_have_acted and waited_after_start and self.status is not CallStatus.OK:
            text += " It had begun, and what it did until then may stand."
        return f"{text} Reason: {self.decided.reason}" if self.decided.reason else text

    @property
    def summary(self) -> str:
        """The sentence that was last put to someone, or after an edit, a sentence about the new arguments."""
        wait = self.wait
        if isinstance(wait, ApprovalWait) and (approval := wait.approval) and approval.edit is not None:
            still_true = approval.summary and approval.arguments == self.arguments
            return approval.summary if still_true else plain_summary(self.tool, self.arguments)
        return wait.summary if wait else ""

    def view(self, caller: Caller) -> Call:
        """Return the call as users see it."""
        ended, wait, open_wait, request = self.ended, self.wait, self.open_wait, self.approval_request
        latest_request = request if request is wait else None
        open_request = request if request is open_wait else None
        judged = next(
            (each for each in (ended, open_request, self.started, latest_request) if each and each.rule), None
        )
        rejection = self.decided if self.decided and self.decided.decision is Decision.REJECTED else None
        verdict = self.approval or rejection
        refused_for = ended.repeats if ended else None
        held_for = request.repeats or next(iter(request.earlier), None) if request else None
        repeated = request and held_for and held_for in (request.repeats, request.succeeded)
        return Call(
            id=self.id,
            run_id=run_id_of(self.id),
            tool=self.tool,
            arguments=self.arguments,
            status=self.status,
            content=self.content,
            summary=self.summary,
            sources=list(ended.sources) if ended else [],
            images=list(ended.images) if ended else [],
            untrusted=ended.untrusted if ended else None,
            uncertain=self.uncertain,
            idempotency_key=self.idempotency_key,
            earlier_attempt=refused_for or held_for,
            repeat=bool(refused_for or repeated),
            owner=caller.owner,
            agent=caller.agent,
            user=caller.user,
            requested_at=moment(self.requested.at),
            rule=judged.rule if judged else "",
            policy=judged.policy if judged else "",
            waits_for=self.waits_for,
            reason=latest_request.reason if latest_request else "",
            schema=open_wait.schema if open_wait else None,
            grants=wait.grants if wait else (),
            expires_at=moment(open_wait.expires) if open_wait and open_wait.expires else None,
            decided_by=verdict.by if verdict else None,
            settled_by=self.decided.by if self.decided and self.decided is not verdict else None,
            latency_ms=ended.latency_ms if ended else None,
            error=ended.error or ended.late if ended else None,
            audit=ended.audit if ended else None,
            child_run=self.child,
            version=self.version,
            damaged=self.damaged,
        )
