"""The gateway at `/mcp/AGENT`. It keeps no sessions, so any server on the same store can take any request."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import NoReturn, Self, cast

from mcp import MCPError, types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from sayso.agent import Agent
from sayso.core.errors import SaysoError
from sayso.core.json import JsonObject, dumps
from sayso.project import Project
from sayso.server.gateway import http_call, questions
from sayso.server.gateway.http_call import HttpCall
from sayso.server.gateway.progress_stream import ProgressResponse
from sayso.server.gateway.server import GatewayServer, SdkContext
from sayso.services.gateway.client import GatewayClient
from sayso.services.gateway.dispatcher import GatewayRequest
from sayso.services.principal import Principal

_CLIENT = "sayso.client"


class HttpGateway(GatewayServer):
    """Serves every agent of a project, for as long as it is entered."""

    def __init__(self, project: Project) -> None:
        super().__init__(project, get_tool_input_schema=lambda _: None)  # or the SDK would list tools to find one
        self.sdk.add_request_handler("tools/call", types.CallToolRequestParams, _refuse_call)
        self.sdk.add_notification_handler("notifications/cancelled", types.CancelledNotificationParams, self._cancel)
        self._sdk_transport = StreamableHTTPSessionManager(
            self.sdk, json_response=True, stateless=True, max_request_body_size=project.runtime.limits.request_bytes
        )
        self._stack, self._server_info = AsyncExitStack(), self.sdk.server_info_stamp
        self._watchers: dict[asyncio.Task[object] | None, tuple[str, object]] = {}
        """The tasks that wait for a client to leave, each with the client's token and the request's id."""

    async def __aenter__(self) -> Self:
        self._stack.push_async_callback(self.dispatcher.aclose)
        await self._stack.enter_async_context(self._sdk_transport.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def handle(self, scope: Scope, receive: Receive, send: Send, *, agent: Agent, principal: Principal) -> None:
        """Answer an HTTP request from one of the agent's tokens."""
        client, request = GatewayClient.over_http(agent, principal), Request(scope, receive)
        try:
            body = await request.body()
        except ClientDisconnect:
            return
        if (call := http_call.read_call(request, body)) is None:
            await self._sdk_transport.handle_request(
                {**scope, _CLIENT: client}, partial(_reread, [body], receive), send
            )
        elif call.progress_token is None:
            await (await self._respond(request, client, call))(scope, receive, send)
        else:
            stream = ProgressResponse(send, call.progress_token)
            with stream.progress:
                await (await self._respond(request, client, call))(scope, receive, stream.send)

    async def _respond(self, request: Request, client: GatewayClient, call: HttpCall) -> Response:
        toolbox, params = None, call.params
        with suppress(SaysoError):  # the dispatcher meets the error again, and reports it as the call's result
            toolbox = await self.project.runtime.catalog.toolbox(client.agent.profile)
        tool = toolbox and toolbox.find(params.name)
        if tool and (mismatch := http_call.header_mismatch(request, call, tool.spec)):
            return _json_rpc(call, {"error": {"code": mismatch.code, "message": mismatch.message}}, status=400)
        gateway_request = GatewayRequest(
            client,
            params.name,
            params.arguments or {},
            until_gone=partial(self._until_gone, request.receive, client, call.id),
            can_answer=partial(questions.can_show, call.capabilities),
            toolbox=toolbox,
        )
        try:
            result = await self.call_tool(gateway_request, params, call.version, call.id)
        except MCPError as error:
            return _json_rpc(call, {"error": error.error.model_dump(exclude_none=True)})
        if call.version in MODERN_PROTOCOL_VERSIONS:
            result["_meta"] = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: self._server_info}
        else:
            del result["resultType"]
        return _json_rpc(call, {"result": result})

    def client_of(self, ctx: SdkContext) -> GatewayClient:
        client: GatewayClient = cast(Request, ctx.request)[_CLIENT]
        return client

    async def _until_gone(self, receive: Receive, client: GatewayClient, request_id: object) -> None:
        self._watchers[task := asyncio.current_task()] = client.token, request_id
        try:
            while (await receive())["type"] != "http.disconnect":
                pass
        finally:
            del self._watchers[task]

    async def _cancel(self, ctx: SdkContext, params: types.CancelledNotificationParams) -> None:
        """Cancel a call. Before the version 2026-07-28, a client sends this and may leave the call's request open."""
        cancelled = self.client_of(ctx).token, params.request_id
        for task, request in self._watchers.items():
            if task and request == cancelled:
                task.cancel()


async def _refuse_call(ctx: SdkContext, params: types.CallToolRequestParams) -> NoReturn:
    """Refuse a call that `read_call` did not accept, should the SDK find no fault of its own in it."""
    raise MCPError(types.INVALID_REQUEST, "This tools/call request is not well formed.")


def _json_rpc(call: HttpCall, content: JsonObject, status: int = 200) -> Response:
    return Response(dumps({"jsonrpc": "2.0", "id": call.id, **content}), status, media_type="application/json")


async def _reread(body: list[bytes], receive: Receive) -> Message:
    """Give the SDK the body that was read already, and after that what the connection gives."""
    return {"type": "http.request", "body": body.pop()} if body else await receive()
