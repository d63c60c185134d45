"""The gateway at `/mcp/AGENT`. It keeps no sessions, so any server on the same store can take any request."""

import asyncio
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Self

from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.types import Receive, Scope, Send

from sayso.agent import Agent
from sayso.core.json import JsonObject
from sayso.project import Project
from sayso.runtime.toolbox import Toolbox
from sayso.server.gateway.desk import Request
from sayso.server.gateway.matching import Client
from sayso.server.gateway.service import Context, Service

if TYPE_CHECKING:
    from sayso.server.accounts import Token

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
        self._stack = AsyncExitStack()
        self._watchers: dict[asyncio.Task[object] | None, tuple[str, object]] = {}
        """The tasks that wait for a client to leave, each with its token and request id."""

    async def __aenter__(self) -> Self:
        self._stack.push_async_callback(self.desk.aclose)
        await self._stack.enter_async_context(self._sessions.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def handle(self, scope: Scope, receive: Receive, send: Send, *, agent: Agent, token: "Token") -> None:
        """Answers an HTTP request whose token is known to be good for this agent."""
        calling = (b"mcp-method", b"tools/call") in scope["headers"]
        _toolbox.set(await self.runtime.catalog.toolbox(agent.profile) if calling else None)
        client = Client(agent, token.id, f"token {token.name}", token.user)
        await self._sessions.handle_request({**scope, _CLIENT: client}, receive, send)

    def client(self, ctx: Context) -> Client:
        client: Client = (ctx.request or {})[_CLIENT]
        return client

    def request(self, ctx: Context, params: types.CallToolRequestParams) -> Request:
        return replace(super().request(ctx, params), until_gone=partial(self._until_gone, ctx))

    async def _until_gone(self, ctx: Context) -> None:
        self._watchers[task := asyncio.current_task()] = self.client(ctx).token, ctx.request_id
        try:
            while ctx.request and (await ctx.request.receive())["type"] != "http.disconnect":
                pass
        finally:
            del self._watchers[task]

    async def _cancel(self, ctx: Context, params: types.CancelledNotificationParams) -> None:
        """A client of the handshake era cancels in a request of its own, and may leave the first one open."""
        cancelled = self.client(ctx).token, params.request_id
        for task, request in self._watchers.items():
            if task and request == cancelled:
                task.cancel()


def _input_schema(name: str) -> JsonObject | None:
    """For the SDK's check of arguments that are repeated in headers."""
    tool = (toolbox := _toolbox.get()) and toolbox.find(name)
    return tool.spec.schema if tool else None
