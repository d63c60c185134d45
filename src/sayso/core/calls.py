"""What a call's events add up to."""

import re
from dataclasses import dataclass

from sayso.core.errors import StoreError
from sayso.core.events import Decided, Ended, Event, Linked, Requested, Started, WaitStarted
from sayso.core.json import Json, JsonObject, as_text, dumps, loads
from sayso.core.messages import ToolCall, ToolMessage
from sayso.core.results import Call
from sayso.core.status import CHANGES, SETTLED_AS, CallStatus, Decision, Wait
from sayso.core.values import Caller, Severity, moment, now, run_id_of

PAGING_TOOL = "sayso_read_result"
SUMMARY_CHARACTERS = 500
SOURCES_SHOWN = 50
MAY_HAVE_ACTED_ADVICE = "It may have taken effect all the same, so do not simply repeat it."

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_DECIDED = {
    Decision.REJECTED: "A person rejected this call.",
    Decision.EXPIRED: "This call was rejected, as nobody decided on it in time.",
    Decision.CANCELLED: "The run was cancelled while this call was waiting.",
    Decision.HAPPENED: "This call took effect, but its result was lost. Do not repeat it.",
    Decision.NOT_HAPPENED: "This call did not take effect.",
}
_BEGUN = " It had begun, and what it did until then may stand."
_OPEN = {
    CallStatus.QUEUED: "This call has not run yet. Do not ask for it again.",
    CallStatus.PENDING: "This call is waiting for someone. Do not ask for it again.",
    CallStatus.RUNNING: "This call is still running. Do not ask for it again.",
}


def plain_summary(tool: str, arguments: JsonObject) -> str:
    """A sentence for any call."""
    listed = ", ".join(f"{name}={dumps(value)}" for name, value in arguments.items())
    short = listed if len(listed) <= SUMMARY_CHARACTERS else listed[:SUMMARY_CHARACTERS] + "…"
    return f"Call {tool} with {short}" if listed else f"Call {tool}"


def preview(text: str, shown: int, call_id: str) -> str:
    """The start of a long result, and how to get the rest."""
    return (
        f"{text[:shown]}\n\n[Preview: the first {shown} of {len(text)} characters. "
        f'Call {PAGING_TOOL} with call_id "{call_id}" and offset {shown} for more.]'
    )


def left_out(call_id: str) -> str:
    """What stands for an old result that is no longer sent."""
    return f'[This result is left out here. To read it, call {PAGING_TOOL} with call_id "{call_id}" and offset 0.]'


def _listed(sources: tuple[str, ...]) -> str:
    if not sources:
        return ""
    text = "\n\nSources:\n" + "\n".join(source[:2000] for source in sources[:SOURCES_SHOWN])
    return f"{text}\nand {len(sources) - SOURCES_SHOWN} more" if len(sources) > SOURCES_SHOWN else text


@dataclass(eq=False, slots=True)
class CallState:
    """A call, with the latest event of each kind."""

    id: str
    tool: str
    requested: Requested
    sent: Json
    """The arguments to validate: the caller's, or the approver's. Text, if they are no JSON."""
    arguments: Json
    """The arguments as they were last validated."""
    first_sent: Json
    status: CallStatus = CallStatus.QUEUED
    asked: WaitStarted | None = None
    decided: Decided | None = None
    request: WaitStarted | None = None
    """The latest request for approval, and in `approval` its approval."""
    approval: Decided | None = None
    answered: Decided | None = None
    """The answer to `asked`."""
    answers: tuple[tuple[WaitStarted, Json], ...] = ()
    """Every question that was answered, for an attempt that starts over."""
    was_lost: bool = False
    """An earlier attempt's outcome is still not known."""
    ruled_out: bool = False
    """Someone has said that the latest attempt did not happen."""
    edited: bool = False
    edited_by: str | None = None
    started: Started | None = None
    ended: Ended | None = None
    child: str | None = None
    damaged: bool = False
    version: int = 0
    """How often its status has changed. A call that waits a second time has another version than the first time."""

    @classmethod
    def of(cls, requested: Requested) -> "CallState":
        try:
            sent = loads(requested.raw.strip() or "{}")
        except ValueError:
            sent = requested.raw
        return cls(requested.call, requested.tool, requested, sent, sent, sent)

    @property
    def number(self) -> int:
        """Its place in the run, from 1."""
        return int(self.id[28:], 16)

    @property
    def waits_for(self) -> Wait | None:
        return self.asked.waits_for if self.asked and self.status is CallStatus.PENDING and not self.damaged else None

    @property
    def expired(self) -> bool:
        expires = self.asked.expires if self.asked and self.status is CallStatus.PENDING else None
        return expires is not None and expires <= now()

    @property
    def repeatable(self) -> bool:
        """Whether a second attempt does no harm, by what was declared when the first one started."""
        return self.started is not None and (self.started.idempotent or self.started.severity is Severity.READ_ONLY)

    @property
    def may_have_acted(self) -> bool:
        """Whether an attempt at a write was made that nobody has said did not happen."""
        return self.started is not None and self.started.severity is not Severity.READ_ONLY and not self.ruled_out

    @property
    def uncertain(self) -> bool:
        """Whether it failed but may have taken effect, and nobody has said which."""
        return self.status is CallStatus.FAILED and self.ended is not None and self.ended.doubt

    @property
    def idempotency_key(self) -> str:
        return (self.started and self.started.idempotency_key) or self.id

    def check(self, event: Event) -> None:
        """Raises StoreError if the event cannot follow the call's present status."""
        allowed = CHANGES.get(self.status, frozenset())
        if isinstance(event, Decided) and self.status is CallStatus.FAILED and self.started:
            allowed = SETTLED_AS
        elif isinstance(event, WaitStarted) and self.waits_for is Wait.APPROVAL is event.waits_for:
            allowed = frozenset({CallStatus.PENDING})  # an edit is put to another approver
        if event.status and event.status not in allowed:
            raise StoreError(f"The call {self.id} cannot go from {self.status} to {event.status}.")

    def apply(self, event: Event) -> None:
        """Takes in one of this call's events."""
        self.check(event)
        if isinstance(event.status, CallStatus):
            self.status = event.status
            self.version += 1
            self.was_lost = self.was_lost or event.status is CallStatus.UNKNOWN
            self.ruled_out = self.ruled_out and event.status not in (CallStatus.RUNNING, CallStatus.UNKNOWN)
        if isinstance(event, (Started, WaitStarted)) and event.given is not None:
            self.sent = event.given
        match event:
            case Started():
                self.started, self.ended, self.arguments = event, None, event.arguments
            case Ended():
                self.ended = event
            case WaitStarted(waits_for=Wait.APPROVAL):
                self.asked = self.request = event
                self.approval, self.answered, self.arguments = None, None, event.arguments
                if event.edited_by:
                    self.edited, self.edited_by = True, event.edited_by
            case WaitStarted():
                self.asked, self.answered = event, None
            case Decided():
                self._decide(event)
            case Linked():
                self.child = event.run

    def _decide(self, event: Decided) -> None:
        self.decided, self.ended = event, None
        if event.decision is Decision.NOT_HAPPENED:
            self.was_lost, self.ruled_out = False, True
        if event.decision is Decision.APPROVED:
            self.approval = event
        self.answered = event if event.decision is Decision.ANSWERED else None
        if self.answered and self.asked:
            self.answers += ((self.asked, event.value),)
        if event.edit is not None:
            self.sent, self.arguments, self.edited, self.edited_by = event.edit, event.arguments, True, event.by

    @property
    def content(self) -> Json:
        """The result, or the sentence that stands for one."""
        if self.ended:
            return self.ended.content
        if self.decided and self.status.settled:
            reason = f" Reason: {self.decided.reason}" if self.decided.reason else ""
            begun = self.may_have_acted and self.asked is not None and self.asked.waits_for is not Wait.APPROVAL
            return (
                _DECIDED.get(self.decided.decision, "") + _BEGUN * (begun and self.status is not CallStatus.OK) + reason
            )
        return None

    @property
    def full_text(self) -> str:
        """The whole result with its sources, as a model pages through it."""
        return as_text(self.content) + _listed(self.ended.sources if self.ended else ())

    @property
    def summary(self) -> str:
        """The sentence that was last put to someone, or after an edit, one about the new arguments."""
        if self.asked is None:
            return ""
        if self.asked is self.request and self.approval and self.approval.edit is not None:
            still_true = self.approval.summary and self.approval.arguments == self.arguments
            return self.approval.summary if still_true else plain_summary(self.tool, self.arguments)
        return self.asked.summary

    def as_tool_call(self) -> ToolCall:
        """The request, in a form that every provider accepts in a history."""
        raw = self.requested.raw
        usable = raw.strip() and isinstance(self.sent, dict)
        name = _ILLEGAL.sub("_", self.requested.name)[:64] or "unnamed"
        return ToolCall(self.requested.wire_id, name, raw if usable else "{}")

    def as_message(self, name: str) -> ToolMessage:
        """The one result that the model gets for this call."""
        text = _OPEN.get(self.status) or as_text(self.content)
        ended = self.ended or Ended(status=self.status)
        if ended.preview is not None:
            text = preview(text, ended.preview, self.id)
        if self.uncertain and MAY_HAVE_ACTED_ADVICE not in text:
            text += f"\n[{MAY_HAVE_ACTED_ADVICE}]"
        if ended.late:
            text = f"[{ended.late}]\n{text}"
        if self.edited:
            text = f"[The approver changed the arguments to {dumps(self.arguments)}]\n{text}"
        text += _listed(ended.sources)
        return ToolMessage(self.requested.wire_id, name, text, self.status is not CallStatus.OK, ended.images)

    def view(self, caller: Caller) -> Call:
        """The call as users see it."""
        ended, asked = self.ended, self.asked
        waiting = asked if self.status is CallStatus.PENDING else None
        judged = next((event for event in (ended, waiting, self.started, asked) if event and event.rule), None)
        rejection = self.decided if self.decided and self.decided.decision is Decision.REJECTED else None
        verdict = self.approval or rejection
        refused_for = ended.repeats if ended else None
        held_for = self.request.repeats or next(iter(self.request.earlier), None) if self.request else None
        repeated = self.request and held_for and held_for in (self.request.repeats, self.request.succeeded)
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
            reason=asked.reason if asked else "",
            schema=waiting.schema if waiting else None,
            grants=asked.grants if asked else (),
            expires_at=moment(waiting.expires) if waiting and waiting.expires else None,
            decided_by=verdict.by if verdict else None,
            settled_by=self.decided.by if self.decided and self.decided is not verdict else None,
            latency_ms=ended.latency_ms if ended else None,
            error=ended.error or ended.late if ended else None,
            audit=ended.audit if ended else None,
            child_run=self.child,
            version=self.version,
            damaged=self.damaged,
        )
