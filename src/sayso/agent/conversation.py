"""A conversation is the runs that share an agent, a user and a key."""

from collections.abc import Sequence
from dataclasses import replace

from sayso.core.events import RunStarted
from sayso.core.json import fingerprint
from sayso.core.messages import Message, Reply, ToolMessage, UserMessage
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


def history_of(runs: Sequence[RunState]) -> list[Message]:
    """The runs' messages in a row. One that was resumed late may share a call's id with a newer one."""
    if len({wire_id for run in runs for wire_id in run.wire_ids}) == sum(len(run.wire_ids) for run in runs):
        return [message for run in runs for message in run.history()]
    return [_apart(message, run.id[-6:]) for run in runs for message in run.history()]


def _apart(message: Message, mark: str) -> Message:
    if isinstance(message, ToolMessage):
        return replace(message, call_id=f"{message.call_id[-32:]}_{mark}")
    if isinstance(message, Reply):
        return replace(message, calls=tuple(replace(call, id=f"{call.id[-32:]}_{mark}") for call in message.calls))
    return message


def still_in_doubt(earlier: Sequence[RunState], own: RunState) -> set[str]:
    """The tools that an earlier run left in doubt, and of which nobody has approved a call since."""
    return {
        tool
        for run in earlier
        for tool in run.in_doubt
        if all(other.cleared.get(tool, 0) < run.doubted.get(tool, run.last_at) for other in (*earlier, own))
    }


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
