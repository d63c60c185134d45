"""Ollama's own chat API. Its Chat Completions endpoint is not used, because it silently truncates a long prompt."""

import re
from typing import Any

from sayso.core.json import JsonObject, loads
from sayso.core.messages import Message, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Usage
from sayso.models import schemas, vendors
from sayso.models.adapter import ONE_AT_A_TIME, Adapter, array, encode, result_text
from sayso.models.endpoint import Endpoint, find_endpoint
from sayso.models.fallbacks import Fallback, Fallbacks
from sayso.models.parts import Part, parts_of
from sayso.models.reader import TOKEN_LIMIT, Reader, count
from sayso.models.thoughts import ANY_TAG
from sayso.net.addresses import split_address
from sayso.schema.adapt import portable

_TOP_LEVEL = ("options", "think", "keep_alive", "format", "truncate", "shift", "logprobs", "top_logprobs")


class OllamaReader(Reader):
    """Reads Ollama's replies. An event has the form of a whole reply, and a call always arrives in one piece."""

    wire_format = "ollama"
    json_lines = True
    needs_exact_integers = True
    _thinking: Part | None = None

    def read_body(self, body: JsonObject) -> None:
        self.read_event({**body, "message": body["message"], "done": True})

    def read_event(self, event: JsonObject) -> None:
        message = event.get("message") or {}
        if thinking := message.get("thinking"):
            self._thinking = self._thinking or self.add(Part("kept", name="thinking"))
            self.extend(self._thinking, thinking)
        self.add_text(message.get("content"))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self.add(Part("call", id=call.get("id") or "", name=function["name"]), function.get("arguments") or {})
        if event["done"]:
            self.finished = self.closed = True
            self.identify(event.get("model"), None)
            self.usage = Usage(count(event, "prompt_eval_count"), count(event, "eval_count"))
            if event.get("done_reason") == "length":
                self.cut_off = TOKEN_LIMIT

    def keep_thoughts(self, thoughts: str) -> None:
        if self._thinking is None:
            self.parts.insert(0, Part("kept", {"thinking": re.sub(ANY_TAG, "", thoughts).strip()}))


class Ollama(Adapter):
    """`ollama:MODEL`. Ollama has no `tool_choice`, and a format keeps its models from calling tools."""

    prefix = "ollama"
    vendor = vendors.OLLAMA
    reader = OllamaReader
    fallbacks = frozenset({Fallback.NARROW_TOOLS, Fallback.ASK_IN_WORDS, Fallback.TWO_STEPS})

    def __init__(self, model: str, **keywords: Any) -> None:
        super().__init__(model, **keywords)
        if "max_tokens" in self.options:
            self.options["num_predict"] = self.options.pop("max_tokens")
        if effort := self.options.pop("reasoning_effort", None):
            self.options["think"] = False if effort == "none" else effort
        if isinstance(stop := self.options.get("stop"), str):
            self.options["stop"] = [stop]
        if sampling := {name: self.options.pop(name) for name in list(self.options) if name not in _TOP_LEVEL}:
            self.options["options"] = self.nested_option("options") | sampling

    def path(self, stream: bool) -> str:
        return "/chat"

    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        instructions = request.instructions
        if request.tools and request.parallel_tool_calls is False:  # the API has no switch
            instructions = f"{instructions}\n\n{ONE_AT_A_TIME}".lstrip()
        system = [encode({"role": "system", "content": instructions})] if instructions else []
        messages = array([*system, *self.messages(request.messages)])
        body = {"truncate": False, "shift": False, **self.options, "model": self.model, "messages": messages}
        if request.tools:
            body["tools"] = array(self.tools(request.tools))
        if request.output is not None:
            body["format"] = portable(request.output)
        return {**body, "stream": stream}

    async def context_length(self, endpoint: Endpoint) -> int | None:
        """Ask for the loaded model's context size. Ollama reports a full context just as it does `num_predict`."""
        from sayso.models.transport import get_json

        names = (self.model.lower(), f"{self.model.lower()}:latest")
        match await get_json(endpoint, "/ps"):
            case {"models": list(loaded)}:
                for model in loaded:
                    match model:
                        case {"name": str(name), "context_length": int(length)} if name.lower() in names:
                            return length
        return None

    def format_tool(self, spec: ToolSpec) -> JsonObject:
        schema = schemas.parameters(spec, self.name)
        function = {"name": spec.name, "description": spec.description, "parameters": schema}
        return {"type": "function", "function": function}

    def format_message(self, message: Message) -> bytes:
        if isinstance(message, UserMessage):
            return encode({"role": "user", "content": message.text})
        if isinstance(message, ToolMessage):
            call = {"tool_call_id": message.call_id, "tool_name": message.name}
            images = {"images": [image.data for image in message.images]} if message.images else {}
            return encode({"role": "tool", "content": result_text(message), **call, **images})
        formatted: JsonObject = {}
        for part, fields in parts_of(message, OllamaReader.wire_format):
            formatted |= {"content": message.text, **fields}
            if isinstance(part, ToolCall):
                function = {"name": part.name, "arguments": loads(part.arguments)}
                formatted.setdefault("tool_calls", []).append({"id": part.id, "function": function})
        return encode({"role": "assistant", **formatted}) if formatted else b""

    def address(self) -> str:
        """Return the base address. `OLLAMA_HOST` may lack the scheme, host or port, or be the server's `0.0.0.0`."""
        address = super().address()
        if "://" not in address:
            host, slash, path = address.partition("/")
            host = f"127.0.0.1{host}" if host.startswith(":") else host
            port = "" if host.rpartition(":")[2].isdigit() else ":11434"
            address = f"http://{host}{port}{slash}{path}"
        address = re.sub(r"/v1/*(?=$|\?)", "", address)  # as it is written for OpenAI's clients
        return address.replace("//0.0.0.0", "//127.0.0.1")

    async def connect(self) -> Endpoint:
        address = self.address()
        here = split_address(address, self.name).hostname in ("localhost", "127.0.0.1", "::1")
        return find_endpoint(self.name, self.vendor, address, self._api_key, self._headers, direct=here)
