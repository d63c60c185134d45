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
from sayso.models.fallbacks import LLAMA_CPP, Detours, Fallback
from sayso.models.images import media_type_of
from sayso.models.parts import parts_of
from sayso.net.addresses import split_address
from sayso.schema.adapt import portable

MOST_TOOLS = 128
"""On OpenAI's and Azure's own hosts."""
_SEPARATOR = b'{"role":"assistant","content":"(Results received.)"}'
_STRICT_KEYWORDS = frozenset({"pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_STRICT_KEYWORDS |= {"minItems", "maxItems"}


def output_format(schema: JsonObject) -> JsonObject:
    """The `json_schema` of both of OpenAI's formats: strict, where that loses nothing."""
    strict = schemas.strict(schema, _STRICT_KEYWORDS, all_required=True, recursive=True)
    return {"name": "output", "schema": strict or portable(schema), "strict": strict is not None}


def data_url(image: Image) -> str:
    """An image as both of OpenAI's formats take it."""
    return f"data:{media_type_of(image)};base64,{image.data}"


class Chat(Adapter):
    """`openai-chat:MODEL`."""

    prefix = "openai-chat"
    vendor = vendors.OPENAI
    reader = ChatReader
    llama_cpp = LLAMA_CPP

    @cached_property
    def max_tools(self) -> int | None:
        """The most tools that a request may offer, if there is a limit."""
        host = self.host or split_address(self.address(), self.name).hostname or ""
        return MOST_TOOLS if host.endswith(vendors.OPENAI_DOMAINS) else None

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def body(self, request: Request, stream: bool, detours: Detours) -> JsonObject:
        body = {**self.options, "model": self.model, "messages": array(self._history(request, detours))}
        at_openai = self.host.endswith(vendors.OPENAI_DOMAINS)
        if "max_tokens" in body and at_openai != (Fallback.OTHER_LIMIT in detours):
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        if at_openai and len(request.tools) > MOST_TOOLS:
            raise ConfigError(
                f"{self.name} takes at most {MOST_TOOLS} tools at {self.host}, and would be offered "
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
            if Fallback.NO_USAGE not in detours:
                body.setdefault("stream_options", {"include_usage": True})
        return body

    def spell_tool(self, spec: ToolSpec) -> JsonObject:
        function = {
            "name": spec.name,
            "description": spec.description,
            "parameters": schemas.parameters(spec, self.name),
        }
        return {"type": "function", "function": function}

    def spell_message(self, message: Message) -> bytes:
        if isinstance(message, UserMessage):
            return encode({"role": "user", "content": message.text})
        if isinstance(message, ToolMessage):
            return encode({"role": "tool", "tool_call_id": message.call_id, "content": result_text(message)})
        spelled: JsonObject = {}
        for part, fields in parts_of(message, ChatReader.wire):
            spelled.setdefault("content", message.text or None)
            if isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": part.arguments}
                call = {"id": part.id, "type": "function", "function": function, **fields}
                spelled.setdefault("tool_calls", []).append(call)
            elif part is None:
                spelled |= {name: spelled[name] + value if name in spelled else value for name, value in fields.items()}
        if thoughts := spelled.pop(THOUGHTS, None):
            spelled["content"] = thoughts + message.text
        return encode({"role": "assistant", **spelled}) if spelled else b""

    def _history(self, request: Request, detours: Detours) -> list[bytes]:
        """Many chat templates refuse two user messages in a row, and only a user's message can hold images."""
        history = [encode({"role": "system", "content": request.instructions})] if request.instructions else []
        shown: list[ToolMessage] = []
        said: str | None = None
        for message, encoded in zip(request.messages, self.messages(request.messages), strict=True):
            if type(message) is ToolMessage:
                if message.images:
                    shown.append(message)
            elif shown:
                history.append(_images_message(shown))
                shown = []
            if type(message) is UserMessage:
                if said is None:
                    said = message.text
                    history.append(encoded)
                else:
                    said = f"{said}\n\n{message.text}"
                    history[-1] = self.spell_message(UserMessage(said))
            elif encoded:
                said = None
                history.append(encoded)
        if shown:
            history.append(_images_message(shown))
        if Fallback.SEPARATE in detours:
            history = list(_separated(history))
        if Fallback.EMPTY_REASONING in detours:
            history = [_with_reasoning_field(message) for message in history]
        return history


def _separated(history: Sequence[bytes]) -> Iterator[bytes]:
    """With a turn of the model before each user's message that follows a result, or the images of one."""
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
