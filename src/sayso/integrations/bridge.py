"""What the adapters share: sending a framework's tool call through the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

from sayso.agent import Agent
from sayso.core.conversation import Conversation, ReplyRef
from sayso.core.json import Json, JsonObject, fingerprint, plain
from sayso.core.messages import ToolMessage
from sayso.core.rendering import as_tool_message
from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.runtime.run_keys import run_key
from sayso.store import Transaction
from sayso.store.repositories import conversations, worklog

C = TypeVar("C")
PerRun: TypeAlias = str | Callable[[C], str | None] | None
"""Text, or a function that reads it from the framework's context of the run."""


def value_for_run(given: PerRun[C], context: C, default: str | None = None) -> str | None:
    """Returns an option's value for this run of the framework."""
    return given(context) if callable(given) else default if given is None else given


@dataclass(frozen=True, kw_only=True)
class FrameworkCall:
    """A model's call, and where it stands in the framework's conversation."""

    tool: str
    arguments: Json
    """The arguments as the model sent them. They are text if they are not a JSON object."""
    user: str | None
    thread: str | None
    replay_id: Json
    """The step and the call's id, which are equal only when the framework replays the call. None if it cannot."""
    reply_ref: ReplyRef | None = None
    """None if no model asked for the call."""


@dataclass(frozen=True)
class BridgeResult:
    """A call's current state, and the message that the model gets for it."""

    call: Call
    message: ToolMessage

    @classmethod
    def of(cls, state: RunState) -> "BridgeResult":
        call = next(iter(state.calls.values()))
        return cls(call.view(state.start.caller), as_tool_message(call, call.requested.name))

    @property
    def waits(self) -> bool:
        """Whether someone has to approve, answer or resolve the call first."""
        return not self.call.status.settled

    @property
    def reference(self) -> JsonObject:
        """What the application needs to find the call. It is JSON, because frameworks store it."""
        call = self.call
        found = {"call_id": call.id, "run_id": call.run_id, "tool": call.tool, "status": call.status}
        return dict(plain(found | {"waits_for": call.waits_for, "summary": call.summary}))


@dataclass(frozen=True)
class Bridge:
    """Lets one framework call an agent's tools, with that agent's role, settings and shields."""

    agent: Agent
    framework: str

    async def call(self, framework_call: FrameworkCall) -> BridgeResult:
        """Makes the call. If the framework is replaying an earlier call, returns or resumes that call."""
        runtime, key, user = self.agent.runtime, self._key(framework_call), framework_call.user
        if user is None and (first := await self.find(framework_call)):
            user = first.call.user
        call = await runtime.acall(
            framework_call.tool,
            framework_call.arguments,
            agent=self.agent,
            user=user,
            key=key,
            conversation=self._conversation(framework_call),
            reply_ref=framework_call.reply_ref,
        )
        return BridgeResult.of(await runtime.store.load(call.run_id))

    async def find(self, framework_call: FrameworkCall) -> BridgeResult | None:
        """Returns the earlier call that this one replays, without resuming it."""
        store = self.agent.runtime.store
        run_id = await store.aread(partial(self._first, framework_call))
        return BridgeResult.of(await store.load(run_id)) if run_id else None

    def _first(self, framework_call: FrameworkCall, tx: Transaction) -> str | None:
        """Returns the id of the run that this call replays.

        Frameworks do not store the user. If a thread is resumed without one, each of its users is tried, so that the
        call is not made a second time.
        """
        key = self._key(framework_call)
        unnamed = framework_call.user is None and framework_call.thread is not None
        for user in (
            conversations.users(tx, self._conversation(framework_call).id) if unnamed else [framework_call.user]
        ):
            if (own := run_key(self.agent.profile.caller(user), "call", key)) and (run := worklog.find(tx, own)):
                return run
        return None

    def _conversation(self, framework_call: FrameworkCall) -> Conversation:
        """Returns the call's conversation.

        One model reads a whole thread, so all agents and users in a thread share a conversation. Calls without a thread
        might all be in the same one, so they share a conversation for each user.
        """
        owner = self.agent.owner
        thread = (owner, framework_call.user) if framework_call.thread is None else (framework_call.thread,)
        return Conversation.of_framework(owner, fingerprint(self.framework, *thread))

    def _key(self, framework_call: FrameworkCall) -> str | None:
        """Returns the key that makes a replay harmless. It covers the tool and arguments, as some models repeat call
        ids.
        """
        if framework_call.replay_id is None:
            return None
        return fingerprint(
            self.framework,
            framework_call.thread,
            framework_call.replay_id,
            framework_call.tool,
            framework_call.arguments,
        )
