"""The options of a tool, however it is declared."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

from sayso.core.errors import ConfigError, nearest
from sayso.core.values import Severity, seconds

HOOKS = ("describe_action", "reconcile", "enabled")
_BOOLEAN_OPTIONS = ("requires_approval", "idempotent", "concurrent", "cache", "external", "untrusted")


class Behaviour(TypedDict, total=False):
    """The options that say how a tool is run."""

    requires_approval: bool | None
    """Whether each call needs approval. By default, only a destructive tool's calls do."""
    describe_action: Callable[..., Any] | None
    """Returns the sentence that an approver reads. It may take any of the tool's parameters, by name."""
    idempotent: bool
    """Running the tool twice does no more than running it once, so an interrupted call may be repeated."""
    reconcile: Callable[..., Any] | None
    """Says whether an interrupted call took effect: False, None for "cannot tell", or True or the result."""
    concurrent: bool | None
    """Whether a call may run at the same time as adjacent calls in a reply. By default, only if it is read-only."""
    timeout: float | str | None
    enabled: Callable[..., Any] | None
    """Says whether the tool is available. It takes the `Context`, or nothing."""
    cache: bool
    """Ask the provider to cache the prompt up to this definition."""
    cache_for: float | str | None
    """How long a read-only tool's result is reused for the same user."""
    external: bool
    """The body never runs: the call waits until someone submits its result."""
    untrusted: bool
    """The tool's results hold text that a third party may have written."""
    address: str | None
    """The argument that names where a request goes."""


class Options(Behaviour, total=False):
    """What `tool(...)` and a `Tool` class take beside the severity."""

    name: str | None
    description: str | None


@contextmanager
def declaring(name: str) -> Iterator[None]:
    """Add the tool's name to any ConfigError that the block raises."""
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"Tool {name}: {error}") from None


def no_severity(fix: str) -> ConfigError:
    """Return the error for a tool that was declared without a severity."""
    return ConfigError(f"It has no severity. Write {fix}, with one of {', '.join(Severity)}.")


def snake_case(name: str) -> str:
    """Convert `HelloTool` to `hello_tool`, and `HTTPGet` to `http_get`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def require_python_name(name: str) -> str:
    """Return the name if a Python tool may have it. Raises ConfigError."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        fit = re.sub(r"[^a-z0-9]+", "_", snake_case(name)).lstrip("_0123456789").rstrip("_") or "my_tool"
        raise ConfigError(f'The name {name!r} must match [a-z][a-z0-9_]*. Rename it, or pass name="{fit}".')
    return name


def validate_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that are set, converted to the types that an `Operation` holds. Raises ConfigError."""
    known = ["severity", *Options.__annotations__]
    for key, value in options.items():
        if key not in known:
            raise ConfigError(f"There is no option {key!r}.{nearest(key, known) or ' Use ' + ', '.join(known) + '.'}")
        if value is None:
            continue
        if key in _BOOLEAN_OPTIONS and not isinstance(value, bool):
            raise ConfigError(f"{key} must be True or False, not {value!r}.")
        if key in HOOKS and not (callable(value) or isinstance(value, classmethod)):
            raise ConfigError(f"{key} must be a function, not {value!r}.")
        if key in ("name", "description", "address") and not isinstance(value, str):
            raise ConfigError(f"{key} must be text, not {value!r}.")
    readers: dict[str, Callable[[Any], Any]] = {"severity": Severity, "timeout": seconds, "cache_for": seconds}
    given = {key: readers[key](v) if key in readers else v for key, v in options.items() if v is not None}
    if "cache_for" in given and given.get("severity") is not Severity.READ_ONLY:
        raise ConfigError("cache_for is for read-only tools: a write must run each time. Remove it.")
    return given
