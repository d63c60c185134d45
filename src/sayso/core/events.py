"""The events that a worklog is made of. A run's events hold all that is needed to resume the run.

Every later version reads stored events, so give a new field a default, and never rename a field or a kind.
Events that change a call's status are made only by `sayso.core.transitions`.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, ClassVar, Self

from pydantic import TypeAdapter

from sayso.core.conversation import ReplyRef
from sayso.core.json import Json, JsonObject
from sayso.core.status import CallStatus, Decision, RunStatus, Wait
from sayso.core.values import Caller, Image, Severity, Tier, Usage, now

KEPT = ("at", "call", "tool", "status")
"""The fields that survive an erasure. Every other field has a default, which an erased event falls back to."""

PRIVATE_ERROR = "The agent cannot answer just now. An admin can see why in the worklog."
"""What a run's user is told in place of an error that is not public."""

TYPES: dict[str, type["Event"]] = {}
"""Every event class, by its stored kind."""

_NO_CALLER, _NO_USAGE = Caller(), Usage()


@dataclass(frozen=True, kw_only=True)
class Event:
    """Something that happened in a run. `status` is the new status of its call, or of the run if it has no call."""

    kind: ClassVar[str]
    free_text: ClassVar[tuple[str, ...]]
    """The fields that hold text from outside Sayso, in which secrets must be masked."""

    at: int = field(default_factory=now)
    call: str = ""
    tool: str = ""
    status: CallStatus | RunStatus | None = None

    def __init_subclass__(cls, kind: str, free_text: str = "") -> None:
        cls.kind, cls.free_text = kind, tuple(free_text.split())
        TYPES[kind] = cls

    def details(self) -> dict[str, Any]:
        """Return the erasable fields, leaving out those that have their default."""
        values = vars(self)
        return {name: values[name] for name, default in _defaults(self.kind) if values[name] is not default}

    def scrubbed(self, scrub: Callable[[Json], Json]) -> Self:
        """Return a copy with `scrub` applied to the free text."""
        return replace(self, **{name: scrub(value) for name, value in self.details().items() if name in self.free_text})

    @staticmethod
    def decode(kind: str, values: JsonObject) -> "Event":
        """Return the event with these stored fields."""
        return _adapter(kind).validate_python(values)


@cache
def _defaults(kind: str) -> tuple[tuple[str, object], ...]:
    return tuple((each.name, each.default) for each in fields(TYPES[kind]) if each.name not in KEPT)


@cache
def _adapter(kind: str) -> TypeAdapter[Event]:
    return TypeAdapter(TYPES[kind])


@dataclass(frozen=True, kw_only=True)
class RunStarted(Event, kind="run_started", free_text="subject state"):
    """The first event of every run. A run with no `model` is a direct call, or a change of configuration."""

    status: RunStatus = RunStatus.RUNNING
    caller: Caller = _NO_CALLER
    by: str | None = None
    """Who started the run, if that is not the caller's user."""
    model: str | None = None
    of_agent: bool = False
    """For a direct call: an agent's tools and shields applied, so only that agent may resume the run."""
    subject: Json = None
    state: JsonObject | None = None
    conversation: str | None = None
    """The key that the application gave an agent's conversation."""
    conversation_id: str | None = None
    """The id of the run's conversation, where it does not follow from the key."""
    model_turn: ReplyRef | None = None
    """The reply in which another program's model, or a calling agent, asked for this run."""
    agent_instance: str | None = None
    """Tells the run's agent from others of the same name, where the name alone does not."""
    tool_instance: str | None = None
    """For a call of an object or a closure that an agent brought: tells that instance from all others."""
    tool_choice: Json = None
    parent: str | None = None
    """The call of another agent that started this run."""
    root: str | None = None
    """The outermost run, if another agent started this one."""
    depth: int = 0
    background: bool = False
    """A server or worker advances the run whenever it can continue."""
    trace: dict[str, str] | None = None
    """For a background run, the W3C trace context of whoever queued it."""


@dataclass(frozen=True, kw_only=True)
class RunStatusChanged(Event, kind="run_moved", free_text="error"):
    """The run paused, was resumed, or ended."""

    status: RunStatus
    error: str | None = None
    public: bool = False
    """The run's user may read the error. Other errors may name internals, such as a model's address."""
    retryable: bool = False
    """The model's provider had a temporary error. A failed run can be resumed; a running one waits to retry."""


@dataclass(frozen=True, kw_only=True)
class CancelRequested(Event, kind="cancel_requested"):
    """Someone asks the run's lease holder to stop."""

    by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Prompted(Event, kind="prompted", free_text="text"):
    """A message to the model: the user's, or Sayso's request to correct an answer."""

    text: str = ""
    correction: bool = False


@dataclass(frozen=True, kw_only=True)
class Replied(Event, kind="replied", free_text="text"):
    """A reply of the model. Its calls follow as `Requested` events."""

    text: str = ""
    usage: Usage = _NO_USAGE
    cut_off: str | None = None
    opaque: Json = None
    discarded: bool = False
    """The reply ignored a forced tool choice or was blocked. Its tokens count, but it is left out of the history."""
    fault: str | None = None
    """Why a discarded reply was neither an answer nor a readable call."""


@dataclass(frozen=True, kw_only=True)
class Requested(Event, kind="requested", free_text="raw"):
    """A call was requested. `name`, `wire_id` and `raw` are its tool's name, its id and its arguments as they came."""

    status: CallStatus = CallStatus.QUEUED
    name: str = ""
    wire_id: str = ""
    raw: str = ""


@dataclass(frozen=True, kw_only=True)
class WaitStarted(Event, kind="asked", free_text="summary reason arguments schema state"):
    """A call began to wait. This is the stored form of every class in `sayso.core.waits`, which explains the fields."""

    status: CallStatus = CallStatus.PENDING
    waits_for: Wait = Wait.APPROVAL
    summary: str = ""
    reason: str = ""
    arguments: JsonObject | None = None
    given: JsonObject | None = None
    schema: JsonObject | None = None
    state: Json = None
    expires: int | None = None
    grants: tuple[Tier, ...] = ()
    separate_approver: bool = False
    edited_by: str | None = None
    earlier: tuple[str, ...] = ()
    repeats: str | None = None
    retries: tuple[str, ...] = ()
    succeeded: str | None = None
    idempotency_key: str | None = None
    definition: str = ""
    settings: str = ""
    switched_on: bool = False
    rule: str = ""
    policy: str = ""


@dataclass(frozen=True, kw_only=True)
class Decided(Event, kind="decided", free_text="reason value edit arguments summary"):
    """A wait ended, or an unknown outcome was resolved. With no `by`, Sayso itself decided."""

    status: CallStatus
    decision: Decision = Decision.RETRIED
    by: str | None = None
    tier: Tier | None = None
    reason: str = ""
    value: Json = None
    """The answer to a question, or an external tool's `Result`."""
    edit: JsonObject | None = None
    """The approver's arguments as they were given. `arguments` holds them after validation."""
    arguments: JsonObject | None = None
    summary: str = ""
    """The tool's own sentence about the edited arguments, if the deciding process had the tool."""


@dataclass(frozen=True, kw_only=True)
class Started(Event, kind="started", free_text="arguments"):
    """The tool is about to run. This event is on disk before the tool starts."""

    status: CallStatus = CallStatus.RUNNING
    arguments: JsonObject | None = None
    given: JsonObject | None = None
    """The input that validates to `arguments` again, if not what was sent: after repairs, or with a generated id."""
    repaired: tuple[str, ...] = ()
    severity: Severity = Severity.DESTRUCTIVE
    idempotent: bool = False
    idempotency_key: str | None = None
    """The key of an earlier equal call. None if the key is this call's id."""
    definition: str = ""
    rule: str = ""
    policy: str = ""
    process: str = ""


@dataclass(frozen=True, kw_only=True)
class Ended(Event, kind="ended", free_text="content sources audit error state"):
    """A call has an outcome, or a gate refused it."""

    status: CallStatus
    content: Json = None
    sources: tuple[str, ...] = ()
    images: tuple[Image, ...] = ()
    audit: Json = None
    error: str | None = None
    """For the worklog only, such as a traceback."""
    rule: str = ""
    policy: str = ""
    latency_ms: float | None = None
    state: JsonObject | None = None
    """The run's state, if the call changed it."""
    preview: int | None = None
    """How many characters the model gets, if not all."""
    untrusted: str | None = None
    """Why this result is untrusted, if it is."""
    cached: bool = False
    reported: bool = False
    """The failure is a remote tool's own error report, so other arguments may be tried without approval."""
    late: str | None = None
    """A sentence for the model, if the tool returned only after its timeout."""
    stopped: bool = False
    """For an unknown outcome: no part of the attempt is still running in the process that made it."""
    unchanged: bool = False
    """The call failed and certainly changed nothing, so the amounts that it reserved are given back."""
    doubt: bool = False
    """The call failed but may have changed something: it is uncertain."""
    repeats: str | None = None
    """The id of the earlier call, if this call was refused as a repeat."""


@dataclass(frozen=True, kw_only=True)
class Linked(Event, kind="linked"):
    """Another agent's run carries out a call. Once that run has ended, a second event says what it used."""

    run: str = ""
    calls: int = 0
    tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Flagged(Event, kind="flagged", free_text="reason"):
    """A shield raised an alarm."""

    shield: str = ""
    stage: str = ""
    action: str = ""
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class Tainted(Event, kind="marked"):
    """The run has read untrusted content."""

    untrusted: str | None = None
    """Where the content came from."""
    inherited: bool = False
    """The run's conversation, or the agent that called it, had read the content before."""


@dataclass(frozen=True, kw_only=True)
class Noted(Event, kind="noted", free_text="value"):
    """A value to keep with the run, such as an assessment."""

    topic: str = ""
    value: Json = None


@dataclass(frozen=True, kw_only=True)
class Changed(Event, kind="changed", free_text="value"):
    """Someone changed a rule, a setting, a secret, a pin or the like. Values of settings and secrets are left out."""

    what: str = ""
    name: str = ""
    by: str = ""
    value: Json = None
    removed: bool = False
