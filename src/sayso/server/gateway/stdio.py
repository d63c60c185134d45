"""The gateway as a desktop or editor client's child process."""

import asyncio
from contextlib import suppress
from functools import partial
from io import TextIOWrapper
from typing import BinaryIO

import anyio
from mcp import MCPError, types
from mcp.server import NotificationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.core.errors import SaysoError
from sayso.core.json import JsonObject
from sayso.core.results import Call
from sayso.project import Project
from sayso.server.gateway import questions
from sayso.server.gateway.progress import ProgressSender
from sayso.server.gateway.server import GatewayServer, SdkContext
from sayso.services.gateway.client import GatewayClient
from sayso.services.gateway.dispatcher import GatewayRequest

RELIST_SECONDS = 3.0


async def serve(project: Project, client: GatewayClient, output: BinaryIO) -> None:
    """Answer the requests on standard input until it ends. Nothing else may write to `output`."""
    gateway = _StdioGateway(project, client)
    options = gateway.sdk.create_initialization_options(NotificationOptions(tools_changed=True))
    announcing = asyncio.create_task(gateway.announce_changes())
    lines = TextIOWrapper(output, encoding="utf-8", newline="\n")
    try:
        async with stdio_server(stdout=anyio.wrap_file(lines)) as (reading, writing):
            await gateway.sdk.run(reading, writing, options)
    finally:
        announcing.cancel()
        await gateway.dispatcher.aclose()
        lines.detach()


class _StdioGateway(GatewayServer):
    """Serves one client. Such a client lists the tools once, and again only when it is told that they changed."""

    def __init__(self, project: Project, client: GatewayClient) -> None:
        self._client, self._listeners = client, InMemorySubscriptionBus()
        self._session: ServerSession | None = None
        self._listed: list[JsonObject] | None = None
        self._version = ""
        super().__init__(project, on_subscriptions_listen=ListenHandler(self._listeners))
        self.sdk.add_request_handler("tools/call", types.CallToolRequestParams, self._handle_call)

    def client_of(self, ctx: SdkContext) -> GatewayClient:
        self._session = None if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else ctx.session
        return self._client

    async def tools(self, client: GatewayClient, version: str) -> list[JsonObject]:
        self._listed, self._version = await super().tools(client, version), version
        return self._listed

    async def announce_changes(self) -> None:
        """Tell the client whenever the list that it has is out of date."""
        while True:
            await asyncio.sleep(RELIST_SECONDS)
            await self._announce()

    async def _handle_call(self, ctx: SdkContext, params: types.CallToolRequestParams) -> JsonObject:
        request = GatewayRequest(
            self.client_of(ctx), params.name, params.arguments or {}, can_answer=partial(_can_ask, ctx)
        )
        call_tool = partial(
            self.call_tool, request, params, ctx.protocol_version, ctx.request_id, partial(_ask_user, ctx)
        )
        if (ctx.meta or {}).get("progress_token") is None:
            result = await call_tool()
        else:
            with ProgressSender(ctx.session.report_progress) as progress:
                result = await call_tool()
                await progress.finish()
        if result.get("_meta", {}).get("sayso/preview"):  # the model's next step needs the tool that reads on
            await self._announce()
        return result

    async def _announce(self) -> None:
        with suppress(SaysoError):  # the client gets the error when it next asks for something
            if (known := self._listed) is not None and known != await self.tools(self._client, self._version):
                await self._listeners.publish(ToolsListChanged())
                if self._session:
                    await self._session.send_tool_list_changed()


def _can_ask(ctx: SdkContext, question: Call) -> bool:
    offered = ctx.session.client_capabilities
    reachable = ctx.protocol_version in MODERN_PROTOCOL_VERSIONS or ctx.session.can_send_request
    return reachable and offered is not None and questions.can_show(offered.model_dump(exclude_none=True), question)


async def _ask_user(ctx: SdkContext, question: Call) -> object:
    """Put a question to the client's user in mid-call. Returns the reply, or None if the client cannot give one."""
    try:
        return await ctx.session.elicit_form(question.summary, questions.form_for(question) or {}, ctx.request_id)
    except MCPError:
        return None
