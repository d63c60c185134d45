"""Sayso runs the tools of LLM agents: only as policy allows, never twice by accident, and all on record."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.agent import Agent, Budget
    from sayso.core.errors import (
        ConfigError,
        Conflict,
        Forbidden,
        InvalidArguments,
        NotFound,
        OutcomeUnknown,
        Question,
        RunError,
        SaysoError,
        StoreError,
        ToolError,
    )
    from sayso.core.limits import Limits
    from sayso.core.results import Call, Run
    from sayso.core.settings import Settings, setting
    from sayso.core.shield import Shield
    from sayso.core.values import Context, Image, Result
    from sayso.policy import Rule
    from sayso.project import load
    from sayso.runtime import Runtime
    from sayso.tools import Tool, tool

# Each name is imported when it is first used, so that the command line starts quickly.
_HOMES = {
    "agent": "Agent Budget",
    "core.errors": "ConfigError Conflict Forbidden InvalidArguments NotFound OutcomeUnknown Question RunError "
    "SaysoError StoreError ToolError",
    "core.limits": "Limits",
    "core.results": "Call Run",
    "core.settings": "Settings setting",
    "core.shield": "Shield",
    "core.values": "Context Image Result",
    "policy": "Rule",
    "project": "load",
    "runtime": "Runtime",
    "tools": "Tool tool",
}

__all__ = [
    "Agent", "Budget", "Call", "ConfigError", "Conflict", "Context", "Forbidden", "Image", "InvalidArguments", "Limits",
    "NotFound", "OutcomeUnknown", "Question", "Result", "Rule", "Run", "RunError", "Runtime", "SaysoError", "Settings",
    "Shield", "StoreError", "Tool", "ToolError", "load", "setting", "tool",
]  # fmt: skip

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(import_module(f"sayso.{home}"), name))
        raise AttributeError(f"module 'sayso' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
