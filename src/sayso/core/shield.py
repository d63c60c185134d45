"""The protocol of shields, which check content on its way into and out of a model or a tool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from sayso.core.json import Json, leaves, map_strings
from sayso.core.values import LenientEnum


class Stage(LenientEnum):
    """Where content is checked."""

    INPUT = "input"
    ARGUMENTS = "arguments"
    RESULT = "result"
    ANSWER = "answer"


class Action(LenientEnum):
    """What a shield does about content."""

    FLAG = "flag"
    REDACT = "redact"
    BLOCK = "block"


@dataclass(frozen=True)
class Content:
    """What a shield looks at: text, or for arguments and results any JSON value."""

    stage: Stage
    value: Json
    tool: str | None = None
    """`source.operation`, for arguments and results."""

    @cached_property
    def text(self) -> str:
        """Every key and scalar of the value, unescaped, a line each."""
        return "\n".join(leaves(self.value))

    def edited(self, change: Callable[[str], str]) -> Json:
        """Return the value with `change` applied to each of its strings."""
        return map_strings(self.value, change)


@dataclass(frozen=True)
class Alarm:
    """A shield's objection. The reason is logged and shown, so it never quotes the content."""

    action: Action | str
    reason: str
    replacement: Json = None
    """For `redact`: the value to use instead."""


class Shield(Protocol):
    """A content check. It may also have `stages` (by default, all) and `waive` (patterns of tools that it skips)."""

    @property
    def name(self) -> str: ...

    def check(self, content: Content) -> Alarm | Awaitable[Alarm | None] | None:
        """Return None to let the content pass. This may be `async`. An exception or a timeout blocks the content."""
