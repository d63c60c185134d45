"""The messages of each request: the conversation so far, fitted to the model's context.

When history must be cut, much more is cut than one step needs, and the cut is stored. Later requests then start with
the same messages, which providers can cache.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from sayso.agent import context_size, conversation, own_tools
from sayso.agent.context_size import ContextSize
from sayso.agent.protocol import RunnableAgent
from sayso.agent.steps import ResultBudget, Step, steps_of, with_fewer_images
from sayso.core.errors import ContextTooLong
from sayso.core.json import fingerprint
from sayso.core.messages import Message, Reply, Request, UserMessage
from sayso.core.rendering import PAGING_TOOL
from sayso.runtime.pipeline.run_context import RunContext
from sayso.store import Transaction
from sayso.store.repositories import conversations, history
from sayso.store.repositories.history import Cut

EARLIER_SIZE = 400_000
"""The most bytes that earlier runs may take up, however large the context is: about 100,000 tokens."""
RESULTS_PER_STEP = 2
"""One step's results together get this many times the limit on one result."""
SMALLEST_PAGE = 200
SMALL_RUN = 8000
"""Up to this size, a run without a conversation does not look up its model's size."""
CUT_TO, DROP_ABOVE = 0.6, 0.85
"""Fractions of the available room. A cut aims at the first. Whole turns are dropped only if shortening their results
leaves more than the second.
"""


@dataclass(slots=True)
class _Block:
    """Messages that are kept or dropped together: an earlier run, or one step of this run."""

    steps: list[Step]
    turn: int = 0
    id_suffix: str | None = None
    """Added to the calls' ids if another run has used the same ids."""
    is_short: bool = False
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    needs_paging: bool = False

    def render(self, budget: ResultBudget) -> "_Block":
        self.messages = []
        for step in self.steps:
            messages = step.shortened() if self.is_short and not step.withheld else step.bounded(budget)
            self.needs_paging = self.needs_paging or messages != step.messages
            self.messages += messages
        if self.id_suffix:
            self.messages = conversation.with_other_ids(self.messages, self.id_suffix)
        self.size = context_size.of_messages(self.messages)
        return self


class History:
    """One run's view of its conversation and of its own steps."""

    def __init__(self, agent: RunnableAgent, context: RunContext) -> None:
        self._agent, self._context = agent, context
        self._earlier: list[_Block] = []
        self._own: list[_Block] = []
        """The run's prompt, and then its steps."""
        self._messages_known = self._calls_known = 0
        self._messages_counted = self._characters = 0
        self._dropped_calls: Counter[str] = Counter()
        self._budget = ResultBudget(RESULTS_PER_STEP * context.limits.result_characters)
        self._size: ContextSize | None = None
        self._needs_paging = False
        self._cut = Cut()
        self._stored_cut: Cut | None = None
        """None if this run's cuts are not stored."""
        self.tools_used: Sequence[str] = ()
        """The tools that earlier runs found or called. Only set for an agent with `tool_search`."""

    def _model_key(self) -> str:
        """Returns the key for what is learnt about the model. It includes the owner, whose account may have limits."""
        agent = self._agent
        name = agent.model if isinstance(agent.model, str | None) else agent.model.name
        return fingerprint(self._context.state.start.caller.owner, name, agent.base_url, repr(agent.model_options))

    def _cut_key(self) -> str:
        return f"{self._model_key()} {self._agent.window}"

    async def load(self) -> None:
        """Reads the conversation's earlier runs, and inherits their taint. A called agent is sent none of them."""
        context = self._context
        if (conversation_id := context.state.conversation_id) and not context.state.start.root:
            seen = await context.journal.store.aread(partial(self._read, conversation_id=conversation_id))
            context.taint(seen.untrusted, inherited=True)

    def _read(self, tx: Transaction, conversation_id: str) -> conversations.Seen:
        context, agent = self._context, self._agent
        self._size = context_size.read(tx, self._model_key())
        turns = history.turn_range(tx, conversation_id, context.state.id)
        cut = history.read_cut(tx, conversation_id, self._cut_key())
        self._stored_cut = cut if cut.whole_from <= turns[1] else None  # later runs have moved it past this one
        runs, self._cut = history.earlier_runs(tx, conversation_id, turns, self._stored_cut or Cut(), agent.window)
        ids, suspects = set(context.state.wire_ids), conversation.suspect_runs([run.state for run in runs])
        for run in runs:
            suffix = None if ids.isdisjoint(run.state.wire_ids) else run.state.id[-6:]
            steps = conversation.steps_to_send(run.state, suspect=run.state.id in suspects)
            block = _Block(steps, run.turn, suffix, run.turn < self._cut.whole_from)
            self._earlier.append(block.render(self._budget))
            self._needs_paging = self._needs_paging or run.state.paged or run.lacks_results
            ids |= run.state.wire_ids
        context.earlier_wire_ids = ids
        if agent.tool_search:
            self.tools_used = own_tools.latest_used(tx, conversation_id, turns)
        return conversations.seen(tx, conversation_id)

    async def ask(self, request: Request, send: Callable[[Request], Awaitable[Reply]]) -> Reply:
        """Adds the earlier runs to a request and sends it. If it is too long, shortens it and tries again."""
        store = self._context.journal.store
        added = sum([len(message.text) for message in request.messages[self._messages_counted :]])
        self._messages_counted, self._characters = len(request.messages), self._characters + added
        if self._size is None and self._characters > SMALL_RUN:
            self._size = await store.aread(partial(context_size.read, model=self._model_key()))
        fitted, known = self._fit(request) if self._may_need_fitting(added) else request, self._size
        while True:
            try:
                reply = await send(fitted)
                break
            except ContextTooLong as error:
                fitted = self._smaller(request, fitted, error)
        if self._size is not known or self._stored_cut not in (None, self._cut):
            await store.awrite(partial(self._write, size_changed=self._size is not known), locks=[])
        return reply

    def _may_need_fitting(self, added: int) -> bool:
        """False for the usual short run, whose messages are sent unchanged. Once true, it stays true."""
        return bool(
            self._own
            or self._earlier
            or self._agent.window
            or self._context.state.paged
            or added > self._budget.characters
            or (self._size and self._size != ContextSize())
        )

    def _write(self, tx: Transaction, size_changed: bool) -> None:
        """Stores the size and the cut. Called only after a reply, so a message that can never fit changes neither."""
        if size_changed and self._size:
            context_size.write(tx, self._model_key(), self._size)
        if self._stored_cut and (conversation_id := self._context.state.conversation_id):
            history.write_cut(tx, conversation_id, self._cut_key(), self._cut)
            self._stored_cut = self._cut

    def _smaller(self, request: Request, refused: Request, error: ContextTooLong) -> Request:
        self._add_new_steps()
        text, images = sizes = _sizes_of(refused)
        fixed = context_size.of_preamble(refused) + self._own[0].size
        self._size = (self._size or ContextSize()).after(error, text, images, fixed)
        fitted = self._fit(request)
        if sum(_sizes_of(fitted)) >= sum(sizes):
            why = "The message, instructions and tools are too long for the model, even with no history."
            raise ContextTooLong(f"{why} {error}", limit=error.limit, used=error.used) from error
        return fitted

    def _add_new_steps(self) -> None:
        for step in steps_of(self._context.state, self._messages_known, self._calls_known):
            self._messages_known += len(step.messages)
            self._calls_known += len(step.calls)
            self._own.append(_Block([step]).render(self._budget))

    def _fit(self, request: Request) -> Request:
        self._add_new_steps()
        if self._agent.window is not None:
            self._apply_window(self._agent.window)
        if self._size and self._size.text is not None:
            tools = [spec for spec in request.tools if spec.name != PAGING_TOOL] + [own_tools.paging_tool().spec]
            self._fit_to(self._size.text - context_size.of_preamble(replace(request, tools=tools)))
        if self._earlier:
            self._make_room(EARLIER_SIZE, self._earlier)
        messages: list[Message] = []
        for block in (*self._earlier, *self._own):
            messages += block.messages
            self._needs_paging = self._needs_paging or block.needs_paging
        if self._size and self._size.images is not None:
            messages = with_fewer_images(messages, self._size.images)
        is_forced = len(request.tools) == 1 and request.tool_choice == "required"
        paging = (self._needs_paging or self._context.state.paged) and not is_forced
        return replace(
            request,
            messages=messages,
            tools=(*request.tools, own_tools.paging_tool().spec) if paging else request.tools,
        )

    def _apply_window(self, window: int) -> None:
        """Drops the oldest messages beyond the window. The run's prompt and its latest step always stay."""
        count = sum(len(block.messages) for block in (*self._earlier, *self._own))
        while count > window and (self._earlier or len(self._own) > 2):
            count -= len((self._earlier.pop(0) if self._earlier else self._own.pop(1)).messages)

    def _fit_to(self, room: int) -> None:
        budget = self._budget._replace(size=max(room // 3, SMALLEST_PAGE))
        if budget != self._budget:
            self._budget, self._context.page_size = budget, budget.size
            for block in (*self._earlier, *self._own):
                block.render(budget)
        if self._make_room(room, [*self._earlier, *self._own]) <= room:
            return
        while len(self._own) > 2 and sum(block.size for block in self._own) > room * CUT_TO:
            self._drop_own_step()
        if sum(block.size for block in self._own) > room:
            self._context.page_size = max((room - self._own[0].size) // 2, SMALLEST_PAGE)
            self._own[-1].render(budget._replace(size=self._context.page_size))
        if sum(block.size for block in self._own) > room:
            self._shorten(self._own[-1])

    def _make_room(self, room: int, blocks: list[_Block]) -> int:
        """Shortens the oldest results, and then drops the oldest runs. Returns the size that is left."""
        size = sum(block.size for block in blocks)
        if size <= room:
            return size
        for block in blocks:
            if size > room * CUT_TO and block is not self._own[-1]:
                size -= self._shorten(block)
        if size > room * DROP_ABOVE:
            while self._earlier and size > room * CUT_TO:
                dropped = self._earlier.pop(0)
                size -= dropped.size
                self._cut = replace(self._cut, kept_from=dropped.turn + 1)
        return size

    def _shorten(self, block: _Block) -> int:
        """Leaves out a block's large results. Returns the bytes saved."""
        if block.is_short:
            return 0
        size, block.is_short = block.size, True
        if block.turn:
            self._cut = replace(self._cut, whole_from=block.turn + 1)
        return size - block.render(self._budget).size

    def _drop_own_step(self) -> None:
        """Drops the run's oldest step, and lists its calls after the prompt so that the model does not start over."""
        calls = self._own.pop(1).steps[0].calls
        self._dropped_calls.update(f"{call.requested.name} ({call.status})" for call in calls)
        made = ", ".join(f"{count} of {name}" for name, count in self._dropped_calls.items()) or "none"
        note = f"[Your first steps on this are left out to save room. Do not repeat their calls: {made}.]"
        self._own[0] = _Block([Step([UserMessage(f"{self._context.state.prompt}\n\n{note}")])]).render(self._budget)


def _sizes_of(request: Request) -> tuple[int, int]:
    text = context_size.of_preamble(request) + context_size.of_messages(request.messages)
    return text, context_size.of_images(request.messages)
