"""An MCP server on the SDK with the tools that the conformance suite expects, to put behind the gateway."""

from mcp import types
from mcp.server import Server

OBJECT = {"type": "object"}
TEXT = {"type": "text", "text": "Some words."}
IMAGE = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}
AUDIO = {"type": "audio", "data": "UklGRg==", "mimeType": "audio/wav"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://notes", "mimeType": "text/plain", "text": "One\ntwo"}}
CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {name: {"type": "string"} for name in ("phone", "email", "way")}
    | {"address": {"$ref": "#addressDef"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"way": {"const": "phone"}}, "required": ["way"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}
SCHEMAS = {
    "json_schema_2020_12_tool": CONTACT,
    "test_region": OBJECT | {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}},
}
RESULTS = {
    "test_simple_text": {"content": [TEXT]},
    "test_image_content": {"content": [IMAGE]},
    "test_audio_content": {"content": [AUDIO]},
    "test_embedded_resource": {"content": [RESOURCE]},
    "test_multiple_content_types": {"content": [TEXT, RESOURCE, TEXT, IMAGE]},
    "test_error_handling": {"content": [TEXT], "isError": True},
    "test_structure": {"content": [TEXT], "structuredContent": {"rows": [1, 2]}},
}
QUESTIONS = {
    "test_input_required_result_elicitation": 1,
    "test_input_required_result_request_state": 1,
    "test_input_required_result_tampered_state": 1,
    "test_input_required_result_multi_round": 2,
}


async def list_tools(ctx, params):
    names = [*RESULTS, *SCHEMAS, *QUESTIONS, "test_whoami", "test_tool_with_progress"]
    tools = [types.Tool(name=name, description="A fixture.", input_schema=SCHEMAS.get(name, OBJECT)) for name in names]
    return types.ListToolsResult(tools=tools)


async def call_tool(ctx, params):
    if params.name == "test_tool_with_progress":
        for done in (0, 50, 100):
            await ctx.session.report_progress(done, 100, "Words that no shield has seen")
    if (done := int(params.request_state or 0)) < QUESTIONS.get(params.name, 0):
        form = {"message": f"Question {done + 1}?", "requestedSchema": OBJECT | {"properties": {}}}
        asked = {"q": {"method": "elicitation/create", "params": form}}
        return types.InputRequiredResult.model_validate({"inputRequests": asked, "requestState": str(done + 1)})
    text = ctx.request.headers.get("authorization", "") if params.name == "test_whoami" else "state-ok"
    return types.CallToolResult.model_validate(RESULTS.get(params.name, {"content": [TEXT | {"text": text}]}))


def app():
    return Server("upstream", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
