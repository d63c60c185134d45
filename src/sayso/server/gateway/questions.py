"""A tool's question as a form for the client's user, in MCP's elicitation."""

import re

from mcp import types
from pydantic import ValidationError

from sayso.core.json import Json, JsonObject, fingerprint
from sayso.core.results import Call
from sayso.project import Project
from sayso.services import approvals
from sayso.services.principal import Principal

FIELD = "answer"
_FORM_TYPES = ("string", "number", "integer", "boolean")


def _request_state(question: Call) -> str:
    """Return a name for this question, so that its answer cannot pass for the next question's. It grants nothing."""
    return fingerprint(question.id, question.summary, str(question.expires_at))


def is_request_state(text: str) -> bool:
    """Return whether a `requestState` could be a question's."""
    return re.fullmatch(r"[0-9a-f]{32}", text) is not None


def form_for(question: Call) -> JsonObject | None:
    """Return the schema of a form that asks for the answer. None if the answer needs more than a form's flat fields."""
    schema = question.schema or {"type": "string"}
    if _types(schema) == ["object"]:
        fields, required = schema.get("properties", {}), schema.get("required", [])
    else:
        fields, required = {FIELD: {**schema, "type": next(iter(_types(schema)), None)}}, [FIELD]
    return (
        {"type": "object", "properties": fields, "required": required}
        if all(map(_fits_a_form, fields.values()))
        else None
    )


def can_show(capabilities: JsonObject, question: Call) -> bool:
    """Return whether a client that declares these capabilities can put the question to its user."""
    modes = capabilities.get("elicitation")
    return modes is not None and ("form" in modes or "url" not in modes) and form_for(question) is not None


def input_required(question: Call) -> JsonObject:
    """Return the result that has a client show the form, and call again with the reply."""
    params = {"mode": "form", "message": question.summary, "requestedSchema": form_for(question)}
    requests = {FIELD: {"method": "elicitation/create", "params": params}}
    return {"resultType": "input_required", "inputRequests": requests, "requestState": _request_state(question)}


def reply_in(params: types.CallToolRequestParams, question: Call) -> object:
    """Return the reply that a request brings to this very question, or None."""
    return (params.input_responses or {}).get(FIELD) if params.request_state == _request_state(question) else None


async def take_reply(project: Project, principal: Principal, question: Call, reply: object) -> bool:
    """Store the user's reply. Returns False if they only closed the form, which leaves the question open."""
    try:
        parsed = types.ElicitResult.model_validate(reply, from_attributes=True)
    except ValidationError:
        return False
    schema, content = question.schema or {}, parsed.content or {}
    target, version = (project, principal, question.id), question.version  # the call may ask another question by now
    if parsed.action == "accept":
        answer = content if _types(schema) == ["object"] else content.get(FIELD)
        await approvals.submit(*target, answer, version=version)
    elif parsed.action == "decline" and "null" in schema.get("type", ()):
        await approvals.submit(*target, None, version=version)
    elif parsed.action == "decline":
        await approvals.decline(*target, version=version)
    return parsed.action != "cancel"


def _types(schema: JsonObject) -> list[str]:
    listed = schema.get("type", [])
    return [kind for kind in ([listed] if isinstance(listed, str) else listed) if kind != "null"]


def _fits_a_form(field: Json) -> bool:
    match field:
        case {"type": "array", "items": {"enum": list()} | {"anyOf": list()}}:
            return True
    return isinstance(field, dict) and field.get("type") in _FORM_TYPES
