"""What every wire format shares: the way from a Request to a Reply, and encoding each value once."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar
from urllib.parse import urlsplit

import orjson

from sayso.core.errors import ConfigError
from sayso.core.json import Json, JsonObject, encoded, fingerprint, plain, well_formed
from sayso.core.messages import Message, Reply, Request, ToolMessage, ToolSpec
from sayso.core.values import seconds
from sayso.models.endpoint import Endpoint, find_endpoint
from sayso.models.failures import Failure, retried
from sayso.models.fallbacks import LASTING, LLAMA_CPP, Detours, Fallback, detour_for, instruction_for, rerouted
from sayso.models.images import NO_IMAGES, ImageFilter, suspect_images, without_images
from sayso.models.reader import TOKEN_LIMIT, Reader
from sayso.models.vendors import Vendor

TIMEOUT = "10m"
BLANK = "(empty)"
"""Sent in place of empty text, where a provider refuses that."""
ONE_AT_A_TIME = "Make at most one function call in each turn."
_NOT_OPTIONS = {"model", "messages", "input", "contents", "stream", "tools", "tool_choice", "parallel_tool_calls"}


class _Recognized(Exception):
    """The server turned out to be one that ignores part of this request."""


class Adapter(ABC):
    """A model behind HTTP. A subclass spells requests, and names the Reader of its replies."""

    prefix: ClassVar[str]
    vendor: Vendor
    reader: ClassVar[type[Reader]]
    detours: Detours = frozenset()
    """Those that this model is known to need."""
    llama_cpp: ClassVar[Detours] = LLAMA_CPP | {Fallback.DESCRIBE}
    """Those that llama.cpp's server needs. It reads an output's schema only in Chat Completions."""
    llama_cpp_hides_cut_off: ClassVar[bool] = False
    """Whether llama.cpp's server calls a reply complete in this format even when the context was full."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model
        self.name = f"{self.prefix}:{model}"
        try:
            self.options: JsonObject = plain(dict(options or {}))
        except ValueError as error:
            raise ConfigError(f"The options of {self.name} are not JSON: {error}") from None
        if taken := sorted(_NOT_OPTIONS & self.options.keys()):
            raise ConfigError(f"{taken[0]!r} cannot be an option of {self.name}: the agent sets it.")
        self._seconds = seconds(self.options.pop("timeout", TIMEOUT))
        self._base_url, self._api_key, self._headers = base_url, api_key, dict(headers or {})
        self._endpoint: Endpoint | None = None
        self._images = ImageFilter()

    def __repr__(self) -> str:
        return f"<model {self.name}>"

    @property
    def server(self) -> tuple[str, int] | None:
        """The host and the port that requests go to, once the first has been made."""
        if self._endpoint is None:
            return None
        base = self._endpoint.base
        return base.hostname or "", base.port or (443 if base.scheme == "https" else 80)

    @property
    def host(self) -> str:
        """The host alone. Empty before the first request."""
        return server[0] if (server := self.server) else ""

    @abstractmethod
    def path(self, stream: bool) -> str:
        """Where a request goes, under the base address."""

    @abstractmethod
    def body(self, request: Request, stream: bool, detours: Detours) -> JsonObject:
        """The request's fields, the options among them."""

    @abstractmethod
    def spell_tool(self, spec: ToolSpec) -> JsonObject:
        """A tool's definition. Raises ConfigError if the provider cannot take it."""

    @abstractmethod
    def spell_message(self, message: Message) -> Any:
        """A message, encoded in whatever form `body` puts a history together from."""

    def takes_output(self, schema: JsonObject) -> bool:
        """Whether the provider's own format can express this schema."""
        return True

    def used_up(self, reply: Reply) -> bool:
        """Whether a reply that claims to be whole reached the token limit."""
        return False

    async def context_length(self, endpoint: Endpoint) -> int | None:
        """The tokens that the context holds, from a server that does not say when it has filled up.

        llama.cpp and vLLM list it with their models. llama.cpp answers to any name with its one model.
        """
        from sayso.models.transport import get_json

        if self.host == urlsplit(self.vendor.address).hostname:
            return None
        match await get_json(endpoint, "/models"):
            case {"data": list(models)}:
                for model in models:
                    match model:
                        case {"id": name} if name != self.model and len(models) > 1:
                            continue
                        case {"max_model_len": int(length)} | {"meta": {"n_ctx": int(length)}}:
                            return length
        return None

    def nested_option(self, name: str) -> JsonObject:
        """An option that is an object, to which the adapter may add."""
        if not isinstance(value := self.options.get(name, {}), dict):
            raise ConfigError(f"The option {name} of {self.name} must be a table, not {value!r}.")
        return value

    def address(self) -> str:
        """The base address: the one given, the one in the environment, or the vendor's."""
        given = self._base_url or os.environ.get(self.vendor.address_variable, "")
        return given.strip() or self.vendor.address

    async def connect(self) -> Endpoint:
        """Where requests go. It is asked once, at the first request."""
        return find_endpoint(self.name, self.vendor, self.address(), self._api_key, self._headers)

    def check(self, spec: ToolSpec) -> None:
        """Raises ConfigError, naming the tool, if the provider cannot take it."""
        self.tools((spec,))

    def tools(self, specs: Sequence[ToolSpec]) -> list[bytes]:
        """Each definition as JSON."""
        key = self.reader.wire
        return [spec.wire.get(key) or spec.wire.setdefault(key, encode(self.spell_tool(spec))) for spec in specs]

    def messages(self, messages: Sequence[Message]) -> list[Any]:
        """What `spell_message` gives for each."""
        key = self.reader.wire
        return [each.wire.get(key) or each.wire.setdefault(key, self.spell_message(each)) for each in messages]

    async def reply(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """The model's next turn. See `sayso.core.messages.Model`."""
        endpoint = self._endpoint = self._endpoint or await self.connect()
        attempt = partial(self._attempt, endpoint, request, on_text)
        try:
            try:
                return await attempt()
            except Failure as first:
                return await retried(attempt, first)
        except Failure as failure:
            if failure.malformed:
                return Reply(cut_off=str(failure), malformed=True)
            raise failure.as_error(f"{self.name} at {endpoint.shown} {endpoint.quote(str(failure))}") from None

    async def _attempt(self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """Sends the request, and again by a detour for each thing in it that the server objects to."""
        detours = self.detours
        if request.output is not None and not self.takes_output(request.output):
            detours |= {Fallback.DESCRIBE}
        send = self._in_steps if request.output is not None and request.tools else self._send
        request, suspects, guesses = self._images.without_refused(request), NO_IMAGES, None
        while True:
            try:
                reply = await send(endpoint, without_images(request, suspects), on_text, detours)
            except _Recognized:
                detours |= self.detours
            except Failure as failure:
                if not failure.refused:
                    raise
                if detour := detour_for(request, self.reader.wire, str(failure), detours):
                    detours |= {detour}
                    continue
                guesses = guesses or suspect_images(request, str(failure))
                if not (suspects := next(guesses, NO_IMAGES)):
                    raise
            else:
                self.detours |= detours & LASTING
                self._images.remember(suspects)
                return reply

    async def _in_steps(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None, detours: Detours
    ) -> Reply:
        if Fallback.TWO_STEPS not in detours:
            return await self._send(endpoint, request, on_text, detours)
        if request.tool_choice == "none":
            return await self._send(endpoint, replace(request, tools=()), on_text, detours)
        first = await self._send(endpoint, replace(request, output=None), None, detours)
        if first.calls or first.malformed or request.tool_choice != "auto":
            if on_text and first.text:
                on_text(first.text)
            return first
        answer = await self._send(endpoint, replace(request, tools=()), on_text, detours)
        return replace(answer, usage=first.usage + answer.usage)

    async def _send(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None, detours: Detours
    ) -> Reply:
        from sayso.models.transport import exchange  # aiohttp is slow to import, and most commands ask no model

        def on_server(server: str) -> None:
            if server == "llama.cpp" and not detours >= self.llama_cpp:
                self.detours |= self.llama_cpp
                if request.output is not None or request.tool_choice not in ("auto", "required"):
                    raise _Recognized

        wire, stream = self.reader.wire, on_text is not None
        sent = rerouted(request, wire, detours)
        if not sent.instructions.isascii():
            sent = replace(sent, instructions=well_formed(sent.instructions))
        body = orjson.dumps(self.body(sent, stream, detours))
        reader = self.reader(on_text, request.max_bytes)
        try:
            reply = await exchange(endpoint, self.path(stream), body, reader, self._seconds, on_server)
        except Failure as failure:
            if reader.spoke:  # a second attempt would repeat the text
                failure.retry_now = failure.refused = False
            raise
        if not reply.cut_off and self.used_up(reply):
            reply = replace(reply, cut_off=TOKEN_LIMIT)
        may_be_hidden = self.llama_cpp_hides_cut_off and self.detours >= self.llama_cpp
        if reply.cut_off == TOKEN_LIMIT or may_be_hidden:
            length = await self.context_length(endpoint)
            if length and reply.usage.total_tokens >= length - 1:  # the last token may not be counted
                reader.fill_context()
                reply = replace(reply, cut_off=TOKEN_LIMIT)
        if reply.opaque and (asked := instruction_for(request, detours)):
            reply = replace(reply, opaque={**reply.opaque, "asked": asked})
        if Fallback.FRESH in detours:
            reply = replace(reply, opaque={"format": wire, **(reply.opaque or {}), "fresh": True})
        return reply


def encode(*values: Json) -> bytes:
    """The values as JSON, with commas between them."""
    return encoded(values)[1:-1]


def array(items: Iterable[bytes]) -> orjson.Fragment:
    """An array of values that are already JSON."""
    return orjson.Fragment(b"[%b]" % b",".join(filter(None, items)))


def turns(encoded: Iterable[tuple[bytes, bytes]]) -> orjson.Fragment:
    """An array of alternating turns. Each message is how its role's turn opens, and its items; neighbours share one."""
    pieces, last = [b"["], b""
    for opening, items in encoded:
        if items:
            pieces += (b",", items) if opening is last else (b"]}," if last else b"", opening, items)
            last = opening
    pieces.append(b"]}]" if last else b"]")
    return orjson.Fragment(b"".join(pieces))


def result_text(result: ToolMessage, *, flagged: bool = False) -> str:
    """A result's text, never blank. A failure says so in words, unless the format has a flag for that."""
    if not result.failed:
        return result.text if result.text.strip() else BLANK
    text = result.text if result.text.strip() else "The tool gave no reason."
    return text if flagged or text.startswith("Error:") else f"Error: {text}"


def legal_id(call_id: str) -> str:
    """An id from another provider may have other characters, or more of them."""
    return call_id if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call_id) else f"call_{fingerprint(call_id)}"
