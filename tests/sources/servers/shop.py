"""An MCP server built on the SDK. As a program it serves stdio: `shop.py FOLDER modern|handshake`."""

import asyncio
import json
import sys
from pathlib import Path
from typing import Annotated

from mcp import types
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Elicit, RequestStateSecurity, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel
from starlette.responses import PlainTextResponse

from tests.sources.servers.direct import Ledger

ROOT = Path(__file__).parents[3]
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Order(BaseModel):
    order: str
    cents: int


class Address(BaseModel):
    city: str
    country: str = "NO"


def where(order: str):
    return Elicit(f"Where should {order} go?", Address)


def build(folder, *, lasting_key=True):
    ledger = Ledger(folder)
    security = RequestStateSecurity(keys=[b"k" * 32]) if lasting_key else None
    server = MCPServer("shop", log_level="CRITICAL", request_state_security=security)

    @server.tool(description=(folder / "wording").read_text() if (folder / "wording").exists() else "Say it back.")
    async def echo(message: str) -> str:
        ledger.add(message)
        if message == "wait":
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                ledger.add("cancelled")
                raise
        return message

    @server.tool(title="Find an order", annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False))
    async def find(order: str) -> Order:
        if order != "A17":
            raise ToolError(f"No order {order}")
        return Order(order=order, cents=4000)

    @server.tool()
    async def photo() -> types.CallToolResult:
        return types.CallToolResult(content=[types.ImageContent(data=PIXEL, mime_type="image/png")], _meta={"n": 1})

    @server.tool()
    async def ship(order: str, address: Annotated[Address, Resolve(where)]) -> str:
        ledger.add(f"shipped {order}")
        return f"{order} goes to {address.city}, {address.country}"

    @server.tool()
    async def charge(order: str, ctx: Context) -> str:
        """Only for the handshake era: it acts, and then asks."""
        ledger.add(f"charged {order}")
        asked = await ctx.elicit(f"Where does the receipt for {order} go?", Address)
        return f"{order}: {asked.data.city if asked.action == 'accept' else asked.action}"

    @server.tool()
    async def grow(ctx: Context) -> str:
        server.add_tool(lambda: "new", name="sprout")
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()
        return "grown"

    @server.tool()
    async def trace(ctx: Context) -> str:
        return (ctx.request_context.meta or {}).get("traceparent", "none")

    @server.tool()
    async def header(name: str, ctx: Context) -> str:
        return ctx.request_context.request.headers.get(name, "none")

    if (folder / "extra").exists():
        server.add_tool(lambda: "extra", name="echo_extra")
    return server


def app(folder, era="modern", *, lasting_key=True, **options):
    inner = build(folder, lasting_key=lasting_key).streamable_http_app(**options)

    async def handshake_only(scope, receive, send):
        probe = (b"mcp-method", b"server/discover") in scope.get("headers", ())
        await (PlainTextResponse("Missing session ID", 400) if probe else inner)(scope, receive, send)

    return inner if era == "modern" else handshake_only


def command(folder, era="modern"):
    """The keywords of an `McpSource` that runs this file."""
    return {"command": sys.executable, "args": ["-m", __name__, str(folder), era], "cwd": ROOT}


if __name__ == "__main__":
    if sys.argv[2] == "handshake":
        probe = json.loads(sys.stdin.buffer.raw.readline())
        error = {"code": -32601, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": probe["id"], "error": error}), flush=True)
    build(Path(sys.argv[1])).run()
