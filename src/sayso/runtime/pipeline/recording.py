"""Putting a command through the state machine, and the event that it gives into the run's journal."""

from sayso.core.calls import CallState
from sayso.core.commands import Command
from sayso.core.events import Event
from sayso.core.transitions import transition
from sayso.core.values import now
from sayso.store import Journal


def event_for(journal: Journal, call_id: str, command: Command) -> Event:
    """Return the event that the command would give now, without recording it. Raises what `transition` raises."""
    return transition(journal.state, call_id, command, now())


def record(journal: Journal, call: CallState, command: Command) -> None:
    """Change a call that only the lease holder can change. The next commit stores the event."""
    journal.add(event_for(journal, call.id, command))


async def propose(journal: Journal, call: CallState, command: Command) -> bool:
    """Change a call that anyone may decide. Returns False if someone else's decision was stored first."""
    return (await journal.propose(event_for(journal, call.id, command))).taken
