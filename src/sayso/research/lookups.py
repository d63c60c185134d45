"""Look-ups that take no arguments: they are about the run's subject, so a model cannot choose another."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from sayso.core.errors import ToolError
from sayso.core.json import JsonObject
from sayso.core.threads import call_any
from sayso.core.values import Context, Result
from sayso.tools import tool

REPORT = "sayso.report"
"""The key of the caller's report in the run's state."""


@tool(severity="read-only")
async def report_lookup(ctx: Context) -> Result:
    """Read the checks that were already made on the subject, each with its source and outcome."""
    checks = ctx.state.get(REPORT, [])
    return Result(checks or "No checks were made.", sources=list(dict.fromkeys(check["source"] for check in checks)))


@dataclass(frozen=True)
class RegistryEntry:
    """What a registry says at the URI `source`. With no `details`, it says that it does not know the subject."""

    source: str
    details: JsonObject | None = None


class Registry(Protocol):
    """An official list, such as of companies. It may have a `name` to show the model."""

    def lookup(self, subject: JsonObject) -> RegistryEntry | Awaitable[RegistryEntry]:
        """Looks the subject up. It may be `async`. Raise ToolError if the registry cannot be asked."""


def name_of(service: object) -> str:
    """Returns a service's name for the tool's description, which also keeps different services' caches apart."""
    return getattr(service, "name", type(service).__name__)


def registry_lookup(
    registry: Registry, *, name: str = "registry_lookup", cache_for: float | str | None = None
) -> Callable[..., Awaitable[Result]]:
    """Returns a tool that looks the run's subject up in a registry.

    Its results are untrusted, since the listed parties write their own entries.
    """
    description = f"Look the subject up in a registry: {name_of(registry)}."

    @tool(severity="read-only", name=name, description=description, untrusted=True, cache_for=cache_for)
    async def look_up(ctx: Context) -> Result:
        if not ctx.subject:
            raise ToolError("This run has no subject to look up.")
        entry = await call_any(partial(registry.lookup, ctx.subject))
        content = {"found": False} if entry.details is None else {"found": True, "entry": entry.details}
        return Result(content, sources=[entry.source])

    return look_up
