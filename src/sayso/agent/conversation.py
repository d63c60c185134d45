"""An agent's conversation as its model is told it."""

from collections.abc import Sequence
from dataclasses import replace

from sayso.core.messages import Message, Reply, ToolMessage, UserMessage
from sayso.core.state import RunState
from sayso.store import conversations, worklog
from sayso.store.driver import Sql
from sayso.store.entries import fold

RUNS_REMEMBERED = 100


def earlier_runs(sql: Sql, conversation_id: str, before: str, window: int | None) -> list[RunState]:
    """The runs before this one, oldest first. With a `window`, only as many as hold that many messages."""
    runs: list[RunState] = []
    messages = 0
    for run_id in conversations.run_ids(sql, conversation_id, before=before, limit=RUNS_REMEMBERED):
        if window is not None and messages >= window:
            break
        runs.append(fold(worklog.entries(sql, run_id)))
        messages += len(runs[-1].history())
    return runs[::-1]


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
