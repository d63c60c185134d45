"""A run's messages grouped into steps, and the shorter forms of a step's results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sayso.agent import context_size
from sayso.core.calls import CallState
from sayso.core.messages import Message, ToolMessage
from sayso.core.rendering import as_tool_message, full_text, left_out
from sayso.core.state import RunState
from sayso.core.values import call_id

SMALL_RESULT = 1000
"""A result of up to this size is not worth leaving out."""
NOTE = 200
"""About the size of the note that ends a preview."""


class ResultBudget(NamedTuple):
    """What the results of one step may take up together."""

    characters: int
    size: int | None = None


@dataclass(slots=True)
class Step:
    """A user's message, or a reply with its results. `calls` are in the order of those results."""

    messages: list[Message]
    calls: list[CallState] = field(default_factory=list)
    withheld: bool = False
    """If true, all of the step's results are left out, however small."""

    def bounded(self, budget: ResultBudget) -> list[Message]:
        """Returns the messages. If the results exceed the budget together, the longest are cut to equal previews."""
        if self.withheld:
            return self.shortened(0)
        results, total = self.messages[1:], 0
        for result in results:
            total += len(result.text)
        allowed = budget.characters
        if budget.size is not None and total:
            allowed = min(allowed, budget.size * total // sum(context_size.of_text(each.text) for each in results))
        if total <= allowed + NOTE:
            return self.messages
        length_cap = _common_length([len(result.text) for result in results], allowed)
        return self._with(
            [
                _preview(call, length_cap) if len(result.text) > length_cap + NOTE else None
                for call, result in self._results()
            ]
        )

    def shortened(self, above: int = SMALL_RESULT) -> list[Message]:
        """Returns the messages, with each large result replaced by a note on how to read it."""
        large = ((call, context_size.of_messages([result]) > above) for call, result in self._results())
        return self._with([_left_out(call) if is_large else None for call, is_large in large])

    def _results(self) -> "zip[tuple[CallState, Message]]":
        return zip(self.calls, self.messages[1:], strict=True)

    def _with(self, changed: Sequence[CallState | None]) -> list[Message]:
        """Replaces the changed results. The others stay the same objects, so they are not encoded again."""
        results = zip(changed, self.messages[1:], strict=True)
        return [
            self.messages[0],
            *(
                as_tool_message(call, old.name) if call and isinstance(old, ToolMessage) else old
                for call, old in results
            ),
        ]


def steps_of(state: RunState, messages_known: int = 0, calls_known: int = 0) -> list[Step]:
    """Returns the run's steps, skipping the given numbers of messages and calls."""
    steps: list[Step] = []
    for message in state.history()[messages_known:]:
        if isinstance(message, ToolMessage):
            calls_known += 1
            steps[-1].messages.append(message)
            steps[-1].calls.append(state.calls[call_id(state.id, calls_known)])
        else:
            steps.append(Step([message]))
    return steps


def _common_length(lengths: list[int], total: int) -> int:
    """Returns the length to cut long results to, so that all results together fit the total."""
    for index, length in enumerate(sorted(lengths)):
        if length > (length_cap := total // (len(lengths) - index)):
            return length_cap
        total -= length
    return max(lengths)


def _preview(call: CallState, shown: int) -> CallState | None:
    if not call.ended:
        return None
    text = full_text(call)
    shown = min(shown, len(text), call.ended.preview or shown)
    return replace(call, ended=replace(call.ended, content=text, sources=(), preview=shown))


def _left_out(call: CallState) -> CallState | None:
    if not call.ended:
        return None
    return replace(call, ended=replace(call.ended, content=left_out(call.id), sources=(), images=(), preview=None))


def with_fewer_images(messages: Sequence[Message], max_bytes: int) -> list[Message]:
    """Returns the messages with only the newest images that fit in `max_bytes`."""
    kept: list[Message] = []
    for message in reversed(messages):
        size = context_size.of_images([message])
        if isinstance(message, ToolMessage) and size > max_bytes:
            kept.append(replace(message, text=f"{message.text}\n[Its images are left out: too large.]", images=()))
        else:
            kept.append(message)
            max_bytes -= size
    return kept[::-1]
