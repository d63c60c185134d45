"""Runs and calls as users see them, and the updates that a stream gives."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from typing import Any, Literal, TypeAlias

from sayso.core.errors import RunError
from sayso.core.json import Json, JsonObject, dumps, loads
from sayso.core.status import CallStatus, RunStatus, Wait
from sayso.core.values import Image, Tier, Usage


@dataclass(frozen=True, kw_only=True)
class Call:
    """One call of a tool."""

    id: str
    run_id: str
    tool: str
    """`source.operation`. If there is no such tool, the name that was asked for."""
    arguments: Json
    """The validated arguments. Before validation, the arguments as they were sent, or their text if it is not JSON."""
    status: CallStatus
    content: Json = None
    """The result, or why there is none."""
    summary: str = ""
    """The action in a sentence, or the question."""
    sources: list[str] = field(default_factory=list)
    """The URIs that the result came from."""
    images: list[Image] = field(default_factory=list, repr=False)
    untrusted: str | None = None
    """Why its result is untrusted, if it is."""
    uncertain: bool = False
    """The call failed, but may have taken effect. Settle it with `resolve`."""
    idempotency_key: str = ""
    """What its tool gets as `ctx.idempotency_key`."""
    earlier_attempt: str | None = None
    """The id of the earlier call that this one may repeat, if it was held or refused for that."""
    repeat: bool = False
    """True if `earlier_attempt` had just succeeded, so that this call repeats a success."""
    owner: str | None = None
    agent: str | None = None
    user: str | None = None
    requested_at: datetime
    rule: str = ""
    """The rule that decided, under the policy version in `policy`."""
    policy: str = ""
    """The version of the policy that was in force."""
    waits_for: Wait | None = None
    """What a waiting call waits for, such as an approval or an answer."""
    reason: str = ""
    """Why the call needed approval."""
    schema: JsonObject | None = field(default=None, repr=False)
    """While the call is pending: what edited arguments, or the answer, must fit."""
    grants: tuple[Tier, ...] = ()
    """The tiers that may decide on the call."""
    expires_at: datetime | None = None
    """When a pending call is rejected, if nobody has decided by then."""
    decided_by: str | None = None
    """Who approved or rejected the call."""
    settled_by: str | None = None
    """Who ended its wait in another way: gave its result or answer, said whether it happened, or cancelled it."""
    latency_ms: float | None = None
    """How long the tool ran."""
    error: str | None = field(default=None, repr=False)
    """What the model is not told, such as a traceback."""
    audit: Json = field(default=None, repr=False)
    """What the tool returned for the worklog only."""
    child_run: str | None = None
    """The run of the agent that this call handed work to."""
    version: int = 0
    """Changes with the status. A decision that is passed this version is refused if the call has changed since."""
    damaged: bool = False
    """The call's run is damaged, so fields may be missing, and the call cannot be decided."""

    def to_json(self) -> JsonObject:
        """Return the call as JSON values."""
        return dict(loads(dumps(self)))


@dataclass(frozen=True, kw_only=True)
class Run:
    """One piece of work: an agent's answer to a message, or a call made outside an agent."""

    id: str
    status: RunStatus
    error: str | None = None
    """Why the run failed, or why a background run is being retried."""
    public_error: str | None = field(default=None, repr=False)
    """What to show the run's user: `error`, unless that may name internals of the deployment."""
    resumable: bool = False
    """The run failed because the model's provider was overloaded or unreachable, and `resume` continues it."""
    calls: list[Call] = field(default_factory=list)
    pending: list[Call] = field(default_factory=list)
    """The calls that wait for `approve`, `reject` or `submit`, including those of called agents."""
    unknown: list[Call] = field(default_factory=list)
    """The calls that wait for `resolve`, including those of called agents."""
    usage: Usage = field(default_factory=Usage)
    owner: str | None = None
    agent: str | None = None
    user: str | None = None
    conversation: str | None = None
    prompt: str | None = None
    started_at: datetime
    untrusted: str | None = None
    """What made the run untrusted, if anything did."""
    erased: bool = False
    """True if the run's content has been erased."""
    damaged: bool = False
    """Some of its stored events cannot be read. This is what is left, and the run cannot be resumed."""
    answer: Any = None
    """What `output` gives, but None for a run that failed."""

    @property
    def output(self) -> Any:
        """The final answer, or None while there is none. Raises RunError, with the cause, if the run failed."""
        if self.status is RunStatus.FAILED:
            raise RunError(f"The run {self.id} failed: {self.error}")
        return self.answer

    def to_json(self) -> JsonObject:
        """Return the run as JSON values."""
        names = (each.name for each in fields(self))
        return dict(loads(dumps({"output" if name == "answer" else name: getattr(self, name) for name in names})))


@dataclass(frozen=True, slots=True)
class TextUpdate:
    """A chunk of the model's text."""

    text: str
    type: Literal["text"] = "text"


@dataclass(frozen=True, slots=True)
class CallUpdate:
    """The model asked for a tool (`call`), or the call has its outcome (`result`)."""

    type: Literal["call", "result"]
    call: Call


@dataclass(frozen=True, slots=True)
class RunUpdate:
    """The last update of a stream: the run waits for someone (`paused`), or is over (`end`)."""

    type: Literal["paused", "end"]
    run: Run

    @classmethod
    def of(cls, run: Run) -> "RunUpdate":
        return cls("paused" if run.status is RunStatus.PAUSED else "end", run)


Update: TypeAlias = TextUpdate | CallUpdate | RunUpdate
