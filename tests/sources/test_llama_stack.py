"""LlamaStackSource against a real 0.6.1 server, and against a stand-in for the routes of later ones."""

import pytest
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Route

from sayso.core.errors import RemoteError, SourceError, ToolError
from sayso.core.values import Image
from sayso.sources import LlamaStackSource
from tests.sources.servers import shop
from tests.sources.servers.direct import call, report_of, run, tools
from tests.sources.servers.loopback import unused_port


@pytest.fixture
def group(llama_stack, closing):
    return lambda name: closing(LlamaStackSource("stack", url=llama_stack.url, tool_group=name))


def stand_in(replies):
    def route(path, reply):
        response = JSONResponse(reply) if isinstance(reply, dict) else reply
        return Route(path, lambda request: response, methods=["GET", "POST"])

    return Starlette(routes=[route(*item) for item in replies.items()])


@pytest.mark.slow
async def test_a_tool_group(group):
    source = group("mcp::shop")
    echo = (await tools(source))["echo"]
    assert (echo.full_name, echo.description, echo.severity, echo.untrusted) == (
        "stack.echo",
        "Say it back.",
        None,
        True,
    )
    assert (await run(echo, {"message": "Grüße"})).content == "Grüße"
    assert (await call(source, "photo")).images == [Image(shop.PIXEL)]
    assert "No order B2" in str(await report_of(call(source, "find", {"order": "B2"})))


@pytest.mark.slow
async def test_a_connector_is_spoken_to_directly(group):
    assert (await call(group("direct"), "find", {"order": "A17"})).content == {"order": "A17", "cents": 4000}


@pytest.mark.slow
async def test_a_misspelt_group_and_one_whose_server_is_down(group, llama_stack):
    with pytest.raises(SourceError, match="Did you mean 'mcp::shop'"):
        await tools(group("mcp::shp"))
    llama_stack.register("mcp::down", f"http://127.0.0.1:{unused_port()}/mcp")
    with pytest.raises(SourceError, match="lists no tools"):
        await tools(group("mcp::down"))


@pytest.mark.slow
async def test_another_groups_tool_of_the_same_name_is_not_run(group, llama_stack, serve):
    from mcp.server import MCPServer

    ran = []
    for name in ("one", "two"):
        server = MCPServer(name, log_level="CRITICAL")
        server.add_tool(lambda name=name: ran.append(name), name="twin")
        llama_stack.register(f"mcp::{name}", serve(server.streamable_http_app()).url + "/mcp")
    first, second = (await tools(group("mcp::one")))["twin"], (await tools(group("mcp::two")))["twin"]
    with pytest.raises(ToolError, match="would run the tool of that name in 'mcp::two'"):
        await run(first)
    await run(second)
    assert ran == ["two"]


@pytest.mark.parametrize("route", ["/v1beta/connectors", "/v1alpha/admin/connectors"])
async def test_later_servers_lead_to_mcp_and_keep_their_headers(tmp_path, serve, closing, route):
    upstream = serve(shop.app(tmp_path))
    stack = serve(stand_in({route: {"data": [{"connector_id": "shop", "url": f"{upstream.url}/mcp"}]}}))
    source = closing(LlamaStackSource("stack", url=f"{stack.url}/v1/", tool_group="mcp::shop", headers={"X-Key": "k"}))
    assert (await call(source, "echo", {"message": "hi"})).content == "hi"
    assert {headers.get("x-key") for *_, headers in stack.requests} == {"k"}
    assert {headers.get("x-key") for *_, headers in upstream.requests} == {None}


@pytest.mark.parametrize("status", [400, 500])
async def test_an_invocation_that_fails_may_have_run(serve, closing, status):
    tool = {"name": "pay", "toolgroup_id": "g"}
    replies = {"/v1/toolgroups": {"data": [{"identifier": "g"}]}, "/v1/tools": {"data": [tool]}, "/v1/tools/pay": tool}
    stack = serve(stand_in({**replies, "/v1/tool-runtime/invoke": PlainTextResponse("Unknown content", status)}))
    with pytest.raises(RemoteError, match="Unknown content"):
        await call(closing(LlamaStackSource("stack", url=stack.url, tool_group="g")), "pay")
    assert [method for method, *_ in stack.requests].count("POST") == 1
