"""The options of an agent and of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject
from sayso.core.settings import Credential
from sayso.core.shield import Shield
from sayso.core.values import seconds as duration
from sayso.runtime import Runtime

ToolChoice: TypeAlias = str | Mapping[str, str]
"""`"auto"`, `"none"`, `"required"` or `{"tool": NAME}`."""


@dataclass(frozen=True, kw_only=True)
class Budget:
    """What one run may use. Calls past `calls` are `limited`. Past `tokens` or `seconds`, the run fails.

    Time spent paused does not count. A tool that is running when the time is up may finish.
    """

    calls: int | None = None
    """The most tool calls, including those of the agents that this one calls."""
    tokens: int | None = None
    """The most tokens, in and out together."""
    seconds: float | str | None = None
    """The most working time, in seconds or as text such as `"5m"`."""

    def __post_init__(self) -> None:
        for name in ("calls", "tokens"):
            if getattr(self, name) is not None:
                require_count(f"The budget's {name}", getattr(self, name))
        if self.seconds is not None:
            duration(self.seconds)


class AgentOptions(TypedDict, total=False):
    """The keywords of `Agent`. Each is an attribute too, and is described there."""

    name: str
    description: str
    instructions: str
    tools: Sequence[object]
    role: str
    tier_ceiling: str | None
    owner: str | None
    runtime: Runtime | None
    shields: Sequence[Shield]
    max_steps: int
    budget: Budget
    window: int | None
    tool_choice: ToolChoice
    parallel_tool_calls: bool | None
    tool_search: bool
    output: Any
    base_url: str | None
    api_key: Credential | None
    headers: Mapping[str, Credential] | None
    model_options: Mapping[str, Any] | None


class RunOptions(TypedDict, total=False):
    """The keywords of `Agent.run`."""

    user: str | None
    """The person who asks. Tools, conditions and limits see the name, and each user has their own conversations."""
    conversation: str | None
    """A key of your choice. Runs with the same key, agent, owner and user share their history."""
    subject: Json
    """What the run is about, such as an order's id. Tools see it as `ctx.subject`, and the model cannot change it."""
    state: JsonObject | None
    """The first value of `ctx.state`, which the run's tools share."""
    tool_choice: ToolChoice | None
    role: str | None
    """A tier that must be granted besides the agent's own."""
    by: str | None
    """Who starts the run, if that is not the user."""
    token: str | None


def require_count(what: str, value: object) -> None:
    if type(value) is not int or value < 1:
        raise ConfigError(f"{what} must be a whole number above 0, not {value!r}.")


def validate_tool_choice(choice: object) -> Json:
    """Returns a tool choice in its stored form. Raises ConfigError if it is not one."""
    if isinstance(choice, str) and choice.strip().lower() in ("auto", "none", "required"):
        return choice.strip().lower()
    if isinstance(choice, Mapping) and list(choice) == ["tool"] and isinstance(choice["tool"], str):
        return dict(choice)
    raise ConfigError(f'tool_choice is "auto", "none", "required" or {{"tool": NAME}}, not {choice!r}.')
