"""A profile: the part of an agent that the pipeline needs."""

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
    """Names that are left out of what patterns and sources ref."""
    shields: tuple[Shield, ...] = ()
    max_calls: int | None = None
    max_tokens: int | None = None
    max_seconds: float | None = None
    toolboxes: dict[object, Any] = field(default_factory=dict, init=False, repr=False)
    """Each catalog's cached toolbox for this profile. It is kept here so that it is freed with the profile."""

    @property
    def profile(self) -> "Profile":
        """A profile stands for an agent that never changes."""
        return self

    def declares(self, tool: str) -> bool:
        """True if `tools` covers this `source.operation`. No source is asked, and switches do not count."""
        source, _, name = tool.partition(".")

        def covers(ref: ToolRef) -> bool:
            if isinstance(ref, Operation):
                return ref.full_name == tool
            return pattern_matches(ref, source, name) if isinstance(ref, str) else ref.name == source

        return tool not in self.without and any(map(covers, self.tools))

    def caller(self, user: str | None = None, token: str | None = None, tiers: Sequence[Tier] = ()) -> Caller:
        """Returns this profile as the caller for a user, limited by `tiers` as well as by its own."""
        for what, name in (
            ("A user", user),
            ("A token's id", token),
            ("An owner", self.owner),
            ("An agent", self.name),
        ):
            require_text(what, name, optional=True)
        return Caller(tuple(dict.fromkeys((*self.tiers, *tiers))), self.name, self.owner, user, token)


class HasProfile(Protocol):
    """An agent, or a profile that stands for one."""

    @property
    def profile(self) -> Profile: ...


def split_pattern(pattern: str) -> tuple[str, str]:
    """Returns the globs for the source and for the operation. A source alone stands for all its tools."""
    source, _, name = pattern.partition(".")
    return source, name or "*"


def pattern_matches(pattern: str, source: str, name: str) -> bool:
    source_glob, name_glob = split_pattern(pattern)
    return fnmatchcase(source, source_glob) and fnmatchcase(name, name_glob.replace("[", "[[]"))


def tool_refs(items: Iterable[object]) -> tuple[ToolRef, ...]:
    """Returns the references in a `tools=` list. A source whose tools are `loaded` already is replaced by those."""
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise ConfigError(f"`tools` takes a list. Write tools=[{getattr(items, '__name__', repr(items))}].")
    found: list[ToolRef] = []
    for item in items:
        if isinstance(item, str):
            found.append(item.strip())
        elif is_source(item):
            found += getattr(item, "loaded", [item])
        else:
            found += operations_of(item)
    return tuple(dict.fromkeys(found))


def is_source(item: object) -> bool:
    """A quicker `isinstance(item, Source)`."""
    return hasattr(item, "aclose") and isinstance(item, Source)


def by_wire_name(operations: Iterable[Operation]) -> dict[str, Operation]:
    """Returns the tools by the names that a model sees. Two different tools with one name are an error."""
    named: dict[str, Operation] = {}
    for operation in operations:
        other = named.setdefault(operation.wire_name, operation)
        if other is not operation:
            raise ConfigError(
                f"Two different tools are named {operation.wire_name!r}: {other.full_name} and {operation.full_name}. "
                "Rename one with `name=`, or leave one out."
            )
    return named
