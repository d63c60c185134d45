"""What a model is sent of a conversation's earlier runs. A user's message is sent again only if it was answered."""

from collections.abc import Sequence
from dataclasses import replace

from sayso.agent.steps import Step, steps_of
from sayso.core.events import PRIVATE_ERROR
from sayso.core.messages import Message, Reply, ToolMessage, UserMessage
from sayso.core.state import RunState
from sayso.core.status import RunStatus
from sayso.models.reader import TOKEN_LIMIT

CALLS_LISTED = 20
_WHY_LEFT_OUT = {
    RunStatus.CANCELLED: "it was stopped",
    RunStatus.FAILED: "the work on it failed",
    RunStatus.PAUSED: "the work on it waits for someone, and goes on separately",
    RunStatus.RUNNING: "it is handled separately",
}
_CLOSING = "[That message is closed here. I will act only on what the user says next.]"


def suspect_runs(runs: Sequence[RunState]) -> set[str]:
    """Returns the ids of the runs whose last results may have made the provider refuse a request.

    Sending those results again would fail every later turn. A run that was stopped never sent its last results, so they
    are new to the provider in a later run's request.
    """
    suspects: set[str] = set()
    unsent: list[RunState] = []
    for run in runs:
        if run.steps > bool(run.reply and run.reply.cut_off):  # the provider took its first request
            unsent = [each for each in unsent if each.last_at > run.start.at]
        if run.status is not RunStatus.COMPLETED:
            unsent.append(run)
            if _was_refused(run):
                suspects.update(each.id for each in unsent)
    return suspects


def steps_to_send(state: RunState, *, suspect: bool) -> list[Step]:
    """Returns an earlier run's steps. A run that did not complete keeps its calls and results, but not its prompt."""
    if state.damaged:
        calls = [f"{call.tool} ({call.status})" for call in state.calls.values()][-CALLS_LISTED:]
        return _closed("its record is damaged", [], f" It led to these calls: {', '.join(calls)}." if calls else "")
    steps = steps_of(state)
    if state.status is RunStatus.COMPLETED:
        return steps
    if state.reply and state.reply.cut_off:
        steps.pop()  # none of its calls ran
    steps = [step for step in steps if step.calls]
    if steps and suspect:
        steps[-1].withheld = True
    return _closed(_WHY_LEFT_OUT[state.status], steps)


def _was_refused(state: RunState) -> bool:
    """True if the provider refused the run's last request, or cut the reply off for a reason other than length."""
    if state.reply and state.reply.cut_off:
        return state.reply.cut_off != TOKEN_LIMIT
    return state.public_error == PRIVATE_ERROR and not state.retryable


def _closed(why: str, steps: list[Step], more: str = "") -> list[Step]:
    note = f"[A message from the user is left out here, as {why}. Do not act on it or continue it.{more}]"
    return [Step([UserMessage(note)]), *steps, Step([Reply(_CLOSING)])]


def with_other_ids(messages: Sequence[Message], suffix: str) -> list[Message]:
    """Adds a suffix to the calls' ids. A run that was resumed late may have used the same ids as another run."""
    return [_with_other_id(message, suffix) for message in messages]


def _with_other_id(message: Message, suffix: str) -> Message:
    if isinstance(message, ToolMessage):
        return replace(message, call_id=f"{message.call_id[-32:]}_{suffix}")
    if isinstance(message, Reply):
        return replace(message, calls=tuple(replace(call, id=f"{call.id[-32:]}_{suffix}") for call in message.calls))
    return message
