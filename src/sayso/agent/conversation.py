"""A conversation is the runs that share an agent, a user and a key."""

from collections.abc import Sequence

from sayso.core.events import RunStarted
from sayso.core.json import fingerprint
from sayso.core.messages import Message, ToolMessage, UserMessage
from sayso.core.state import RunState
from sayso.store import listings, worklog
from sayso.store.driver import Sql
from sayso.store.entries import fold

RUNS_REMEMBERED = 100


def thread_of(start: RunStarted) -> str | None:
    """The mark that the runs of one conversation share."""
    caller = start.caller
    if start.conversation is None:
        return None
    return fingerprint(
        caller.owner, caller.agent, caller.user, caller.user is None and caller.token, start.conversation
    )


def earlier_runs(sql: Sql, thread: str, before: str) -> list[RunState]:
    """The latest runs of a conversation, oldest first."""
    found = listings.runs(sql, listings.Filter(thread=thread, before=before, limit=RUNS_REMEMBERED))
    return [fold(worklog.entries(sql, run)) for run in reversed(found)]


def windowed(earlier: Sequence[Message], own: Sequence[Message], window: int | None) -> Sequence[Message]:
    """The latest `window` messages. A turn goes whole, with its results. The run's opening and last turn stay."""
    messages = [*earlier, *own] if earlier else own
    if window is None or len(messages) <= window:
        return messages
    if len(own) <= window:
        start = len(messages) - window
        return messages[next(i for i in range(start, len(messages)) if isinstance(messages[i], UserMessage)) :]
    turns = [index for index in range(1, len(own)) if not isinstance(own[index], ToolMessage)]
    return [own[0], *own[next((index for index in turns if len(own) - index < window), turns[-1]) :]]
