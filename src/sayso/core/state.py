"""The state of one run, folded from its events."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sayso.core.calls import CallState
from sayso.core.conversation import Conversation, ReplyRef
from sayso.core.errors import StoreError
from sayso.core.events import (
    PRIVATE_ERROR,
    CancelRequested,
    Decided,
    Ended,
    Event,
    Linked,
    Noted,
    Prompted,
    Replied,
    Requested,
    RunStarted,
    RunStatusChanged,
    Tainted,
)
from sayso.core.json import Json, JsonObject
from sayso.core.messages import Message, Reply, UserMessage
from sayso.core.rendering import as_tool_call, as_tool_message
from sayso.core.results import Run
from sayso.core.status import CallStatus, RunStatus, Wait
from sayso.core.values import Usage, moment, now

FROM_OUTSIDE = (Decided, CancelRequested, Noted)
"""Any process may add these events at any time, so they do not count towards the run's working time."""


@dataclass(eq=False, slots=True)
class RunState:
    """A run so far. Only `apply` changes it, so the state is the same whether its events are new or read back."""

    id: str
    start: RunStarted
    erased: bool = False
    damaged: bool = False
    """Only some of the run's events could be read, so this state is for showing only."""
    status: RunStatus = RunStatus.RUNNING
    error: str | None = None
    public_error: str | None = None
    retryable: bool = False
    outage_retries: int = 0
    outage_since: int = 0
    """How often in a row the run has waited for its model's provider, and when it first did."""
    cancelling: bool = False
    prompt: str | None = None
    calls: dict[str, CallState] = field(default_factory=dict)
    reply: Replied | None = None
    """The model's latest reply, unless a message came after it. `latest_calls` holds its calls."""
    latest_calls: list[CallState] = field(default_factory=list)
    steps: int = 0
    discarded: int = 0
    faults: int = 0
    """How many of the latest replies in a row were discarded for a fault."""
    corrections: int = 0
    usage: Usage = field(default_factory=Usage)
    busy_ms: int = 0
    """The run's working time up to `last_at`. Time in which it was paused or had no lease holder is left out."""
    last_at: int = 0
    notes: dict[str, Json] = field(default_factory=dict)
    tool_state: JsonObject = field(default_factory=dict)
    untrusted: str | None = None
    delegated_calls: int = 0
    delegated_tokens: int = 0
    """What the agents that this run called have used."""
    conversation_id: str | None = None
    paged: bool = False
    """A result was too long for the model, which got a preview."""
    wire_ids: set[str] = field(default_factory=set)
    _messages: list[Message] = field(default_factory=list)
    _reply_is_rendered: bool = False

    def __post_init__(self) -> None:
        self.tool_state, self.last_at = self.start.state or {}, self.start.at
        key = self.start.conversation
        self.conversation_id = self.start.conversation_id
        if key is not None:
            self.conversation_id = Conversation.of_agent(self.start.caller, key).id

    def check(self, event: Event) -> None:
        """Raise StoreError if the event cannot come next. This changes nothing, so call it before storing an event."""
        if isinstance(event, Requested):
            if event.call in self.calls:
                raise StoreError(f"The call {event.call} was requested already.")
        elif event.call:
            if event.call not in self.calls:
                raise StoreError(f"The run {self.id} has no call {event.call}.")
            self.calls[event.call].check(event)
        elif isinstance(event, RunStatusChanged) and event.status is RunStatus.RUNNING and self.resumable:
            return
        elif event.status and (self.status.ended or not isinstance(event, RunStatusChanged)):
            raise StoreError(f"The run {self.id} cannot go from {self.status} to {event.status}.")

    def apply(self, event: Event) -> None:
        """Fold in the run's next event."""
        if not isinstance(event, FROM_OUTSIDE):
            self.busy_ms += 0 if event.status is RunStatus.RUNNING else event.at - self.last_at
            self.last_at = event.at
        if isinstance(event, Requested):
            self.calls[event.call] = call = CallState.of(event)
            self.latest_calls.append(call)
            self.wire_ids.add(event.wire_id)
        elif event.call:
            self._apply_to_call(self.calls[event.call], event)
        else:
            self._apply_to_run(event)

    def _apply_to_run(self, event: Event) -> None:
        match event:
            case Replied(discarded=True):
                self.usage += event.usage
                self.discarded += event.fault is None
                self.faults += event.fault is not None
                self.outage_retries = 0
            case Replied():
                self._begin_reply(event)
                self.usage += event.usage
                self.steps += 1
                self.faults = self.outage_retries = 0
            case Prompted():
                self._begin_reply(None)
                self._messages.append(UserMessage(event.text))
                self.prompt = self.prompt or event.text
                self.corrections += event.correction and not self.faults
            case RunStatusChanged():
                self.status, self.error, self.retryable = event.status, event.error, event.retryable
                self.public_error = event.error and (event.error if event.public else PRIVATE_ERROR)
                if event.retryable:
                    self.outage_since = self.outage_since if self.outage_retries else event.at
                    self.outage_retries = 0 if event.status.ended else self.outage_retries + 1
            case CancelRequested():
                self.cancelling = True
            case Tainted():
                self.untrusted = self.untrusted or event.untrusted
            case Noted():
                self.notes[event.topic] = event.value

    def _apply_to_call(self, call: CallState, event: Event) -> None:
        call.apply(event)
        if isinstance(event, Linked):
            self.delegated_calls += event.calls
            self.delegated_tokens += event.tokens
        if isinstance(event, Ended):
            self.paged = self.paged or event.preview is not None
            self.tool_state = self.tool_state if event.state is None else event.state

    def _begin_reply(self, reply: Replied | None) -> None:
        self._messages = self.history()
        self.reply, self.latest_calls, self._reply_is_rendered = reply, [], False

    def history(self) -> list[Message]:
        """Return the run as messages for a model. A settled reply's messages are made once, to be encoded once."""
        if self.reply is None or self._reply_is_rendered:
            return self._messages
        requests = tuple(as_tool_call(call) for call in self.latest_calls)
        messages: list[Message] = [Reply(self.reply.text, requests, self.reply.usage, opaque=self.reply.opaque)]
        messages += [
            as_tool_message(call, request.name) for call, request in zip(self.latest_calls, requests, strict=True)
        ]
        if self.open_calls:
            return self._messages + messages
        self._messages += messages
        self._reply_is_rendered = True
        return self._messages

    @property
    def reply_ref(self) -> ReplyRef | None:
        """The reply that the run's open calls came in. None if no model asked for them."""
        given = self.start.model_turn
        if self.start.model:
            return ReplyRef(given.message if given else self.start.root or self.id, f"{self.id} {self.steps}")
        return given if given is None or given.reply else replace(given, reply=self.id)

    @property
    def open_calls(self) -> list[CallState]:
        """The calls that are not settled. Only the latest reply has any."""
        return [call for call in self.latest_calls if not call.status.settled]

    @property
    def resumable(self) -> bool:
        """True if the run failed on a provider's temporary error, and can continue from where it was."""
        return self.status is RunStatus.FAILED and self.retryable and not (self.erased or self.cancelling)

    @property
    def stuck(self) -> bool:
        """True if the run is paused and nothing has happened since that would let it continue."""
        calls = self.open_calls
        return (
            self.status is RunStatus.PAUSED
            and bool(calls)
            and calls[0].status is CallStatus.PENDING
            and not any(call.expired or call.child or (call.decided and call.waits_for is None) for call in calls)
        )

    def needs_someone_else(self, call: CallState, person: str) -> bool:
        """Return whether the call needs a separate approver, which this person cannot be."""
        request = call.approval_request
        return request is not None and request.separate_approver and self.has_asked_for(call, person)

    @property
    def requester(self) -> str | None:
        """Who asks for the run's calls: its user, or else whoever started it."""
        return (self.start.caller.user or "").strip() or (self.start.by or "").strip() or None

    def has_asked_for(self, call: CallState, person: str | None) -> bool:
        """Return whether the person asked for the call, or chose its arguments by an edit."""
        authors = {name.strip().casefold() for name in (self.requester, call.edited_by) if name}
        return person is not None and person.strip().casefold() in authors

    @property
    def calls_used(self) -> int:
        return len(self.calls) + self.delegated_calls

    @property
    def tokens_used(self) -> int:
        return self.usage.total_tokens + self.delegated_tokens

    @property
    def busy_seconds(self) -> float:
        """How long the run has worked until now. Only meaningful while it is being advanced."""
        return (self.busy_ms + now() - self.last_at) / 1000

    @property
    def children(self) -> list[str]:
        """The runs of other agents that open calls have started."""
        return [call.child for call in self.open_calls if call.child]

    def view(self, children: Sequence[Run] = ()) -> Run:
        """Return the run as users see it, given the views of its `children`."""
        caller = self.start.caller
        calls = [call.view(caller) for call in self.calls.values()]
        answer = self.reply.text if self.reply else calls[0].content if calls else None
        return Run(
            id=self.id,
            status=self.status,
            error=self.error,
            public_error=self.public_error,
            resumable=self.resumable,
            calls=calls,
            pending=[call for call in calls if call.waits_for not in (None, Wait.AGENT)]
            + [call for child in children for call in child.pending],
            unknown=[call for call in calls if call.status is CallStatus.UNKNOWN]
            + [call for child in children for call in child.unknown],
            usage=self.usage,
            owner=caller.owner,
            agent=caller.agent,
            user=caller.user,
            conversation=self.start.conversation,
            prompt=self.prompt,
            started_at=moment(self.start.at),
            untrusted=self.untrusted,
            erased=self.erased,
            damaged=self.damaged,
            answer=answer if self.status is RunStatus.COMPLETED and not (self.erased or self.damaged) else None,
        )
