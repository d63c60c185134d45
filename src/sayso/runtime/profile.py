"""What an agent is to the pipeline."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Protocol, TypeAlias

from sayso.core.errors import ConfigError
from sayso.core.operation import Operation, Source
from sayso.core.shield import Shield
from sayso.core.values import Caller, Tier, require_text
from sayso.tools import operations_of

ToolRef: TypeAlias = Operation | Source | str
"""A tool, a source that must be asked for its tools, or a pattern such as `shop.*` over the runtime's own."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile:
    """Who calls, with which tools, behind which shields."""

    name: str | None = None
    tiers: tuple[Tier, ...] = ()
    owner: str | None = None
    tools: tuple[ToolRef, ...] = ()
    without: frozenset[str] = frozenset()
    """Names that are left out of what patterns and sources supply."""
    shields: tuple[Shield, ...] = ()
    max_calls: int | None = None
    max_tokens: int | None = None
    max_seconds: float | None = None
    kept: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    """What a catalog has worked out for it, which lives no longer than it does."""

    @property
    def profile(self) -> "Profile":
        """A profile stands for an agent that never changes."""
        return self

    def declares(self, tool: str) -> bool:
        """Whether `tools` covers this `source.operation`. No source is asked, and switches do not count."""
        source, _, name = tool.partition(".")

        def covers(supply: ToolRef) -> bool:
            if isinstance(supply, Operation):
                return supply.full_name == tool
            return pattern_matches(supply, source, name) if isinstance(supply, str) else supply.name == source

        return tool not in self.without and any(map(covers, self.tools))

    def caller(self, user: str | None = None, token: str | None = None, tiers: Sequence[Tier] = ()) -> Caller:
        """This profile acting for a user, with no more than `tiers` allow too."""
        for what, name in (
            ("A user", user),
            ("A token's id", token),
            ("An owner", self.owner),
            ("An agent", self.name),
        ):
            require_text(what, name, optional=True)
        return Caller(tuple(dict.fromkeys((*self.tiers, *tiers))), self.name, self.owner, user, token)


class HasProfile(Protocol):
    """An agent."""

    @property
    def profile(self) -> Profile: ...


def split_pattern(pattern: str) -> tuple[str, str]:
    """The globs for the source and for the operation. A source alone stands for all its tools."""
    source, _, name = pattern.partition(".")
    return source, name or "*"


def pattern_matches(pattern: str, source: str, name: str) -> bool:
    source_glob, name_glob = split_pattern(pattern)
    return fnmatchcase(source, source_glob) and fnmatchcase(name, name_glob.replace("[", "[[]"))


def supplies(things: Iterable[object]) -> tuple[ToolRef, ...]:
    """What a `tools=` list stands for. A source whose tools are all `loaded` already stands for those."""
    if isinstance(things, str) or not isinstance(things, Iterable):
        raise ConfigError(f"`tools` takes a list. Write tools=[{getattr(things, '__name__', repr(things))}].")
    found: list[ToolRef] = []
    for thing in things:
        if isinstance(thing, str):
            found.append(thing.strip())
        elif is_source(thing):
            found += getattr(thing, "loaded", [thing])
        else:
            found += operations_of(thing)
    return tuple(dict.fromkeys(found))


def is_source(thing: object) -> bool:
    """A quicker `isinstance(thing, Source)`."""
    return hasattr(thing, "aclose") and isinstance(thing, Source)


def by_wire_name(operations: Iterable[Operation]) -> dict[str, Operation]:
    """The tools by the names that a model sees. Two different tools with one name are an error."""
    named: dict[str, Operation] = {}
    for operation in operations:
        other = named.setdefault(operation.wire_name, operation)
        if other is not operation:
            raise ConfigError(
                f"Two different tools are named {operation.wire_name!r}: {other.full_name} and {operation.full_name}. "
                "Rename one with `name=`, or leave one out."
            )
    return named
