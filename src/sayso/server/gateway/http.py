"""The gateway at `/mcp/AGENT`. It keeps no sessions, so any server on the same store can take any request."""

import asyncio
from contextlib import AsyncExitStack, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self, cast

from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from sayso.agent import Agent
from sayso.core.errors import SaysoError
from sayso.core.json import JsonObject, dumps
from sayso.project import Project
from sayso.runtime import tracing
from sayso.runtime.toolbox import Toolbox
from sayso.server.gateway import questions, shortcut
from sayso.server.gateway.deduplication import Client
from sayso.server.gateway.dispatcher import Request
from sayso.server.gateway.progress_stream import ProgressResponse, progress_token
from sayso.server.gateway.service import Context, Service

if TYPE_CHECKING:
    from sayso.store.repositories.tokens import Token

_CLIENT = "sayso.client"
_toolbox: ContextVar[Toolbox | None] = ContextVar("toolbox", default=None)


class Gateway(Service):
    """Serves every agent of a project, while it is entered."""

    def __init__(self, project: Project) -> None:
        super().__init__(project.runtime, get_tool_input_schema=_input_schema)
        self.server.add_notification_handler("notifications/cancelled", types.CancelledNotificationParams, self._cancel)
        self._sessions = StreamableHTTPSessionManager(
            self.server, json_response=True, stateless=True, max_request_body_size=project.runtime.limits.request_bytes
        )
        self._stack, self._stamp = AsyncExitStack(), self.server.server_info_stamp
        self._watchers: dict[asyncio.Task[object] | None, tuple[str, object]] = {}
        """The tasks that wait for a client to leave, each with its token and request id."""

    async def __aenter__(self) -> Self:
        self._stack.push_async_callback(self.dispatcher.aclose)
        await self._stack.enter_async_context(self._sessions.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def handle(self, scope: Scope, receive: Receive, send: Send, *, agent: Agent, token: "Token") -> None:
        """Answers an HTTP request whose token is known to be good for this agent."""
        client = Client(agent, token.id, f"token {token.name}", token.user)
        try:
            body = await HttpRequest(scope, receive).body()
        except ClientDisconnect:
            return
        if (wanted := progress_token(scope, body)) is None:
            await self._respond(scope, receive, send, client, body)
        else:
            response = ProgressResponse(send, wanted)
            with response.progress:
                await self._respond(scope, receive, response.send, client, body)

    async def _respond(self, scope: Scope, receive: Receive, send: Send, client: Client, body: bytes) -> None:
        toolbox = None
        call = shortcut.plain_call(scope, body) if scope["method"] == "POST" and not tracing.in_use() else None
        if call or (b"mcp-method", b"tools/call") in scope["headers"]:
            with suppress(SaysoError):  # the desk meets it again, and has words for it
                toolbox = await self.runtime.catalog.toolbox(client.agent.profile)
        if call and toolbox and (tool := toolbox.find(call.name)) and not shortcut.mirrors_arguments(tool.spec):
            until_gone = partial(self._until_gone, receive, client, call.id)
            can_answer = partial(questions.can_show, call.capabilities)
            request = Request(client, call.name, call.arguments, until_gone, can_answer, toolbox)
            await self._reply(call, await self.answer(request, call.version))(scope, receive, send)
        else:
            _toolbox.set(toolbox)
            await self._sessions.handle_request({**scope, _CLIENT: client}, partial(_reread, [body], receive), send)

    def _reply(self, call: shortcut.PlainCall, result: JsonObject) -> Response:
        if call.version in MODERN_PROTOCOL_VERSIONS:
            result["_meta"] = {**result.get("_meta", {}), types.SERVER_INFO_META_KEY: self._stamp}
        else:
            del result["resultType"]
        return Response(dumps({"jsonrpc": "2.0", "id": call.id, "result": result}), media_type="application/json")

    def client(self, ctx: Context) -> Client:
        client: Client = _http(ctx)[_CLIENT]
        return client

    def request(self, ctx: Context, params: types.CallToolRequestParams) -> Request:
        until_gone = partial(self._until_gone, _http(ctx).receive, self.client(ctx), ctx.request_id)
        return replace(super().request(ctx, params), until_gone=until_gone)

    async def _until_gone(self, receive: Receive, client: Client, request_id: object) -> None:
        self._watchers[task := asyncio.current_task()] = client.token, request_id
        try:
            while (await receive())["type"] != "http.disconnect":
                pass
        finally:
            del self._watchers[task]

    async def _cancel(self, ctx: Context, params: types.CancelledNotificationParams) -> None:
        """A client of the handshake era cancels in a request of its own, and may leave the first one open."""
        cancelled = self.client(ctx).token, params.request_id
        for task, request in self._watchers.items():
            if task and request == cancelled:
                task.cancel()


def _http(ctx: Context) -> HttpRequest:
    return cast(HttpRequest, ctx.request)


async def _reread(body: list[bytes], receive: Receive) -> Message:
    return {"type": "http.request", "body": body.pop()} if body else await receive()


def _input_schema(name: str) -> JsonObject | None:
    """For the SDK's check of arguments that are repeated in headers."""
    tool = (toolbox := _toolbox.get()) and toolbox.find(name)
    return tool.spec.schema if tool else None
