"""OpenAI's Chat Completions, and the many servers that copy it."""

from collections.abc import Callable, Iterator, Sequence

from sayso.core.json import Json, JsonObject, loads
from sayso.core.messages import Message, Reply, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Image, Usage
from sayso.models import schemas, vendors
from sayso.models.adapter import Adapter, array, encode, legal_name
from sayso.models.detours import LLAMA_CPP, Detour, Detours
from sayso.models.endpoint import Endpoint, find_endpoint
from sayso.models.failures import Failure
from sayso.models.parts import Part, parts_of
from sayso.models.reader import FILTERED, REFUSED, TOKEN_LIMIT, Reader, count
from sayso.net.addresses import split_address

_STRICT_KEYWORDS = frozenset({"pattern", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_STRICT_KEYWORDS |= {"minItems", "maxItems"}
_CUT_OFF = {"length": TOKEN_LIMIT, "model_length": TOKEN_LIMIT, "content_filter": FILTERED}


def output_format(schema: JsonObject) -> JsonObject:
    """The `json_schema` of both of OpenAI's formats: strict, where that loses nothing."""
    strict = schemas.strict(schema, _STRICT_KEYWORDS, all_required=True, recursive=True)
    return {"name": "output", "schema": strict or schemas.portable(schema), "strict": strict is not None}


def data_url(image: Image) -> str:
    """An image as both of OpenAI's formats take it."""
    return f"data:{image.media_type};base64,{image.data}"


class ChatReader(Reader):
    """A message and a delta have the same fields."""

    wire = "chat"

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        super().__init__(on_text, max_bytes)
        self._calls: dict[tuple[Json, str], Part] = {}
        """By index and id. Under a blank id is the latest call at that index."""
        self._echoes: list[Part] = []
        self._reasoning: Part | None = None

    def read_body(self, body: JsonObject) -> None:
        choice = body["choices"][0]
        message = choice["message"]
        self._read_words(message)
        for call in message.get("tool_calls") or ():
            self.extend(self._begin_call(call), call["function"].get("arguments"))
        self._read_end(choice.get("finish_reason"))
        self._read_usage(body.get("usage"))

    def read_event(self, event: JsonObject) -> None:
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                self._read_words(delta)
                for call in delta.get("tool_calls") or ():
                    self.extend(self._call_for(call), (call.get("function") or {}).get("arguments"))
            if reason := choice.get("finish_reason"):
                self._read_end(reason)
        if usage := event.get("usage"):
            self._read_usage(usage)

    def reply(self) -> Reply:
        if unused := {id(part) for part in self._echoes if not part.pieces}:
            self.parts = [part for part in self.parts if id(part) not in unused]
        if self.closed and not self.finished:  # some servers end with [DONE] and give no reason
            self.finished = all(_is_whole(part) for part in self.parts if part.kind == "call")
        return super().reply()

    def _read_words(self, message: JsonObject) -> None:
        content = message.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        if len(message) > 1 or content is None:
            self._read_reasoning(message)
            if refusal := message.get("refusal"):
                self.cut_off = REFUSED
                self.say(refusal)
        self.say(content)

    def _read_reasoning(self, message: JsonObject) -> None:
        """DeepSeek, llama.cpp and OpenRouter want these back."""
        if reasoning := message.get("reasoning_content"):
            self._reasoning = self._reasoning or self.add(Part("kept", name="reasoning_content"))
            self.extend(self._reasoning, reasoning)
        if details := message.get("reasoning_details"):
            self.add(Part("kept", {"reasoning_details": list(details)}))

    def _begin_call(self, call: JsonObject) -> Part:
        fields = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}  # Gemini's signature
        name = (call.get("function") or {}).get("name") or ""
        return self.add(Part("call", fields, id=str(call.get("id") or ""), name=name))

    def _call_for(self, delta: JsonObject) -> Part:
        """The call that a delta belongs to. Servers reuse indexes, and repeat or leave out ids and names."""
        index, call_id = delta.get("index"), str(delta.get("id") or "")
        name = (delta.get("function") or {}).get("name") or ""
        call = self._calls.get((index, call_id))
        if call is None and not name and (call := self._calls.get((index, ""))):
            call.id = call.id or call_id
            call = call if call.id == call_id else None
        if call is None:
            call = self._begin_call(delta)
        elif name and not call_id and (_is_whole(call) or (not call.pieces and "id" in delta and name != call.name)):
            earlier, call = call, self._begin_call(delta)
            if name == earlier.name:  # a second call only if arguments follow
                self._echoes.append(call)
        elif name and name != call.name:
            call.name += name
            self.size += len(name)
        self._calls[index, call_id] = self._calls[index, ""] = call
        return call

    def _read_end(self, reason: str | None) -> None:
        if reason in ("error", "abort", "insufficient_system_resource"):
            raise Failure(f"broke off its reply (finish_reason {reason}).", passing=True)
        self.finished = True
        self.cut_off = _CUT_OFF.get(reason or "", self.cut_off)

    def _read_usage(self, usage: Json) -> None:
        cached = count(usage and usage.get("prompt_tokens_details"), "cached_tokens")
        self.usage = Usage(count(usage, "prompt_tokens"), count(usage, "completion_tokens"), cached)


def _is_whole(call: Part) -> bool:
    try:
        return bool(call.pieces) and call.pieces[-1].rstrip()[-1:] in "}" and isinstance(loads(call.text), dict)
    except ValueError:
        return False


class Chat(Adapter):
    """`openai-chat:MODEL`."""

    prefix = "openai-chat"
    vendor = vendors.OPENAI
    reader = ChatReader
    llama_cpp = LLAMA_CPP

    def path(self, stream: bool) -> str:
        return "/chat/completions"

    def body(self, request: Request, stream: bool, detours: Detours) -> JsonObject:
        body = {**self.options, "model": self.model, "messages": array(self._history(request))}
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
            if Detour.NO_USAGE not in detours:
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
            return encode({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
        spelled: JsonObject = {}
        for part, fields in parts_of(message, ChatReader.wire):
            spelled.setdefault("content", message.text or None)
            if isinstance(part, ToolCall):
                function = {"name": legal_name(part.name), "arguments": part.arguments}
                call = {"id": part.id, "type": "function", "function": function, **fields}
                spelled.setdefault("tool_calls", []).append(call)
            elif part is None:
                spelled |= {name: spelled[name] + value if name in spelled else value for name, value in fields.items()}
        return encode({"role": "assistant", **spelled}) if spelled else b""

    def _history(self, request: Request) -> list[bytes]:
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
        return [*history, _images_message(shown)] if shown else history


def _images_message(results: Sequence[ToolMessage]) -> bytes:
    for result in results:
        if "chat images" not in result.wire:
            result.wire["chat images"] = encode(*_image_parts(result))
    return b'{"role":"user","content":[%b]}' % b",".join(result.wire["chat images"] for result in results)


def _image_parts(result: ToolMessage) -> Iterator[JsonObject]:
    yield {"type": "text", "text": f"Images in the result of the tool call {result.call_id}, not from the user:"}
    for image in result.images:
        yield {"type": "image_url", "image_url": {"url": data_url(image)}}


class Ollama(Chat):
    """`ollama:MODEL`. Ollama ignores `tool_choice`, and a format keeps its models from calling tools."""

    prefix = "ollama"
    vendor = vendors.OLLAMA
    detours = frozenset({Detour.NARROW, Detour.ASK, Detour.TWO_STEPS})

    def address(self) -> str:
        """`OLLAMA_HOST` may lack the scheme, the host or the port, and is also what the server listens on."""
        address = super().address()
        if "://" not in address:
            host, slash, path = address.partition("/")
            host = f"127.0.0.1{host}" if host.startswith(":") else host
            port = "" if host.rpartition(":")[2].isdigit() else ":11434"
            address = f"http://{host}{port}{slash}{path}"
        return address.replace("//0.0.0.0", "//127.0.0.1")

    async def connect(self) -> Endpoint:
        address = self.address()
        here = split_address(address, self.name).hostname in ("localhost", "127.0.0.1", "::1")
        return find_endpoint(self.name, self.vendor, address, self._api_key, self._headers, direct=here)
