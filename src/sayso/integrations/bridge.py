"""What the adapters share: one framework's tool call, as a call through the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

from sayso.agent import Agent
from sayso.core.conversation import Conversation, ModelTurn
from sayso.core.json import Json, JsonObject, fingerprint, plain
from sayso.core.messages import ToolMessage
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.runtime.direct import run_key
from sayso.store import Transaction
from sayso.store.repositories import conversations, worklog

C = TypeVar("C")
PerRun: TypeAlias = str | Callable[[C], str | None] | None
"""Text, or a function that reads it from the framework's context of the run."""


def chosen(given: PerRun[C], context: C, default: str | None = None) -> str | None:
    """What was given, for this run."""
    return given(context) if callable(given) else default if given is None else given


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """A model's call, and where it stands in the framework's conversation."""

    tool: str
    arguments: Json
    """As the model sent them. Text, if they are no JSON object."""
    user: str | None
    thread: str | None
    place: Json
    """The step and the call's id: the same in a replay, and only then. None if the call cannot be replayed."""
    model_turn: ModelTurn | None = None
    """None if no model asked for the call."""


@dataclass(frozen=True)
class Outcome:
    """A call as it stands, and what the model is told of it."""

    call: Call
    message: ToolMessage

    @classmethod
    def of(cls, state: RunState) -> "Outcome":
        call = next(iter(state.calls.values()))
        return cls(call.view(state.start.caller), call.as_message(call.requested.name))

    @property
    def waits(self) -> bool:
        """Whether someone has to approve, answer or resolve the call first."""
        return not self.call.status.settled

    @property
    def notice(self) -> JsonObject:
        """What the application needs to find the call. Frameworks store it, so it is JSON."""
        call = self.call
        found = {"call_id": call.id, "run_id": call.run_id, "tool": call.tool, "status": call.status}
        return dict(plain(found | {"waits_for": call.waits_for, "summary": call.summary}))


@dataclass(frozen=True)
class Bridge:
    """An agent's tools, role, settings and shields, lent to one framework."""

    agent: Agent
    framework: str

    async def call(self, attempt: Attempt) -> Outcome:
        """Makes the call; for a replay, returns or goes on with the first."""
        runtime, key, user = self.agent.runtime, self._key(attempt), attempt.user
        if user is None and (first := await self.find(attempt)):
            user = first.call.user
        call = await runtime.acall(
            attempt.tool,
            attempt.arguments,
            agent=self.agent,
            user=user,
            key=key,
            conversation=self._conversation(attempt),
            model_turn=attempt.model_turn,
        )
        return Outcome.of((await runtime.store.open(call.run_id)).state)

    async def find(self, attempt: Attempt) -> Outcome | None:
        """The call that this attempt repeats, without going on with it."""
        store = self.agent.runtime.store
        run_id = await store.aread(partial(self._first, attempt))
        return Outcome.of((await store.open(run_id)).state) if run_id else None

    def _first(self, attempt: Attempt, tx: Transaction) -> str | None:
        """Frameworks do not store the user. Resuming without one must not make the call anew, as nobody's."""
        key = self._key(attempt)
        unnamed = attempt.user is None and attempt.thread is not None
        for user in conversations.users(tx, self._conversation(attempt).id) if unnamed else [attempt.user]:
            if (own := run_key(self.agent.profile.caller(user), "call", key)) and (run := worklog.find(tx, own)):
                return run
        return None

    def _conversation(self, attempt: Attempt) -> Conversation:
        """One model reads all that is said in a thread, so every agent and user in it share one conversation.

        Calls that name no thread might all be in one, so they share their user's.
        """
        owner = self.agent.owner
        thread = (owner, attempt.user) if attempt.thread is None else (attempt.thread,)
        return Conversation.of_framework(owner, fingerprint(self.framework, *thread))

    def _key(self, attempt: Attempt) -> str | None:
        """The tool and arguments count too, as some models give every call of a step one id, or none."""
        if attempt.place is None:
            return None
        return fingerprint(self.framework, attempt.thread, attempt.place, attempt.tool, attempt.arguments)
