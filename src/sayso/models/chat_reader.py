"""Reading the replies of OpenAI's Chat Completions, and of the many servers that copy it."""

import re
from collections.abc import Callable, Sequence

from sayso.core.json import Json, JsonObject, as_text, dumps
from sayso.core.messages import Reply
from sayso.core.values import Usage
from sayso.models.assembly import Delta, DeltaJoiner, distinct_calls, is_whole
from sayso.models.failures import RequestFailure
from sayso.models.parts import Part
from sayso.models.reader import FILTERED, PART_BYTES, REFUSED, TOKEN_LIMIT, Reader, count

THOUGHTS = "think"
"""The field of a kept part that holds the text found in `<think>` tags."""
_CUT_OFF = {"length": TOKEN_LIMIT, "model_length": TOKEN_LIMIT, "content_filter": FILTERED}


class ChatReader(Reader):
    """Reads a whole message or a stream's deltas, which have the same fields."""

    wire_format = "chat"

    def __init__(self, on_text: Callable[[str], None] | None, max_bytes: int) -> None:
        super().__init__(on_text, max_bytes)
        self._deltas: list[Delta] = []
        self._summary: list[Delta] = []
        """The calls of the whole message, which some servers send beside the last delta."""
        self._reasoning: dict[str, Part] = {}
        self._details: list[JsonObject] = []
        self._reason_given = False

    def read_body(self, body: JsonObject) -> None:
        choice = (body["choices"] or [{"message": None}])[0]  # with no choice, the reply is empty
        message = choice["message"] or {}
        self.identify(body.get("model"), body.get("id"))
        self._read_content(message)
        for call in map(_delta, message.get("tool_calls") or ()):
            self.add(Part("call", call.fields, id=call.id, name=call.name), call.arguments)
        self._read_end(choice.get("finish_reason"))
        self._read_usage(body.get("usage"))

    def read_event(self, event: JsonObject) -> None:
        if not (self.model and self.response_id):
            self.identify(event.get("model"), event.get("id"))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            if delta := choice.get("delta"):
                self._read_content(delta)
                for call in delta.get("tool_calls") or ():
                    self._keep(_delta(call))
            if message := choice.get("message"):
                self._summary = [_delta(call) for call in message.get("tool_calls") or ()]
            if reason := choice.get("finish_reason"):
                self._read_end(reason)
        if usage := event.get("usage"):
            self._read_usage(usage)

    def reply(self) -> Reply:
        self.finished = self.finished or self.closed  # some servers end with [DONE] and give no reason
        if self._details:
            details = merged_details(self._details) if self.streamed else self._details
            copy_of_details = self._reasoning.get("reasoning")
            self.parts = [part for part in self.parts if part is not copy_of_details]
            self.parts.insert(0, Part("kept", {"reasoning_details": details}))
        return super().reply()

    def finish_calls(self) -> None:
        if self._deltas:
            calls = DeltaJoiner(self._deltas).calls()
            listed = {each.id: each.arguments for each in self._summary if each.id}
            for call in calls:
                if call.text.strip() in ("", "{}"):
                    self.extend(call, listed.get(call.id))
            if not (self._reason_given or all(map(is_whole, distinct_calls(calls, streamed=True)))):
                raise RequestFailure("broke off its reply (the stream ended early).", retryable=True)
            self.parts += calls

    def keep_thoughts(self, thoughts: str) -> None:
        self.parts.insert(0, Part("kept", {THOUGHTS: thoughts}))

    def _keep(self, delta: Delta) -> None:
        self._deltas.append(delta)
        self.size += 1 + len(delta.id + delta.name) + len(delta.arguments.encode())
        self.size += (len(dumps(delta.fields)) if delta.fields else 0) + (0 if delta.arguments else PART_BYTES)

    def _read_content(self, message: JsonObject) -> None:
        content = message.get("content")
        if isinstance(content, list):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        if len(message) > 1 or content is None:
            self._read_reasoning(message)
            if refusal := message.get("refusal"):
                self.cut_off = REFUSED
                self.add_text(refusal)
        self.add_text(content)

    def _read_reasoning(self, message: JsonObject) -> None:
        """Keep reasoning, to send it back in the field that it came in. DeepSeek needs its field back even if empty."""
        for field in ("reasoning_content", "reasoning"):
            if isinstance(reasoning := message.get(field), str) and (reasoning or field == "reasoning_content"):
                if field not in self._reasoning:
                    self._reasoning[field] = self.add(Part("kept", name=field))
                self.extend(self._reasoning[field], reasoning)
        for detail in message.get("reasoning_details") or ():
            self._details.append({**detail})
            self.size += len(dumps(detail))

    def _read_end(self, reason: str | None) -> None:
        if reason in ("error", "abort", "insufficient_system_resource"):
            raise RequestFailure(f"broke off its reply (finish_reason {reason}).", retryable=True)
        reason = (reason or "").lower()
        self.finished = self._reason_given = True
        self.cut_off = _CUT_OFF.get(reason, self.cut_off)
        self.expects_call = self.expects_call or reason in ("tool_calls", "function_call")
        if found := re.search(r"malformed_\w{1,30}|unexpected_tool_call", reason):
            self.malformed = f"the provider stopped it ({found[0]})"

    def _read_usage(self, usage: Json) -> None:
        cached = count(usage and usage.get("prompt_tokens_details"), "cached_tokens")
        self.usage = Usage(count(usage, "prompt_tokens"), count(usage, "completion_tokens"), cached)


def _delta(call: JsonObject) -> Delta:
    function, index = call.get("function") or {}, call.get("index")
    fields = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}  # Gemini's signature
    arguments = "" if function.get("arguments") is None else as_text(function["arguments"])
    name, call_id = str(function.get("name") or ""), str(call.get("id") or "")
    return Delta(None if index is None else int(index), call_id, name, arguments, fields)


def merged_details(pieces: Sequence[JsonObject]) -> list[JsonObject]:
    """Merge OpenRouter's streamed `reasoning_details` into whole blocks. A signature covers a block's full text."""
    blocks: list[JsonObject] = []
    open_blocks: dict[str, JsonObject] = {}
    for piece in pieces:
        key = dumps([piece.get("type"), piece.get("index")])
        block = open_blocks.get(key)
        if block is None or piece.get("data") or (block.get("signature") and piece.get("text")):
            block = open_blocks[key] = {}  # encrypted blocks come whole, and a signature ends its block
            blocks.append(block)
        for name, value in piece.items():
            if name in ("text", "summary") and isinstance(value, str):
                block[name] = f"{block.get(name) or ''}{value}"
            elif value or name not in block:
                block[name] = value
    return blocks
