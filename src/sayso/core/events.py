"""What a worklog is made of. A run is its events, and nothing else is needed to go on with it.

Stored events are read by every later version: add fields with defaults, and never rename one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self, dataclass_transform

from pydantic import TypeAdapter

from sayso.core.conversation import ModelTurn
from sayso.core.json import Json, JsonObject
from sayso.core.status import CallStatus, Decision, RunStatus, Wait
from sayso.core.values import Caller, Image, Severity, Tier, Usage, now

KEPT = ("at", "call", "tool", "status")
"""The fields that outlast an erasure. Every other one has a default, which an erased event falls back to."""

PRIVATE_ERROR = "The agent cannot answer just now. An admin can see why in the worklog."
"""What a run's user is told in place of an error that is not public."""

TYPES: dict[str, type["Event"]] = {}


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _Sparse:
    """A frozen dataclass that keeps only the fields that it was given. A step makes four, so this is worth having."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, init=False)(cls)

    def __init__(self, **given: Any) -> None:
        given.setdefault("at", now())
        object.__setattr__(self, "__dict__", given)


class Event(_Sparse):
    """Something that happened in a run. With a `status`, it moves its call there, or the run if it has no call."""

    kind: ClassVar[str]
    free_text: ClassVar[tuple[str, ...]]

    at: int = 0
    call: str = ""
    tool: str = ""
    status: CallStatus | RunStatus | None = None

    def __init_subclass__(cls, kind: str, free_text: str = "") -> None:
        super().__init_subclass__()
        cls.kind, cls.free_text = kind, tuple(free_text.split())
        TYPES[kind] = cls

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed."""
        copy = object.__new__(type(self))
        object.__setattr__(copy, "__dict__", vars(self) | changes)
        return copy

    def details(self) -> dict[str, Any]:
        """The erasable fields, without those that have their defaults."""
        cls = type(self)
        return {key: value for key, value in vars(self).items() if key not in KEPT and value is not getattr(cls, key)}

    def scrubbed(self, scrub: Callable[[Json], Json]) -> Self:
        """The event with `scrub` applied to all that came from outside."""
        return self.replace(**{name: scrub(value) for name, value in vars(self).items() if name in self.free_text})

    @staticmethod
    def decode(kind: str, values: JsonObject) -> "Event":
        """The event with these stored fields."""
        return _adapter(kind).validate_python(values)


@cache
def _adapter(kind: str) -> TypeAdapter[Event]:
    return TypeAdapter(TYPES[kind])


class RunStarted(Event, kind="run_started", free_text="subject state"):
    """The first event of every run. A run with no `model` is one call made outside an agent's loop, or a change."""

    status: RunStatus = RunStatus.RUNNING
    caller: Caller = Caller()
    by: str | None = None
    """Who started it, if that is not the caller's user."""
    model: str | None = None
    of_agent: bool = False
    """For a call outside a loop: an agent's tools and shields applied, so only that agent may go on with it."""
    subject: Json = None
    state: JsonObject | None = None
    conversation: str | None = None
    """The key that the application gave an agent's conversation."""
    conversation_id: str | None = None
    """The conversation that it is part of, where that does not follow from the key."""
    model_turn: ModelTurn | None = None
    """For a call that another program's model asked for, where it did. For a called agent, its caller's."""
    agent_instance: str | None = None
    """Tells its agent from others of the same name, where the name alone does not."""
    tool_instance: str | None = None
    """For a call of an object or a closure that its agent brought, what tells that from all others."""
    tool_choice: Json = None
    parent: str | None = None
    """The call of another agent that started this run."""
    root: str | None = None
    depth: int = 0
    background: bool = False
    """A server or worker advances it, whenever it can go on."""
    trace: dict[str, str] | None = None
    """For a background run, the W3C trace context of whoever queued it."""


class RunStatusChanged(Event, kind="run_moved", free_text="error"):
    """The run paused, was taken up again, or ended."""

    status: RunStatus
    error: str | None = None
    public: bool = False
    """The run's user may read the error. Otherwise it may name the deployment's insides, such as a model's address."""
    retryable: bool = False
    """The error is the model's provider's, and may pass. A failed run can be resumed; a running one waits to retry."""


class CancelRequested(Event, kind="cancel_requested"):
    """Someone asks the run's owner to stop."""

    by: str | None = None


class Prompted(Event, kind="prompted", free_text="text"):
    """A message to the model: the user's, or Sayso's request to correct an answer."""

    text: str = ""
    correction: bool = False


class Replied(Event, kind="replied", free_text="text"):
    """A turn of the model. Its calls follow as `Requested`."""

    text: str = ""
    usage: Usage = Usage()
    cut_off: str | None = None
    opaque: Json = None
    discarded: bool = False
    """It ignored a forced tool choice or was blocked. Its tokens count; it is no part of the history."""
    fault: str | None = None
    """Why a discarded turn was neither an answer nor a call that could be read."""


class Requested(Event, kind="requested", free_text="raw"):
    """A call was asked for. `raw` is the arguments' text as it came."""

    status: CallStatus = CallStatus.QUEUED
    name: str = ""
    wire_id: str = ""
    raw: str = ""


class WaitStarted(Event, kind="asked", free_text="summary reason arguments schema state"):
    """A call waits for someone."""

    status: CallStatus = CallStatus.PENDING
    waits_for: Wait = Wait.APPROVAL
    summary: str = ""
    reason: str = ""
    arguments: JsonObject | None = None
    given: JsonObject | None = None
    """What gives these arguments again, if not what was sent: after repairs, or with a default such as an id."""
    schema: JsonObject | None = None
    """What edited arguments, or the answer, must fit."""
    state: Json = None
    expires: int | None = None
    grants: tuple[Tier, ...] = ()
    separate_approver: bool = False
    edited_by: str | None = None
    """The approver whose edit this puts to someone else."""
    earlier: tuple[str, ...] = ()
    """The earlier calls that this one may repeat. An approval covers these and no others."""
    repeats: str | None = None
    """The one among them that has just succeeded."""
    retries: tuple[str, ...] = ()
    """The equal calls that it has been held for, now or before."""
    succeeded: str | None = None
    """Another attempt at the same write that is known to have succeeded."""
    idempotency_key: str | None = None
    """The key of an earlier attempt, if the call would get that."""
    definition: str = ""
    settings: str = ""
    """A keyed hash of the tool's settings, if it has any. An approval holds only while they stay the same."""
    switched_on: bool = False
    """A switch gave the agent this tool, so that removing the switch takes it away."""
    rule: str = ""
    policy: str = ""


class Decided(Event, kind="decided", free_text="reason value edit arguments summary"):
    """A wait is over. With no `by`, Sayso itself decided."""

    status: CallStatus
    decision: Decision = Decision.RETRIED
    by: str | None = None
    tier: Tier | None = None
    reason: str = ""
    value: Json = None
    """The answer, or an external tool's `Result`."""
    edit: JsonObject | None = None
    """The approver's arguments as they were given; `arguments` has them validated."""
    arguments: JsonObject | None = None
    summary: str = ""
    """The tool's own sentence about the edited arguments, if the deciding process had the tool."""


class Started(Event, kind="started", free_text="arguments"):
    """The tool is about to run. This is on disk before it does."""

    status: CallStatus = CallStatus.RUNNING
    arguments: JsonObject | None = None
    given: JsonObject | None = None
    repaired: tuple[str, ...] = ()
    severity: Severity = Severity.DESTRUCTIVE
    idempotent: bool = False
    idempotency_key: str | None = None
    """An earlier equal call's, if it is not this call's id."""
    definition: str = ""
    rule: str = ""
    policy: str = ""
    process: str = ""


class Ended(Event, kind="ended", free_text="content sources audit error state"):
    """A call's outcome, or the stage's verdict that stopped it."""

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
    unchanged: bool = False
    """It failed, and certainly changed nothing, so its sums are given back."""
    doubt: bool = False
    """It failed, but may have changed something: the call is uncertain."""
    reported: bool = False
    """The failure is a remote tool's own error report, so other arguments may be tried without approval."""
    repeats: str | None = None
    """It was refused as a repeat of this call."""
    late: str | None = None
    """Says so, if the tool returned only after its timeout."""
    stopped: bool = False
    """For an unknown outcome: nothing of the attempt still runs in the process that made it."""


class Linked(Event, kind="linked"):
    """A call is carried out by another agent's run. Once that has ended, a second event says what it used."""

    run: str = ""
    calls: int = 0
    tokens: int = 0


class Flagged(Event, kind="flagged", free_text="reason"):
    """A shield objected."""

    shield: str = ""
    stage: str = ""
    action: str = ""
    reason: str = ""


class Tainted(Event, kind="marked"):
    """The run has read untrusted content."""

    untrusted: str | None = None
    inherited: bool = False
    """Its conversation, or the agent that called it, had read it before."""


class Noted(Event, kind="noted", free_text="value"):
    """Something to keep with the run, such as an assessment."""

    topic: str = ""
    value: Json = None


class Changed(Event, kind="changed", free_text="value"):
    """Someone changed a rule, a setting, a secret, a pin or the like. Values of settings and secrets are left out."""

    what: str = ""
    name: str = ""
    by: str = ""
    value: Json = None
    removed: bool = False
