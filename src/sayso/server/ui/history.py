"""What led to a call: the messages and calls that its card shows to whoever decides."""

from dataclasses import dataclass

from sayso.core.results import Call
from sayso.core.state import RunState
from sayso.core.values import run_id_of
from sayso.server.site import Site
from sayso.server.ui.cards import Card
from sayso.server.visitors import Visitor
from sayso.store import conversations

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


def history_of(site: Site, visitor: Visitor, card: Card) -> History:
    """For a called agent's call it starts in the outermost run, unless that agent is closed to the visitor."""
    runs, outermost = [(card.run, card.call.id)], card.run
    while parent := outermost.start.parent:
        outer = site.store.state(run_id_of(parent))
        if not (visitor.may_read(outer) or visitor.has_agent_of(outer)):
            break
        runs.insert(0, (outermost := outer, parent))
    earlier = _earlier_runs(site, outermost)
    for state in map(site.store.state, earlier[:EARLIER_RUNS_SHOWN]):
        is_visible = visitor.may_read(state) or visitor.has_agent_of(state)
        if is_visible and state.conversation_id == outermost.conversation_id:
            runs.insert(0, (state, ""))
    steps = [step for run, until in runs for step in _steps(visitor, run, until)]
    return History(
        _prompt(outermost), steps[-STEPS_SHOWN:], len(steps) > STEPS_SHOWN or len(earlier) > EARLIER_RUNS_SHOWN
    )


def _earlier_runs(site: Site, state: RunState) -> list[str]:
    """The runs before this one in its conversation, latest first."""
    if not state.conversation_id:
        return []
    with site.store.db.connection() as sql:
        return conversations.run_ids(sql, state.conversation_id, before=state.id, limit=EARLIER_RUNS_SHOWN + 1)


def _prompt(state: RunState) -> Message | None:
    author = "The calling agent" if state.start.parent else state.start.caller.user or "The user"
    return Message(author, state.prompt) if state.prompt else None


def _steps(visitor: Visitor, state: RunState, until: str) -> list[Message | Call]:
    """The run's prompt and its calls before `until`. With no `until`, all of them and the answer."""
    caller, prompt = state.start.caller, _prompt(state)
    steps: list[Message | Call] = [prompt] if prompt else []
    steps += [visitor.call(call.view(caller)) for call in state.calls.values() if not until or call.id < until]
    if not until and state.reply and state.reply.text:
        steps.append(Message(caller.agent or "The agent", state.reply.text))
    return steps
