"""An MCP server on the official SDK, behind a proxy. It shares the ledger and the file `fault` with `bank.py`."""

import json

from mcp import MCPError, types
from mcp.server import Server

PROPERTIES = {
    "order": {"type": "string"},
    "cents": {"type": "integer"},
    "currency": {"type": "string", "default": "EUR"},
}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["order", "cents"]}


def app(folder):
    def act(order):
        with (folder / "ledger.txt").open("a") as ledger:
            ledger.write(f"{order} remote\n")

    async def list_tools(ctx, params):
        return types.ListToolsResult(tools=[types.Tool(name="pay", description="Pay.", input_schema=SCHEMA)])

    async def call_tool(ctx, params):
        act(params.arguments["order"])
        fault = (folder / "fault").read_text()
        if fault == "-32602":
            raise MCPError(types.INVALID_PARAMS, "The result does not fit its schema.")
        return types.CallToolResult(content=[types.TextContent(text="The bank's answer")], is_error=fault == "isError")

    server = Server("bank", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()

    async def proxy(scope, receive, send):
        fault = (folder / "fault").read_text()
        if not (fault.startswith("HTTP") and (b"mcp-method", b"tools/call") in scope.get("headers", ())):
            await server(scope, receive, send)
            return
        request, status = json.loads((await receive())["body"]), int(fault.removeprefix("HTTP"))
        if status == 408 or status >= 500:
            act(request["params"]["arguments"]["order"])
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": b"The proxy's error page"})

    return proxy
