"""What a pending call waits for: an approval, an external result, an answer, or another agent's run."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from sayso.core.events import Decided, WaitStarted
from sayso.core.json import Json, JsonObject
from sayso.core.status import Decision, Wait
from sayso.core.values import Tier


@dataclass(frozen=True, kw_only=True)
class CallWait:
    """One period in which a call is pending. Each field but `decision` is stored in a `WaitStarted` event."""

    kind: ClassVar[Wait]

    at: int = 0
    """When the wait began. The state machine sets this."""
    summary: str = ""
    """The action in a sentence, or the question."""
    grants: tuple[Tier, ...] = ()
    """The tiers that may decide, lowest first."""
    expires: int | None = None
    schema: JsonObject | None = None
    """The JSON Schema that edited arguments, or the answer, must fit."""
    decision: Decided | None = None
    """The decision that ended the wait."""

    def ended_by(self, decision: Decision) -> Decided | None:
        """Return the event that ended the wait, if it was this kind of decision."""
        return self.decision if self.decision and self.decision.decision is decision else None

    def event_fields(self) -> dict[str, Any]:
        """Return the fields of the `WaitStarted` event that stores this wait, other than its time."""
        stored = {name: getattr(self, name) for name in _stored_fields(type(self)) if name != "at"}
        return stored | {"waits_for": self.kind}


@dataclass(frozen=True, kw_only=True)
class ApprovalWait(CallWait):
    """A request for approval. An approval holds only for the arguments, definition and settings recorded here."""

    kind = Wait.APPROVAL

    reason: str = ""
    """Why approval is needed, by the `rule` of the `policy` version."""
    rule: str = ""
    policy: str = ""
    separate_approver: bool = False
    """Whoever requested or edited the call may not approve it."""
    edited_by: str | None = None
    """The approver whose edit this request passes on to someone else."""

    arguments: JsonObject | None = None
    given: JsonObject | None = None
    """The input that validates to `arguments` again, if not what was sent: after repairs, or with a generated id."""
    definition: str = ""
    settings: str = ""
    """A keyed hash of the tool's settings, if it has any."""
    switched_on: bool = False
    """A switch gave the agent this tool, so removing the switch takes the tool away."""

    earlier: tuple[str, ...] = ()
    """The earlier calls that this call may repeat. An approval covers these and no others."""
    repeats: str | None = None
    """The call among `earlier` that has just succeeded."""
    retries: tuple[str, ...] = ()
    """The equal calls that this call has been held for, now or before."""
    succeeded: str | None = None
    """Another attempt at the same write that is known to have succeeded."""
    idempotency_key: str | None = None
    """The key of an earlier attempt, if this call would reuse it."""

    @property
    def approval(self) -> Decided | None:
        return self.ended_by(Decision.APPROVED)

    @property
    def editor(self) -> str | None:
        """Who chose the arguments by an edit, either before this request or while approving it."""
        return self.approval.by if self.approval and self.approval.edit is not None else self.edited_by


@dataclass(frozen=True, kw_only=True)
class ExternalWait(CallWait):
    """The call was handed to the application, which carries it out and submits the result."""

    kind = Wait.EXTERNAL


@dataclass(frozen=True, kw_only=True)
class QuestionWait(CallWait):
    """The tool raised a `Question`, and runs again once the answer is submitted."""

    kind = Wait.QUESTION

    state: Json = None
    """Handed back to the tool with the answer."""

    @property
    def answer(self) -> Json:
        return self.decision.value if self.decision else None


@dataclass(frozen=True, kw_only=True)
class AgentWait(CallWait):
    """The tool is another agent, whose own run has paused."""

    kind = Wait.AGENT


_CLASSES = {cls.kind: cls for cls in (ApprovalWait, ExternalWait, QuestionWait, AgentWait)}


def _stored_fields(cls: type[CallWait]) -> list[str]:
    return [each.name for each in fields(cls) if each.name != "decision"]


def wait_from(event: WaitStarted) -> CallWait:
    """Return the wait that an event stores."""
    cls = _CLASSES[event.waits_for]
    return cls(**{name: getattr(event, name) for name in _stored_fields(cls)})
