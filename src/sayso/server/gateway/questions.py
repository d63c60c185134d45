"""A tool's question as a form for the client's user, in MCP's elicitation."""

import re

from mcp import types
from pydantic import ValidationError

from sayso.core.json import Json, JsonObject, fingerprint
from sayso.core.results import Call
from sayso.runtime import Runtime

FIELD = "answer"
_PLAIN = ("string", "number", "integer", "boolean")


def _state_of(question: Call) -> str:
    """Names this one question, so that its answer cannot pass for the next one's. It grants nothing."""
    return fingerprint(question.id, question.summary, str(question.expires_at))


def is_state(text: str) -> bool:
    """Whether a `requestState` could be a question's."""
    return re.fullmatch(r"[0-9a-f]{32}", text) is not None


def form_for(question: Call) -> JsonObject | None:
    """The schema of a form that asks for the answer. None if it needs more than a form's flat fields."""
    schema = question.schema or {"type": "string"}
    if _kinds(schema) == ["object"]:
        fields, required = schema.get("properties", {}), schema.get("required", [])
    else:
        fields, required = {FIELD: {**schema, "type": next(iter(_kinds(schema)), None)}}, [FIELD]
    return {"type": "object", "properties": fields, "required": required} if all(map(_fits, fields.values())) else None


def can_show(capabilities: JsonObject, question: Call) -> bool:
    """Whether a client that declares these capabilities can put the question to its user."""
    modes = capabilities.get("elicitation")
    return modes is not None and ("form" in modes or "url" not in modes) and form_for(question) is not None


def input_required(question: Call) -> JsonObject:
    """The result that has a client show the form, and call again with the reply."""
    params = {"mode": "form", "message": question.summary, "requestedSchema": form_for(question)}
    requests = {FIELD: {"method": "elicitation/create", "params": params}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": _state_of(question)}


def reply_in(params: types.CallToolRequestParams, question: Call) -> object:
    """The reply that a request brings to this very question, or None."""
    return (params.input_responses or {}).get(FIELD) if params.request_state == _state_of(question) else None


async def take_reply(runtime: Runtime, question: Call, reply: object, by: str) -> bool:
    """Stores what the user said. False if they only closed the form, which leaves the question open."""
    try:
        said = types.ElicitResult.model_validate(reply, from_attributes=True)
    except ValidationError:
        return False
    schema, content = question.schema or {}, said.content or {}
    if said.action == "accept":
        await runtime.asubmit(question.id, content if _kinds(schema) == ["object"] else content.get(FIELD), by=by)
    elif said.action == "decline" and "null" in schema.get("type", ()):
        await runtime.asubmit(question.id, None, by=by)
    elif said.action == "decline":
        await runtime.areject(question.id, by=by, reason="The user declined to answer.", tier=None)
    return said.action != "cancel"


def _kinds(schema: JsonObject) -> list[str]:
    kinds = schema.get("type", [])
    return [kind for kind in ([kinds] if isinstance(kinds, str) else kinds) if kind != "null"]


def _fits(field: Json) -> bool:
    match field:
        case {"type": "array", "items": {"enum": list()} | {"anyOf": list()}}:
            return True
    return isinstance(field, dict) and field.get("type") in _PLAIN
