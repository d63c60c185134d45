"""Anthropic's Messages API."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from sayso.core.json import JsonObject, loads
from sayso.core.messages import Message, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Usage
from sayso.models import schemas, vendors
from sayso.models.adapter import BLANK, Adapter, alternating_messages, array, encode, legal_id, result_text
from sayso.models.assembly import AssemblyError
from sayso.models.fallbacks import Fallback, Fallbacks
from sayso.models.images import media_type_of
from sayso.models.parts import Part, parts_of
from sayso.models.reader import REFUSED, TOKEN_LIMIT, Reader, count

API_VERSION = "2026-10-21"
SAMPLING_VERSION = "2023-06-01"
"""The last version that takes `temperature`, `top_p` and `top_k`."""
MAX_TOKENS = 16_384
"""The default for `max_tokens`, which the API requires. A thinking budget is added to it."""
BREAKPOINTS = 4

_USER, _ASSISTANT = b'{"role":"user","content":[', b'{"role":"assistant","content":['
_NEVER_FORCED = r"claude-(opus|sonnet)-5-[5-9]\b|claude-(fable|mythos)-5-[1-9]\b"
_FINISHED = ("end_turn", "tool_use", "stop_sequence")
_CUT_OFF = {"max_tokens": TOKEN_LIMIT, "refusal": REFUSED}


class AnthropicReader(Reader):
    """Reads a message, which is a list of blocks. A stream starts each block, and then adds to it by its index."""

    wire_format = "anthropic"

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        super().__init__(on_text, max_bytes)
        self._blocks: dict[int, Part] = {}
        self._continued: set[Part] = set()
        self._counts: JsonObject = {}
        self._stray = False

    def read_body(self, body: JsonObject) -> None:
        for block in body["content"]:
            self._begin(block)
        self.identify(body.get("model"), body.get("id"))
        self._read_usage(body)
        self._read_end(body.get("stop_reason") or "end_turn")

    def read_event(self, event: JsonObject) -> None:
        kind = event["type"]
        if kind == "content_block_delta":
            self._read_delta(self._blocks[event["index"]], event["delta"])
        elif kind == "content_block_start":
            self._blocks[event["index"]] = self._begin(event["content_block"])
        elif kind == "message_start":
            if self.parts:
                raise ValueError("a second message began")
            self.identify(event["message"].get("model"), event["message"].get("id"))
            self._read_usage(event["message"])
        elif kind == "message_delta":
            self._read_usage(event)
            if reason := event["delta"].get("stop_reason"):
                self._read_end(reason)
        elif kind == "message_stop":
            self.closed = True

    def finish_calls(self) -> None:
        if self._stray:
            raise AssemblyError("a piece belongs to no call")
        for part in self._continued:  # a call without arguments has an empty delta, and a placeholder has none
            if part.kind == "call" and not part.pieces and not self.cut_off:
                self.extend(part, "{}")

    def _begin(self, block: JsonObject) -> Part:
        if block["type"] == "text":
            return self.add(Part("text"), block.get("text"))
        if block["type"] == "tool_use":
            return self.add(Part("call", id=block.get("id") or "", name=block["name"]), block.get("input") or None)
        if block["type"] == "thinking":
            return self.add(Part("kept", {**block, "thinking": ""}, name="thinking"), block.get("thinking"))
        return self.add(Part("kept", block))

    def _read_delta(self, part: Part, delta: JsonObject) -> None:
        self._continued.add(part)
        if delta["type"] == "signature_delta":
            part.fields["signature"] = delta["signature"]
            self.size += len(delta["signature"])
        elif delta.get("partial_json") and part.kind != "call" and "input" not in part.fields:
            self._stray = True
        else:
            self.extend(part, delta.get("text") or delta.get("partial_json") or delta.get("thinking"))

    def _read_usage(self, holder: JsonObject) -> None:
        self._counts |= {name: value for name, value in (holder.get("usage") or {}).items() if value is not None}
        read = count(self._counts, "cache_read_input_tokens")
        new = count(self._counts, "input_tokens", "cache_creation_input_tokens")
        self.usage = Usage(read + new, count(self._counts, "output_tokens"), read)

    def _read_end(self, reason: str) -> None:
        self.finished = True
        self.expects_call = reason == "tool_use"
        if reason == "schema_enforcement_failed":
            self.malformed = f"the provider stopped it ({reason})"
        elif reason == "model_context_window_exceeded":
            self.note_full_context()
        elif reason not in _FINISHED:
            self.cut_off = _CUT_OFF.get(reason, f"the provider stopped it ({reason})")


class Anthropic(Adapter):
    """`anthropic:MODEL`."""

    prefix = "anthropic"
    vendor = vendors.ANTHROPIC
    reader = AnthropicReader

    def __init__(self, model: str, **keywords: Any) -> None:
        super().__init__(model, **keywords)
        version = SAMPLING_VERSION if self.options.keys() & {"temperature", "top_p", "top_k"} else API_VERSION
        self._headers = {"anthropic-version": version, **self._headers}
        thinking = self.nested_option("thinking")
        self.options.setdefault("max_tokens", MAX_TOKENS + count(thinking, "budget_tokens"))
        if thinking.get("type") == "enabled" or re.search(_NEVER_FORCED, model):
            self.fallbacks = frozenset({Fallback.ASK_IN_WORDS})

    def path(self, stream: bool) -> str:
        return "/messages"

    def supports_output_schema(self, schema: JsonObject) -> bool:
        return _output_schema(schema) is not None

    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        body = {**self.options, "model": self.model, "messages": alternating_messages(self.messages(request.messages))}
        if request.instructions.strip():
            body["system"] = request.instructions
        if request.tools:
            body["tools"] = array(self._with_breakpoints(request.tools))
            if (choice := _tool_choice(request)) != {"type": "auto"}:
                body["tool_choice"] = choice
        if request.output is not None:
            wanted = {"type": "json_schema", "schema": _output_schema(request.output)}
            body["output_config"] = {**self.nested_option("output_config"), "format": wanted}
        if stream:
            body["stream"] = True
        return body

    def format_tool(self, spec: ToolSpec) -> JsonObject:
        return {"name": spec.name, "description": spec.description, "input_schema": schemas.parameters(spec, self.name)}

    def format_message(self, message: Message) -> tuple[bytes, bytes]:
        if isinstance(message, UserMessage):
            return _USER, encode(*_text(message.text) or _text(BLANK))
        if isinstance(message, ToolMessage):
            return _USER, encode(_result(message))
        blocks = []
        for part, fields in parts_of(message, AnthropicReader.wire_format):
            if isinstance(part, ToolCall):
                call = {"id": legal_id(part.id), "name": part.name, "input": loads(part.arguments)}
                blocks.append({"type": "tool_use", **call})
            else:
                blocks += [fields] if part is None else _text(part)
        return _ASSISTANT, encode(*blocks)

    def _with_breakpoints(self, specs: Sequence[ToolSpec]) -> list[bytes]:
        """Return the tools with cache breakpoints. A breakpoint caches all before it, so the last ones are kept."""
        tools = self.tools(specs)
        free = BREAKPOINTS - ("cache_control" in self.options)
        for at in [at for at, spec in enumerate(specs) if spec.cache][-free:]:
            tools[at] = tools[at][:-1] + b',"cache_control":{"type":"ephemeral"}}'
        return tools


def _tool_choice(request: Request) -> JsonObject:
    choice = request.tool_choice
    formatted: JsonObject = {"type": "any" if choice == "required" else choice}
    if isinstance(choice, ToolSpec):
        formatted = {"type": "tool", "name": choice.name}
    if request.parallel_tool_calls is not None and choice != "none":
        formatted["disable_parallel_tool_use"] = not request.parallel_tool_calls
    return formatted


def _output_schema(schema: JsonObject) -> JsonObject | None:
    return schemas.strict(schema, frozenset(), all_required=False, recursive=False)


def _text(text: str) -> list[JsonObject]:
    """Return a list of one text block, or none for blank text, which the API refuses."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _result(message: ToolMessage) -> JsonObject:
    images = [
        {"type": "image", "source": {"type": "base64", "media_type": media_type_of(image), "data": image.data}}
        for image in message.images
    ]
    text = result_text(message, flagged=True)
    content = [*_text(text), *images] if images else text
    result = {"type": "tool_result", "tool_use_id": legal_id(message.call_id), "content": content}
    return {**result, "is_error": True} if message.failed else result
