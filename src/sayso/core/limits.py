"""The limits on sizes, counts and times."""

from dataclasses import dataclass, fields

from sayso.core.errors import ConfigError
from sayso.core.values import seconds

MIB = 1 << 20


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Limits on sizes, counts and times, for `Runtime(limits=)`. A time is in seconds, or is text such as `7d`."""

    argument_bytes: int = MIB
    """The size of a call's arguments."""
    argument_depth: int = 64
    """The nesting depth of a call's arguments."""
    calls_per_turn: int = 128
    """The most calls in one reply of a model."""
    parallel_calls: int = 8
    """The number of calls that run in parallel in one run."""
    result_characters: int = 50_000
    """The most of a result that a model gets at once. The model can page through the rest."""
    result_bytes: int = 16 * MIB
    """The size of a whole result."""
    reply_bytes: int = 16 * MIB
    """The size of a model's reply."""
    prompt_bytes: int = 4 * MIB
    """The size of a prompt."""
    state_bytes: int = MIB
    """The size of a run's `state`, and of its `subject`."""
    error_characters: int = 20_000
    """The most that is kept of an exception's text or traceback."""
    request_bytes: int = 4 * MIB
    """The size of a request to the server."""
    agent_depth: int = 5
    """The number of levels to which agents may call agents."""
    tool_timeout: float | str = 60
    """The timeout of a call whose tool and rules set none."""
    guard_timeout: float | str = 30
    """The timeout of each shield, `enabled` function and `describe_action`."""
    approval_wait: float | str = "7d"
    """The time after which a pending call is rejected."""

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            if limit.type is not int:
                seconds(value)
            elif type(value) is not int or value < 1:
                raise ConfigError(f"The limit {limit.name} must be a whole number above 0, not {value!r}.")
