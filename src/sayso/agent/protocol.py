"""What the loop and delegation need of an agent. `Agent` builds on both, so they cannot import it."""

from collections.abc import Mapping
from typing import Any, Protocol

from sayso.agent.options import RunOptions
from sayso.core.events import RunStarted
from sayso.core.messages import Model
from sayso.runtime import Profile, Runtime
from sayso.runtime.config import Config
from sayso.runtime.pipeline.run_context import RunContext


class RunnableAgent(Protocol):
    """The members are described on `Agent`."""

    name: str
    owner: str | None
    instructions: str
    model: str | Model | None
    base_url: str | None
    model_options: Mapping[str, Any] | None
    max_steps: int
    window: int | None
    parallel_tool_calls: bool | None
    tool_search: bool
    output: Any
    runtime: Runtime

    @property
    def profile(self) -> Profile: ...

    @property
    def has_own_runtime(self) -> bool: ...

    async def aopen_model(self, config: Config) -> Model: ...

    async def first_event(self, options: RunOptions, within: RunContext | None = None) -> RunStarted: ...
