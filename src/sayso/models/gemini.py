"""Google's generateContent API."""

import re
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from sayso.core.json import JsonObject, loads
from sayso.core.messages import Message, Reply, Request, ToolCall, ToolMessage, ToolSpec, UserMessage
from sayso.core.values import Usage
from sayso.models import schemas, vendors
from sayso.models.adapter import BLANK, ONE_AT_A_TIME, Adapter, alternating_messages, array, encode, result_text
from sayso.models.fallbacks import Fallbacks
from sayso.models.images import media_type_of
from sayso.models.parts import Part, parts_of
from sayso.models.reader import FILTERED, TOKEN_LIMIT, Reader, count
from sayso.schema.adapt import portable
from sayso.schema.walk import leads_to, nodes

UNSIGNED = "skip_thought_signature_validator"
"""The value that Gemini accepts as the signature of a call that another model made."""

_USER, _MODEL = b'{"role":"user","parts":[', b'{"role":"model","parts":['
_TOP_LEVEL = ("safetySettings", "cachedContent", "serviceTier", "labels", "store", "generationConfig")
_MALFORMED = ("MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL", "MALFORMED_RESPONSE")
_ONLY_IN_BETA = r"-(latest|preview|exp)\b"
_MODES = {"none": "NONE", "required": "ANY"}


class GeminiReader(Reader):
    """Reads Gemini's replies. An event has the form of a whole reply, and a call always arrives in one piece."""

    wire_format = "gemini"
    needs_exact_integers = True

    def read_body(self, body: JsonObject) -> None:
        if not body.keys() & {"candidates", "promptFeedback"}:
            raise KeyError("candidates")
        self.read_event(body)

    def read_event(self, event: JsonObject) -> None:
        self.identify(event.get("modelVersion"), event.get("responseId"))
        if candidates := event.get("candidates"):
            for part in (candidates[0].get("content") or {}).get("parts") or ():
                self._read_part(part)
            if reason := candidates[0].get("finishReason"):
                self.finished = True
                other = TOKEN_LIMIT if reason == "MAX_TOKENS" else f"the provider stopped it ({reason})"
                self.cut_off = None if reason == "STOP" else other
                self.malformed = other if reason in _MALFORMED else self.malformed
        elif reason := (event.get("promptFeedback") or {}).get("blockReason"):
            self.finished, self.cut_off = True, f"{FILTERED} ({reason})"
        if self.finished and (usage := event.get("usageMetadata")):
            self.usage = Usage(
                count(usage, "promptTokenCount", "toolUsePromptTokenCount"),
                count(usage, "candidatesTokenCount", "thoughtsTokenCount"),
                count(usage, "cachedContentTokenCount"),
            )

    def _read_part(self, part: JsonObject) -> None:
        signed = {"thoughtSignature": part["thoughtSignature"]} if part.get("thoughtSignature") else {}
        if call := part.get("functionCall"):
            self.add(Part("call", signed, id=call.get("id") or "", name=call["name"]), call.get("args"))
            if call.get("partialArgs") or call.get("willContinue"):
                self.malformed = "its tool call came in pieces; switch off streamFunctionCallArguments"
        elif part.get("thought") or "text" not in part:
            self.add(Part("kept", part))
        elif signed or (self.parts and self.parts[-1].fields):  # a signed part is never joined with another
            self.add(Part("text", signed), part["text"])
        else:
            self.add_text(part["text"])


class Gemini(Adapter):
    """`gemini:MODEL`."""

    prefix = "gemini"
    vendor = vendors.GOOGLE
    reader = GeminiReader

    def __init__(self, model: str, **keywords: Any) -> None:
        super().__init__(model, **keywords)
        self.options = {_camel(name): value for name, value in self.options.items()}
        if "maxTokens" in self.options:
            self.options["maxOutputTokens"] = self.options.pop("maxTokens")
        if sampling := {name: self.options.pop(name) for name in list(self.options) if name not in _TOP_LEVEL}:
            self.options["generationConfig"] = self.nested_option("generationConfig") | sampling
        if re.search(_ONLY_IN_BETA, model):
            self.vendor = replace(self.vendor, versions=("/v1beta", *self.vendor.versions))
        self._resource = quote(model if model.startswith(("models/", "tunedModels/")) else f"models/{model}")

    def path(self, stream: bool) -> str:
        return f"/{self._resource}:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}"

    def body(self, request: Request, stream: bool, fallbacks: Fallbacks) -> JsonObject:
        body = {**self.options, "contents": alternating_messages(self.messages(request.messages))}
        instructions = [request.instructions] if request.instructions else []
        if request.tools:
            body["tools"] = [{"functionDeclarations": array(self.tools(request.tools))}]
            if isinstance(choice := request.tool_choice, ToolSpec):
                body["toolConfig"] = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [choice.name]}}
            elif choice != "auto":
                body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[choice]}}
            if request.parallel_tool_calls is False:  # the API has no switch
                instructions.append(ONE_AT_A_TIME)
        if instructions:
            body["systemInstruction"] = {"parts": [{"text": text} for text in instructions]}
        if request.output is not None:
            wanted = {"responseMimeType": "application/json", "responseJsonSchema": _output_schema(request.output)}
            body["generationConfig"] = self.nested_option("generationConfig") | wanted
        return body

    def format_tool(self, spec: ToolSpec) -> JsonObject:
        schema = _loosened(schemas.parameters(spec, self.name))
        return {"name": spec.name, "description": spec.description, "parametersJsonSchema": schema}

    def format_message(self, message: Message) -> tuple[bytes, bytes]:
        if isinstance(message, UserMessage):
            return _USER, encode({"text": message.text or BLANK})
        if isinstance(message, ToolMessage):
            return _USER, encode({"functionResponse": _response(message)})
        return _MODEL, encode(*_parts(message))


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)


def _loosened(root: JsonObject) -> JsonObject:
    """Make recursive properties optional, in place. Gemini accepts recursion only through optional properties."""
    for node in nodes(root):
        if isinstance(node.get("required"), list) and (properties := node.get("properties")):
            node["required"] = [name for name in node["required"] if not leads_to(root, properties.get(name), node)]
    return root


def _output_schema(schema: JsonObject) -> JsonObject:
    root = _loosened(portable(schema))
    for node in nodes(root):
        if "const" in node:
            node["enum"] = [node.pop("const")]
        schemas.isolate_reference(node)
    return root


def _response(message: ToolMessage) -> JsonObject:
    result = {"error" if message.failed else "output": result_text(message, flagged=True)}
    response: JsonObject = {"id": message.call_id, "name": message.name, "response": result}
    if message.images:
        response["parts"] = [
            {"inlineData": {"mimeType": media_type_of(each), "data": each.data}} for each in message.images
        ]
    return response


def _parts(reply: Reply) -> list[JsonObject]:
    parts = []
    for part, fields in parts_of(reply, GeminiReader.wire_format):
        if isinstance(part, ToolCall):
            call = {"id": part.id, "name": part.name, "args": loads(part.arguments)}
            first = {"thoughtSignature": UNSIGNED} if part is reply.calls[0] else {}
            parts.append({"functionCall": call, **first, **fields})
        elif part is None:
            parts.append(fields)
        elif part or fields:
            parts.append({"text": part, **fields})
    return parts
