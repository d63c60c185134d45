"""The agent loop: ask the model, run its calls, and repeat. Running, streaming and resuming all use it."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from sayso.agent import answers, outages, own_tools, reply_faults, turn_taking
from sayso.agent.history import History
from sayso.agent.protocol import RunnableAgent
from sayso.agent.update_stream import UpdateStream
from sayso.core.errors import ConfigError, ModelError, ModelUnavailable, SaysoError, nearest
from sayso.core.events import Prompted, Replied, RunStatusChanged
from sayso.core.json import Json
from sayso.core.messages import Reply, Request, ToolSpec
from sayso.core.shield import Stage
from sayso.core.status import CallStatus, RunStatus
from sayso.runtime import tracing
from sayso.runtime.lifecycle import prepare_to_resume, work_under_lease
from sayso.runtime.pipeline.run_context import CallRefused, RunContext, RunPostponed
from sayso.runtime.pipeline.scheduler import advance_calls, request_call
from sayso.runtime.toolbox import Toolbox, VisibleTools

Choice = Literal["auto", "none", "required"] | ToolSpec


class RunFailed(Exception):
    """Ends the run as failed. The run's user may read the message."""


def resolve_tool_choice(wanted: Json, toolbox: Toolbox, visible_tools: VisibleTools) -> Choice:
    """Turns a stored tool choice into what a request takes. Raises ConfigError if the agent cannot meet it."""
    if wanted == "required" and not visible_tools.tools:
        raise ConfigError('tool_choice is "required", and the agent has no tool that it may call.')
    if not isinstance(wanted, dict):
        return "none" if wanted == "none" else "required" if wanted == "required" else "auto"
    name = wanted["tool"]
    if (tool := toolbox.find(name)) and tool in visible_tools.tools:
        return tool.spec
    hint = toolbox.outage(name) or nearest(name, [spec.name for spec in visible_tools.specs]).strip()
    raise ConfigError(
        f"tool_choice names {name!r}, which the agent {'may not call' if tool else 'does not have'}. {hint}".strip()
    )


@dataclass(eq=False)
class Loop:
    """One run of an agent, while this process holds its lease."""

    agent: RunnableAgent
    context: RunContext
    updates: UpdateStream | None = None
    _history: History = field(init=False)

    async def run(self, prompt: str | None = None, *, queue_only: bool = False) -> None:
        """Starts the run with a prompt, or resumes it if there is none. Returns when the run ends or pauses."""
        journal, state = self.context.journal, self.context.state
        self._history = History(self.agent, self.context)
        if self.updates:
            journal.on_stored = partial(self.updates.stored, state)
        if state.resumable:
            self.context.set_status(RunStatus.RUNNING)
        with nullcontext() if queue_only else tracing.run_span(state, state.conversation_id) as span:
            with turn_taking.within(journal):
                await work_under_lease(journal, partial(self._work, prompt, queue_only))
            if span:
                outcome = {"sayso.run.status": str(state.status)}
                tracing.note(span, outcome, "failed" if state.status is RunStatus.FAILED else None)

    async def _work(self, prompt: str | None, queue_only: bool) -> None:
        journal = self.context.journal
        try:
            self.context.adopt_profile()
            if prompt is not None:
                await self._record_prompt(prompt)
            if queue_only:
                return
            if not self.context.state.stuck:
                await turn_taking.wait_for_turn(journal)
            await self._history.load()
            if prompt is not None or await prepare_to_resume(self.context):
                self.context.set_status(await self._steps())
        except ModelUnavailable as error:
            self._wait_or_fail(error)
        except (RunFailed, ModelError) as error:
            text = self.context.shorten(str(error))
            journal.add(RunStatusChanged(status=RunStatus.FAILED, error=text, public=isinstance(error, RunFailed)))
        except ConfigError as error:
            if not self.context.state.calls:  # a run that has made calls stays open until the set-up is mended
                journal.add(RunStatusChanged(status=RunStatus.FAILED, error=self.context.shorten(str(error))))
            raise

    def _wait_or_fail(self, error: ModelUnavailable) -> None:
        """Schedules a retry of a background run. Any other run fails, and is resumable unless an agent called it."""
        state, reason = self.context.state, self.context.shorten(str(error))
        if delay_ms := outages.retry_delay_ms(state, error):
            self.context.journal.add(RunStatusChanged(status=RunStatus.RUNNING, error=reason, retryable=True))
            raise RunPostponed(delay_ms)
        self.context.journal.add(
            RunStatusChanged(status=RunStatus.FAILED, error=reason, retryable=not state.start.root)
        )

    async def _steps(self) -> RunStatus:
        context, state = self.context, self.context.state
        if state.prompt is None:
            raise RunFailed("The run was interrupted before its prompt was recorded.")
        if state.open_calls:
            await advance_calls(context, await context.toolbox())
        while not state.open_calls:
            if state.reply and not state.latest_calls and self._accepts_answer(state.reply):
                return RunStatus.COMPLETED
            self._check_budget()
            revision = await context.journal.commit()
            if self.updates:
                await turn_taking.wait_for_reader(context.journal, self.updates.drained)
                revision = None
            context.stop_if_draining()
            await self._step(await context.toolbox(revision))
        return RunStatus.PAUSED

    async def _record_prompt(self, prompt: str) -> None:
        checked = await self.context.screen(Stage.INPUT, self.context.journal.secrets.scrub(prompt))
        if checked.blocked:
            raise RunFailed(checked.blocked)
        self.context.journal.add(Prompted(text=checked.value))
        if checked.flagged:
            self.context.taint("a shield flagged the user's message")

    def _accepts_answer(self, reply: Replied) -> bool:
        """True if the answer ends the run. An answer that does not fit `output` is sent back for correction."""
        if reply.cut_off:
            raise RunFailed(f"The model did not finish its answer ({reply.cut_off}).")
        try:
            if self.agent.output is not None:
                answers.output_type(self.agent.output).parse(reply.text)
        except ValueError as error:
            if self.context.state.corrections >= answers.CORRECTIONS:
                raise RunFailed(f"The model's answer still does not fit the output type: {error}") from None
            text = f"Your answer does not fit the required JSON Schema: {error}. Answer again, with the JSON only."
            self.context.journal.add(Prompted(text=text, correction=True))
            return False
        return True

    def _check_budget(self) -> None:
        state, agent = self.context.state, self.agent
        if state.steps >= agent.max_steps:
            raise RunFailed(f"The model had not finished after {agent.max_steps} steps, the agent's max_steps.")
        tokens = 0
        for context in self.context.with_callers():  # what a called agent uses counts for its caller too
            tokens += context.state.tokens_used
            whose = "its" if context is self.context else f"the calling agent {context.profile.name}'s"
            if (limit := context.profile.max_tokens) and tokens >= limit:
                raise RunFailed(f"The run used {tokens} tokens, and {whose} budget is {limit}.")
            if (allowed := context.profile.max_seconds) and context.state.busy_seconds >= allowed:
                raise RunFailed(f"The run used up {whose} time budget of {allowed:g} seconds.")

    def _seconds_left(self) -> float | None:
        budgets = ((context.profile.max_seconds, context.state) for context in self.context.with_callers())
        return min((allowed - state.busy_seconds for allowed, state in budgets if allowed), default=None)

    async def _step(self, toolbox: Toolbox) -> None:
        """Asks the model, records its reply, and takes its calls through the pipeline."""
        context, state = self.context, self.context.state
        visible_tools = await context.visible(toolbox)
        first = state.steps == 0 or state.start.tool_choice == "none"
        choice = resolve_tool_choice(state.start.tool_choice if first else "auto", toolbox, visible_tools)
        forced = choice not in ("auto", "none")
        live = not forced and not context.watches(Stage.ANSWER)
        tools = own_tools.offered(context, visible_tools, self.agent.tool_search, self._history.tools_used)
        reply = await self._ask_model(toolbox, tools, choice, live)
        if fault := reply_faults.fault_in(reply, visible_tools.specs, typed=self.agent.output is not None):
            self._ask_for_correction(reply, fault)
            return
        if forced and not _follows_choice(reply, choice):
            self._discard(reply, None if state.discarded == 0 else "The model twice ignored the forced tool choice.")
            return
        if len(reply.calls) > context.limits.calls_per_turn:
            self._discard(
                reply,
                f"The model asked for {len(reply.calls)} calls at once; the limit is {context.limits.calls_per_turn}.",
            )
        checked = await context.screen(Stage.ANSWER, reply.text) if reply.text and not live else None
        if checked and checked.blocked:
            self._discard(reply, checked.blocked)
        text = checked.value if checked else reply.text
        context.journal.add(Replied(text=text, usage=reply.usage, cut_off=reply.cut_off, opaque=reply.opaque))
        if self.updates and checked and state.reply:
            self.updates.text(state.reply.text)
        if reply.calls:
            # A rule may have changed meanwhile. Each call checks that as it starts, but the order of several calls
            # depends on the rules too, so those need the current toolbox now.
            toolbox = await context.toolbox(toolbox.config.revision if len(reply.calls) == 1 else None)
            for call in reply.calls:
                request_call(context, toolbox, call.name, call.arguments, call.id, _refusal(reply, choice))
            await advance_calls(context, toolbox)

    def _ask_for_correction(self, reply: Reply, fault: str) -> None:
        """Discards a reply that is neither an answer nor a call, and tells the model so."""
        journal = self.context.journal
        journal.add(Replied(usage=reply.usage, discarded=True, fault=fault))
        if journal.state.faults > reply_faults.RETRIES:
            raise RunFailed(f"The model's reply could not be used, {journal.state.faults} times in a row: {fault}.")
        advice = "Nothing in it was run. Make a proper tool call if one is still needed, or else give your answer."
        journal.add(Prompted(text=f"Your last reply could not be used: {fault}. {advice}", correction=True))

    def _discard(self, reply: Reply, failure: str | None) -> None:
        self.context.journal.add(Replied(usage=reply.usage, discarded=True))
        if failure:
            raise RunFailed(failure)

    async def _ask_model(self, toolbox: Toolbox, tools: Sequence[ToolSpec], choice: Choice, live: bool) -> Reply:
        agent, state = self.agent, self.context.state
        if isinstance(choice, ToolSpec) and state.discarded:
            tools, choice = (choice,), "required"
        elif isinstance(choice, ToolSpec) and choice not in tools:
            tools = (*tools, choice)
        model_request = Request(
            messages=state.history(),
            instructions=self.context.journal.secrets.scrub(agent.instructions),
            tools=tools,
            tool_choice=choice,
            parallel_tool_calls=agent.parallel_tool_calls,
            output=None if agent.output is None else answers.output_type(agent.output).schema,
            max_bytes=self.context.limits.reply_bytes,
        )
        return await self._history.ask(model_request, partial(self._send, toolbox, live))

    async def _send(self, toolbox: Toolbox, live: bool, model_request: Request) -> Reply:
        model = await self.agent.aopen_model(toolbox.config)
        if (limit := getattr(model, "max_tools", None)) and len(model_request.tools) > limit:
            model_request = own_tools.within_limit(
                model_request, limit, self.context, await self.context.visible(toolbox)
            )
        with tracing.chat_span(model, model_request, self.context.state.conversation_id) as span:
            try:
                answer = model.reply(model_request, self.updates.text if self.updates and live else None)
                reply = await (answer if self._seconds_left() is None else self._within_time_budget(answer))
            except (RunFailed, SaysoError):
                raise
            except Exception as error:
                raise ModelError(f"The model {model.name} failed: {error!r}") from error
            if span:
                tracing.note(span, tracing.of_reply(model_request, reply, self.context.journal.secrets))
        return reply

    async def _within_time_budget(self, reply: Awaitable[Reply]) -> Reply:
        try:
            async with asyncio.timeout(self._seconds_left()) as deadline:
                return await reply
        except TimeoutError:
            if not deadline.expired():
                raise
            raise RunFailed("The run used up its time budget while it waited for the model.") from None


def _follows_choice(reply: Reply, choice: Choice) -> bool:
    return bool(reply.calls) and (
        not isinstance(choice, ToolSpec) or any(call.name == choice.name for call in reply.calls)
    )


def _refusal(reply: Reply, choice: Choice) -> CallRefused | None:
    """Returns the reason why none of the reply's calls may run, if there is one."""
    if reply.cut_off:
        return CallRefused(CallStatus.INVALID, f"The reply was cut off ({reply.cut_off}), so this call was not run.")
    if choice == "none":
        return CallRefused(CallStatus.DENIED, "No tool may be called in this run. Answer without one.", "tool_choice")
    return None
