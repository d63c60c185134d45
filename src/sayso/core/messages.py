"""The messages to and from a model, in a form that belongs to no provider."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

from sayso.core.json import Json, JsonObject
from sayso.core.limits import Limits
from sayso.core.values import Image, Usage


@dataclass(frozen=True)
class Encodable:
    """A value that is sent again with every step, so adapters cache its encoding."""

    wire: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """Where an adapter keeps its encoding, under its own key, so that it encodes the value once."""


@dataclass(frozen=True)
class ToolSpec(Encodable):
    """A tool's definition. The name suits every provider; the schema is the original, and is never changed."""

    name: str
    description: str
    schema: JsonObject
    cache: bool = False


@dataclass(frozen=True)
class ToolCall:
    """A model's request for a tool.

    An adapter returns it as the model sent it: the id may be blank or repeated, and the name and arguments any text.
    In a history, the id is unique, the name is legal and the arguments are a JSON object (see `core/rendering.py`).
    """

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class UserMessage(Encodable):
    text: str


@dataclass(frozen=True)
class Reply(Encodable):
    """One reply of the model: text, calls, or both."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    usage: Usage = field(default_factory=Usage)
    cut_off: str | None = None
    """Why the model did not finish (the token limit, a filter, a refusal). None of its calls runs."""
    opaque: Json = None
    """What the adapter must send back unchanged, such as signed reasoning, and where it stood among text and calls.

    It is stored with the run. It holds no copy of the text or the calls: shields and scrubbing may change those.
    """
    malformed: bool = False
    """The model or its server garbled a call, as `cut_off` describes. The reply has no calls; asking again may help."""
    model: str | None = None
    """The provider's name for the model that answered."""
    response_id: str | None = None


@dataclass(frozen=True)
class ToolMessage(Encodable):
    """A call's result. A reply's results follow it directly, in the order of its calls."""

    call_id: str
    name: str
    text: str
    failed: bool = False
    images: Sequence[Image] = ()


Message: TypeAlias = UserMessage | Reply | ToolMessage


@dataclass(frozen=True, kw_only=True)
class Request:
    """Everything that one model call needs."""

    messages: Sequence[Message]
    instructions: str = ""
    tools: Sequence[ToolSpec] = ()
    tool_choice: Literal["auto", "none", "required"] | ToolSpec = "auto"
    parallel_tool_calls: bool | None = None
    output: JsonObject | None = None
    """The JSON Schema that the final answer must fit."""
    max_bytes: int = Limits.reply_bytes


@runtime_checkable
class Model(Protocol):
    """A language model. One object serves any number of runs, threads and event loops."""

    @property
    def name(self) -> str:
        """Such as `anthropic:MODEL`."""

    async def reply(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Return the model's next reply. With `on_text`, the reply is streamed, and each chunk of text is passed on.

        Raises ModelError, quoting the provider, also for a stream that broke. Raises ConfigError for a missing key.
        """
