"""What led to a call: the messages and calls that its card shows to whoever decides."""

from dataclasses import dataclass

from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.values import run_id_of
from sayso.runtime import Runtime
from sayso.services import calls
from sayso.services.principal import Principal
from sayso.store import Store
from sayso.store.repositories import conversations

EARLIER_RUNS_SHOWN = 5
STEPS_SHOWN = 30


@dataclass(frozen=True)
class ChatMessage:
    """A message in a conversation."""

    by: str
    text: str


@dataclass(frozen=True)
class CallHistory:
    """What led to a call."""

    message: ChatMessage | None
    """The user's latest message."""
    steps: list[ChatMessage | Call]
    """The latest messages and calls before it, oldest first."""
    is_cut: bool


def read(runtime: Runtime, principal: Principal, call_id: str) -> CallHistory:
    """Return what led to a call. Raises NotFound unless the principal may follow the call.

    For a called agent's call, the history starts in the outermost run whose agent is open to the principal.
    """
    store = runtime.store
    outermost, call = calls.find_unchecked(runtime, principal, call_id)
    if not principal.may_follow(outermost, call):
        raise calls.not_found(principal, call_id)
    runs = [(outermost, call_id)]
    while parent := outermost.start.parent:
        outer = store.state(run_id_of(parent))
        if not (principal.may_read(outer) or principal.has_agent_of(outer)):
            break
        runs.insert(0, (outermost := outer, parent))
    earlier = _earlier_runs(store, outermost)
    for state in map(store.state, earlier[:EARLIER_RUNS_SHOWN]):
        is_visible = principal.may_read(state) or principal.has_agent_of(state)
        if is_visible and state.conversation_id == outermost.conversation_id:
            runs.insert(0, (state, ""))
    steps = [step for run, until in runs for step in _steps(principal, run, until)]
    return CallHistory(
        _prompt(outermost), steps[-STEPS_SHOWN:], len(steps) > STEPS_SHOWN or len(earlier) > EARLIER_RUNS_SHOWN
    )


def _earlier_runs(store: Store, state: RunState) -> list[str]:
    """Return the runs before this one in its conversation, latest first."""
    if not (conversation_id := state.conversation_id):
        return []
    limit = EARLIER_RUNS_SHOWN + 1
    return store.read(lambda tx: conversations.run_ids(tx, conversation_id, before=state.id, limit=limit))


def _prompt(state: RunState) -> ChatMessage | None:
    author = "The calling agent" if state.start.parent else state.start.caller.user or "The user"
    return ChatMessage(author, state.prompt) if state.prompt else None


def _steps(principal: Principal, state: RunState, until: str) -> list[ChatMessage | Call]:
    """Return the run's prompt and its calls before `until`. With no `until`, all its calls and its answer."""
    caller, prompt = state.start.caller, _prompt(state)
    steps: list[ChatMessage | Call] = [prompt] if prompt else []
    steps += [
        principal.visible_call(call.view(caller)) for call in state.calls.values() if not until or call.id < until
    ]
    if not until and state.reply and state.reply.text:
        steps.append(ChatMessage(caller.agent or "The agent", state.reply.text))
    return steps
