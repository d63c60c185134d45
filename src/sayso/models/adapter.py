"""What every wire format shares: sending a Request with retries and fallbacks, and encoding each value only once."""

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
from sayso.models.failures import RequestFailure, with_retries
from sayso.models.fallbacks import (
    LLAMA_CPP_FALLBACKS,
    REMEMBERED_FALLBACKS,
    Fallback,
    Fallbacks,
    apply_fallbacks,
    fallback_for,
    instruction_for,
)
from sayso.models.images import NO_IMAGES, ImageFilter, suspect_images, without_images
from sayso.models.reader import TOKEN_LIMIT, Reader
from sayso.models.vendors import Vendor

TIMEOUT = "10m"
BLANK = "(empty)"
"""Sent in place of empty text, where a provider refuses that."""
ONE_AT_A_TIME = "Make at most one function call in each turn."
_RESERVED_OPTIONS = {"model", "messages", "input", "contents", "stream", "tools", "tool_choice", "parallel_tool_calls"}


class _ServerIdentified(Exception):
    """The response's headers show a server that ignores part of this request, so it must be sent differently."""


class Adapter(ABC):
    """A model behind an HTTP API. A subclass formats the requests, and names the Reader class for its replies."""

    prefix: ClassVar[str]
    vendor: Vendor
    reader: ClassVar[type[Reader]]
    fallbacks: Fallbacks = frozenset()
    """The fallbacks that this model is known to need."""
    llama_cpp_fallbacks: ClassVar[Fallbacks] = LLAMA_CPP_FALLBACKS | {Fallback.DESCRIBE_OUTPUT}
    """The fallbacks that llama.cpp's server needs. It reads an output's schema only in Chat Completions."""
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
        if taken := sorted(_RESERVED_OPTIONS & self.options.keys()):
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
        """The host that requests go to. Empty before the first request."""
        return server[0] if (server := self.server) else ""

    @abstractmethod
    def path(self, stream: bool) -> str:
        """Return a request's path under the base address."""

    @abstractmethod
    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        """Return the request's JSON fields, including the options."""

    @abstractmethod
    def format_tool(self, spec: ToolSpec) -> JsonObject:
        """Return a tool's definition in this wire format. Raises ConfigError if the provider cannot accept it."""

    @abstractmethod
    def format_message(self, message: Message) -> Any:
        """Return a message, encoded in the form from which `body` builds the history."""

    def supports_output_schema(self, schema: JsonObject) -> bool:
        """Whether the provider's own format can express this schema."""
        return True

    def reached_token_limit(self, reply: Reply) -> bool:
        """Whether a reply that claims to be complete was in fact cut off at the token limit."""
        return False

    async def context_length(self, endpoint: Endpoint) -> int | None:
        """Ask the server for the context's size in tokens, for servers that do not report a full context.

        llama.cpp and vLLM list the size with their models. llama.cpp serves its one model under any name.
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
        """Return an option whose value is an object, for the adapter to add to. Raises ConfigError for other values."""
        if not isinstance(value := self.options.get(name, {}), dict):
            raise ConfigError(f"The option {name} of {self.name} must be a table, not {value!r}.")
        return value

    def address(self) -> str:
        """Return the base address: the argument, else the environment variable, else the vendor's default."""
        given = self._base_url or os.environ.get(self.vendor.address_variable, "")
        return given.strip() or self.vendor.address

    async def connect(self) -> Endpoint:
        """Return the endpoint for requests. Called once, at the first request."""
        return find_endpoint(self.name, self.vendor, self.address(), self._api_key, self._headers)

    def check(self, spec: ToolSpec) -> None:
        """Raise ConfigError, naming the tool, if the provider cannot accept the tool."""
        self.tools((spec,))

    def tools(self, specs: Sequence[ToolSpec]) -> list[bytes]:
        """Return each tool's definition as JSON, cached on the ToolSpec."""
        key = self.reader.wire_format
        return [spec.wire.get(key) or spec.wire.setdefault(key, encode(self.format_tool(spec))) for spec in specs]

    def messages(self, messages: Sequence[Message]) -> list[Any]:
        """Return the result of `format_message` for each message, cached on the message."""
        key = self.reader.wire_format
        return [each.wire.get(key) or each.wire.setdefault(key, self.format_message(each)) for each in messages]

    async def reply(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """Return the model's next reply. See `sayso.core.messages.Model`."""
        endpoint = self._endpoint = self._endpoint or await self.connect()
        attempt = partial(self._attempt, endpoint, request, on_text)
        try:
            try:
                return await attempt()
            except RequestFailure as first:
                return await with_retries(attempt, first)
        except RequestFailure as failure:
            if failure.malformed:
                return Reply(cut_off=str(failure), malformed=True)
            raise failure.as_error(f"{self.name} at {endpoint.shown} {endpoint.quote(str(failure))}") from None

    async def _attempt(self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None) -> Reply:
        """Send the request. Each time the server refuses it, send it again with a fallback or with fewer images."""
        fallbacks = self.fallbacks
        if request.output is not None and not self.supports_output_schema(request.output):
            fallbacks |= {Fallback.DESCRIBE_OUTPUT}
        send = self._send_in_steps if request.output is not None and request.tools else self._send
        request, suspects, guesses = self._images.without_refused(request), NO_IMAGES, None
        while True:
            try:
                reply = await send(endpoint, without_images(request, suspects), on_text, fallbacks)
            except _ServerIdentified:
                fallbacks |= self.fallbacks
            except RequestFailure as failure:
                if not failure.refused:
                    raise
                if fallback := fallback_for(request, self.reader.wire_format, str(failure), fallbacks):
                    fallbacks |= {fallback}
                    continue
                guesses = guesses or suspect_images(request, str(failure))
                if not (suspects := next(guesses, NO_IMAGES)):
                    raise
            else:
                self.fallbacks |= fallbacks & REMEMBERED_FALLBACKS
                self._images.remember(suspects)
                return reply

    async def _send_in_steps(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None, fallbacks: Fallbacks
    ) -> Reply:
        if Fallback.TWO_STEPS not in fallbacks:
            return await self._send(endpoint, request, on_text, fallbacks)
        if request.tool_choice == "none":
            return await self._send(endpoint, replace(request, tools=()), on_text, fallbacks)
        first = await self._send(endpoint, replace(request, output=None), None, fallbacks)
        if first.calls or first.malformed or request.tool_choice != "auto":
            if on_text and first.text:
                on_text(first.text)
            return first
        answer = await self._send(endpoint, replace(request, tools=()), on_text, fallbacks)
        return replace(answer, usage=first.usage + answer.usage)

    async def _send(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None, fallbacks: Fallbacks
    ) -> Reply:
        from sayso.models.transport import exchange  # aiohttp is slow to import, and most commands ask no model

        def on_server(server: str) -> None:
            if server == "llama.cpp" and not fallbacks >= self.llama_cpp_fallbacks:
                self.fallbacks |= self.llama_cpp_fallbacks
                if request.output is not None or request.tool_choice not in ("auto", "required"):
                    raise _ServerIdentified

        wire_format, stream = self.reader.wire_format, on_text is not None
        sent = apply_fallbacks(request, wire_format, fallbacks)
        if not sent.instructions.isascii():
            sent = replace(sent, instructions=well_formed(sent.instructions))
        body = orjson.dumps(self.body(sent, stream, fallbacks))
        reader = self.reader(on_text, request.max_bytes)
        try:
            reply = await exchange(endpoint, self.path(stream), body, reader, self._seconds, on_server)
        except RequestFailure as failure:
            if reader.text_emitted:  # a second attempt would repeat the text
                failure.retry_now = failure.refused = False
            raise
        if not reply.cut_off and self.reached_token_limit(reply):
            reply = replace(reply, cut_off=TOKEN_LIMIT)
        may_be_hidden = self.llama_cpp_hides_cut_off and self.fallbacks >= self.llama_cpp_fallbacks
        if reply.cut_off == TOKEN_LIMIT or may_be_hidden:
            length = await self.context_length(endpoint)
            if length and reply.usage.total_tokens >= length - 1:  # the last token may not be counted
                reader.note_full_context()
                reply = replace(reply, cut_off=TOKEN_LIMIT)
        if reply.opaque and (asked := instruction_for(request, fallbacks)):
            reply = replace(reply, opaque={**reply.opaque, "asked": asked})
        if Fallback.DROP_EARLIER_REASONING in fallbacks:
            reply = replace(reply, opaque={"format": wire_format, **(reply.opaque or {}), "fresh": True})
        return reply


def encode(*values: Json) -> bytes:
    """Return the values as JSON, separated by commas."""
    return encoded(values)[1:-1]


def array(items: Iterable[bytes]) -> orjson.Fragment:
    """Return a JSON array of items that are already encoded."""
    return orjson.Fragment(b"[%b]" % b",".join(filter(None, items)))


def alternating_messages(encoded: Iterable[tuple[bytes, bytes]]) -> orjson.Fragment:
    """Return a JSON array of messages whose roles alternate, by merging adjacent messages of one role.

    Each input is the JSON that opens a message of its role, and the message's encoded items.
    """
    pieces, last = [b"["], b""
    for opening, items in encoded:
        if items:
            pieces += (b",", items) if opening is last else (b"]}," if last else b"", opening, items)
            last = opening
    pieces.append(b"]}]" if last else b"]")
    return orjson.Fragment(b"".join(pieces))


def result_text(result: ToolMessage, *, flagged: bool = False) -> str:
    """Return a result's text, never blank. A failure is prefixed with "Error:", unless the format has it `flagged`."""
    if not result.failed:
        return result.text if result.text.strip() else BLANK
    text = result.text if result.text.strip() else "The tool gave no reason."
    return text if flagged or text.startswith("Error:") else f"Error: {text}"


def legal_id(call_id: str) -> str:
    """Return a call id that this provider accepts. Another provider's id may be longer or have other characters."""
    return call_id if re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call_id) else f"call_{fingerprint(call_id)}"
