"""A connection to an MCP server: of revision 2026-07-28 ("modern"), or of an older one that starts with a handshake.

The SDK's session negotiates the revision and answers the server's requests. Tools are listed and called as plain JSON,
because the SDK's models refuse a whole list for one odd tool, and a whole result for one unknown block.
"""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from importlib.metadata import version

from mcp import ClientSession, MCPError, types
from mcp.shared import inbound
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.core.errors import OutcomeUnknown, RemoteError, SourceError, ToolError
from sayso.core.json import Json, JsonObject, as_text, dumps
from sayso.core.operation import Invocation
from sayso.core.progress import progress_listener
from sayso.core.values import Answer, Result
from sayso.net.trace_context import trace_context
from sayso.sources.blocks import result_of
from sayso.sources.child_process import ChildProcess, Command
from sayso.sources.connection import Connection, Listing, NotDelivered, RemoteTool
from sayso.sources.http_client import HttpClient, StreamPosition
from sayso.sources.mcp_channel import Channel, HttpChannel, HttpRejection, StdioChannel
from sayso.sources.mcp_questions import OpenCalls, in_rounds

CLIENT = {"name": "sayso", "version": version("sayso")}
MAX_PAGES, MAX_TOOLS = 1000, 10_000
AFTER_HANDLER = {types.INVALID_PARAMS, types.MISSING_REQUIRED_CLIENT_CAPABILITY}
"""Error codes that the SDKs may send with HTTP 400 even though the tool has run."""
NOT_RUN_BY_SAYSO = ("pending", "invalid", "denied", "blocked", "limited", "rejected")
"""Statuses with which another Sayso gateway says that it did not run a call. Sending the call again is then safe."""


class McpConnection(Connection):
    """The parts of an MCP connection that do not depend on the transport."""

    _channel: Channel

    def __init__(self) -> None:
        super().__init__()
        self._calls = OpenCalls(self)
        self._version = ""
        self._announces_changes = False
        self._subscribed = False
        self._mirrored: dict[str, dict[tuple[str, ...], str]] = {}
        """For each tool, the arguments that are repeated in HTTP headers."""

    @property
    def _modern(self) -> bool:
        return self._version in MODERN_PROTOCOL_VERSIONS

    async def listing(self) -> Listing:
        """Returns the tools from all pages of `tools/list`."""
        tools: list[Json] = []
        lifetimes: list[float] = []
        params: JsonObject = {}
        for _ in range(MAX_PAGES):
            page = await self._request("tools/list", params)
            if not isinstance(page.get("tools"), list):
                raise SourceError("its answer to tools/list holds no list of tools")
            tools += page["tools"]
            lifetimes.append(ttl / 1000 if isinstance(ttl := page.get("ttlMs"), int | float) else Listing.lifetime)
            if len(tools) > MAX_TOOLS:
                break
            if (cursor := page.get("nextCursor")) is None or (cursor == "" and not self._modern):
                # The SDKs send a lifetime of 0, and listing before every call would double its cost.
                lifetime = max(min(*lifetimes, 3600), Listing.lifetime if self._subscribed else 1)
                return Listing([definition for tool in tools if (definition := self._definition(tool))], lifetime)
            params = {"cursor": cursor}
        raise SourceError(f"its list of tools goes on past {MAX_PAGES:,} pages or {MAX_TOOLS:,} tools")

    def awaits(self, answer: Answer) -> bool:
        """True if a call to an older server is open here, and waits for this answer."""
        return self._calls.awaits(answer)

    async def call(self, tool: RemoteTool, invocation: Invocation) -> Result:
        """Sends `tools/call`, or resumes a call after its question was answered."""
        answer = invocation.ctx.answer
        send = partial(self._call, tool.name, dict(invocation.arguments))
        try:
            if answer and ("open" in answer.state or not self._modern):
                raw = await self._calls.resume(answer)
            else:
                raw = await (in_rounds(send, answer) if self._modern else self._calls.start(partial(send, {})))
        except MCPError as error:
            raise self._failure(error) from None
        return _result(raw)

    async def _start(self, stack: AsyncExitStack, channel: Channel, *, probe: bool = True) -> None:
        """Negotiates a revision: the newest, or else an older one with a handshake."""
        self._channel = channel
        client = types.Implementation.model_validate(CLIENT)
        session = ClientSession(dispatcher=channel, client_info=client, elicitation_callback=self._calls.elicit)
        await stack.enter_async_context(session)
        if probe:
            with suppress(MCPError, OutcomeUnknown, RemoteError, RuntimeError, ValueError):
                await session.discover()
        if session.protocol_version is None:
            try:
                await session.initialize()
            except MCPError as error:
                if error.code != types.UNSUPPORTED_PROTOCOL_VERSION:
                    raise
                await session.discover()  # it was only slow to start
        self._version = session.protocol_version or ""
        offers = session.server_capabilities
        self._announces_changes = bool(offers and offers.tools and offers.tools.list_changed)
        if self._modern and self._announces_changes:
            self.spawn(self._subscribe())

    async def _subscribe(self) -> None:
        pause = 1
        with suppress(MCPError):  # it has no subscriptions after all
            while True:
                with suppress(ToolError, OutcomeUnknown, RemoteError):
                    await self._request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
                pause = 1 if self._subscribed else min(pause * 2, 60)
                self._subscribed = False
                self.invalidate_listing()
                await asyncio.sleep(pause)
        self._subscribed = False
        self.invalidate_listing()

    def _on_notification(self, method: str) -> None:
        if method == "notifications/subscriptions/acknowledged":
            self._subscribed = True
            self.invalidate_listing()  # a change before this moment was not announced
        elif method == "notifications/tools/list_changed":
            self.invalidate_listing()

    def _definition(self, tool: Json) -> RemoteTool | None:
        if not isinstance(tool, dict) or not isinstance(name := tool.get("name"), str) or not name:
            return None
        annotations = tool.get("annotations")
        hints = {**(annotations if isinstance(annotations, dict) else {})}
        hints |= {key: tool[key] for key in ("title", "outputSchema") if tool.get(key) is not None}
        schema = {} if tool.get("inputSchema") is None else tool["inputSchema"]
        if self._modern and isinstance(self._channel, HttpChannel):
            if inbound.find_invalid_x_mcp_header(schema):
                return None  # as the specification demands
            self._mirrored[name] = inbound.x_mcp_header_map(schema)
        needs_tasks = isinstance(tool.get("execution"), dict) and tool["execution"].get("taskSupport") == "required"
        unusable = "it runs only as an MCP task, and Sayso does not start those." if needs_tasks else None
        return RemoteTool(name, str(tool.get("description") or ""), schema, hints, unusable)

    async def _call(self, name: str, arguments: JsonObject, more: JsonObject) -> JsonObject:
        headers = inbound.mcp_param_headers(self._mirrored.get(name, {}), arguments)
        headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(name)
        with self._channel.progress_to(progress_listener.get()) as meta:
            params = {"name": name, "arguments": arguments, **more, "_meta": meta}
            return await self._request("tools/call", params, headers)

    async def _request(self, method: str, params: JsonObject, headers: dict[str, str] | None = None) -> JsonObject:
        params = dict(params)
        meta: JsonObject = {**params.pop("_meta", {}), **trace_context()}
        if self._modern:
            meta[types.PROTOCOL_VERSION_META_KEY] = self._version
            meta[types.CLIENT_INFO_META_KEY] = CLIENT
            meta[types.CLIENT_CAPABILITIES_META_KEY] = {"elicitation": {"form": {}, "url": {}}}
        stamp = {inbound.MCP_PROTOCOL_VERSION_HEADER: self._version, inbound.MCP_METHOD_HEADER: method}
        params = {**params, "_meta": meta} if meta else params
        return await self._channel.send_raw_request(method, params, {"headers": stamp | (headers or {})})

    def _failure(self, error: MCPError) -> Exception:
        text = f"{error.message} (MCP error {error.code}{f', {dumps(error.data)}' if error.data else ''})"
        if isinstance(error, HttpRejection) and error.code not in AFTER_HANDLER:
            self.invalidate_listing()  # the tool may be gone, or may want other arguments
            return ToolError(text)
        if error.code in (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT):  # it is stopping, or is a proxy
            return OutcomeUnknown(text)
        return RemoteError(text)


class StdioConnection(McpConnection):
    """A server that runs as a child process."""

    def __init__(self, command: Command) -> None:
        super().__init__()
        self._command = command
        self._child = ChildProcess(command)

    async def open(self, stack: AsyncExitStack) -> None:
        """Starts the child. Some older servers exit unless the first request is a handshake, so it may start twice."""
        try:
            await self._launch(stack, probe=True)
        except (NotDelivered, OutcomeUnknown):
            await stack.aclose()
            await self._launch(stack, probe=False)

    def stderr_tail(self) -> str:
        """Returns the end of the child's stderr."""
        return self._child.stderr_tail()

    async def _launch(self, stack: AsyncExitStack, *, probe: bool) -> None:
        self._child = await stack.enter_async_context(ChildProcess(self._command))
        channel = StdioChannel(self, self._on_notification, self._child)
        try:
            await self._start(stack, channel, probe=probe)
        except BaseException:
            channel.reading.cancel()
            raise
        channel.reading.add_done_callback(lambda _: self.retire())


class HttpConnection(McpConnection):
    """A server that is reached over HTTP."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        super().__init__()
        self._url, self._headers = url, headers

    async def open(self, stack: AsyncExitStack) -> None:
        """Connects. For an older server, it also opens the session's event stream."""
        self._http = await stack.enter_async_context(HttpClient(self._url, self._headers))
        channel = HttpChannel(self, self._on_notification, self._http)
        stack.push_async_callback(channel.end_session)
        await self._start(stack, channel)
        if not self._modern:
            self.spawn(self._listen(channel))

    def can_be_shared(self) -> bool:
        """Since 2026-07-28 HTTP has no sessions, so only a cookie could carry state."""
        return self._modern and self._http.disable_cookies()

    async def _listen(self, channel: HttpChannel) -> None:
        position = StreamPosition()
        with suppress(HttpRejection, ToolError, RemoteError):  # it has no such stream, or no longer this session
            while True:
                with suppress(NotDelivered, OutcomeUnknown):
                    await channel.listen(position)
                self.invalidate_listing()
                await asyncio.sleep(max(position.retry, 1))


def _result(raw: JsonObject) -> Result:
    blocks, structured = raw.get("content") or [], raw.get("structuredContent")
    if not isinstance(blocks, list) or raw.get("resultType", "complete") != "complete":
        raise OutcomeUnknown("its answer is not a tool's result")
    audit = {key: raw[key] for key in raw.keys() - {"content", "structuredContent", "isError", "resultType"}}
    if isinstance(meta := audit.get("_meta"), dict):
        meta.pop(types.SERVER_INFO_META_KEY, None)  # the same on every result
    result = result_of(blocks, structured, failed=bool(raw.get("isError")), audit=audit)
    if result.failed and isinstance(meta, dict) and meta.get("sayso/status") in NOT_RUN_BY_SAYSO:
        raise ToolError(as_text(result.content))
    return result
