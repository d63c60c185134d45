"""Each wire format from the server's side: reading a request as strictly as its vendor does, and spelling a reply."""

import json
import re
from dataclasses import dataclass, field

from anthropic.types import message_create_params as messages_params
from google.genai import types as genai
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import response_create_params as responses_params

from tests.models.sdk_types import misfit

SAMPLING = {"temperature", "top_p", "top_k"}


@dataclass
class Turn:
    """What the model says. A call is its id, name and arguments as text."""

    text: str = ""
    calls: list = field(default_factory=list)
    signature: str | None = None
    cut: bool = False
    usage: bool = True
    reason: str | None = None
    """Why it ended, in the provider's words, if not for the usual reason."""


@dataclass
class Seen:
    """A request in no format's spelling. The history is tuples: user, text, signed, call, result and image."""

    instructions: str
    history: list
    tools: dict
    choice: str
    parallel: bool | None
    output: dict | None

    def __post_init__(self):
        calls = [entry[1] for entry in self.history if entry[0] == "call"]
        assert calls == [entry[1] for entry in self.history if entry[0] == "result"], "each call needs its result"
        assert all(calls) and len(set(calls)) == len(calls), "ids must be unique"
        for name in [*self.tools, *(entry[2] for entry in self.history if entry[0] == "call")]:
            assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII), f"bad name {name!r}"
        for schema in self.tools.values():
            assert schema["type"] == "object" and "properties" in schema
            assert not schema.keys() & {"$schema", "$ref", "oneOf", "anyOf", "allOf"}
        assert self.tools or (self.choice == "auto" and self.parallel is None), "a choice needs tools"


def pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


def fits(body, params, name):
    fault = misfit(body, getattr(params, name + ("Streaming" if body.get("stream") else "NonStreaming")))
    assert fault is None, fault


class ChatFormat:
    paths = ("/v1/chat/completions",)

    def read(self, body):
        plain = [{k: v for k, v in each.items() if not k.startswith("reasoning")} for each in body["messages"]]
        fits({**body, "messages": plain}, chat_params, "CompletionCreateParams")  # those fields are other servers'
        history, instructions = [], ""
        for message in body["messages"]:
            role, content = message["role"], message["content"]
            if role == "system":
                instructions = content
            elif role == "tool":
                assert history[-1][0] in ("call", "result"), "results must follow their calls"
                history.append(("result", message["tool_call_id"], content))
            elif isinstance(content, list):
                history += [("image", part["image_url"]["url"]) for part in content if part["type"] == "image_url"]
            elif role == "user":
                assert not history or history[-1][0] != "user", "roles must alternate"
                history.append(("user", content))
            else:
                assert content or message["tool_calls"]
                history += [("signed", message["reasoning_content"])] if "reasoning_content" in message else []
                history += [("text", content)] if content else []
                for call in message.get("tool_calls", ()):
                    history.append(
                        ("call", call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
                    )
        tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}
        choice = body.get("tool_choice", "auto")
        choice = choice if isinstance(choice, str) else choice["function"]["name"]
        output = body.get("response_format", {}).get("json_schema", {}).get("schema")
        return Seen(instructions, history, tools, choice, body.get("parallel_tool_calls"), output)

    def whole(self, turn):
        calls = [{"id": i, "type": "function", "function": {"name": n, "arguments": a}} for i, n, a in turn.calls]
        message = {"role": "assistant", "content": turn.text or None, "tool_calls": calls or None}
        message |= {"reasoning_content": turn.signature} if turn.signature else {}
        reason = turn.reason or ("length" if turn.cut else "tool_calls" if calls else "stop")
        usage = {
            "prompt_tokens": 30,
            "completion_tokens": 7,
            "total_tokens": 37,
            "prompt_tokens_details": {"cached_tokens": 20},
        }
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
        return {**head, "choices": choices, **({"usage": usage} if turn.usage else {})}

    def events(self, turn):
        whole = self.whole(turn)
        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": piece} for piece in pieces(turn.signature or "")]
        deltas += [{"content": piece} for piece in pieces(turn.text)]
        for index, (call_id, name, arguments) in enumerate(turn.calls):
            start = {"index": index, "id": call_id, "type": "function", "function": {"name": name, "arguments": ""}}
            deltas.append({"tool_calls": [start]})
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": p}}]} for p in pieces(arguments)]
        events = [self.chunk(delta) for delta in deltas] + [self.chunk({}, whole["choices"][0]["finish_reason"])]
        return [*events, *([{**events[0], "choices": [], "usage": whole["usage"]}] if turn.usage else []), "[DONE]"]

    def chunk(self, delta, reason=None):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}


class ResponsesFormat:
    paths = ("/v1/responses",)

    def read(self, body):
        fits(body, responses_params, "ResponseCreateParams")
        history = []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                history.append(("signed", item["encrypted_content"]))
            elif kind == "function_call":
                history.append(("call", item["call_id"], item["name"], json.loads(item["arguments"])))
            elif kind == "function_call_output":
                first, *images = [{"text": item["output"]}] if isinstance(item["output"], str) else item["output"]
                history += [("result", item["call_id"], first["text"]), *(("image", i["image_url"]) for i in images)]
            else:
                text = item["content"] if isinstance(item["content"], str) else item["content"][0]["text"]
                history.append(("user" if item["role"] == "user" else "text", text))
        assert all(tool["strict"] is False for tool in body.get("tools", ()))
        tools = {tool["name"]: tool["parameters"] for tool in body.get("tools", ())}
        choice = body.get("tool_choice", "auto")
        choice = choice if isinstance(choice, str) else choice["name"]
        output = body.get("text", {}).get("format", {}).get("schema")
        return Seen(body.get("instructions", ""), history, tools, choice, body.get("parallel_tool_calls"), output)

    def whole(self, turn):
        items = []
        if turn.signature:
            items.append({"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": turn.signature})
        if turn.text:
            content = [{"type": "output_text", "text": turn.text, "annotations": []}]
            message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
            items.append({**message, "content": content, "phase": "commentary" if turn.calls else "final_answer"})
        for n, (call_id, name, arguments) in enumerate(turn.calls):
            items.append(
                {"type": "function_call", "id": f"fc_{n}", "call_id": call_id, "name": name, "arguments": arguments}
            )
        usage = {
            "input_tokens": 30,
            "output_tokens": 7,
            "total_tokens": 37,
            "output_tokens_details": {"reasoning_tokens": 2},
        }
        usage["input_tokens_details"] = {"cached_tokens": 20, "cache_write_tokens": 0}
        head = {"id": "r1", "object": "response", "created_at": 1, "model": "m", "error": None}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "completed"}
        cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}} if turn.cut else {}
        return {**head, **cut, "output": items, "usage": usage if turn.usage else None}

    def events(self, turn):
        whole = self.whole(turn)
        events = [{"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}}]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            blank = {"content": [], "arguments": "", "encrypted_content": "unfinished"}
            begun = {key: blank.get(key, value) for key, value in item.items()}
            events.append({"type": "response.output_item.added", "output_index": index, "item": begun})
            if item["type"] == "message":
                at["content_index"] = 0
                events.append({"type": "response.content_part.added", **at, "part": {**item["content"][0], "text": ""}})
                events += [
                    {"type": "response.output_text.delta", **at, "delta": p, "logprobs": []} for p in pieces(turn.text)
                ]
            for piece in pieces(item.get("arguments", "")):
                events.append({"type": "response.function_call_arguments.delta", **at, "delta": piece})
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return [{**event, "sequence_number": n} for n, event in enumerate(events)]


class AnthropicFormat:
    paths = ("/v1/messages",)

    def read(self, body):
        fits(
            {name: value for name, value in body.items() if name not in SAMPLING},
            messages_params,
            "MessageCreateParams",
        )
        assert json.dumps(body).count('"cache_control"') <= 4
        history = []
        for n, message in enumerate(body["messages"]):
            assert message["role"] == ("user", "assistant")[n % 2] and message["content"], "roles must alternate"
            for block in message["content"]:
                history += self._entries(block, message["role"])
        tools = {tool["name"]: tool["input_schema"] for tool in body.get("tools", ())}
        spelled = body.get("tool_choice", {"type": "auto"})
        choice = spelled.get("name") or spelled["type"].replace("any", "required")
        parallel = {True: False, False: True}.get(spelled.get("disable_parallel_tool_use"))
        output = body.get("output_config", {}).get("format", {}).get("schema")
        return Seen(body.get("system", ""), history, tools, choice, parallel, output)

    def _entries(self, block, role):
        if block["type"] == "text":
            assert block["text"].strip(), "text blocks must not be blank"
            return [("user" if role == "user" else "text", block["text"])]
        if block["type"] == "tool_use":
            assert re.fullmatch(r"[\w-]+", block["id"], re.ASCII)
            return [("call", block["id"], block["name"], block["input"])]
        if block["type"] == "tool_result":
            first, *images = [{"text": block["content"]}] if isinstance(block["content"], str) else block["content"]
            urls = ["data:{media_type};base64,{data}".format(**image["source"]) for image in images]
            return [("result", block["tool_use_id"], first["text"]), *(("image", url) for url in urls)]
        return [("signed", block.get("signature") or block["data"])]

    def whole(self, turn):
        blocks = (
            [{"type": "thinking", "thinking": "Let me see…", "signature": turn.signature}] if turn.signature else []
        )
        blocks += [{"type": "text", "text": turn.text}] if turn.text else []
        for call_id, name, arguments in turn.calls:
            blocks.append({"type": "tool_use", "id": call_id, "name": name, "input": as_object(arguments)})
        usage = {"input_tokens": 6, "cache_creation_input_tokens": 4, "cache_read_input_tokens": 20, "output_tokens": 7}
        reason = turn.reason or ("max_tokens" if turn.cut else "tool_use" if turn.calls else "end_turn")
        head = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m"}
        return {**head, "content": blocks, "stop_reason": reason, **({"usage": usage} if turn.usage else {})}

    def events(self, turn):
        whole, arguments = self.whole(turn), (call[2] for call in turn.calls)
        usage = {"usage": {**whole["usage"], "output_tokens": 1}} if turn.usage else {}
        events = [{"type": "message_start", "message": {**whole, "content": [], "stop_reason": None, **usage}}]
        for index, block in enumerate(whole["content"]):
            blank = {"text": "", "thinking": "", "signature": "", "input": {}}
            begun = {key: blank.get(key, value) for key, value in block.items()}
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(block.get("text", ""))]
            deltas += [{"type": "thinking_delta", "thinking": piece} for piece in pieces(block.get("thinking", ""))]
            deltas += [{"type": "signature_delta", "signature": block["signature"]}] if "signature" in block else []
            if "input" in block:
                deltas += [
                    {"type": "input_json_delta", "partial_json": piece} for piece in ["", *pieces(next(arguments))]
                ]
            events.append({"type": "content_block_start", "index": index, "content_block": begun})
            events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
            events.append({"type": "content_block_stop", "index": index})
        usage = {"usage": {"output_tokens": 7, "input_tokens": None}} if turn.usage else {}
        return [
            *events,
            {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, **usage},
            {"type": "message_stop"},
        ]


class GeminiFormat:
    paths = (
        "/v1/models/m:generateContent",
        "/v1/models/m:streamGenerateContent",
        "/v1beta/models/m-latest:generateContent",
    )

    def read(self, body):
        kinds = {"contents": genai.Content, "systemInstruction": genai.Content, "tools": genai.Tool}
        kinds |= {"toolConfig": genai.ToolConfig, "generationConfig": genai.GenerationConfig}
        for key, value in body.items():
            for item in value if isinstance(value, list) else [value]:
                kinds[key].model_validate_json(json.dumps(item))
        history = []
        for n, content in enumerate(body["contents"]):
            assert content["role"] == ("user", "model")[n % 2] and content["parts"], "roles must alternate"
            calls = [part for part in content["parts"] if "functionCall" in part]
            assert not calls or calls[0]["thoughtSignature"], "the first call needs a signature"
            history += [
                ("signed", s) for p in content["parts"] if "skip_" not in (s := p.get("thoughtSignature", "skip_"))
            ]
            for part in content["parts"]:
                history += self._entries(part, content["role"])
        declared = body.get("tools", [{}])[0].get("functionDeclarations", ())
        config = body.get("toolConfig", {}).get("functionCallingConfig", {"mode": "AUTO"})
        choice = config.get("allowedFunctionNames", [config["mode"].lower().replace("any", "required")])[0]
        instructions = "\n".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ()))
        tools = {tool["name"]: tool["parametersJsonSchema"] for tool in declared}
        return Seen(
            instructions, history, tools, choice, None, body.get("generationConfig", {}).get("responseJsonSchema")
        )

    def _entries(self, part, role):
        if call := part.get("functionCall"):
            return [("call", call["id"], call["name"], call["args"])]
        if result := part.get("functionResponse"):
            urls = ["data:{mimeType};base64,{data}".format(**each["inlineData"]) for each in result.get("parts", ())]
            return [("result", result["id"], *result["response"].values()), *(("image", url) for url in urls)]
        assert part["text"] or part["thoughtSignature"]
        return [("user" if role == "user" else "text", part["text"])] if part["text"] else []

    def whole(self, turn, parts=None):
        usage = {
            "promptTokenCount": 30,
            "cachedContentTokenCount": 20,
            "candidatesTokenCount": 5,
            "thoughtsTokenCount": 2,
        }
        content = {
            "role": "model",
            "parts": self._parts(turn, [turn.text] * bool(turn.text)) if parts is None else parts,
        }
        candidate = {"content": content, "finishReason": turn.reason or ("MAX_TOKENS" if turn.cut else "STOP")}
        head = {"modelVersion": "m", "responseId": "g1"}
        return {**head, "candidates": [candidate], **({"usageMetadata": usage} if turn.usage else {})}

    def events(self, turn):
        parts = self._parts(turn, pieces(turn.text))
        events = [{"candidates": [{"content": {"role": "model", "parts": [part]}}]} for part in parts]
        return [*events, self.whole(turn, [{"text": ""}])]

    def _parts(self, turn, texts):
        calls = [{"functionCall": {"id": i, "name": n, "args": as_object(a)}} for i, n, a in turn.calls]
        if turn.signature:
            calls = calls or [{"text": ""}]
            calls[0]["thoughtSignature"] = turn.signature
        return [{"text": text} for text in texts] + calls


class OllamaFormat:
    """Ollama has no typed SDK here. `test_ollama.py` holds this to the real server."""

    paths = ("/api/chat",)

    def read(self, body):
        known = {"model", "messages", "tools", "format", "options", "stream", "think", "keep_alive"}
        assert body.keys() <= {*known, "truncate", "shift"} and "stream" in body
        history, instructions = [], ""
        for message in body["messages"]:
            role, content = message["role"], message["content"]
            assert isinstance(content, str)
            if role == "system":
                instructions = content
            elif role == "user":
                history.append(("user", content))
            elif role == "tool":
                assert message["tool_name"]
                history.append(("result", message["tool_call_id"], content))
                history += [("image", f"data:;base64,{data}") for data in message.get("images", ())]
            else:
                history += [("signed", message["thinking"])] if "thinking" in message else []
                history += [("text", content)] if content else []
                for call in message.get("tool_calls", ()):
                    history.append(("call", call["id"], call["function"]["name"], {**call["function"]["arguments"]}))
        tools = {tool["function"]["name"]: tool["function"]["parameters"] for tool in body.get("tools", ())}
        return Seen(instructions, history, tools, "auto", None, body.get("format"))

    def whole(self, turn):
        fields = {"content": turn.text, **({"thinking": turn.signature} if turn.signature else {})}
        return self.end(turn, **fields, **({"tool_calls": self._calls(turn)} if turn.calls else {}))

    def events(self, turn):
        events = [self.chunk(thinking=piece) for piece in pieces(turn.signature or "")]
        events += [self.chunk(content=piece) for piece in pieces(turn.text)]
        return [*events, *(self.chunk(tool_calls=[call]) for call in self._calls(turn)), self.end(turn)]

    def chunk(self, **fields):
        message = {"role": "assistant", "content": "", **fields}
        return {"model": "m", "created_at": "2027-01-01T00:00:00Z", "message": message, "done": False}

    def end(self, turn, **fields):
        usage = {"prompt_eval_count": 30, "eval_count": 7} if turn.usage else {}
        return {**self.chunk(**fields), "done": True, "done_reason": "length" if turn.cut else "stop", **usage}

    def _calls(self, turn):
        return [
            {"id": call_id, "function": {"index": index, "name": name, "arguments": as_object(arguments)}}
            for index, (call_id, name, arguments) in enumerate(turn.calls)
        ]


def as_object(arguments):
    """Formats that hold arguments as an object have an empty one where they are not JSON."""
    try:
        return json.loads(arguments)
    except ValueError:
        return {}


def sse(events):
    """The events as the bytes of a stream, one item each."""
    names = [f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else "" for event in events]
    data = [event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events]
    return [f"{name}data: {text}\n\n".encode() for name, text in zip(names, data, strict=True)]


def framed(prefix, events):
    """The events as this provider streams them, one item each."""
    if prefix == "ollama":
        return [json.dumps(event, ensure_ascii=False).encode() + b"\n" for event in events]
    return sse(events)


FORMATS = {
    "openai-chat": ChatFormat(),
    "ollama": OllamaFormat(),
    "openai": ResponsesFormat(),
    "anthropic": AnthropicFormat(),
    "gemini": GeminiFormat(),
}
