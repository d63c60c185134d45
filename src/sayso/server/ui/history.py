"""What led to a call: the messages and calls that its card shows to whoever decides."""

from dataclasses import dataclass

from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.values import run_id_of
from sayso.server.app_state import AppState
from sayso.server.ui.cards import Card
from sayso.services.principal import Principal
from sayso.store.repositories import conversations

EARLIER_RUNS_SHOWN = 5
STEPS_SHOWN = 30


@dataclass(frozen=True)
class Message:
    """A message in a conversation."""

    by: str
    text: str


@dataclass(frozen=True)
class History:
    """What led to a call."""

    message: Message | None
    """The user's latest message."""
    steps: list[Message | Call]
    """The latest messages and calls before it, oldest first."""
    is_cut: bool


def history_of(app_state: AppState, principal: Principal, card: Card) -> History:
    """For a called agent's call it starts in the outermost run, unless that agent is closed to the visitor."""
    runs, outermost = [(card.run, card.call.id)], card.run
    while parent := outermost.start.parent:
        outer = app_state.store.state(run_id_of(parent))
        if not (principal.may_read(outer) or principal.has_agent_of(outer)):
            break
        runs.insert(0, (outermost := outer, parent))
    earlier = _earlier_runs(app_state, outermost)
    for state in map(app_state.store.state, earlier[:EARLIER_RUNS_SHOWN]):
        is_visible = principal.may_read(state) or principal.has_agent_of(state)
        if is_visible and state.conversation_id == outermost.conversation_id:
            runs.insert(0, (state, ""))
    steps = [step for run, until in runs for step in _steps(principal, run, until)]
    return History(
        _prompt(outermost), steps[-STEPS_SHOWN:], len(steps) > STEPS_SHOWN or len(earlier) > EARLIER_RUNS_SHOWN
    )


def _earlier_runs(app_state: AppState, state: RunState) -> list[str]:
    """The runs before this one in its conversation, latest first."""
    if not state.conversation_id:
        return []
    with app_state.store.db.connection() as tx:
        return conversations.run_ids(tx, state.conversation_id, before=state.id, limit=EARLIER_RUNS_SHOWN + 1)


def _prompt(state: RunState) -> Message | None:
    author = "The calling agent" if state.start.parent else state.start.caller.user or "The user"
    return Message(author, state.prompt) if state.prompt else None


def _steps(principal: Principal, state: RunState, until: str) -> list[Message | Call]:
    """The run's prompt and its calls before `until`. With no `until`, all of them and the answer."""
    caller, prompt = state.start.caller, _prompt(state)
    steps: list[Message | Call] = [prompt] if prompt else []
    steps += [principal.call(call.view(caller)) for call in state.calls.values() if not until or call.id < until]
    if not until and state.reply and state.reply.text:
        steps.append(Message(caller.agent or "The agent", state.reply.text))
    return steps
