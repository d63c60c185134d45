"""An agent: a model, its instructions, and the tools that it may call."""

import asyncio
import copy
import re
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, Unpack

from sayso.agent import answers, own_tools, update_stream
from sayso.agent.delegation import agent_tool
from sayso.agent.loop import Loop, resolve_tool_choice
from sayso.agent.options import AgentOptions, Budget, RunOptions, ToolChoice, require_count, validate_tool_choice
from sayso.agent.update_stream import UpdateStream
from sayso.core.bounds import require_prompt_fits, run_option
from sayso.core.errors import ConfigError, NotFound, nearest, require_known
from sayso.core.events import RunStarted
from sayso.core.json import plain
from sayso.core.limits import Limits
from sayso.core.messages import Model
from sayso.core.operation import Operation
from sayso.core.results import Run, Update
from sayso.core.settings import Credential, Reveal
from sayso.core.shield import Shield
from sayso.core.state import RunState
from sayso.core.status import RunStatus
from sayso.core.threads import blocking
from sayso.core.values import Caller, Context, Tier, require_text, seconds
from sayso.models import open_model, provider_of
from sayso.net.trace_context import trace_context
from sayso.runtime import Profile, Runtime
from sayso.runtime.agents import UNNAMED, require_own_run, require_same_owner
from sayso.runtime.config import Config
from sayso.runtime.pipeline.run_context import RunContext, visible
from sayso.runtime.profile import ToolRef, tool_refs
from sayso.runtime.run_keys import run_key, start_once
from sayso.store import Journal
from sayso.store.locations import default_location
from sayso.tools import declared_methods

LONGEST_KEY = 2000

_default_runtimes: dict[str, Runtime] = {}


def _default_runtime() -> Runtime:
    """Returns the runtime that agents share if they were given none. There is one for each store."""
    location = default_location()
    return _default_runtimes.get(location) or _default_runtimes.setdefault(location, Runtime(location))


class Agent:
    """A model with instructions and tools.

    Each keyword is also an attribute, which may be changed later or set on a subclass. A subclass may have `@tool`
    methods.
    """

    model: str | Model | None = None
    """`provider:name`, or a Model. An agent without a model cannot run, but can offer its tools to the gateway or to
    another framework.
    """
    name: str = ""
    """The agent's name in the worklog, in settings and for `resume`. The default is the class's name."""
    description: str = ""
    """What the agent does. Another agent that has it as a tool reads this."""
    instructions: str = ""
    """The system prompt."""
    tools: Sequence[object] = ()
    """Tools, sources, other agents, and patterns such as `"shop.*"` over the runtime's own tools."""
    role: str = "reader"
    """The tier that the agent's calls are made with: `reader`, `editor` or `operator`."""
    tier_ceiling: str | None = None
    """The highest tier that the agent may have, whatever its role."""
    owner: str | None = None
    """The tenant that the agent works for."""
    shields: Sequence[Shield] = ()
    """Content checks for this agent, in addition to the runtime's."""
    max_steps: int = 20
    """The most replies that the model may give in one run."""
    budget: Budget = Budget()
    """Limits on the calls, tokens and time of one run."""
    window: int | None = None
    """The most messages that one request to the model may hold."""
    tool_choice: ToolChoice = "auto"
    """Whether the model's first reply must call a tool: `"auto"`, `"none"`, `"required"` or `{"tool": NAME}`."""
    parallel_tool_calls: bool | None = None
    """Whether the model may ask for several calls in one reply. None leaves it to the provider."""
    tool_search: bool = False
    """If true, the model is offered the few tools that fit the prompt, and a tool that searches the rest."""
    output: Any = None
    """A Pydantic model that the answer must fit. `run.output` is then an instance."""
    base_url: str | None = None
    """The address of the model's server, if it is not the provider's usual one."""
    api_key: Credential | None = None
    """The provider's key. The default comes from the provider's usual environment variable."""
    headers: Mapping[str, Credential] | None = None
    """Extra HTTP headers for the model's server."""
    model_options: Mapping[str, Any] | None = None
    """Extra fields of each request, such as `temperature`."""
    runtime: Runtime
    """The rules and the store that the agent works with. By default, a shared runtime on the default store."""

    _without: frozenset[str] = frozenset()
    _profile: tuple[object, Profile] | None = None
    _model: tuple[object, Model] | None = None
    _as_tool: Operation | None = None
    _is_named: bool = False
    _instance: str | None = None
    """Tells an agent that has no name from other such agents."""

    def __init__(self, model: str | Model | None = None, **options: Unpack[AgentOptions]) -> None:
        self.model = model or self.model
        self.runtime = options.pop("runtime", None) or getattr(self, "runtime", None) or _default_runtime()
        self._configure(options)
        self.runtime.agents.register(self)
        if not self._is_named:
            self._instance = self.runtime.agents.unnamed_instance(self.profile, self.instructions)

    def _configure(self, options: AgentOptions) -> None:
        require_known(options, AgentOptions.__annotations__, "option")
        vars(self).update(options)
        self._is_named = self._is_named or bool(options.get("name")) or type(self) is not Agent
        self.name = self.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(self).__name__).lower()
        self.tools, self.shields = _tool_refs(self.tools), tuple(self.shields)
        if isinstance(self.model, str):
            provider_of(self.model)
        validate_tool_choice(self.tool_choice)
        if not isinstance(self.budget, Budget):
            raise ConfigError("`budget` takes a Budget, such as Budget(calls=20).")
        require_count("max_steps", self.max_steps)
        require_count("window", 1 if self.window is None else self.window)
        if self.output is not None:
            answers.output_type(self.output)
        own = [tool for tool in self.profile.tools[:-2] if isinstance(tool, Operation)]
        if own and self.model and (check := getattr(self.open_model(lambda _: "unrevealed"), "check", None)):
            for operation in own:
                check(operation.spec)

    @property
    def profile(self) -> Profile:
        """The agent's name, tiers, tools and budget, as the pipeline takes them. It follows changes to the agent."""
        key = (
            self.name,
            self.role,
            self.tier_ceiling,
            self.owner,
            self.tools,
            self._without,
            self.shields,
            self.budget,
        )
        if self._profile is None or self._profile[0] != key:
            profile = Profile(
                name=self.name,
                tiers=Caller.tiers_of(self.role, self.tier_ceiling),
                owner=self.owner,
                tools=(
                    *_tool_refs(self.tools),
                    *declared_methods(self),
                    own_tools.paging_tool(),
                    own_tools.search_tool(),
                ),
                without=self._without,
                shields=tuple(self.shields),
                max_calls=self.budget.calls,
                max_tokens=self.budget.tokens,
                max_seconds=None if self.budget.seconds is None else seconds(self.budget.seconds),
            )
            self.runtime.catalog.register(profile)
            self._profile = tuple(copy.copy(part) if isinstance(part, list) else part for part in key), profile
        return self._profile[1]

    @property
    def has_own_runtime(self) -> bool:
        """False if the agent was given no runtime. When another agent calls it, it then uses the caller's."""
        return self.runtime not in _default_runtimes.values()

    async def aopen_model(self, config: Config) -> Model:
        """`open_model`, without holding up the event loop while the credentials are read."""
        if self.api_key or self.headers:
            await config.values.preload([self.api_key, *(self.headers or {}).values()])
        return self.open_model(config.reveal)

    def open_model(self, reveal: Reveal) -> Model:
        """Returns the model, with the current values of its credentials."""
        if self.model is None:
            raise ConfigError(f"The agent {self.name!r} has no model, so it cannot run. Give it one.")
        if not isinstance(self.model, str):
            return self.model
        keywords: dict[str, Any] = {
            "base_url": self.base_url,
            "api_key": self.api_key and reveal(self.api_key),
            "headers": self.headers and {name: reveal(value) for name, value in self.headers.items()},
            "options": self.model_options and dict(self.model_options),
        }
        if self._model is None or self._model[0] != (self.model, keywords):
            if isinstance(self.api_key, str) and len(self.api_key) >= 16:
                self.runtime.store.secrets.learn(self.api_key)
            self._model = (self.model, keywords), open_model(self.model, **keywords)
        return self._model[1]

    def add_tool(self, tool: object) -> None:
        """Adds a function, class, instance, source or pattern. A run that is under way has it from its next step."""
        added = _tool_refs([tool])
        names = {name for each in added for name in _names(each)}
        self._set_tools(tuple(dict.fromkeys((*_tool_refs(self.tools), *added))), self._without - names)

    def remove_tool(self, tool: object) -> None:
        """Removes a tool by its name, function, class or instance. Raises NotFound if the agent does not have it."""
        present = [
            each
            for each in (*_tool_refs(self.tools), *declared_methods(self))
            if self._without.isdisjoint(_names(each))
        ]
        if isinstance(tool, str):
            removed = [each for each in present if tool in _names(each)]
        elif isinstance(tool, type):
            removed = [each for each in present if isinstance(each, Operation) and _comes_from_class(each.origin, tool)]
        else:
            removed = [each for each in present if each in _tool_refs([tool])]
        if not removed and not (isinstance(tool, str) and any(not isinstance(each, Operation) for each in present)):
            hint = nearest(tool, [name for each in present for name in _names(each)]) if isinstance(tool, str) else ""
            raise NotFound(f"The agent {self.name!r} has no tool {getattr(tool, '__name__', tool)!r}.{hint}")
        names = {each.full_name for each in removed if isinstance(each, Operation)} if removed else {str(tool)}
        self._set_tools(tuple(each for each in _tool_refs(self.tools) if each not in removed), self._without | names)

    def _set_tools(self, tools: Sequence[object], without: frozenset[str]) -> None:
        trial = copy.copy(self)
        trial.tools, trial._without = tools, without
        trial.profile  # noqa: B018  a clash is raised here, and leaves this agent as it was
        self.tools, self._without = tools, without

    def variant(
        self, *, add: Sequence[object] = (), remove: Sequence[object] = (), **options: Unpack[AgentOptions]
    ) -> Self:
        """Returns a copy with other tools or options, such as for one request. The original is unchanged."""
        other = copy.copy(self)
        other._profile = other._as_tool = None
        other._configure(options)
        for tool in remove:
            other.remove_tool(tool)
        for tool in add:
            other.add_tool(tool)
        return other

    def as_tool(self) -> Operation:
        """Returns the agent as a tool for another agent. Listing the agent in `tools` does the same."""
        self._as_tool = self._as_tool or agent_tool(lambda: self, self.name, self.description)
        return self._as_tool

    async def first_event(self, options: RunOptions, within: RunContext | None = None) -> RunStarted:
        """Returns the event that starts a run. Raises ConfigError for bad options, before anything is stored."""
        require_known(options, RunOptions.__annotations__, "option")
        catalog, profile = (within or self.runtime).catalog, self.profile
        require_text("`by`", options.get("by"), optional=True)
        role, choice = options.get("role"), validate_tool_choice(options.get("tool_choice") or self.tool_choice)
        caller = profile.caller(options.get("user"), options.get("token"), [Tier(role)] if role else [])
        limits = (within or self.runtime).limits
        subject, state = (run_option(name, options.get(name), limits) for name in ("subject", "state"))
        if not isinstance(state, dict | None):
            raise ConfigError(f"`state` is a dictionary, not {type(state).__name__}.")
        model = await self.aopen_model(await catalog.config())
        if choice not in ("auto", "none"):
            toolbox = await catalog.toolbox(profile)
            ctx = Context(owner=caller.owner, user=caller.user, agent=caller.agent, subject=subject, state=state or {})
            resolve_tool_choice(choice, toolbox, await visible(toolbox, caller.tiers, lambda: ctx, self.runtime.limits))
        key, unnamed = options.get("conversation"), self.name == UNNAMED and not self._is_named
        if key is not None and unnamed:
            raise ConfigError(
                "A conversation is stored under its agent's name, and this agent has none. Give it one with `name=`."
            )
        require_text("A conversation's key", None if key is None else str(key), optional=True, longest=LONGEST_KEY)
        return RunStarted(
            caller=caller,
            by=options.get("by"),
            model=model.name,
            subject=subject,
            state=state,
            conversation=None if key is None else str(key),
            agent_instance=self._instance if unnamed else None,
            tool_choice=None if choice == "auto" else choice,
        )

    async def _run(self, prompt: str, options: RunOptions, updates: UpdateStream | None = None) -> Run:
        _require_prompt(prompt, self.runtime.limits)
        start = await self.first_event(options)
        journal = Journal.start(self.runtime.store, start)
        await Loop(self, self.runtime.context(journal, self), updates).run(plain(prompt))
        return await self._view(journal.state)

    async def _resume(self, run_id: str, updates: UpdateStream | None = None) -> Run:
        state = await self.runtime.store.load(run_id)
        require_own_run(self.profile, state)
        if not self._is_named and self.runtime.agents.is_another(state.start, self._instance):
            raise ConfigError(f"The run {run_id} belongs to another agent that has no name. Give each a `name=`.")
        if state.start.model is None:
            return await self.runtime.aresume(run_id, agent=self)
        if state.resumable or not state.status.ended:
            await self.runtime.catalog.config()  # a lost key shows before the run is touched
            journal = await Journal.claim(self.runtime.store, run_id)
            await Loop(self, self.runtime.context(journal, self), updates).run()
            state = journal.state
        return await self._view(state)

    async def _view(self, state: RunState) -> Run:
        run = await self.runtime.aview(state)
        if self.output is not None and run.status is RunStatus.COMPLETED and not run.erased:
            return replace(run, answer=answers.output_type(self.output).parse(run.answer))
        return run

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Run:
        """Works on the prompt until the run ends or pauses. A run that fails is returned, not raised."""
        return await self._run(prompt, options)

    async def aresume(self, run_id: str) -> Run:
        """Resumes a run after a decision, a crash or an outage. Raises Conflict while another process is running it."""
        return await self._resume(run_id)

    async def astart(self, prompt: str, *, key: str | None = None, **options: Unpack[RunOptions]) -> Run:
        """Queues a run for a server or worker, and returns at once. A repeated `key` returns the first run."""
        _require_prompt(prompt, self.runtime.limits)
        store = self.runtime.store
        start = replace(await self.first_event(options), background=True, trace=trace_context() or None)
        journal, is_new = await start_once(
            store,
            run_key(start.caller, "run", key),
            partial(Journal.start, store, start),
            lambda journal: Loop(self, self.runtime.context(journal, self)).run(plain(prompt), queue_only=True),
        )
        return journal.state.view() if is_new else await self._view(journal.state)

    async def acancel(self, run_id: str) -> Run:
        """Cancels a run, in whichever process it runs. Every call gets a result, so the conversation can continue."""
        if self.owner is not None:
            require_same_owner(self.profile, await asyncio.to_thread(self.runtime.store.state, run_id))
        return await self.runtime.acancel(run_id)

    def astream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Update, None]:
        """Runs the prompt and yields updates: `text`, `call`, `result`, and lastly `paused` or `end`.

        Closing the generator early cancels the run.
        """
        return update_stream.stream(partial(self._run, prompt, options))

    def stream(self, prompt: str, **options: Unpack[RunOptions]) -> Generator[Update, None, None]:
        """Like `run`, but yields updates. See `astream`."""
        return update_stream.stream_blocking(partial(self._run, prompt, options))

    def astream_resume(self, run_id: str) -> AsyncGenerator[Update, None]:
        """Resumes a run and yields its updates."""
        return update_stream.stream(partial(self._resume, run_id))

    def stream_resume(self, run_id: str) -> Generator[Update, None, None]:
        """Like `resume`, but yields updates."""
        return update_stream.stream_blocking(partial(self._resume, run_id))

    run, resume, start, cancel = blocking(arun), blocking(aresume), blocking(astart), blocking(acancel)


def _tool_refs(tools: Sequence[object]) -> tuple[ToolRef, ...]:
    listed = isinstance(tools, list | tuple)
    return tool_refs([tool.as_tool() if isinstance(tool, Agent) else tool for tool in tools] if listed else tools)


def _names(ref: ToolRef) -> tuple[str, ...]:
    if isinstance(ref, Operation):
        return ref.full_name, ref.wire_name
    return (ref,) if isinstance(ref, str) else (ref.name,)


def _comes_from_class(origin: object, cls: type) -> bool:
    return origin is cls or isinstance(getattr(origin, "__self__", origin), cls)


def _require_prompt(prompt: object, limits: Limits) -> None:
    if not isinstance(prompt, str) or not prompt.strip():
        raise ConfigError("A prompt is text that is not empty.")
    require_prompt_fits(prompt, limits)
