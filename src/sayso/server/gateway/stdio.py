"""The gateway as a desktop or editor client's child process."""

import asyncio
from contextlib import suppress
from io import TextIOWrapper
from typing import BinaryIO

import anyio
from mcp import types
from mcp.server import NotificationOptions
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.core.errors import SaysoError
from sayso.core.json import JsonObject
from sayso.server.gateway.deduplication import Client
from sayso.server.gateway.progress import ProgressSender
from sayso.server.gateway.service import Context, Service

RELIST_SECONDS = 3.0


async def serve(client: Client, output: BinaryIO) -> None:
    """Answers the requests on standard input until it ends. Nothing else may write to `output`."""
    service = _OneClient(client)
    options = service.server.create_initialization_options(NotificationOptions(tools_changed=True))
    announcing = asyncio.create_task(service.announce_changes())
    lines = TextIOWrapper(output, encoding="utf-8", newline="\n")
    try:
        async with stdio_server(stdout=anyio.wrap_file(lines)) as (reading, writing):
            await service.server.run(reading, writing, options)
    finally:
        announcing.cancel()
        await service.dispatcher.aclose()
        lines.detach()


class _OneClient(Service):
    """Such clients list the tools once, and again only when they are told to."""

    def __init__(self, client: Client) -> None:
        self._client, self._listeners = client, InMemorySubscriptionBus()
        self._session: ServerSession | None = None
        self._listed: list[JsonObject] | None = None
        self._version = ""
        super().__init__(client.agent.runtime, on_subscriptions_listen=ListenHandler(self._listeners))

    def client(self, ctx: Context) -> Client:
        self._session = None if ctx.protocol_version in MODERN_PROTOCOL_VERSIONS else ctx.session
        return self._client

    async def tools(self, client: Client, version: str) -> list[JsonObject]:
        self._listed, self._version = await super().tools(client, version), version
        return self._listed

    async def announce_changes(self) -> None:
        """Tells the client whenever the list that it has is out of date."""
        while True:
            await asyncio.sleep(RELIST_SECONDS)
            await self._announce()

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> JsonObject:
        if (ctx.meta or {}).get("progress_token") is None:
            result = await super()._call_tool(ctx, params)
        else:
            with ProgressSender(ctx.session.report_progress) as progress:
                result = await super()._call_tool(ctx, params)
                await progress.finish()
        if result.get("_meta", {}).get("sayso/preview"):  # the model's next step needs the tool that reads on
            await self._announce()
        return result

    async def _announce(self) -> None:
        with suppress(SaysoError):  # the client hears of it when it next asks for something
            if (known := self._listed) is not None and known != await self.tools(self._client, self._version):
                await self._listeners.publish(ToolsListChanged())
                if self._session:
                    await self._session.send_tool_list_changed()
