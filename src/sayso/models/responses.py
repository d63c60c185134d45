"""OpenAI's Responses API. The history is sent with each request, and nothing is stored with the provider."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from sayso.core.json import Json, JsonObject, fingerprint
from sayso.core.messages import Message, Reply, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Usage
from sayso.models import schemas, vendors
from sayso.models.adapter import Adapter, array, encode, legal_id, result_text
from sayso.models.assembly import AssemblyError
from sayso.models.chat import data_url, output_format
from sayso.models.failures import failure_in_reply
from sayso.models.fallbacks import Fallback, Fallbacks
from sayso.models.parts import Part, parts_of
from sayso.models.reader import FILTERED, PART_BYTES, REFUSED, TOKEN_LIMIT, Reader, count

_CUT_OFF = {"max_output_tokens": TOKEN_LIMIT, "content_filter": FILTERED}


class ResponsesReader(Reader):
    """Reads text from deltas, and calls and reasoning from finished items."""

    wire_format = "responses"

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        super().__init__(on_text, max_bytes)
        self._streamed: Part | None = None
        self._read: Counter[str] = Counter()
        """How many items of each type were read."""
        self._announced: set[str] = set()
        self._arguments: dict[Json, Part] = {}
        """Streamed arguments by item, for servers that leave them out of the finished item."""

    def read_body(self, body: JsonObject) -> None:
        for at, item in enumerate(body["output"]):
            self._read_item(item, at)
        self._read_end(body, body.get("status") or "completed")

    def read_event(self, event: JsonObject) -> None:
        kind = event["type"]
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self._streamed = self._streamed or self.add(Part("text"))
            self.extend(self._streamed, event["delta"])
        elif kind == "response.function_call_arguments.delta":
            key = event.get("output_index", event.get("item_id"))  # some proxies give each event a new id
            self.size += 0 if key in self._arguments else PART_BYTES + len(str(key))
            self.extend(self._arguments.setdefault(key, Part("call")), event["delta"])
        elif kind == "response.output_item.added" and event["item"].get("type") == "function_call":
            key = str(event["item"].get("call_id") or event.get("output_index"))
            self.size += PART_BYTES + len(key)
            self._announced.add(key)
        elif kind == "response.output_item.done":
            self._read_item(event["item"], event.get("output_index"))
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            response = event["response"]
            self._read_rest(response.get("output") or [])
            self._read_end(response, kind.removeprefix("response."))
        elif kind == "error":
            raise failure_in_reply(event)

    def finish_calls(self) -> None:
        if self.cut_off:
            return
        calls = [part for part in self.parts if part.kind == "call"]
        if any(map(_has_arguments, self._arguments.values())) and not (calls and all(map(_has_arguments, calls))):
            raise AssemblyError("a piece belongs to no call")
        if len(calls) < len(self._announced):
            raise AssemblyError("a call was begun and not finished")

    def _read_rest(self, output: list[JsonObject]) -> None:
        """Read the items that only the last event holds.

        Their ids may differ from the stream's, so types are counted.
        """
        listed = {item.get("call_id"): item for item in output if item["type"] == "function_call"}
        for call in self.parts:
            if call.kind == "call" and not _has_arguments(call) and call.id in listed:
                self.extend(call, listed[call.id].get("arguments"))
        for at, item in enumerate(output):
            if self._read[item["type"]] > 0:
                self._read[item["type"]] -= 1
            else:
                self._read_item(item, at)
                self._read[item["type"]] = 0

    def _read_item(self, item: JsonObject, at: Json) -> None:
        self._read[item["type"]] += 1
        fields = {name: item[name] for name in ("id", "phase") if item.get(name)}
        if item["type"] == "message":
            refusal = "".join(part["refusal"] for part in item["content"] if part["type"] == "refusal")
            if refusal:
                self.cut_off = REFUSED
            text = "".join(part["text"] for part in item["content"] if part["type"] == "output_text") + refusal
            part, self._streamed = self._streamed or self.add(Part("text"), text), None
            part.fields = fields
        elif item["type"] == "function_call":
            call = Part("call", fields, id=item.get("call_id") or "", name=item["name"])
            streamed = self._arguments.pop(at, None) or self._arguments.pop(item.get("id"), None)
            self.size -= len(streamed.text.encode()) if streamed else 0
            self.add(call, item.get("arguments"))
            if streamed and not _has_arguments(call):
                self.extend(call, streamed.text)
            if item.get("status") == "incomplete":
                self.cut_off = TOKEN_LIMIT
        else:
            self.add(Part("kept", item))

    def _read_end(self, response: JsonObject, status: str) -> None:
        if status == "incomplete":
            reason = (response.get("incomplete_details") or {}).get("reason") or "no reason given"
            self.cut_off = _CUT_OFF.get(reason, f"the provider stopped it ({reason})")
        elif status != "completed":
            raise failure_in_reply(response.get("error") or f"the response is {status}")
        self.identify(response.get("model"), response.get("id"))
        usage = response.get("usage") or {}
        cached = count(usage.get("input_tokens_details"), "cached_tokens")
        self.usage = Usage(count(usage, "input_tokens"), count(usage, "output_tokens"), cached)
        self.finished = self.closed = True


def _has_arguments(call: Part) -> bool:
    return call.text.strip() not in ("", "{}")


class Responses(Adapter):
    """`openai:MODEL`."""

    prefix = "openai"
    vendor = vendors.OPENAI
    reader = ResponsesReader
    llama_cpp_hides_cut_off = True

    def __init__(self, model: str, **keywords: Any) -> None:
        super().__init__(model, **keywords)
        if "max_tokens" in self.options:
            self.options["max_output_tokens"] = self.options.pop("max_tokens")

    def path(self, stream: bool) -> str:
        return "/responses"

    def reached_token_limit(self, reply: Reply) -> bool:
        """Compare the usage with the limit. llama.cpp reports a response as completed even when it was cut off."""
        limit = self.options.get("max_output_tokens")
        return isinstance(limit, int) and 0 < limit <= reply.usage.output_tokens

    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        body = {"store": False, **self.options, "model": self.model, "input": array(self.messages(request.messages))}
        if (
            not body["store"]
            and Fallback.NO_ENCRYPTED_REASONING not in fallbacks
            and (Fallback.ENCRYPTED_REASONING in fallbacks or self._on_azure())
        ):
            body["include"] = list(dict.fromkeys([*(body.get("include") or ()), "reasoning.encrypted_content"]))
        if request.instructions:
            body["instructions"] = request.instructions
        if request.tools:
            body["tools"] = array(self.tools(request.tools))
            if (choice := request.tool_choice) != "auto":
                body["tool_choice"] = (
                    {"type": "function", "name": choice.name} if isinstance(choice, ToolSpec) else choice
                )
            if request.parallel_tool_calls is not None:
                body["parallel_tool_calls"] = request.parallel_tool_calls
            if cached := [spec.name for spec in request.tools if spec.cache]:  # requests with one key share a cache
                body.setdefault("prompt_cache_key", fingerprint(" ".join(cached)))
        if request.output is not None:
            body["text"] = {
                **self.nested_option("text"),
                "format": {"type": "json_schema", **output_format(request.output)},
            }
        if stream:
            body["stream"] = True
        return body

    def _on_azure(self) -> bool:
        """Whether the host is Azure's, which unlike OpenAI's sends encrypted reasoning only on request."""
        return self.host.endswith(vendors.AZURE_DOMAINS)

    def format_tool(self, spec: ToolSpec) -> JsonObject:
        return {
            "type": "function",
            "name": spec.name,
            "description": spec.description,
            "parameters": schemas.parameters(spec, self.name),
            "strict": False,  # left out, it would make every optional parameter required
        }

    def format_message(self, message: Message) -> bytes:
        if isinstance(message, UserMessage):
            return encode({"role": "user", "content": message.text})
        if isinstance(message, ToolMessage):
            images = [{"type": "input_image", "image_url": data_url(image)} for image in message.images]
            text = result_text(message)
            output = [{"type": "input_text", "text": text}, *images] if images else text
            return encode({"type": "function_call_output", "call_id": legal_id(message.call_id), "output": output})
        return encode(*(_item(part, fields) for part, fields in parts_of(message, ResponsesReader.wire_format)))


def _item(part: str | ToolCall | None, fields: JsonObject) -> Json:
    if part is None:
        return fields
    if isinstance(part, ToolCall):
        call = {"call_id": legal_id(part.id), "name": part.name, "arguments": part.arguments}
        return {"type": "function_call", **call, **fields}
    message = {"type": "message", "role": "assistant", **fields}
    if "id" not in fields:
        return {**message, "content": part}
    return {**message, "status": "completed", "content": [{"type": "output_text", "text": part, "annotations": []}]}
