"""OpenAI's Chat Completions, and the many servers that copy it."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from sayso.core.errors import ConfigError
from sayso.core.json import JsonObject
from sayso.core.messages import Message, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Image
from sayso.models import schemas, vendors
from sayso.models.adapter import Adapter, array, encode, result_text
from sayso.models.chat_reader import THOUGHTS, ChatReader
from sayso.models.fallbacks import LLAMA_CPP_FALLBACKS, Fallback, Fallbacks
from sayso.models.images import media_type_of
from sayso.models.parts import parts_of
from sayso.net.addresses import split_address
from sayso.schema.adapt import portable

MAX_TOOLS = 128
"""The most tools that a request may offer on OpenAI's and Azure's own hosts."""
_SEPARATOR = b'{"role":"assistant","content":"(Results received.)"}'
_STRICT_KEYWORDS = frozenset({"pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_STRICT_KEYWORDS |= {"minItems", "maxItems"}


def output_format(schema: JsonObject) -> JsonObject:
    """Return the `json_schema` field for both of OpenAI's formats. It is strict unless that would rule out answers."""
    strict = schemas.strict(schema, _STRICT_KEYWORDS, all_required=True, recursive=True)
    return {"name": "output", "schema": strict or portable(schema), "strict": strict is not None}


def data_url(image: Image) -> str:
    """Return an image in the form that both of OpenAI's formats accept."""
    return f"data:{media_type_of(image)};base64,{image.data}"


class Chat(Adapter):
    """`openai-chat:MODEL`."""

    prefix = "openai-chat"
    vendor = vendors.OPENAI
    reader = ChatReader
    llama_cpp_fallbacks = LLAMA_CPP_FALLBACKS

    @cached_property
    def max_tools(self) -> int | None:
        """The most tools that a request may offer, if there is a limit."""
        host = self.host or split_address(self.address(), self.name).hostname or ""
        return MAX_TOOLS if host.endswith(vendors.OPENAI_DOMAINS) else None

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        body = {**self.options, "model": self.model, "messages": array(self._history(request, fallbacks))}
        at_openai = self.host.endswith(vendors.OPENAI_DOMAINS)
        if "max_tokens" in body and at_openai != (Fallback.SWAP_MAX_TOKENS in fallbacks):
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        if at_openai and len(request.tools) > MAX_TOOLS:
            raise ConfigError(
                f"{self.name} takes at most {MAX_TOOLS} tools at {self.host}, and would be offered "
                f"{len(request.tools)}. Give the agent fewer, set tool_search=True, or use openai:{self.model}."
            )
        if request.tools:
            body["tools"] = array(self.tools(request.tools))
            if isinstance(choice := request.tool_choice, ToolSpec):
                body["tool_choice"] = {"type": "function", "function": {"name": choice.name}}
            elif choice != "auto":
                body["tool_choice"] = choice
            if request.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = request.parallel_tool_calls
        if request.output is not None:
            body["response_format"] = {"type": "json_schema", "json_schema": output_format(request.output)}
        if stream:
            body["stream"] = True
            if Fallback.NO_USAGE not in fallbacks:
                body.setdefault("stream_options", {"include_usage": True})
        return body

    def format_tool(self, spec: ToolSpec) -> JsonObject:
        function = {
            "name": spec.name,
            "description": spec.description,
            "parameters": schemas.parameters(spec, self.name),
        }
        return {"type": "function", "function": function}

    def format_message(self, message: Message) -> bytes:
        if isinstance(message, UserMessage):
            return encode({"role": "user", "content": message.text})
        if isinstance(message, ToolMessage):
            return encode({"role": "tool", "tool_call_id": message.call_id, "content": result_text(message)})
        formatted: JsonObject = {}
        for part, fields in parts_of(message, ChatReader.wire_format):
            formatted.setdefault("content", message.text or None)
            if isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": part.arguments}
                call = {"id": part.id, "type": "function", "function": function, **fields}
                formatted.setdefault("tool_calls", []).append(call)
            elif part is None:
                formatted |= {
                    name: formatted[name] + value if name in formatted else value for name, value in fields.items()
                }
        if thoughts := formatted.pop(THOUGHTS, None):
            formatted["content"] = thoughts + message.text
        return encode({"role": "assistant", **formatted}) if formatted else b""

    def _history(self, request: Request, fallbacks: Fallbacks) -> list[bytes]:
        """Return the encoded messages, with adjacent user messages merged and results' images in a user message.

        Many chat templates refuse two user messages in a row, and only a user message can hold images.
        """
        history = [encode({"role": "system", "content": request.instructions})] if request.instructions else []
        with_images: list[ToolMessage] = []
        user_text: str | None = None
        for message, encoded in zip(request.messages, self.messages(request.messages), strict=True):
            if type(message) is ToolMessage:
                if message.images:
                    with_images.append(message)
            elif with_images:
                history.append(_images_message(with_images))
                with_images = []
            if type(message) is UserMessage:
                if user_text is None:
                    user_text = message.text
                    history.append(encoded)
                else:
                    user_text = f"{user_text}\n\n{message.text}"
                    history[-1] = self.format_message(UserMessage(user_text))
            elif encoded:
                user_text = None
                history.append(encoded)
        if with_images:
            history.append(_images_message(with_images))
        if Fallback.SEPARATE_ROLES in fallbacks:
            history = list(_separated(history))
        if Fallback.EMPTY_REASONING in fallbacks:
            history = [_with_reasoning_field(message) for message in history]
        return history


def _separated(history: Sequence[bytes]) -> Iterator[bytes]:
    """Yield the history with an assistant message between a tool's result and a user message that follows it."""
    answered = True
    for message in history:
        if message.startswith(b'{"role":"user"') and not answered:
            yield _SEPARATOR
        answered = message.startswith((b'{"role":"assistant"', b'{"role":"system"'))
        yield message


def _with_reasoning_field(message: bytes) -> bytes:
    if message.startswith(b'{"role":"assistant"') and b'"reasoning_content":' not in message:
        return message[:-1] + b',"reasoning_content":""}'
    return message


def _images_message(results: Sequence[ToolMessage]) -> bytes:
    for result in results:
        if "chat images" not in result.wire:
            result.wire["chat images"] = encode(*_image_parts(result))
    return b'{"role":"user","content":[%b]}' % b",".join(result.wire["chat images"] for result in results)


def _image_parts(result: ToolMessage) -> Iterator[JsonObject]:
    yield {"type": "text", "text": f"Images in the result of the tool call {result.call_id}, not from the user:"}
    for image in result.images:
        yield {"type": "image_url", "image_url": {"url": data_url(image)}}
