"""`Operation`, which every kind of tool becomes, and `Source`, the protocol for supplying tools."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

from sayso.core.delivery import Delivery
from sayso.core.json import Json, JsonObject, fingerprint
from sayso.core.messages import ToolSpec
from sayso.core.settings import Reveal, Settings
from sayso.core.values import Context, Severity

LOCAL = "local"


@dataclass(frozen=True)
class Arguments:
    """Arguments that have been validated against their tool."""

    json: JsonObject
    """What policy judges and the approver sees: the values that the tool will get, with defaults filled in."""
    values: Mapping[str, Any]
    """What the tool gets, with models, dataclasses and enums as instances."""
    given: JsonObject
    """What was sent, after repairs. Parsing it again gives the same arguments."""
    repaired: tuple[str, ...] = ()
    """Paths of the values that arrived as JSON inside a string."""


@dataclass(frozen=True)
class Invocation:
    """Everything that a tool's code can be given for one call."""

    arguments: Mapping[str, Any]
    ctx: Context
    settings: Mapping[type[Settings], Settings] = field(default_factory=dict)
    token: str | None = None
    """The id of the caller's token, which tells apart callers that have no user. For a remote tool."""
    has_waiting_call: Callable[[], Awaitable[bool]] | None = None
    """Asks the store whether this caller has a call to the same source that has yet to run. For a remote tool."""
    caller_is_gone: Callable[[], Awaitable[bool]] | None = None
    """Asks the store whether this caller has been erased or removed since. For a remote tool."""
    delivery: Delivery | None = None
    """Where the source says whether it has sent the call. For a remote tool."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Operation:
    """A tool as the pipeline sees it, wherever it came from. What it declares is a default that rules may change."""

    name: str
    description: str
    schema: JsonObject
    parse: Callable[[JsonObject], Arguments]
    """Raises InvalidArguments, with a message that a model can act on."""
    run: Callable[[Invocation], Awaitable[Any]]
    source: str = LOCAL
    severity: Severity | None = None
    requires_approval: bool | None = None
    """None leaves it to the severity."""
    describe_action: Callable[[Invocation], Awaitable[str]] | None = None
    idempotent: bool = False
    allow_repeats: bool = False
    """Repeating a write that has just succeeded is intended, as in a browser or an editor."""
    certain_errors: bool = False
    """The tool's own error reports mean that nothing changed."""
    reconcile: Callable[[Invocation], Awaitable[Any]] | None = None
    """Did an interrupted call take effect? False: no. None: cannot tell. True, or the call's result: yes."""
    concurrent: bool | None = None
    """Whether the tool may run at the same time as adjacent calls of one reply. None: only if it is read-only."""
    timeout: float | None = None
    enabled: Callable[[Context], Awaitable[bool]] | None = None
    cache: bool = False
    """Ask the provider to cache the prompt up to this definition."""
    cache_for: float | None = None
    """Seconds for which a read-only tool's result is reused for the same user."""
    external: bool = False
    untrusted: bool = False
    address: str | None = None
    """The argument that names where a request goes. After untrusted content, an unseen address needs approval."""
    settings: tuple[type[Settings], ...] = ()
    fill_settings: Callable[[Settings], Settings] | None = None
    """Adds what its source gives for settings that are not set, such as a folder from `sayso.toml`."""
    remote: bool = False
    """Defined by someone else: its definition is pinned, and the model sees it as `source__name`."""
    hints: JsonObject = field(default_factory=dict)
    """A remote tool's own annotations, in MCP's spelling. They are pinned, and only ever suggest a severity."""
    unusable: str | None = None
    """Why Sayso cannot call the tool, if so. The tool is then offered to nobody. This is not pinned."""
    origin: object = None
    """The function, class or instance that declared the tool."""

    @cached_property
    def full_name(self) -> str:
        """`source.name`, as policy and the worklog name the tool."""
        return f"{self.source}.{self.name}"

    @cached_property
    def wire_name(self) -> str:
        """The name that a model sees: one that every provider takes, and the same in every process."""
        name = f"{self.source}__{self.name}" if self.remote else self.name
        if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name):
            return name
        tail = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-54:]
        return f"{'' if tail[:1].isalpha() else '_'}{tail}_{fingerprint(self.full_name)[:8]}"

    @cached_property
    def definition(self) -> JsonObject:
        """What is pinned, and what an approval is bound to."""
        return {"description": self.description, "schema": self.schema, "hints": self.hints}

    def matches(self, pinned: JsonObject | None) -> bool:
        """Return whether a pin is of this definition. The pin may be from a release that could not read the schema."""
        return pinned in (self.definition, {**self.definition, **with_placeholder_schema(self.schema, self.hints)})

    @cached_property
    def version(self) -> str:
        """A hash of the tool's name and definition."""
        return fingerprint(self.full_name, self.definition)[:16]

    @cached_property
    def spec(self) -> ToolSpec:
        """The definition as a model gets it."""
        return ToolSpec(self.wire_name, self.description, self.schema, self.cache)


def with_placeholder_schema(schema: Json, hints: JsonObject) -> JsonObject:
    """Return the `schema` and `hints` for a tool whose schema cannot be read.

    The unreadable schema moves into the hints, so that the tool's pin still covers it.
    """
    return {"schema": {"type": "object"}, "hints": {**hints, "unusableSchema": schema}}


@runtime_checkable
class Source(Protocol):
    """Somewhere that tools come from. It only lists and calls; the pipeline does the rest.

    Its methods, and its operations' `run`, are awaited from any thread's event loop.

    A source whose tools never change may also have them in an attribute named `loaded`. A `tools=` list then takes
    those tools in place of the source.
    """

    @property
    def name(self) -> str: ...

    async def operations(self, reveal: Reveal) -> Sequence[Operation]:
        """Return the tools, each with `source` set to this name. Raises SourceError, within a deadline.

        `reveal` gives the value of a credential, such as an API key.

        This is called before every model request and every call. While nothing has changed, it must return at once,
        and return the very same sequence object.
        """

    async def aclose(self) -> None:
        """End connections and child processes. A later `operations` opens them again."""
