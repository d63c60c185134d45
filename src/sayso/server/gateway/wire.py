"""Tools and the outcomes of calls, in MCP's JSON."""

from collections.abc import Iterator

from sayso.core.json import Json, JsonObject, as_text, dumps
from sayso.core.messages import ToolSpec
from sayso.core.rendering import MAY_HAVE_ACTED_ADVICE, preview
from sayso.core.results import Call
from sayso.core.status import CallStatus, Wait
from sayso.core.values import Severity
from sayso.runtime.toolbox import ResolvedTool
from sayso.schema.adapt import shared_parameters
from sayso.schema.dialects import DIALECT
from sayso.services.gateway.dispatcher import GatewayOutcome

FIRST_WITH_ROOT_UNIONS = "2026-07-28"
"""From this version on, the specification and its conformance suite have a server keep a union at a schema's root."""
FIRST_WITH_LINKS = "2025-06-18"
FIRST_WITH_AUDIO = "2025-03-26"

_WAITS_FOR = {
    Wait.APPROVAL: "a person's approval, which you cannot give. It has not run",
    Wait.QUESTION: "a person's answer to its question",
    Wait.EXTERNAL: "its result, which another system supplies",
    Wait.AGENT: "an agent, which in turn waits for a person",
}
_HOW_TO_COLLECT = (
    "call the tool again with exactly the same arguments. That goes on with this call, and never repeats it."
)


def tool(spec: ToolSpec, resolved: ResolvedTool | None, version: str) -> JsonObject:
    """Return a tool's entry in the list. Its hints come from policy, never from the tool's own server."""
    severity = resolved.ruling.severity if resolved else Severity.READ_ONLY
    hints = {
        "readOnlyHint": severity is Severity.READ_ONLY,
        "destructiveHint": severity is Severity.DESTRUCTIVE,
        "idempotentHint": not resolved or resolved.reads or resolved.ruling.idempotent,
    }
    if resolved and resolved.ruling.untrusted:
        hints["openWorldHint"] = True
    # No output schema is promised: a shield, the size limit or a lost result may leave a call that is done with text.
    schema = shared_parameters(spec, root_unions=version >= FIRST_WITH_ROOT_UNIONS)
    if spec.schema.get("$schema") == DIALECT:
        schema = {"$schema": DIALECT, **schema}
    return {"name": spec.name, "description": spec.description, "inputSchema": schema, "annotations": hints}


def failure(text: str) -> JsonObject:
    """Return a tool error for a request that led to no call."""
    return {"content": [_text(text)], "isError": True, "resultType": "complete"}


def result(outcome: GatewayOutcome, version: str) -> JsonObject:
    """Return the result of `tools/call` in a version of the protocol. Any status but `ok` is a tool error."""
    call = outcome.call
    facts = {"call": call.id, "status": str(call.status), "repeat": outcome.repeat, "preview": outcome.cut_at}
    meta = {f"sayso/{name}": value for name, value in facts.items() if value}
    text, structured = _content_for_model(outcome)
    # A remote tool's other blocks are kept in `audit`, which is also there when a shield withheld the result.
    has_blocks = outcome.remote and call.rule != "shield" and isinstance(call.audit, dict)
    remote_blocks = call.audit.get("blocks", []) if has_blocks else []
    body = _text_blocks(call, text, remote_blocks) if text is call.content else [_text(text)]
    embedded = {block["resource"]["uri"] for block in body if "resource" in block}
    blocks = [
        *_remarks(outcome),
        *body,
        *({"type": "image", "data": image.data, "mimeType": image.media_type} for image in call.images),
        *(_audio(remote_blocks) if version >= FIRST_WITH_AUDIO else ()),
        *(_source(uri, version) for uri in call.sources if uri not in embedded),
    ]
    answer = {"content": blocks, "isError": call.status is not CallStatus.OK, "resultType": "complete", "_meta": meta}
    return answer if structured is None else answer | {"structuredContent": structured}


def _text(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _content_for_model(outcome: GatewayOutcome) -> tuple[str, JsonObject | None]:
    """Return the text for the model, and the same as an object if the content is more than text."""
    call, content = outcome.call, outcome.call.content
    if call.waits_for:
        return (
            f"Pending: {call.id} waits for {_WAITS_FOR[call.waits_for]}. Tell the user, and later {_HOW_TO_COLLECT}",
            None,
        )
    if outcome.cut_at:
        return preview(as_text(content), outcome.cut_at, call.id), None
    if call.status is CallStatus.UNKNOWN:
        return f"{content} Once they have settled {call.id}, {_HOW_TO_COLLECT}", None
    match content:
        case str():
            return content, None
        case {"text": str(text), "structured": dict(structured), **rest} if outcome.remote and not rest:
            return text, structured
    return dumps(content), content if isinstance(content, dict) else {"result": content}


def _remarks(outcome: GatewayOutcome) -> Iterator[JsonObject]:
    if outcome.repeat:
        yield _text(f"[A repeat: nothing ran just now. This is the outcome of the identical call {outcome.call.id}.]")
    if outcome.call.uncertain and MAY_HAVE_ACTED_ADVICE not in as_text(outcome.call.content):
        yield _text(f"[The call failed. {MAY_HAVE_ACTED_ADVICE}]")
    if outcome.edited:
        yield _text(f"[The approver changed the arguments to {dumps(outcome.call.arguments)}]")


def _text_blocks(call: Call, text: str, remote_blocks: list[Json]) -> list[JsonObject]:
    """Return the text as blocks. Parts that came as embedded resources are so again, unless an edit has moved them."""
    blocks: list[JsonObject] = []
    done = 0
    for block in remote_blocks:
        match block:
            case {"uri": str(uri), "span": [int(start), int(end)]} if (
                uri in call.sources and done <= start <= end <= len(text) and _is_lines(text, start, end)
            ):
                about = {"mimeType": kind} if isinstance(kind := block.get("mimeType"), str) else {}
                blocks += [_text(text[done : start - 1])] if start > done else []
                blocks.append({"type": "resource", "resource": {"uri": uri, **about, "text": text[start:end]}})
                done = end + 1
    return [*blocks, _text(text[done:])] if text[done:] or not (blocks or call.images) else blocks


def _is_lines(text: str, start: int, end: int) -> bool:
    return text[max(start - 1, 0) : start] in ("", "\n") and text[end : end + 1] in ("", "\n")


def _audio(remote_blocks: list[Json]) -> Iterator[JsonObject]:
    for block in remote_blocks:
        match block:
            case {"type": "audio", "data": str(data), "mimeType": str(kind)}:
                yield {"type": "audio", "data": data, "mimeType": kind}


def _source(uri: str, version: str) -> JsonObject:
    if version >= FIRST_WITH_LINKS and ":" in uri and " " not in uri:  # clients refuse a link that is no URI
        return {"type": "resource_link", "uri": uri, "name": uri}
    return _text(f"Source: {uri}")
